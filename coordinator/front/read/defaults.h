/* coordinator/front/read/defaults.h: the values of the fields that a request leaves out. */
#pragma once
#include "checkpoint/config.h"
#include "coordinator/front/read/fields.h"
#include "coordinator/front/settings.h"

typedef struct ls_defaults {
    ls_body_fields fields;
    int32_t tokens_max;         /* For any answer, whatever the request asks; 0: no limit. */
    json_t *eos;                /* The eos_token_id of --generation-config's file, or NULL. */
    json_t *template_variables; /* Or NULL. */
} ls_defaults;

/* Free *out even after a failure. */
ls_status ls_defaults_load(const ls_suggested_sampling *model, const ls_request_settings *settings,
                           ls_defaults *out, ls_error *err);
void ls_defaults_free(ls_defaults *self);
