/* checkpoint/weights/extras.h: what the tensors tell of a model, beside its weights. */
#pragma once
#include "checkpoint/weights/format.h"
#include "common/progress.h"

/* As in transformers, a tied model may store either matrix or both, and two that differ are both
 * used, whatever the config says. So this may clear *tied, or make the embedding the head's module.
 * progress may be NULL if the source has no tensors. */
ls_status ls_settle_tying(const ls_weight_source *source, ls_segment *embedding,
                          const ls_segment *head, ls_progress *progress, bool *tied, ls_error *err);

/* What an 8-bit KV cache was calibrated to divide by; 0 where the checkpoint does not say. */
typedef struct ls_cache_scales {
    float key, value;
} ls_cache_scales;

/* For the layer with these two projections. Call it whatever the cache's type, as it claims the
 * tensors. */
ls_status ls_cache_scales_read(const ls_weight_source *source, const ls_segment *key,
                               const ls_segment *value, ls_cache_scales *out, ls_error *err);
