/* coordinator/adapters/texts.h: the tokenizer and chat template that are saved beside an adapter.
 * Trainers leave the same ones beside each, so adapters with equal files share them. Any thread
 * may call these functions. */
#pragma once
#include "coordinator/front/served.h"

typedef struct ls_adapter_text {
    ls_tokenizer *tokenizer;
    ls_grammars *grammars;
    ls_chat_template *chat_template; /* NULL: the model's, and its tool style. */
    const ls_tool_style *tool_style;

    /* Private. */
    json_t *digests;
    int references;
    struct ls_adapter_text *next;
} ls_adapter_text;

/* *out is NULL on failure, and if the adapter goes by the model's tokenizer. */
ls_status ls_adapter_text_load(const char *folder, const ls_served *base, bool keeps_template,
                               ls_adapter_text **out, ls_error *err);

/* Clears *self, which may be NULL. */
void ls_adapter_text_release(ls_adapter_text **self);
