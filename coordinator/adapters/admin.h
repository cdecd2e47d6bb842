/* coordinator/adapters/admin.h: the bodies of load_adapter and unload_adapter. From any thread. */
#pragma once
#include "coordinator/adapters/catalog.h"

/* An adapter that the coordinator has read, and that the ranks are yet to try. {0} is none. */
typedef struct ls_adapter_load {
    ls_adapter_entry *entry;
    bool replace;
    ls_adapter_entry *former; /* One that has left the catalog, for the caller to release. */
} ls_adapter_load;

/* Slow. The caller releases out->entry. */
ls_status ls_admin_begin_load(const ls_served *served, const json_t *body, ls_adapter_load *out,
                              ls_refusal *refusal);

/* Once every rank has read it. Both append the body of the `done`. */
ls_status ls_admin_end_load(const ls_served *served, ls_adapter_load *load, ls_buffer *out,
                            ls_refusal *refusal);
ls_status ls_admin_unload(const ls_served *served, const json_t *body, ls_adapter_entry **former,
                          ls_buffer *out, ls_refusal *refusal);
