/* rank/model/loader.h: brings a rank's weights onto its backend. They are listed first, which
 * touches no device and so also serves to size them, and then read all at once. */
#pragma once
#include "checkpoint/weights/format.h"
#include "common/buffer.h"
#include "kernels/backend.h"

#define LS_ALIGNMENT 256 /* Of everything that is carved out of a backend's allocation. */

/* Start with only source set. Once a listing fails, later ones do nothing. */
typedef struct ls_loader {
    ls_weight_source source;
    ls_error failure; /* Its status is LS_OK while every listing has worked. */
    size_t size;      /* Of the weights so far, laid out in the order of their listing. */
    ls_buffer entries;
} ls_loader;

/* Both fill *out but for its data, and it must stay in place until the loader has run. */
void ls_loader_list_matrix(ls_loader *self, const ls_format *format, const ls_segment *segments,
                           int count, ls_weight *out);
/* suffix is "weight" for gains, or "bias". */
void ls_loader_list_vector(ls_loader *self, const char *suffix, const ls_segment *segments,
                           int count, ls_weight *out);

/* Fills memory, which is self->size bytes of the backend's, and points the weights into it. */
ls_status ls_loader_run(const ls_loader *self, ls_backend backend, void *memory,
                        ls_progress *progress, ls_error *err);

void ls_loader_free(ls_loader *self);
