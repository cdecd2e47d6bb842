/* rank/adapters/slots.h: the adapters on the device, and what each step does with them. */
#pragma once
#include "rank/model/amend.h"

typedef struct ls_slots ls_slots;

/* Takes capacity->adapter_slots times slot_bytes. The adaptation outlives it, and is told of each
 * step. Destroy *out after a failure too. */
ls_status ls_slots_create(ls_adaptation *adaptation, ls_backend backend,
                          const ls_capacity *capacity, size_t slot_bytes, ls_slots **out,
                          ls_error *err);

/* The image is staging memory. */
ls_status ls_slots_install(ls_slots *self, int32_t slot, const char *image, ls_error *err);

/* After the backend's begin. If the step will replay a graph, it gets the least reach that covers
 * its adapters; otherwise it runs only what they need. */
ls_status ls_slots_assign(ls_slots *self, const ls_plan *plan, bool replays, ls_error *err);

/* The same for a blank step. */
ls_status ls_slots_assign_blank(ls_slots *self, int32_t bucket, ls_reach reach, ls_error *err);

/* Frees and clears *self, which may already be NULL. */
void ls_slots_destroy(ls_slots **self);
