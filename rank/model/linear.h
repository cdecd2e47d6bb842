/* rank/model/linear.h: a rank's share of a projection, or of several that read the same input.
 * Whoever applies it need not know how it is stored or how it was cut. */
#pragma once
#include "rank/model/loader.h"

typedef enum ls_split {
    LS_SPLIT_OUTPUTS, /* Each rank computes some of the outputs. */
    LS_SPLIT_INPUTS,  /* Each rank has some of the inputs, and gets the whole sum. */
} ls_split;

typedef struct ls_linear_spec {
    const ls_format *format;
    const ls_shard *shard;
    ls_split split;
    bool bias;
    ls_epilogue epilogue;
    int segment_count;
    ls_segment segments[LS_SEGMENTS_MAX];
} ls_linear_spec;

/* Private to linear.c; here only so that layers can hold it by value. */
typedef struct ls_linear {
    ls_weight weight, bias;
    ls_epilogue epilogue;
    bool reduces;
} ls_linear;

/* The layer must stay in place, and can be applied once the loader has run. */
void ls_linear_list(ls_linear *self, const ls_linear_spec *spec, ls_loader *loader);

/* An output head over a loaded embedding's memory. */
ls_linear ls_linear_tied(ls_weight embedding);

/* Allocates nothing. scratch is as in ls_linear_args. */
ls_status ls_linear_apply(const ls_linear *self, ls_backend backend, int32_t rows, const void *in,
                          void *scratch, void *out, ls_error *err);
