/* coordinator/front/read/structure.h: the one grammar that an answer must keep to, from
 * response_format, structured_outputs or guided_*, the tools, and the room for reasoning. */
#pragma once
#include "coordinator/front/read/request.h"

/* Whether a request whose fields and tools have been read needs a grammar. */
bool ls_structure_is_asked(const ls_request *request);

/* Once the prompt has been read too: sets request->grammar, which may take a while. */
ls_status ls_structure_compile(const ls_served *served, const json_t *body, ls_request *request,
                               ls_refusal *refusal);
