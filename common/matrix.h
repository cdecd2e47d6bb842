/* common/matrix.h: the one packed layout that every quantized format is loaded into.
 *
 * A matrix is one projection's. Its outputs are cut into tiles of 16, and its stored inputs
 * into units of 32, which form runs of one width and one group size. A tile holds its runs' codes,
 * unit after unit; then a record of scales for each group; then, for the nested scalings, a block
 * of outer scales for each 256 inputs. Groups and blocks count from the start of their run, so a
 * shard that starts inside one gives the rest of it a run of its own.
 *
 *     weight = scale * (value of the code - zero) + offset
 *
 * A unit is `bits` words for each output, as uint32_t[bits][16]. With 8 bits, or a codebook, an
 * output's words are plain bytes. Otherwise its codes are split into planes of 4, 2 or 1 bits, the
 * low and wider plane first. In a plane of p bits, codes 2j and 2j + 1 are in word j % p, at
 * bit j / p * p and 16 bits above it. So one mask makes a pair of 16-bit floats, and one word has
 * all the pairs that a lane gives to a tensor core.
 *
 * Padding, in outputs or in inputs, must decode to finite numbers. */
#pragma once
#include "common/dtype.h"

#define LS_TILE_OUTPUTS 16
#define LS_UNIT_INPUTS 32
#define LS_OUTER_INPUTS 256
#define LS_RUNS_MAX 8

typedef enum ls_coding {
    LS_CODING_DENSE,    /* Not packed: data is [outputs, inputs] of dtype, with no runs or map. */
    LS_CODING_INTEGER,  /* Unsigned, of 2, 3, 4, 5, 6 or 8 bits. */
    LS_CODING_TABLE,    /* 4 bits that index `table`. */
    LS_CODING_E4M3,     /* 8-bit floats. */
    LS_CODING_CODEBOOK, /* For each vector of inputs, an index into each book; the entries add. */
} ls_coding;

/* What a group's record holds for the 16 outputs. Nibbles go low first. Where there is neither a
 * zero nor an offset, an integer's zero is half its range. */
typedef enum ls_scaling {
    LS_SCALING_PLAIN,          /* Scales of dtype. */
    LS_SCALING_ZERO,           /* Scales of dtype; zeros, as nibbles up to 4 bits, else bytes. */
    LS_SCALING_OFFSET,         /* Scales and offsets of dtype. */
    LS_SCALING_SQUARED,        /* Nibbles s; one float f. The scale is f * (s + 1)^2. */
    LS_SCALING_NESTED,         /* int8_t s. The outer block has fp16 d. The scale is d * s. */
    LS_SCALING_NESTED_OFFSET,  /* Bytes s; bytes m. Outer: fp16 d; fp16 e. The offset is -e * m. */
    LS_SCALING_NESTED_NIBBLES, /* The same, with one byte s + 16 * m for each output. */
} ls_scaling;

typedef struct ls_run {
    int32_t inputs; /* A multiple of 32. */
    int32_t bits;
    int32_t group;                          /* 16, or a multiple of 32. The last may be short. */
    int32_t codes_at, records_at, outer_at; /* Bytes into a tile. */
} ls_run;

/* Pointers are to the backend's memory. */
typedef struct ls_matrix {
    void *data;
    /* For each stored input, the column of the activations that it takes, or -1 for zero. With
     * NULL it takes its own, and those past the activations' width take zero. */
    const int32_t *map;
    const void *books; /* fp16 [book_count][2^book_bits][vector] */
    ls_coding coding;
    ls_scaling scaling;
    ls_dtype dtype;
    int32_t outputs;
    int32_t inputs; /* Stored: the sum over the runs. */
    int32_t tile_bytes;
    int32_t book_count, book_bits; /* An index takes one byte, or two above 8 bits. */
    int32_t vector;                /* 8, 16 or 32. */
    int32_t run_count;
    ls_run runs[LS_RUNS_MAX];
    float table[16];
} ls_matrix;

typedef struct ls_scale {
    float scale, zero, offset;
} ls_scale;

LS_PORTABLE int ls_record_bytes(ls_scaling scaling, ls_dtype dtype, int bits)
{
    int scales = LS_TILE_OUTPUTS * (int)ls_dtype_size(dtype);
    switch (scaling) {
    case LS_SCALING_PLAIN:
        return scales;
    case LS_SCALING_ZERO:
        return scales + (bits <= 4 ? 8 : 16);
    case LS_SCALING_OFFSET:
        return 2 * scales;
    case LS_SCALING_SQUARED:
        return 12;
    case LS_SCALING_NESTED_OFFSET:
        return 32;
    default:
        return 16;
    }
}

LS_PORTABLE int ls_outer_bytes(ls_scaling scaling)
{
    return scaling < LS_SCALING_NESTED ? 0 : scaling == LS_SCALING_NESTED ? 32 : 64;
}

