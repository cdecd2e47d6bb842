/* coordinator/front/describe.h: the answers to `status`, `metrics` and `models`. On the front's
 * thread. The caller owns each result. */
#pragma once
#include <time.h>

#include "coordinator/front/front.h"

typedef struct ls_front_view {
    const ls_served *served;
    ls_server *server;
    const ls_ledger *ledger;
    const ls_front_backing *backing; /* Its replicas are NULL while the model loads. */
    const char *state;
    time_t created;
    double uptime;
} ls_front_view;

json_t *ls_describe_status(const ls_front_view *self);
json_t *ls_describe_metrics(const ls_front_view *self);
json_t *ls_describe_models(const ls_front_view *self);
