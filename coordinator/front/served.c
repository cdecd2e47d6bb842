#include "coordinator/front/served.h"

#include <string.h>

ls_status ls_served_load(const ls_config *config, const char *const *names, int name_count,
                         const char *tokenizer_folder, const char *chat_template, ls_served *out,
                         ls_error *err)
{
    *out = (ls_served){.names = json_array(),
                       .suggested = config->suggested,
                       .vocabulary = config->vocabulary,
                       .context_tokens = config->context_tokens,
                       .eos_count = config->eos_count};
    memcpy(out->eos, config->eos, sizeof config->eos);
    for (int i = 0; i < name_count; i++) {
        if (json_array_append_new(out->names, json_string(names[i])) != 0)
            return ls_fail(err, LS_ERR_OPTION,
                           "the model's name is not UTF-8; give one with --served-model-name");
    }
    if (!tokenizer_folder && chat_template)
        return ls_fail(err, LS_ERR_OPTION,
                       "--chat-template needs a tokenizer; leave it out, or give --tokenizer");
    if (!tokenizer_folder)
        return LS_OK;

    LS_TRY(ls_tokenizer_load(tokenizer_folder, &out->tokenizer, err));
    int32_t eos = ls_tokenizer_named_id(out->tokenizer, "eos_token");
    if (eos >= 0 && eos < out->vocabulary && !ls_served_is_eos(out, eos))
        out->eos[out->eos_count++] = eos;
    return ls_chat_template_load(tokenizer_folder, out->tokenizer, chat_template,
                                 &out->chat_template, err);
}

void ls_served_free(ls_served *self)
{
    ls_chat_template_destroy(&self->chat_template);
    ls_tokenizer_destroy(&self->tokenizer);
    json_decref(self->names);
    *self = (ls_served){0};
}

bool ls_served_is_eos(const ls_served *self, int32_t token)
{
    for (int i = 0; i < self->eos_count; i++) {
        if (self->eos[i] == token)
            return true;
    }
    return false;
}
