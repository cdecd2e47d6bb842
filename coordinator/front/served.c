#include "coordinator/front/served.h"

#include <string.h>

#include "coordinator/adapters/catalog.h"

static ls_status add_end_tokens(ls_served *self, const json_t *ids, ls_error *err)
{
    size_t count = json_is_array(ids) ? json_array_size(ids) : ids && !json_is_null(ids);
    for (size_t i = 0; i < count; i++) {
        const json_t *each = json_is_array(ids) ? json_array_get(ids, i) : ids;
        json_int_t id = json_is_integer(each) ? json_integer_value(each) : -1;
        if (id < 0 || id >= self->vocabulary || self->eos_count == LS_EOS_MAX)
            return ls_fail(err, LS_ERR_OPTION,
                           "the eos_token_id of --generation-config must be a few ids below %d; "
                           "give a file that was written for this model",
                           self->vocabulary);
        if (!ls_served_is_eos(self, (int32_t)id))
            self->eos[self->eos_count++] = (int32_t)id;
    }
    return LS_OK;
}

static void add_tokenizers_end(ls_served *self)
{
    int32_t eos = ls_tokenizer_named_id(self->tokenizer, "eos_token");
    if (eos >= 0 && eos < self->vocabulary && !ls_served_is_eos(self, eos))
        self->eos[self->eos_count++] = eos;
}

ls_status ls_served_load(const ls_config *config, const char *const *names, int name_count,
                         const char *tokenizer_folder, const char *chat_template,
                         const ls_request_settings *settings, ls_served *out, ls_error *err)
{
    *out = (ls_served){.names = json_array(),
                       .settings = *settings,
                       .vocabulary = config->vocabulary,
                       .context_tokens = config->context_tokens,
                       .eos_count = config->eos_count};
    memcpy(out->eos, config->eos, sizeof config->eos);
    for (int i = 0; i < name_count; i++) {
        if (json_array_append_new(out->names, json_string(names[i])) != 0)
            return ls_fail(err, LS_ERR_OPTION,
                           "the model's name is not UTF-8; give one with --served-model-name");
    }
    LS_TRY(ls_defaults_load(&config->suggested, settings, &out->defaults, err));
    LS_TRY(add_end_tokens(out, out->defaults.eos, err));
    LS_TRY(ls_reasoning_style_choose(settings->reasoning_parser, &out->reasoning, err));
    if (!tokenizer_folder && chat_template)
        return ls_fail(err, LS_ERR_OPTION,
                       "--chat-template needs a tokenizer; leave it out, or give --tokenizer");
    if (!tokenizer_folder)
        return ls_tool_style_choose(settings->tool_call_parser, NULL, &out->tool_style, err);

    LS_TRY(ls_tokenizer_load(tokenizer_folder, &out->tokenizer, err));
    add_tokenizers_end(out);
    out->grammars = ls_grammars_create(out->tokenizer);
    LS_TRY(ls_chat_template_load(tokenizer_folder, out->tokenizer, chat_template,
                                 &out->chat_template, err));
    return ls_tool_style_choose(settings->tool_call_parser, out->chat_template, &out->tool_style,
                                err);
}

void ls_served_free(ls_served *self)
{
    ls_catalog_destroy(&self->catalog);
    ls_grammars_destroy(&self->grammars);
    ls_defaults_free(&self->defaults);
    ls_chat_template_destroy(&self->chat_template);
    ls_tokenizer_destroy(&self->tokenizer);
    json_decref(self->names);
    *self = (ls_served){0};
}

void ls_served_view(const ls_served *self, const json_t *body, ls_served *view)
{
    *view = *self;
    const char *name = json_string_value(json_object_get(body, "model"));
    view->adapter = name ? ls_catalog_find(self->catalog, name) : NULL;
    if (!view->adapter)
        return;
    view->names = view->adapter->names;
    view->vocabulary = view->adapter->vocabulary;
    const ls_adapter_text *text = view->adapter->text;
    if (!text)
        return;
    view->tokenizer = text->tokenizer;
    view->grammars = text->grammars;
    add_tokenizers_end(view);
    if (text->chat_template) {
        view->chat_template = text->chat_template;
        view->tool_style = text->tool_style;
    }
}

void ls_served_release(ls_served *view)
{
    ls_adapter_entry_release(&view->adapter);
}

bool ls_served_is_eos(const ls_served *self, int32_t token)
{
    for (int i = 0; i < self->eos_count; i++) {
        if (self->eos[i] == token)
            return true;
    }
    return false;
}
