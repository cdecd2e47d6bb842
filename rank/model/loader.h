/* rank/model/loader.h: brings a rank's weights onto its backend. They are listed first, which
 * touches no device and so also serves to size them, and then read all at once. */
#pragma once
#include "checkpoint/weights/format.h"
#include "common/buffer.h"
#include "kernels/backend.h"

#define LS_ALIGNMENT 256 /* Of everything that is carved out of a backend's allocation. */

/* Start with only source set. Once a listing fails, later ones do nothing but clear their results.
 * Stacked weights point into the loader, so free it only when they are no longer used. */
typedef struct ls_loader {
    ls_weight_source source;
    ls_error failure; /* Its status is LS_OK while every listing has worked. */
    size_t size;      /* Of the weights so far, laid out in the order of their listing. */
    bool skipping;    /* While it is set, listings check their tensors and clear their results. */
    size_t listed;    /* Weights, skipped ones included. */
    ls_buffer entries, loads, owned;
} ls_loader;

/* Projections that read the same input, or such a stack for each of some experts. */
typedef struct ls_stack {
    const ls_segment *segments;
    int count;
    int32_t expert_count; /* 0 if these are no experts. All are checked, */
    ls_range held;        /* and these are loaded. */
} ls_stack;

/* Puts the expert's number in the place of a "*". */
ls_segment ls_segment_of_expert(ls_segment segment, int32_t expert);

/* Each listing fills its weights but for their data; they must stay in place until the loader has
 * run. If the inputs are both cut and stored in another order, the part is one of the stored ones,
 * and the weight then reads all of the module's inputs. Returns whether they are in another order,
 * which is the same on every rank. */
bool ls_loader_list_matrix(ls_loader *self, ls_stack stack, ls_weight *out);

/* The two products of an MLP, and the biases of the first unless up_bias is NULL. The values
 * between them are put in the order in which `down` stores its inputs. */
void ls_loader_list_mlp(ls_loader *self, ls_stack up, ls_stack down, ls_weight *up_out,
                        ls_weight *up_bias, ls_weight *down_out);

/* The output parts of MODULE.suffix, where suffix is "weight" for gains, or "bias". */
void ls_loader_list_vector(ls_loader *self, const char *suffix, const ls_segment *segments,
                           int count, ls_weight *out);

/* Fills memory, which is self->size bytes of the backend's, and points the weights into it. */
ls_status ls_loader_run(ls_loader *self, ls_backend backend, void *memory, ls_progress *progress,
                        ls_error *err);

void ls_loader_free(ls_loader *self);
