/* transport/http/routes/kobold_fields.h: KoboldAI's request as a completion. From any thread. */
#pragma once
#include "transport/zmq/protocol.h"

/* `max_length` serves if the request has none. The caller owns *out, a streamed completion's body,
 * which is NULL on failure. `ignored`, an array, gets the names of some of the fields that ask for
 * something and have no counterpart. Values that only change their name are not checked here. */
ls_status ls_kobold_translate(const json_t *request, int max_length, json_t **out, json_t *ignored,
                              ls_refusal *refusal);

/* What KoboldAI calls a completion's field; `ours` itself if it has no other name. */
const char *ls_kobold_name(const char *ours);
