#include "coordinator/adapters/texts.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "coordinator/digests.h"
#include "coordinator/text/chat/sources.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ls_adapter_text *loaded;

static ls_adapter_text *hold_equal(const json_t *digests)
{
    pthread_mutex_lock(&lock);
    ls_adapter_text *it = loaded;
    while (it && !json_equal(it->digests, digests))
        it = it->next;
    if (it)
        it->references++;
    pthread_mutex_unlock(&lock);
    return it;
}

/* Tokens may be added or renamed, and a GGUF file spells a few otherwise. */
static ls_status check_kinship(const ls_tokenizer *its, const ls_tokenizer *models, ls_error *err)
{
    int32_t shared = LS_MIN(ls_tokenizer_count(its), ls_tokenizer_count(models)), unlike = 0;
    for (int32_t id = 0; id < shared; id++)
        unlike +=
            strcmp(ls_tokenizer_piece(its, id, NULL), ls_tokenizer_piece(models, id, NULL)) != 0;
    if (unlike <= shared / 2)
        return LS_OK;
    return ls_fail(err, LS_ERR_CHECKPOINT,
                   "its tokenizer differs from the model's in %d of %d tokens, so it was made for "
                   "another model; serve the one that it was trained on",
                   unlike, shared);
}

static ls_status load_template(ls_adapter_text *self, const char *folder, const ls_served *base,
                               ls_error *err)
{
    json_t *sources;
    bool lacking =
        ls_chat_sources_of_model(folder, &sources, err) == LS_OK && json_object_size(sources) == 0;
    json_decref(sources);
    if (lacking)
        return LS_OK;
    LS_TRY(ls_chat_template_load(folder, self->tokenizer, NULL, &self->chat_template, err));
    self->tool_style = base->tool_style;
    return base->settings.tool_call_parser
               ? LS_OK
               : ls_tool_style_choose(NULL, self->chat_template, &self->tool_style, err);
}

static ls_status load(ls_adapter_text *self, const char *folder, const ls_served *base,
                      bool keeps_template, ls_error *err)
{
    LS_TRY(ls_tokenizer_load(folder, &self->tokenizer, err));
    LS_TRY(check_kinship(self->tokenizer, base->tokenizer, err));
    self->grammars = ls_grammars_create(self->tokenizer);
    if (!keeps_template)
        LS_TRY(load_template(self, folder, base, err));
    pthread_mutex_lock(&lock);
    self->next = loaded;
    loaded = self;
    pthread_mutex_unlock(&lock);
    return LS_OK;
}

ls_status ls_adapter_text_load(const char *folder, const ls_served *base, bool keeps_template,
                               ls_adapter_text **out, ls_error *err)
{
    *out = NULL;
    if (!base->tokenizer)
        return LS_OK;
    json_t *digests = json_object();
    ls_status status = ls_digest_add_tokenizer(digests, folder, err);
    bool whole =
        json_object_get(digests, "tokenizer.json") || json_object_get(digests, "tokenizer.model");
    if (status == LS_OK && !whole && json_object_get(digests, "added_tokens.json"))
        status = ls_fail(err, LS_ERR_CHECKPOINT,
                         "it has added_tokens.json, but no tokenizer.json or tokenizer.model; save "
                         "the tokenizer that it was trained with there");
    if (status == LS_OK && whole && !(*out = hold_equal(digests))) {
        *out = LS_NEW(ls_adapter_text, 1);
        **out = (ls_adapter_text){.digests = json_incref(digests), .references = 1};
        status = load(*out, folder, base, keeps_template, err);
    }
    json_decref(digests);
    if (status != LS_OK)
        ls_adapter_text_release(out);
    return status;
}

void ls_adapter_text_release(ls_adapter_text **self)
{
    ls_adapter_text *it = *self;
    *self = NULL;
    if (!it)
        return;
    pthread_mutex_lock(&lock);
    bool last = --it->references == 0;
    ls_adapter_text **link = &loaded;
    while (*link && *link != it)
        link = &(*link)->next;
    if (last && *link)
        *link = it->next;
    pthread_mutex_unlock(&lock);
    if (!last)
        return;
    ls_grammars_destroy(&it->grammars);
    ls_chat_template_destroy(&it->chat_template);
    ls_tokenizer_destroy(&it->tokenizer);
    json_decref(it->digests);
    free(it);
}