/* For output `row` of a tile. Both pointers are aligned to four bytes. */
LS_PORTABLE ls_scale ls_record_read(ls_coding coding, ls_scaling scaling, ls_dtype dtype, int bits,
                                    const uint8_t *record, const uint8_t *outer, int row)
{
    const uint8_t *after = record + LS_TILE_OUTPUTS * ls_dtype_size(dtype);
    ls_scale it = {0, coding == LS_CODING_INTEGER ? (float)(1 << (bits - 1)) : 0, 0};
    if (scaling <= LS_SCALING_OFFSET)
        it.scale = ls_dtype_read(record, dtype, row);
    if (scaling == LS_SCALING_ZERO) {
        it.zero = (float)(bits <= 4 ? after[row / 2] >> row % 2 * 4 & 15 : after[row]);
    } else if (scaling == LS_SCALING_OFFSET) {
        it.zero = 0;
        it.offset = ls_dtype_read(after, dtype, row);
    } else if (scaling == LS_SCALING_SQUARED) {
        int root = (record[row / 2] >> row % 2 * 4 & 15) + 1;
        it.scale = ls_dtype_read(record, LS_F32, 2) * (float)(root * root);
    } else if (scaling == LS_SCALING_NESTED) {
        it.scale = ls_dtype_read(outer, LS_F16, row) * (float)(int8_t)record[row];
    } else if (scaling > LS_SCALING_NESTED) {
        bool bytes = scaling == LS_SCALING_NESTED_OFFSET;
        int scale = bytes ? record[row] : record[row] & 15;
        int least = bytes ? record[LS_TILE_OUTPUTS + row] : record[row] >> 4;
        it.scale = ls_dtype_read(outer, LS_F16, row) * (float)scale;
        it.zero = 0;
        it.offset = -ls_dtype_read(outer, LS_F16, LS_TILE_OUTPUTS + row) * (float)least;
    }
    return it;
}

/* The width of a code's first plane. The second has the rest, if there is any. */
LS_PORTABLE int ls_low_plane(int bits)
{
    return bits >= 4 ? 4 : 2;
}

/* Each reads from one output's first word of a unit. */
LS_PORTABLE uint32_t ls_unit_byte(const uint32_t *words, int index)
{
    return words[index / 4 * LS_TILE_OUTPUTS] >> index % 4 * 8 & 255;
}

LS_PORTABLE uint32_t ls_unit_plane(const uint32_t *words, int width, int input)
{
    int pair = input / 2;
    uint32_t word = words[pair % width * LS_TILE_OUTPUTS];
    return word >> (pair / width * width + input % 2 * 16) & ((1u << width) - 1);
}

LS_PORTABLE uint32_t ls_unit_code(const uint32_t *words, int bits, int input)
{
    if (bits == 8)
        return ls_unit_byte(words, input);
    int low = ls_low_plane(bits);
    uint32_t code = ls_unit_plane(words, low, input);
    if (bits > low)
        code |= ls_unit_plane(words + low * LS_TILE_OUTPUTS, bits - low, input) << low;
    return code;
}

/* Where in the books, in elements, the entry of this book for this input's vector starts. */
LS_PORTABLE size_t ls_unit_entry(const ls_matrix *self, const uint32_t *words, int input, int book)
{
    int at = input / self->vector * self->book_count + book;
    uint32_t index = self->book_bits > 8
                         ? ls_unit_byte(words, 2 * at) | ls_unit_byte(words, 2 * at + 1) << 8
                         : ls_unit_byte(words, at);
    index &= (1u << self->book_bits) - 1;
    return (((size_t)book << self->book_bits) + index) * self->vector;
}

/* One weight, by its stored input: the definition that faster code is tested against. */
LS_PORTABLE float ls_matrix_weight(const ls_matrix *self, int output, int input)
{
    if (self->coding == LS_CODING_DENSE)
        return ls_dtype_read(self->data, self->dtype, (size_t)output * self->inputs + input);
    const ls_run *run = self->runs;
    for (; input >= run->inputs; run++)
        input -= run->inputs;
    const int row = output % LS_TILE_OUTPUTS, within = input % LS_UNIT_INPUTS;
    const uint8_t *tile =
        (const uint8_t *)self->data + (size_t)(output / LS_TILE_OUTPUTS) * self->tile_bytes;
    const uint32_t *words = (const uint32_t *)(tile + run->codes_at) +
                            input / LS_UNIT_INPUTS * run->bits * LS_TILE_OUTPUTS + row;
    float value = 0;
    if (self->coding == LS_CODING_CODEBOOK) {
        for (int book = 0; book < self->book_count; book++)
            value +=
                ls_dtype_read(self->books, LS_F16,
                              ls_unit_entry(self, words, within, book) + within % self->vector);
    } else {
        uint32_t code = ls_unit_code(words, run->bits, within);
        value = self->coding == LS_CODING_TABLE  ? self->table[code]
                : self->coding == LS_CODING_E4M3 ? ls_e4m3_to_float((uint8_t)code)
                                                 : (float)code;
    }
    int record_bytes = ls_record_bytes(self->scaling, self->dtype, run->bits);
    ls_scale it = ls_record_read(
        self->coding, self->scaling, self->dtype, run->bits,
        tile + run->records_at + input / run->group * record_bytes,
        tile + run->outer_at + input / LS_OUTER_INPUTS * ls_outer_bytes(self->scaling), row);
    return it.scale * (value - it.zero) + it.offset;
}

/* From the scaling, the dtype and each run's inputs, bits and group, works out inputs, tile_bytes
 * and the runs' places. For a dense matrix it does nothing. */
void ls_matrix_lay_out(ls_matrix *self);

/* Of data. */
size_t ls_matrix_bytes(const ls_matrix *self);

/* The reverse of ls_unit_code, for all of one output's codes in a unit. */
void ls_unit_pack(uint32_t *words, int bits, const uint8_t codes[LS_UNIT_INPUTS]);
