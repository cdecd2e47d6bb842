/* rank/adapters/places.h: the host's cache of this rank's adapter images, and the thread that reads
 * one into it. For the thread that drives the backend. */
#pragma once
#include "rank/adapters/image.h"

typedef struct ls_places ls_places;

/* The model and the backend outlive it. No image may be larger than image_bytes. */
ls_places *ls_places_create(const ls_adapted_model *model, ls_backend backend,
                            const ls_capacity *capacity, size_t image_bytes);

/* Starts to obey LS_COMMAND_READ_ADAPTER. An earlier read is given up. */
void ls_places_read(ls_places *self, const ls_command *command, const ls_adapter_source *source);

/* Waits up to so long for the last read to end, and tells how it stands on this rank. Once it is
 * refused, *refusal lasts until the next read. */
ls_adapter_state ls_places_state(ls_places *self, double seconds, const ls_error **refusal);

/* Has a read that is under way end soon, with LS_ERR_INTERRUPTED. */
void ls_places_cancel(ls_places *self);

/* In staging memory. NULL unless ls_places_state said that its read was ready. */
const char *ls_places_image(const ls_places *self, int32_t index);

/* Frees and clears *self, which may already be NULL. */
void ls_places_destroy(ls_places **self);
