/* coordinator/front/served.h: what requests need to know of the model. It does not change once
 * serving has begun, so every thread may read it. */
#pragma once
#include "coordinator/front/read/defaults.h"
#include "coordinator/front/request_log.h"
#include "coordinator/grammar/grammar.h"
#include "coordinator/tools/style.h"

typedef struct ls_catalog ls_catalog;

typedef struct ls_served {
    json_t *names;                       /* Strings, at least one. */
    ls_tokenizer *tokenizer;             /* May be NULL ... */
    ls_chat_template *chat_template;     /* ... and then these two are too. */
    ls_grammars *grammars;               /* Has a lock of its own. */
    const ls_tool_style *tool_style;     /* Or NULL. */
    const ls_reasoning_style *reasoning; /* Or NULL. */
    ls_request_settings settings;        /* Only its flags may be read. */
    ls_request_logging logging;
    ls_defaults defaults;
    int32_t vocabulary, context_tokens;
    int32_t eos_count;
    int32_t eos[LS_EOS_MAX + 2]; /* The configuration's, the tokenizer's and an adapter's. */
    ls_catalog *catalog;         /* Or NULL. Set it after loading; it is freed with the rest. */
    struct ls_adapter_entry *adapter; /* In a view of one; otherwise NULL. */
} ls_served;

/* tokenizer_folder and chat_template may be NULL. Free *out even after a failure. */
ls_status ls_served_load(const ls_config *config, const char *const *names, int name_count,
                         const char *tokenizer_folder, const char *chat_template,
                         const ls_request_settings *settings, ls_served *out, ls_error *err);
void ls_served_free(ls_served *self);

/* The model as a request's body sees it: under the adapter that it names, if any, with that one's
 * name, tokens and template. The view borrows from self, and keeps the adapter until it is
 * released. */
void ls_served_view(const ls_served *self, const json_t *body, ls_served *view);
void ls_served_release(ls_served *view);

bool ls_served_is_eos(const ls_served *self, int32_t token);
