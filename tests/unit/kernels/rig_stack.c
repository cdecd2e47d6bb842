/* tests/unit/kernels/rig_stack.c: random packed matrices, with every field in use. */
#include <stdlib.h>

#include "common/memory.h"
#include "common/random.h"
#include "tests/unit/kernels/rig.h"

#define ENTRY_DEVIATION 4 /* Of tables and books. */

typedef struct dice {
    uint64_t key, counter;
} dice;

static uint64_t roll(dice *self)
{
    return ls_random(self->key, self->counter++);
}

static void *upload(rig *self, const void *bytes, size_t size)
{
    void *memory = rig_allocate(self, size, LS_E4M3);
    RIG_CALL(self, upload, memory, bytes, size);
    return memory;
}

/* Within half of typical either way. */
static void write_scales(uint8_t *to, ls_dtype dtype, int count, float typical, dice *luck)
{
    for (int i = 0; i < count; i++) {
        float value = typical * (0.5f + ls_random_unit(roll(luck)));
        ls_dtype_convert(to + i * ls_dtype_size(dtype), dtype, &value, LS_F32, 1);
    }
}

/* Codes, and the records' integers, are already random bytes. */
static void write_run(const ls_matrix *matrix, const ls_run *run, uint8_t *tile, dice *luck)
{
    const bool integer = matrix->coding == LS_CODING_INTEGER;
    const float deviation = integer                            ? (float)(1 << run->bits) / 3
                            : matrix->coding == LS_CODING_E4M3 ? 100
                                                               : 2 * ENTRY_DEVIATION;
    const float scale = 1 / (deviation * sqrtf((float)matrix->inputs));
    const float offset = scale * (integer ? (float)(1 << (run->bits - 1)) : deviation / 4);
    for (int i = 0; matrix->coding == LS_CODING_E4M3 && i < run->inputs * LS_TILE_OUTPUTS; i++)
        tile[run->codes_at + i] -= (tile[run->codes_at + i] & 0x7F) == 0x7F; /* NaN */

    const size_t record_bytes = ls_record_bytes(matrix->scaling, matrix->dtype, run->bits);
    for (int group = 0; group < LS_CEIL_DIV(run->inputs, run->group); group++) {
        uint8_t *record = tile + run->records_at + group * record_bytes;
        uint8_t *after = record + LS_TILE_OUTPUTS * ls_dtype_size(matrix->dtype);
        if (matrix->scaling <= LS_SCALING_OFFSET)
            write_scales(record, matrix->dtype, LS_TILE_OUTPUTS,
                         group % 3 == 2 && matrix->scaling != LS_SCALING_OFFSET ? -scale : scale,
                         luck);
        if (matrix->scaling == LS_SCALING_OFFSET)
            write_scales(after, matrix->dtype, LS_TILE_OUTPUTS, -offset, luck);
        if (matrix->scaling == LS_SCALING_SQUARED)
            write_scales(record + 8, LS_F32, 1, scale / 128, luck);
        const int most = (1 << LS_MIN(run->bits, 8)) - 1;
        for (uint8_t *zero = after;
             matrix->scaling == LS_SCALING_ZERO && zero < record + record_bytes; zero++)
            *zero &= run->bits <= 4 ? most * 0x11 : integer ? most : 15;
    }

    const size_t outer_bytes = ls_outer_bytes(matrix->scaling);
    const float steps = matrix->scaling == LS_SCALING_NESTED_NIBBLES ? 8 : 128;
    for (int block = 0; outer_bytes && block < LS_CEIL_DIV(run->inputs, LS_OUTER_INPUTS); block++) {
        uint8_t *outer = tile + run->outer_at + block * outer_bytes;
        write_scales(outer, LS_F16, LS_TILE_OUTPUTS, scale / steps, luck);
        if (matrix->scaling != LS_SCALING_NESTED)
            write_scales(outer + 32, LS_F16, LS_TILE_OUTPUTS, offset / steps, luck);
    }
}

