#include "coordinator/adapters/trials.h"

#include <poll.h>

#define FIRST_ID ((uint64_t)1 << 63)
#define POLL_MILLISECONDS 50

static ls_status take(const ls_events *events, int64_t *left, ls_error *err)
{
    for (int32_t i = 0; i < events->count; i++, --*left) {
        const ls_event *event = &events->events[i];
        if (event->finish == LS_FINISH_ADAPTER)
            return ls_fail(err, LS_ERR_CHECKPOINT, "%s", event->refusal);
        if (event->finish != LS_FINISH_LENGTH)
            return ls_fail(err, LS_ERR_RANK, "the engine stopped; see the log above");
    }
    return LS_OK;
}

ls_status ls_adapters_try_all(const ls_catalog *catalog, ls_replicas *replicas,
                              const atomic_bool *stopping, ls_error *err)
{
    int64_t left = 0;
    /* Backwards, so that those named first stay on the host. */
    for (int i = ls_catalog_count(catalog) - 1; i >= 0; i--) {
        ls_adapter_entry *entry = ls_catalog_at(catalog, i);
        if (*entry->spec.path) {
            ls_replicas_try_adapter(replicas, &entry->spec, FIRST_ID + left);
            left += ls_replicas_count(replicas);
        }
        ls_adapter_entry_release(&entry);
    }
    struct pollfd news = {.fd = ls_replicas_descriptor(replicas), .events = POLLIN};
    ls_status status = LS_OK;
    while (status == LS_OK && left > 0 && !atomic_load(stopping)) {
        poll(&news, 1, POLL_MILLISECONDS);
        ls_events *events = ls_replicas_events(replicas);
        status = events ? take(events, &left, err) : LS_OK;
        ls_events_free(events);
    }
    return status;
}
