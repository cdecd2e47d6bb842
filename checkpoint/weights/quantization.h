/* checkpoint/weights/quantization.h: what a config and the options say of how matrices are stored.
 * Where there are tensors they have the last word, module by module; without them, every projection
 * is taken to be as described here. A plain value, and all zeros for plain weights. */
#pragma once
#include "common/status.h"

struct ls_fields;
typedef struct ls_format ls_format;

typedef struct ls_quantization {
    const ls_format *format; /* Static. */
    int32_t variant;         /* The format's own. */
    int32_t bits, head_bits; /* head_bits is 0 for a plain output head. */
    float mean_bits;         /* Where widths are mixed. */
    int32_t group;           /* Inputs that share a scale; 0: all. */
    int32_t group_outputs;   /* Outputs that do. */
    int32_t books;
    bool mixed;     /* Some modules are said to differ. */
    bool zeros;     /* Groups have zero points. */
    bool reordered; /* Inputs are stored in another order than the model's. */
} ls_quantization;

/* From the quantization_config of config.json, which is what `config` reads. */
void ls_quantization_read(const struct ls_fields *config, ls_quantization *out);

/* If config.json said nothing, from the file that older quantizers write beside it. */
ls_status ls_quantization_read_beside(const char *folder, ls_quantization *self, ls_error *err);

typedef struct ls_quantization_options {
    const char *name; /* --quantization, or NULL. */
    bool load_in_4bit, load_in_8bit, load_in_smooth;
} ls_quantization_options;

/* Has plain weights rounded as they are loaded, or checks that the checkpoint is what the options
 * say. */
ls_status ls_quantization_apply(ls_quantization *self, ls_quantization_options options,
                                ls_error *err);

/* For the log: "awq", or NULL for plain weights. */
const char *ls_quantization_name(const ls_quantization *self);
