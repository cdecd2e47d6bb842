/* checkpoint/weights/format.h: how a checkpoint stores matrices, as a table. A format says where a
 * matrix may be cut, and how a shard of it is packed into a layout that kernels know. */
#pragma once
#include "checkpoint/shard.h"
#include "checkpoint/weights/tensors.h"
#include "common/weight.h"

#define LS_SEGMENTS_MAX 3
#define LS_NAME_MAX 128

/* A rank's part of one module's matrix. Segments are stacked, and share their inputs. */
typedef struct ls_segment {
    char module[LS_NAME_MAX];
    int32_t outputs, inputs; /* Of the whole. */
    ls_range output_part, input_part;
} ls_segment;

/* Where weights come from, and what the backend takes. */
typedef struct ls_weight_source {
    ls_tensors *tensors;   /* NULL: random weights, as if stored in the announced type. */
    ls_dtype announced;    /* By the config. */
    ls_dtype activations;  /* The type of vectors, */
    bool any_weight_dtype; /* and of matrices too unless this is set. */
} ls_weight_source;

/* A rectangle of a stored tensor, which is converted and packed without padding. */
typedef struct ls_slice {
    const ls_tensor *tensor; /* NULL for random weights. */
    ls_dtype stored, packed;
    int32_t stored_columns;
    ls_range rows, columns;
    size_t offset; /* Bytes into the packing. */
} ls_slice;

typedef struct ls_packing {
    ls_weight weight; /* Without data. */
    size_t size;
    int slice_count;
    ls_slice slices[LS_SEGMENTS_MAX];
} ls_packing;

typedef struct ls_format {
    const char *method; /* quant_method in the config; NULL for plain weights. */
    ls_cuts cuts;
    /* Claims and checks the segments' tensors. Reads no data. */
    ls_status (*pack)(const ls_weight_source *source, const ls_segment *segments, int count,
                      ls_packing *out, ls_error *err);
} ls_format;

/* NULL if the method is not supported. A NULL method finds the dense format. */
const ls_format *ls_format_find(const char *method);

/* Gains and biases are plain in every format. Packs the output parts of the vectors MODULE.suffix
 * as a weight with one input. */
ls_status ls_pack_vectors(const ls_weight_source *source, const ls_segment *segments, int count,
                          const char *suffix, ls_packing *out, ls_error *err);
