/* checkpoint/formats/formats.h: what the formats of safetensors checkpoints share. */
#pragma once
#include "checkpoint/weights/format.h"

#define LS_GROUP_MAX (1 << 24)
#define LS_ROUNDED_GROUP 128

/* group_size, or `key`. -1 gives 0, which is all inputs. */
int32_t ls_read_group(const ls_fields *settings, const char *key, int32_t fallback);

/* A list of two: outputs and inputs. Does nothing if there is none. */
void ls_read_block(const ls_fields *settings, const char *key, ls_quantization *out);

/* A tensor's size along an axis; 1 if it lacks the axis, or is NULL. */
int64_t ls_axis_size(const ls_tensor *tensor, int axis);

/* The size of group that cuts `total` into `count`: the announced one, unless only another fits, as
 * in a module with settings of its own. */
int32_t ls_fitting_group(int32_t total, int64_t count, int32_t announced);

/* The same for the width of `total` codes in `words`. widths has a bit set for each one allowed. */
int ls_fitting_bits(int32_t total, int64_t words, int announced, unsigned widths);

/* In a stream, code i has the bits from i * bits on, counted from the first byte's lowest. */
int64_t ls_stream_words(int64_t count, int bits);
int ls_stream_code(const void *stream, int bits, int64_t index);

/* Reads and writes on to the next multiple of eight codes, and reads up to eight bytes past that.
 */
void ls_stream_unpack(const uint8_t *stream, int bits, int32_t count, uint8_t *codes);

/* The row's codes from a stream that is in the model's order. Each is XORed with `flip`. */
void ls_decoding_unpack(const ls_decoding *row, uint8_t flip);

float ls_decoding_side(const ls_decoding *row, int side, int64_t index);

/* Of a module with one run. */
int32_t ls_module_groups(const ls_module *module);

/* Sorts the inputs of a module with one run by group, if MODULE.suffix gives each one's group. */
void ls_describe_order(const ls_survey *survey, const char *suffix, ls_module *out);

/* For random weights. */
int32_t *ls_made_up_order(int32_t count);

/* Makes side 0 a grid of scales [outputs / group_outputs, inputs / group], which may be a vector or
 * a scalar, and the matrix one run to match. */
void ls_describe_grid(const ls_survey *survey, const char *suffix, ls_coding coding, int bits,
                      ls_module *out);

/* Where the row's scales start in the grid. */
int64_t ls_grid_start(const ls_decoding *row);
void ls_grid_decode(const ls_decoding *row);

/* Claims the tensor if it is there and all zeros, and so means nothing. */
void ls_claim_if_zero(const ls_survey *survey, const char *suffix);

/* Activations keep 16 bits, so their scales are claimed and never read. */
void ls_claim_activation_scales(const ls_survey *survey);
