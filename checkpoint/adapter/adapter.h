/* checkpoint/adapter/adapter.h: a PEFT folder, checked against a model, as a list of changes to
 * that model's modules. Names, fused modules and stacked experts are resolved here: a change is
 * about one whole, unsharded matrix [outputs, inputs], in the order of transformers. So a query or
 * key has paired heads if ls_architecture says so, whatever file the base came from. */
#pragma once
#include "checkpoint/config.h"
#include "checkpoint/site.h"
#include "checkpoint/weights/tensors.h"
#include "common/progress.h"

#define LS_ADAPTER_CONFIG "adapter_config.json"
#define LS_ADAPTER_WEIGHTS "adapter_model.safetensors"
#define LS_ADAPTER_HASH_BYTES 32

/* A matrix somewhere in a tensor of floats. A vector has one column. */
typedef struct ls_submatrix {
    const ls_tensor *tensor; /* NULL if there is none. */
    int32_t rows, columns;
    int64_t start, row_stride, column_stride; /* In elements. */
} ls_submatrix;

/* y = W x + scale * B A x + bias. Under DoRA, each output but for its bias is then multiplied by
 * its magnitude, over the norm of its row of W + scale * B A. */
typedef struct ls_change {
    ls_site site;
    int32_t layer;  /* Or LS_NO_LAYER. */
    int32_t expert; /* 0 at other sites than an expert's. */
    int32_t rank;   /* 0 if the module is only replaced. */
    float scale;
    ls_submatrix a;         /* [rank, inputs]. The parts of a fused module share it. */
    ls_submatrix b;         /* [outputs, rank] */
    ls_submatrix magnitude; /* [outputs, 1] */
    /* Replaces W: [outputs, inputs], or a norm's gains, as stored, [outputs, 1]. Mind that the
     * embedding's and the positions' are [tokens, hidden], as they are stored. */
    ls_submatrix weight;
    ls_submatrix bias; /* Replaces the module's: [outputs, 1]. */
} ls_change;

typedef struct ls_adapter_limits {
    int32_t rank;             /* --max-lora-rank */
    int32_t extra_vocabulary; /* --lora-extra-vocab-size */
} ls_adapter_limits;

typedef struct ls_adapter {
    ls_change *changes; /* At least one; by layer, site and expert, none of them twice. */
    int32_t change_count;
    int32_t rank; /* The greatest. */
    /* How many tokens the embedding's and the head's changes are about. If that is more than the
     * model has, both are replaced: a tied head is given the embedding's replacement wherever peft
     * would. It may be fewer, where the model's were cut down to its tokenizer's. */
    int32_t vocabulary;
    char *folder, *settings; /* The second is the text of LS_ADAPTER_CONFIG. */
    char *base_model;        /* As the settings name it, or NULL. */
    ls_tensors *tensors;     /* Holds the file open. */
    ls_progress *progress;   /* Set it to have its work grow while the adapter is hashed. */
} ls_adapter;

/* Reads the settings and the header, and no weights. Refuses whatever peft would run otherwise than
 * the changes say, and any tensor that they do not use. Close *out after a failure too. */
ls_status ls_adapter_open(const char *folder, const ls_config *config, ls_adapter_limits limits,
                          ls_adapter *out, ls_error *err);

/* The part of that which reads no file: fills the rest of an adapter that has its settings and its
 * tensors. */
ls_status ls_adapter_describe(ls_adapter *adapter, const ls_config *config,
                              ls_adapter_limits limits, ls_error *err);

/* NULL if the adapter leaves that module alone. */
const ls_change *ls_adapter_find(const ls_adapter *self, ls_site site, int32_t layer,
                                 int32_t expert);

/* Fills to[rows.count][columns.count], and refuses values that are not finite. Several threads may
 * read at once. */
ls_status ls_adapter_read(const ls_adapter *self, const ls_submatrix *slice, ls_range rows,
                          ls_range columns, float *to, ls_error *err);

/* Of the settings and every tensor, which it reads; not of paths or times, so copies agree. To know
 * that what was read is what was registered, take it after reading. */
ls_status ls_adapter_hash(const ls_adapter *self, unsigned char out[LS_ADAPTER_HASH_BYTES],
                          ls_error *err);

void ls_adapter_close(ls_adapter *self);
