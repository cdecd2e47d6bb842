#include <ctype.h>
#include <stdlib.h>

#include "checkpoint/architecture.h"
#include "checkpoint/gguf/model.h"
#include "common/memory.h"

typedef struct synonym {
    const char *name, *module; /* GGUF's, and the architecture's or NULL. */
} synonym;

/* If *text starts with the word and a dot, moves past both. */
static bool skip_word(const char **text, const char *word)
{
    size_t size = strlen(word);
    bool found = strncmp(*text, word, size) == 0 && (*text)[size] == '.';
    *text += found ? size + 1 : 0;
    return found;
}

/* The same for a number, which it returns; or -1. */
static int skip_number(const char **text)
{
    size_t size = strspn(*text, "0123456789");
    if (size < 1 || size > 6 || (*text)[size] != '.')
        return -1;
    int number = (int)strtol(*text, NULL, 10);
    *text += size + 1;
    return number;
}

static const char *skip_module(const char **text, const synonym *synonyms, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (synonyms[i].module && skip_word(text, synonyms[i].name))
            return synonyms[i].module;
    }
    return NULL;
}

static const char *skip_outer_module(const char **text, const ls_module_names *names)
{
    const synonym synonyms[] = {{"token_embd", names->embedding},
                                {"position_embd", names->positions},
                                {"output_norm", names->final_norm},
                                {"output", names->head}};
    return skip_module(text, synonyms, LS_COUNT(synonyms));
}

/* Files from before April 2024 have a tensor for each expert, as "ffn_up.3.weight". */
static const char *skip_layer_module(const char **text, const ls_module_names *names)
{
    const char *dot = strchr(*text, '.');
    const ls_mlp_names *mlp = dot && isdigit((uint8_t)dot[1]) ? &names->expert : &names->mlp;
    const synonym synonyms[] = {
        {"attn_norm", names->attention_norm},
        {strcmp(names->query, names->key) == 0 ? "attn_qkv" : "attn_q", names->query},
        {"attn_k", names->key},
        {"attn_v", names->value},
        {"attn_q_norm", names->query_norm},
        {"attn_k_norm", names->key_norm},
        {"attn_output", names->out},
        {"post_attention_norm", names->attention_output_norm},
        {"ffn_norm", names->mlp_norm},
        {"post_ffw_norm", names->mlp_output_norm},
        {"ffn_gate", mlp->gate},
        {"ffn_up", mlp->up},
        {"ffn_down", mlp->down},
        {"ffn_gate_inp", names->router},
        {"ffn_gate_exps", names->expert.gate},
        {"ffn_up_exps", names->expert.up},
        {"ffn_down_exps", names->expert.down},
        {"ffn_gate_inp_shexp", names->shared_gate},
        {"ffn_gate_shexp", names->shared.gate},
        {"ffn_up_shexp", names->shared.up},
        {"ffn_down_shexp", names->shared.down},
    };
    return skip_module(text, synonyms, LS_COUNT(synonyms));
}

/* Takes the name. */
static void add(ls_buffer *list, ls_tensor tensor, char *name)
{
    tensor.name = name;
    ls_buffer_append(list, &tensor, sizeof tensor);
}

static bool add_layer_tensor(ls_buffer *list, ls_tensor tensor, const ls_module_names *names)
{
    const char *rest = tensor.name;
    int layer = skip_word(&rest, "blk") ? skip_number(&rest) : -1;
    const char *module = layer >= 0 ? skip_layer_module(&rest, names) : NULL;
    if (!module)
        return false;
    const char *star = strchr(module, '*');
    if (!star) {
        if (module == names->shared_gate && tensor.dimensions == 1) {
            tensor.dimensions = 2;
            tensor.shape[1] = tensor.shape[0];
            tensor.shape[0] = 1;
        }
        add(list, tensor, ls_string_format("%s.%d.%s.%s", names->layers, layer, module, rest));
        return true;
    }

    ls_range experts = {skip_number(&rest), 1};
    if (experts.first < 0) {
        if (tensor.dimensions != 3 || tensor.shape[0] > LS_MIXTURE_COUNT_MAX)
            return false;
        experts = (ls_range){0, (int32_t)tensor.shape[0]};
        memmove(tensor.shape, tensor.shape + 1, --tensor.dimensions * sizeof *tensor.shape);
        tensor.size /= experts.count;
    }
    for (int i = 0; i < experts.count; i++, tensor.offset += tensor.size)
        add(list, tensor,
            ls_string_format("%s.%d.%.*s%d%s.%s", names->layers, layer, (int)(star - module),
                             module, experts.first + i, star + 1, rest));
    return true;
}

ls_tensor_list ls_gguf_rename(const ls_gguf *gguf, const ls_architecture *architecture)
{
    ls_buffer list = {0};
    for (size_t i = 0; i < gguf->tensors.count; i++) {
        ls_tensor tensor = gguf->tensors.items[i];
        const char *rest = tensor.name, *module = skip_outer_module(&rest, architecture->names);
        if (module)
            add(&list, tensor, ls_string_format("%s.%s", module, rest));
        else if (strncmp(rest, "rope_", 5) != 0 && /* The config has taken those. */
                 !add_layer_tensor(&list, tensor, architecture->names))
            add(&list, tensor, ls_string_copy(tensor.name));
    }
    return (ls_tensor_list){(ls_tensor *)list.data, list.size / sizeof(ls_tensor)};
}

static ls_status adopt(const ls_gguf *gguf, ls_tensors **out, ls_error *err)
{
    const ls_architecture *architecture;
    LS_TRY(ls_gguf_architecture(gguf, &architecture, err));
    ls_tensor_list list = ls_gguf_rename(gguf, architecture);
    if (list.count == 0)
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "%s has no weights; use another file, or pass --load-format dummy for "
                       "random ones",
                       gguf->paths[0]);
    return ls_tensors_adopt(gguf->paths[0], (const char *const *)gguf->paths, gguf->path_count,
                            &list, out, err);
}

ls_status ls_gguf_tensors_open(const char *path, ls_tensors **out, ls_error *err)
{
    ls_gguf gguf;
    *out = NULL;
    ls_status status = ls_gguf_open(path, &gguf, err);
    if (status == LS_OK)
        status = adopt(&gguf, out, err);
    ls_gguf_free(&gguf);
    return status;
}
