#include "coordinator/adapters/entry.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "checkpoint/architecture.h"
#include "common/memory.h"

static ls_adapter_entry *create(json_t *name, int32_t vocabulary)
{
    ls_adapter_entry *self = LS_NEW(ls_adapter_entry, 1);
    *self = (ls_adapter_entry){.references = 1,
                               .names = json_pack("[o]", name),
                               .source = json_null(),
                               .parent = json_null(),
                               .created = time(NULL),
                               .vocabulary = vocabulary};
    return self;
}

ls_adapter_entry *ls_adapter_entry_make_up(int number, int32_t rank, const ls_served *base)
{
    ls_adapter_entry *self = create(json_sprintf("random-%d", number), base->vocabulary);
    self->spec = (ls_adapter_spec){.path = ls_string_copy(""), .rank = rank, .seed = number};
    snprintf((char *)self->spec.hash, sizeof self->spec.hash, "random-%d", number);
    return self;
}

static bool has_word(const char *text, const char *word)
{
    for (const char *at = text; (at = strcasestr(at, word)); at++) {
        if (at == text || !isalpha((unsigned char)at[-1]))
            return true;
    }
    return false;
}

/* Families share their tensors' names, and some their shapes too: Mistral-7B has those of
 * Llama-3-8B. Within a family names tell little, since every quantized copy has its own. */
static ls_status check_family(const char *made_for, const char *model, const char *model_type,
                              ls_error *err)
{
    static const char *const families[] = {"llama", "mistral", "mixtral", "qwen",
                                           "gemma", "phi",     "gpt2"};
    bool named = false;
    for (size_t i = 0; i < LS_COUNT(families); i++) {
        if (!has_word(made_for, families[i]))
            continue;
        if (strstr(model_type, families[i]) || strcasestr(model, families[i]))
            return LS_OK;
        named = true;
    }
    if (!named)
        return LS_OK;
    return ls_fail(err, LS_ERR_CHECKPOINT,
                   "its base_model_name_or_path names %.200s and this is a %s, so it was made for "
                   "another model; serve that one or, if they are the same, correct the setting",
                   made_for, model_type);
}

static ls_status check_base(ls_adapter_entry *self, const char *made_for, const char *model,
                            const ls_config *config, ls_error *err)
{
    const char *name = made_for ? basename(made_for) : "";
    if (!*name || strcasestr(model, name))
        return LS_OK;
    self->made_for = ls_string_copy(made_for);
    return check_family(name, model, config->architecture->model_type, err);
}

static ls_status settle_vocabulary(ls_adapter_entry *self, const ls_served *base, ls_error *err)
{
    const ls_tokenizer *tokenizer = self->text ? self->text->tokenizer : base->tokenizer;
    int32_t tokens = tokenizer ? ls_tokenizer_count(tokenizer) : self->vocabulary;
    self->spec.vocabulary = LS_MIN(self->vocabulary, tokens);
    if (self->vocabulary >= LS_MIN(base->vocabulary, tokens))
        return LS_OK;
    return ls_fail(err, LS_ERR_CHECKPOINT,
                   "its embedding has %d tokens and the tokenizer %d, so it was made for another "
                   "model; serve the one that it was trained on, or save its tokenizer beside it",
                   self->vocabulary, tokens);
}

static bool replaces(const ls_adapter *adapter, ls_site site)
{
    const ls_change *change = ls_adapter_find(adapter, site, LS_NO_LAYER, 0);
    return change && change->weight.tensor;
}

static ls_status fill(ls_adapter_entry *self, const ls_adapter *adapter, const ls_config *config,
                      const ls_served *base, const ls_adapter_settings *settings, ls_error *err)
{
    self->vocabulary = adapter->vocabulary;
    self->spec = (ls_adapter_spec){.path = ls_string_copy(adapter->folder), .rank = adapter->rank};
    self->has_tables = replaces(adapter, LS_SITE_EMBEDDING) || replaces(adapter, LS_SITE_HEAD);
    LS_TRY(check_base(self, adapter->base_model, settings->model, config, err));
    LS_TRY(ls_adapter_text_load(adapter->folder, base, settings->keeps_template, &self->text, err));
    LS_TRY(settle_vocabulary(self, base, err));
    return ls_adapter_hash(adapter, self->spec.hash, err);
}

static json_t *text_or_null(const char *text)
{
    json_t *value = json_string(text);
    return value ? value : json_null();
}

/* Metrics join names by commas. */
static bool is_name(const char *name)
{
    for (const char *at = name; *at; at++) {
        if ((unsigned char)*at < ' ' || *at == ',')
            return false;
    }
    json_t *value = json_string(name);
    bool is_utf8 = value;
    json_decref(value);
    return is_utf8 && *name && strlen(name) <= LS_ADAPTER_NAME_MAX;
}

ls_status ls_adapter_entry_read(const ls_adapter_module *module, const ls_config *config,
                                const ls_served *base, const ls_adapter_settings *settings,
                                ls_adapter_entry **out, ls_error *err)
{
    *out = NULL;
    if (!is_name(module->name))
        return ls_fail(err, LS_ERR_OPTION,
                       "the name of the adapter %s cannot be used; give 1 to %d bytes of UTF-8, "
                       "without commas or control characters",
                       module->source, LS_ADAPTER_NAME_MAX);
    ls_adapter adapter;
    ls_status status = ls_adapter_open(module->folder, config, settings->limits, &adapter, err);
    if (status == LS_OK) {
        adapter.progress = settings->progress;
        *out = create(json_string(module->name), 0);
        (*out)->source = text_or_null(module->source);
        (*out)->parent = text_or_null(module->parent);
        status = fill(*out, &adapter, config, base, settings, err);
    }
    ls_adapter_close(&adapter);
    if (status == LS_OK || !*out)
        return status;
    ls_adapter_entry_release(out);
    return ls_fail(err, status, "the adapter %s cannot be used: %s", module->folder, err->message);
}

void ls_adapter_entry_release(ls_adapter_entry **self)
{
    ls_adapter_entry *it = *self;
    *self = NULL;
    if (!it || atomic_fetch_sub(&it->references, 1) > 1)
        return;
    ls_adapter_text_release(&it->text);
    json_decref(it->names);
    json_decref(it->source);
    json_decref(it->parent);
    free(it->made_for);
    free((char *)it->spec.path);
    free(it);
}
