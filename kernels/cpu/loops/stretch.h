/* kernels/cpu/loops/stretch.h: reads the packed layout of common/matrix.h, with lanes along a
 * tile's outputs, as its words and scales lie. */
#pragma once
#include "kernels/cpu/loops/tile.h"

#define STRETCH LS_OUTER_INPUTS        /* So that it has one block of outer scales. */
#define HALF_UNIT (LS_UNIT_INPUTS / 2) /* The smallest group. */
#define PREFETCH_BYTES 2048

/* The inputs [first, first + count) of a run, for LANES outputs from `row` of a tile. */
typedef struct stretch {
    const ls_matrix *matrix;
    const ls_run *run;
    const uint8_t *tile;
    int row, first, count;
} stretch;

/* weight = value * scale + offset, with the zero worked into the offset. */
typedef struct scales {
    vec scale, offset;
} scales;

INLINE vec_bits load_words(const uint8_t *unit, int word, int row)
{
    return (vec_bits)vec_load_as(unit, word * LS_TILE_OUTPUTS + row, LS_F32);
}

INLINE vec load_nibbles(const uint8_t *nibbles, int row)
{
    static const uint8_t outputs[LS_TILE_OUTPUTS] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                     8, 9, 10, 11, 12, 13, 14, 15};
    uint32_t words[2];
    memcpy(words, nibbles, sizeof words);
    vec_bits output = vec_load_bytes(outputs + row), late = (vec_bits)(output >= 8);
    return vec_from_integers(((late & words[1]) | (~late & words[0])) >> output % 8 * 4 & 15);
}

/* ls_record_read, for all lanes. */
INLINE scales read_scales(ls_scaling scaling, ls_dtype dtype, const stretch *it,
                          const uint8_t *record)
{
    const ls_matrix *matrix = it->matrix;
    const int row = it->row, bits = it->run->bits;
    const uint8_t *after = record + LS_TILE_OUTPUTS * ls_dtype_size(dtype);
    const uint8_t *outer =
        it->tile + it->run->outer_at + it->first / STRETCH * ls_outer_bytes(scaling);
    vec scale, zero = vec_splat(matrix->coding == LS_CODING_INTEGER ? (float)(1 << (bits - 1)) : 0);
    switch (scaling) {
    case LS_SCALING_PLAIN:
        scale = vec_load_as(record, row, dtype);
        break;
    case LS_SCALING_ZERO:
        scale = vec_load_as(record, row, dtype);
        zero =
            bits <= 4 ? load_nibbles(after, row) : vec_from_integers(vec_load_bytes(after + row));
        break;
    case LS_SCALING_OFFSET:
        return (scales){vec_load_as(record, row, dtype), vec_load_as(after, row, dtype)};
    case LS_SCALING_SQUARED:
        scale = load_nibbles(record, row) + 1;
        scale = scale * scale * ls_dtype_read(record, LS_F32, 2);
        break;
    case LS_SCALING_NESTED:
        scale = (vec_from_integers(vec_load_bytes(record + row) ^ 128) - 128) *
                vec_load_as(outer, row, LS_F16);
        break;
    default: {
        vec_bits steps = vec_load_bytes(record + row), least = steps >> 4;
        if (scaling == LS_SCALING_NESTED_OFFSET)
            least = vec_load_bytes(record + LS_TILE_OUTPUTS + row);
        else
            steps &= 15;
        return (scales){vec_from_integers(steps) * vec_load_as(outer, row, LS_F16),
                        -vec_from_integers(least) *
                            vec_load_as(outer, LS_TILE_OUTPUTS + row, LS_F16)};
    }
    }
    return (scales){scale, -scale * zero};
}

/* ls_unit_plane, with anything above the plane's bits. */
INLINE vec_bits read_plane(const uint8_t *unit, int row, int first_word, int width, int input)
{
    const int pair = input / 2;
    return load_words(unit, first_word + pair % width, row) >>
           (pair / width * width + input % 2 * 16);
}
