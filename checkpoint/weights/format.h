/* checkpoint/weights/format.h: how a checkpoint stores a module's matrix, as a table.
 * A format describes the whole matrix in the terms of common/matrix.h, and decodes one output of it
 * into codes and scales. Cutting it for a rank, reading and packing are part.h's, for all alike. */
#pragma once
#include "checkpoint/config/fields.h"
#include "checkpoint/weights/quantization.h"
#include "checkpoint/weights/tensors.h"
#include "common/weight.h"

#define LS_NAME_MAX 128
#define LS_SIDES_MAX 3

/* Without tensors, and when rounding at load, only projections are sure to be quantized. */
typedef enum ls_module_role {
    LS_ROLE_PROJECTION,
    LS_ROLE_HEAD,
    LS_ROLE_EMBEDDING,
    LS_ROLE_ROUTER, /* And other small matrices that quantizers leave alone. */
} ls_module_role;

/* A rank's part of one module's matrix. */
typedef struct ls_segment {
    char module[LS_NAME_MAX]; /* A "*" in it stands for an expert's number. */
    int32_t outputs, inputs;  /* Of the whole module. */
    ls_range output_part, input_part;
    ls_module_role role;
    int32_t output_base; /* In a fused module, the output from which output_part counts. */
    /* If not 0, outputs form heads of this size in which RoPE turns neighbours. They are parted at
     * load: stored output 2j + t becomes t * size / 2 + j. */
    int32_t paired_head;
    bool transposed; /* If plain, it is stored as [inputs, outputs]. */
} ls_segment;

/* Where weights come from, and what the backend takes. */
typedef struct ls_weight_source {
    ls_tensors *tensors; /* NULL: random weights, as if stored as the config announces. */
    ls_quantization quantization;
    ls_dtype announced;
    ls_dtype activations;  /* The type of vectors, */
    bool any_weight_dtype; /* and of plain matrices too unless this is set. */
} ls_weight_source;

/* The tensor that holds the codes, seen as rows that each belong to a few outputs. */
typedef struct ls_bulk {
    const ls_tensor *tensor;
    int64_t row_bytes;
    int32_t row_outputs;
    int32_t transposed; /* If the rows are stored as columns, the bytes in an element; or 0. */
} ls_bulk;

/* A whole matrix, as stored. */
typedef struct ls_module {
    const ls_format *format;
    /* Without pointers, and not laid out. The runs, fewer than LS_RUNS_MAX, may have groups of any
     * size, and the last of them any number of inputs. */
    ls_matrix matrix;
    int32_t *order; /* The model's input for each stored one, or NULL. Release it with free(). */
    ls_bulk bulk;
    const ls_tensor *sides[LS_SIDES_MAX]; /* Small, and read whole; any may be NULL. */
    const ls_tensor *books;
    /* For the format's own use. */
    int32_t variant, group_outputs, block, outer_block;
    float scale_offset;
} ls_module;

/* One output's share of a group's record. The first two are rounded to the matrix's dtype. With a
 * nested scaling they are the outer block's d and e, and with the squared one, scale is f. */
typedef struct ls_factors {
    float scale, offset;
    int16_t step; /* The s of the squared and nested scalings. */
    int16_t zero; /* Or a nested scaling's m. */
} ls_factors;

/* One output, on its way from the files to a tile. */
typedef struct ls_decoding {
    const ls_module *module;
    int32_t output;
    const uint8_t *bulk; /* Its row, after which eight more bytes may be read. */
    const void *sides[LS_SIDES_MAX];
    float *scratch; /* One for each input. */
    /* To be filled: one for each stored input, or a codebook's indices as units hold them; */
    uint8_t *codes;
    ls_factors *factors; /* and one for each group of each run, in turn. */
} ls_decoding;

/* One module's tensors, looked at. As with ls_fields, the first failure stays in *err. */
typedef struct ls_survey {
    const ls_weight_source *source;
    const ls_segment *segment; /* Its parts are not the format's concern. */
    ls_error *err;
} ls_survey;

struct ls_format {
    const char *name;    /* As quant_method and --quantization spell it. */
    const char *aliases; /* Optional; joined by '|'. Other engines name their kernels there. */
    const char *marker;  /* The suffix of the tensor with the codes, unless that is "weight". */
    /* Optional. Reads a quantization_config, and refuses what is not supported. */
    void (*read)(const ls_fields *settings, ls_quantization *out);
    /* Whether this module's tensors are in this format. Those of other modules are plain. */
    bool (*holds)(const ls_survey *survey);
    /* Claims and checks the tensors, if there are any, and reads only tables of a few kilobytes.
     * *out starts as zeros, but for its format and its matrix's outputs and inputs. */
    void (*describe)(const ls_survey *survey, ls_module *out);
    /* Called from several threads. */
    void (*decode)(const ls_decoding *row);
};

/* In whichever format holds it. On failure there is nothing to release. */
ls_status ls_module_describe(const ls_weight_source *source, const ls_segment *segment,
                             ls_module *out, ls_error *err);

/* MODULE.weight, as it is stored. */
void ls_describe_plain(const ls_survey *survey, ls_module *out);

/* The vector MODULE.suffix, as a plain matrix with one input. With paired heads it may be stored as
 * [heads, size]. */
ls_status ls_module_describe_vector(const ls_weight_source *source, const ls_segment *segment,
                                    const char *suffix, ls_module *out, ls_error *err);

/* Whether the source has tensors for this matrix, in any format. */
bool ls_module_is_stored(const ls_weight_source *source, const ls_segment *segment);

/* MODULE.suffix, or NULL if there is no such tensor. */
const ls_tensor *ls_survey_find(const ls_survey *self, const char *suffix);

/* As ls_tensors_claim. NULL after any failure, and if the source has no tensors. */
const ls_tensor *ls_survey_claim(const ls_survey *self, const char *suffix, const char *types,
                                 ls_shape shape);

/* A tensor's bytes and a NUL, to be released with free(). NULL for NULL, and on failure. */
void *ls_survey_read(const ls_survey *self, const ls_tensor *tensor);

/* Records "MODULE message", unless an earlier failure is there. */
void ls_survey_fail(const ls_survey *self, const char *format, ...) LS_PRINTF(2, 3);

/* Makes the matrix one run. A group of 0 is all of it. */
void ls_module_set_run(ls_module *self, ls_coding coding, ls_scaling scaling, int bits, int group);
