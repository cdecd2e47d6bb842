/* What transformers 5 takes from the files beside a tokenizer.json: more added tokens, and names
 * for special ones. It disregards add_bos_token and add_eos_token there, as the post-processor
 * decides, and clean_up_tokenization_spaces for every BPE model. */
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "coordinator/text/load/load.h"

/* In the order in which those that are new get their ids. */
static const char *const standard_names[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                             "pad_token", "cls_token", "mask_token"};

/* What each tokenizer_class assumes for the standard names that its files leave out. */
static const struct {
    const char *class_name, *tokens[LS_COUNT(standard_names)];
} class_defaults[] = {
    {"LlamaTokenizer", {"<s>", "</s>", "<unk>"}},
    {"Qwen2Tokenizer", {NULL, "<|endoftext|>", "<|endoftext|>", NULL, "<|endoftext|>"}},
    {"GPT2Tokenizer", {"<|endoftext|>", "<|endoftext|>", "<|endoftext|>"}},
    {"GemmaTokenizer", {"<bos>", "<eos>", "<unk>", NULL, "<pad>", NULL, "<mask>"}},
    {"CohereTokenizer",
     {"<BOS_TOKEN>", "<|END_OF_TURN_TOKEN|>", "<UNK>", "<SEP>", "<PAD>", "<CLS>", "<MASK_TOKEN>"}},
};

/* A token is a string, or an object with its "content" and flags. */
static ls_slice content_of(const json_t *token)
{
    return ls_json_slice(json_is_object(token) ? json_object_get(token, "content") : token);
}

/* Makes it a special token unless it is an added one already, and names it if name is given. */
static ls_status add_special(ls_tokenizer *self, const char *name, const json_t *token,
                             ls_error *err)
{
    ls_slice content = content_of(token);
    if (!content.data && !json_is_null(token))
        return ls_fail(err, LS_ERR_CHECKPOINT, "%s must be a string or have a \"content\"",
                       name ? name : "each extra special token");
    if (content.size == 0)
        return LS_OK;
    if (ls_vocabulary_find(&self->added, content) < 0)
        LS_TRY(json_is_object(token)
                   ? ls_tokenizer_read_added(self, token, true, err)
                   : ls_tokenizer_add(self, content, (ls_added_token){.special = true}, err));
    if (name && ls_tokenizer_named_id(self, name) < 0)
        ls_tokenizer_name(self, name, ls_vocabulary_find(&self->added, content));
    return LS_OK;
}

static bool is_standard_token(const json_t *settings, const json_t *token)
{
    ls_slice content = content_of(token);
    for (size_t i = 0; content.data && i < LS_COUNT(standard_names); i++) {
        ls_slice named = content_of(json_object_get(settings, standard_names[i]));
        if (named.data && strcmp(named.data, content.data) == 0)
            return true;
    }
    return false;
}

static int compare_ids(const void *a, const void *b)
{
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

static ls_status read_added_by_id(ls_tokenizer *self, const json_t *settings, ls_error *err)
{
    json_t *tokens = json_object_get(settings, "added_tokens_decoder"), *token;
    if (tokens && !json_is_object(tokens))
        return ls_fail(err, LS_ERR_CHECKPOINT, "added_tokens_decoder must be an object");
    const char **ids = LS_NEW(const char *, json_object_size(tokens)), *id;
    size_t count = 0;
    json_object_foreach(tokens, id, token) ids[count++] = id;
    qsort(ids, count, sizeof *ids, compare_ids);

    ls_status status = LS_OK;
    for (size_t i = 0; status == LS_OK && i < count; i++) {
        token = json_object_get(tokens, ids[i]);
        bool is_new =
            content_of(token).data && ls_vocabulary_find(&self->added, content_of(token)) < 0;
        status =
            ls_tokenizer_read_added(self, token, is_new && is_standard_token(settings, token), err);
    }
    free(ids);
    return status;
}

/* Unlike the reference, never invents a token that the model was not trained with. */
static void assume_class_defaults(const ls_tokenizer *self, json_t *settings)
{
    const char *name = json_string_value(json_object_get(settings, "tokenizer_class"));
    for (size_t i = 0; name && i < LS_COUNT(class_defaults); i++) {
        if (strncmp(name, class_defaults[i].class_name, strlen(class_defaults[i].class_name)) != 0)
            continue;
        for (size_t j = 0; j < LS_COUNT(standard_names); j++) {
            const char *token = class_defaults[i].tokens[j];
            if (token && !json_object_get(settings, standard_names[j]) &&
                ls_tokenizer_find(self, token, strlen(token)) >= 0)
                json_object_set_new(settings, standard_names[j], json_string(token));
        }
    }
}

static ls_status read_settings(ls_tokenizer *self, json_t *settings, ls_error *err)
{
    static const char *const refused[] = {
        "split_special_tokens", "fix_mistral_regex",
        "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"};
    for (size_t i = 0; i < LS_COUNT(refused); i++)
        if (json_is_true(json_object_get(settings, refused[i])))
            return ls_fail(err, LS_ERR_CHECKPOINT, "%s is not supported", refused[i]);

    assume_class_defaults(self, settings);
    LS_TRY(read_added_by_id(self, settings, err));
    for (size_t i = 0; i < LS_COUNT(standard_names); i++) {
        const json_t *token = json_object_get(settings, standard_names[i]);
        if (token)
            LS_TRY(add_special(self, standard_names[i], token, err));
    }

    const char *name;
    json_t *token;
    json_object_foreach(settings, name, token)
    {
        const char *ending = strrchr(name, '_');
        if (ending && strcmp(ending, "_token") == 0 && content_of(token).data)
            LS_TRY(add_special(self, name, token, err));
    }

    /* The extra tokens are a list, or an object of more names. */
    json_t *extra = json_object_get(settings, "extra_special_tokens");
    json_object_foreach(extra, name, token) LS_TRY(add_special(self, name, token, err));
    if (!extra)
        extra = json_object_get(settings, "additional_special_tokens");
    for (size_t i = 0; i < json_array_size(extra); i++)
        LS_TRY(add_special(self, NULL, json_array_get(extra, i), err));
    return LS_OK;
}

ls_status ls_tokenizer_read_config(ls_tokenizer *self, json_t *config, json_t *special_map,
                                   ls_error *err)
{
    json_t *settings = json_object();
    json_object_update(settings, config);
    /* The map is the older file: a configuration that lists its added tokens supersedes it. */
    if (!json_object_get(settings, "added_tokens_decoder"))
        json_object_update(settings, special_map);
    ls_status status = read_settings(self, settings, err);
    json_decref(settings);
    return status;
}