static ls_matrix packed_matrix(rig *self, const rig_matrix *spec, dice *luck)
{
    ls_matrix matrix = {.coding = spec->coding,
                        .scaling = spec->scaling,
                        .dtype = spec->dtype,
                        .outputs = spec->outputs,
                        .book_count = spec->book_count,
                        .book_bits = spec->book_bits,
                        .vector = spec->vector};
    for (size_t i = 0; i < LS_COUNT(spec->runs) && spec->runs[i].inputs > 0; i++) {
        ls_run *run = &matrix.runs[matrix.run_count++];
        *run = (ls_run){.inputs = spec->runs[i].inputs,
                        .bits = spec->runs[i].bits,
                        .group = spec->runs[i].group ?: spec->runs[i].inputs};
        if (spec->coding == LS_CODING_CODEBOOK) {
            int indices = LS_UNIT_INPUTS / spec->vector * spec->book_count;
            run->bits = LS_CEIL_DIV(indices * LS_CEIL_DIV(spec->book_bits, 8), 4);
        }
    }
    ls_matrix_lay_out(&matrix);
    for (size_t i = 0; i < LS_COUNT(matrix.table); i++)
        matrix.table[i] = ENTRY_DEVIATION * ls_random_bell(roll(luck));
    if (spec->coding == LS_CODING_CODEBOOK) {
        size_t count = ((size_t)spec->book_count << spec->book_bits) * spec->vector;
        void *books = rig_allocate(self, count, LS_F16);
        RIG_CALL(self, fill_random, books, LS_F16, count, roll(luck), 0, ENTRY_DEVIATION);
        matrix.books = books;
    }

    const size_t size = ls_matrix_bytes(&matrix);
    uint64_t *words = LS_NEW(uint64_t, size / sizeof(uint64_t));
    for (size_t i = 0; i < size / sizeof(uint64_t); i++)
        words[i] = roll(luck);
    for (size_t at = 0; at < size; at += matrix.tile_bytes) {
        for (int i = 0; i < matrix.run_count; i++)
            write_run(&matrix, &matrix.runs[i], (uint8_t *)words + at, luck);
    }
    matrix.data = upload(self, words, size);
    free(words);
    return matrix;
}

/* Every column, as far as there is room, in any order; the stored inputs left over take none. */
static const int32_t *random_map(rig *self, int stored, int inputs, dice *luck)
{
    int32_t *map = LS_NEW(int32_t, stored);
    for (int i = 0; i < stored; i++) {
        int other = (int)(roll(luck) % (i + 1));
        map[i] = map[other];
        map[other] = i < inputs && i != 5 ? i : -1;
    }
    const int32_t *copy = upload(self, map, stored * sizeof *map);
    free(map);
    return copy;
}

ls_weight rig_stack(rig *self, const rig_matrix *matrices, int stack_size, int stacks, int inputs,
                    uint64_t seed)
{
    ls_matrix *made = LS_NEW(ls_matrix, (size_t)stacks * stack_size);
    ls_buffer_append(&self->host_allocations, &made, sizeof(void *));
    dice luck = {.key = seed};
    for (int i = 0; i < stacks * stack_size; i++) {
        const rig_matrix *spec = &matrices[i % stack_size];
        if (spec->coding == LS_CODING_DENSE) {
            ls_weight dense = rig_weight(self, spec->outputs, inputs,
                                         spec->wide ? LS_F32 : self->dtype, roll(&luck));
            made[i] = (ls_matrix){.data = dense.data,
                                  .dtype = dense.dtype,
                                  .outputs = spec->outputs,
                                  .inputs = inputs};
            continue;
        }
        made[i] = packed_matrix(self, spec, &luck);
        if (spec->map)
            made[i].map = spec > matrices && spec[-1].map == spec->map
                              ? made[i - 1].map
                              : random_map(self, made[i].inputs, inputs, &luck);
    }
    ls_weight weight = {.layout = LS_LAYOUT_STACKED,
                        .dtype = self->dtype,
                        .inputs = inputs,
                        .data = upload(self, made, sizeof *made * stacks * stack_size),
                        .matrices = made,
                        .stack_size = stack_size};
    for (int i = 0; i < stack_size; i++)
        weight.outputs += matrices[i].outputs;
    return weight;
}
