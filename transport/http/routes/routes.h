/* transport/http/routes/routes.h: what each path does. A route without hooks passes the body to an
 * operation of the coordinator, and its replies back. Hooks fail with the call's refusal. */
#pragma once
#include "transport/http/call.h"

#define LS_STREAM_END "data: [DONE]\n\n"
#define LS_ROUTE_METHODS_SIZE 64

struct ls_route {
    const char *method;
    const char *path; /* A final '*' stands for any rest. */
    const char *op;   /* NULL: `request` writes the response. */

    /* May change or replace the body. */
    ls_status (*request)(ls_call *call, json_t **body);
    /* Writes the response, from the body of the `done`; not called after a stream. */
    ls_status (*reply)(ls_call *call, json_t *body);
    /* Takes the body of a chunk. It may stream, and then no LS_STREAM_END follows. */
    ls_status (*chunk)(ls_call *call, json_t *body);
    /* May change the inner object of an error from the coordinator. */
    void (*error)(json_t *error);
    const char *constant; /* For ls_route_constant. */

    /* Its bodies may be large, and then `request` and `reply` run on the helper thread, where they
     * may touch nothing but the call. */
    bool large;
    bool open; /* It needs no key. */
};

/* HEAD counts as GET. If there is no such route, `methods` lists those that the path has. */
const ls_route *ls_route_find(const char *method, const char *path,
                              char methods[LS_ROUTE_METHODS_SIZE]);

/* A `request` hook that answers with the route's constant. */
ls_status ls_route_constant(ls_call *call, json_t **body);

/* Refuses the reply of `models` if it says that the model is still loading. */
ls_status ls_route_check_loaded(ls_call *call, const json_t *models);

/* A `reply` hook for `tokenize`, which adds the names that Aphrodite 0.5 and KoboldCpp use. */
ls_status ls_route_count_tokens(ls_call *call, json_t *body);

/* Each ends in a row of zeros. */
extern const ls_route ls_openai_routes[], ls_kobold_routes[];
