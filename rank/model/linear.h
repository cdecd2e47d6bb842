/* rank/model/linear.h: a rank's share of a projection, or of several that read the same input.
 * Whoever applies it need not know how it is stored or how it was cut. */
#pragma once
#include "checkpoint/shard.h"
#include "checkpoint/site.h"
#include "kernels/adapters.h"
#include "rank/model/loader.h"

typedef enum ls_split {
    LS_SPLIT_OUTPUTS, /* Each rank computes some of the outputs. */
    LS_SPLIT_INPUTS,  /* Each has some of the inputs, and gets its term of the sum. */
} ls_split;

typedef struct ls_linear_spec {
    const ls_shard *shard;
    ls_site site; /* Of any of its modules. */
    ls_split split;
    bool bias;
    ls_epilogue epilogue;
    int segment_count;
    ls_segment segments[LS_STACK_MAX];
} ls_linear_spec;

/* Private to linear.c; here only so that layers can hold it by value. */
typedef struct ls_linear {
    ls_weight weight, bias;
    ls_site site;
    ls_epilogue epilogue;
    /* If not 0, its stored inputs are scattered over all ranks' activations, which are this wide
     * together. */
    int32_t gathered;
    ls_range columns; /* This rank's among them. */
    ls_dtype activations;
    ls_rounding rounding; /* From rounding_rows rows on. */
    int32_t rounding_rows;
    const ls_weight *next;
} ls_linear;

/* The layer must stay in place, and can be applied once the loader has run. */
void ls_linear_list(ls_linear *self, const ls_linear_spec *spec, ls_loader *loader);

/* Two layers of which the second reads only what the first makes. Listed together, they never need
 * to reorder or gather the values between them. */
void ls_linear_list_mlp(ls_linear *up, const ls_linear_spec *up_spec, ls_linear *down,
                        const ls_linear_spec *down_spec, ls_loader *loader);

/* An output head over an embedding's memory. */
ls_linear ls_linear_tied(ls_weight embedding);

/* Names the product that follows, so that a backend can fetch its weights early. */
void ls_linear_precede(ls_linear *self, const ls_linear *next);

/* Once it is listed: has so many rows or more multiplied in FP8, if its weights suit that, and
 * returns whether they do. With `normed`, its inputs are a norm's result that nothing else reads.
 */
bool ls_linear_use_fp8(ls_linear *self, int32_t rows, bool normed);

/* Whether that norm must round so many rows. */
bool ls_linear_takes_rounded(const ls_linear *self, int32_t rows);

/* The bytes of scratch for up to this many rows. Known once the layer is listed. */
size_t ls_linear_scratch_size(const ls_linear *self, int32_t rows, ls_dtype activations);

/* Allocates nothing. All ranks call it together. */
ls_status ls_linear_apply(const ls_linear *self, ls_backend backend, int32_t rows, const void *in,
                          void *scratch, void *out, ls_error *err);

/* The same in a step with adapters, in which no norm rounds. Fills in the amendment's bias and
 * epilogue; its sums are used only before an activation. With `deterministic`, rows without a delta
 * get the bits that ls_linear_apply gives them. */
ls_status ls_linear_apply_amended(const ls_linear *self, ls_backend backend,
                                  ls_amend_args amendment, bool deterministic, void *scratch,
                                  ls_error *err);
