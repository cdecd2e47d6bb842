/* kernels/cpu/loops/packed.c: products with the packed matrices of common/matrix.h.
 * Mapping: lanes run along a tile's outputs, as its words and scales lie. A stretch of inputs is
 *   decoded into the first cache once, and then meets every row.
 * Numerics: weights are fp32. A stretch is summed in four interleaved parts, and the stretches are
 *   added in order. */
#include "kernels/cpu/loops/stretch.h"

INLINE vec_bits read_byte(const uint8_t *unit, int row, int index)
{
    return load_words(unit, index / 4, row) >> index % 4 * 8 & 255;
}

INLINE vec read_value(ls_coding coding, int bits, const float *table, const uint8_t *unit, int row,
                      int input)
{
    if (coding == LS_CODING_E4M3)
        return vec_from_bytes(read_byte(unit, row, input), LS_E4M3);
    if (coding == LS_CODING_TABLE)
        return vec_look_up(table, read_plane(unit, row, 0, 4, input));
    if (bits == 8)
        return vec_from_integers(read_byte(unit, row, input));
    const int low = ls_low_plane(bits);
    vec_bits code = read_plane(unit, row, 0, low, input) & ((1u << low) - 1);
    if (bits > low)
        code |= read_plane(unit, row, low, bits - low, input) << low & ((1u << bits) - 1);
    return vec_from_integers(code);
}

/* Each lane has entries of its own, which it reads two elements at a time. */
static void read_entries(const ls_matrix *matrix, const uint8_t *unit, int row, int first,
                         vec *values)
{
    const int span = LS_MIN(matrix->vector, HALF_UNIT);
    for (int i = 0; i < HALF_UNIT; i++)
        values[i] = vec_splat(0);
    for (int start = 0; start < HALF_UNIT; start += span) {
        for (int book = 0; book < matrix->book_count; book++) {
            uint32_t pairs[HALF_UNIT / 2][LANES];
            for (int lane = 0; lane < LANES; lane++) {
                const int input = first + start;
                const uint16_t *entry =
                    (const uint16_t *)matrix->books + input % matrix->vector +
                    ls_unit_entry(matrix, (const uint32_t *)unit + row + lane, input, book);
                for (int i = 0; i < span; i += 2)
                    memcpy(&pairs[i / 2][lane], entry + i, sizeof(uint32_t));
            }
            for (int i = 0; i < span; i += 2) {
                vec_bits both = (vec_bits)vec_load_as(pairs[i / 2], 0, LS_F32);
                values[start + i] += vec_from_halves(both & 0xFFFF);
                values[start + i + 1] += vec_from_halves(both >> 16);
            }
        }
    }
}

INLINE void decode_half(ls_coding coding, int bits, const stretch *it, const uint8_t *unit,
                        int first, scales group, vec *restrict weights)
{
    if (coding == LS_CODING_CODEBOOK)
        read_entries(it->matrix, unit, it->row, first, weights);
    UNROLLED
    for (int i = 0; i < HALF_UNIT; i++) {
        vec value = coding == LS_CODING_CODEBOOK
                        ? weights[i]
                        : read_value(coding, bits, it->matrix->table, unit, it->row, first + i);
        weights[i] = vec_fma(value, group.scale, group.offset);
    }
}

INLINE void decode_as(ls_coding coding, int bits, const stretch *it, vec *restrict weights)
{
    const ls_run *run = it->run;
    const size_t unit_bytes = sizeof(uint32_t) * LS_TILE_OUTPUTS * bits;
    const size_t record_bytes = ls_record_bytes(it->matrix->scaling, it->matrix->dtype, bits);
    const uint8_t *unit = it->tile + run->codes_at + it->first / LS_UNIT_INPUTS * unit_bytes;
    const uint8_t *record = it->tile + run->records_at + it->first / run->group * record_bytes;
    int group_end = run->group - it->first % run->group;
    scales group = read_scales(it->matrix->scaling, it->matrix->dtype, it, record);
    for (int at = 0; at < it->count; at += LS_UNIT_INPUTS, unit += unit_bytes) {
        for (size_t line = 0; line < unit_bytes; line += 64)
            __builtin_prefetch(unit + PREFETCH_BYTES + line);
        UNROLLED
        for (int half = 0; half < LS_UNIT_INPUTS; half += HALF_UNIT) {
            if (at + half == group_end) {
                record += record_bytes;
                group_end += run->group;
                group = read_scales(it->matrix->scaling, it->matrix->dtype, it, record);
            }
            decode_half(coding, bits, it, unit, half, group, weights + at + half);
        }
    }
}

static void decode(const stretch *it, vec *restrict weights)
{
    const int bits = it->run->bits;
    if (it->matrix->coding == LS_CODING_CODEBOOK)
        decode_as(LS_CODING_CODEBOOK, bits, it, weights);
    else if (it->matrix->coding == LS_CODING_TABLE)
        decode_as(LS_CODING_TABLE, 4, it, weights);
    else if (it->matrix->coding == LS_CODING_E4M3)
        decode_as(LS_CODING_E4M3, 8, it, weights);
    else if (bits == 2)
        decode_as(LS_CODING_INTEGER, 2, it, weights);
    else if (bits == 3)
        decode_as(LS_CODING_INTEGER, 3, it, weights);
    else if (bits == 4)
        decode_as(LS_CODING_INTEGER, 4, it, weights);
    else if (bits == 5)
        decode_as(LS_CODING_INTEGER, 5, it, weights);
    else if (bits == 6)
        decode_as(LS_CODING_INTEGER, 6, it, weights);
    else
        decode_as(LS_CODING_INTEGER, 8, it, weights);
}

INLINE void add_stretch(int rows, const void *const *in, size_t first, const vec *weights,
                        size_t count, vec *totals)
{
    tile sums;
    FOR_TILE(r, rows, c)
    sums[r][c] = vec_splat(0);
    for (size_t i = 0; i < count; i += TILE_COLUMNS) {
        FOR_TILE(r, rows, c)
        sums[r][c] =
            vec_fma(vec_splat(((const float *)in[r])[first + i + c]), weights[i + c], sums[r][c]);
    }
    UNROLLED
    for (int r = 0; r < rows; r++)
        totals[r] += (sums[r][0] + sums[r][1]) + (sums[r][2] + sums[r][3]);
}

static void multiply_lanes(const ls_cpu_panel *panel, int output, vec *totals)
{
    const ls_matrix *matrix = panel->matrix;
    stretch it = {.matrix = matrix,
                  .tile = (const uint8_t *)matrix->data +
                          (size_t)(output / LS_TILE_OUTPUTS) * matrix->tile_bytes,
                  .row = output % LS_TILE_OUTPUTS};
    size_t input = 0;
    for (it.run = matrix->runs; it.run < matrix->runs + matrix->run_count; it.run++) {
        for (it.first = 0; it.first < it.run->inputs; it.first += STRETCH, input += it.count) {
            vec weights[STRETCH];
            it.count = LS_MIN(STRETCH, it.run->inputs - it.first);
            decode(&it, weights);
            for (int r = 0; r < panel->rows; r += TILE_ROWS)
                WITH_ROWS(panel->rows - r, add_stretch, panel->in + r, input, weights, it.count,
                          totals + r);
        }
    }
}

void PER_ISA(_multiply_packed)(const ls_cpu_panel *panel)
{
    const int end = panel->outputs.first + panel->outputs.count;
    for (int output = panel->outputs.first; output < end; output += LANES) {
        vec totals[LS_CPU_ROWS_MAX];
        for (int r = 0; r < panel->rows; r++)
            totals[r] =
                panel->bias ? vec_load_within(panel->bias + output, end - output, 0) : vec_splat(0);
        multiply_lanes(panel, output, totals);
        for (int r = 0; r < panel->rows; r++)
            vec_store_within(panel->out + r * panel->out_pitch + output, end - output, totals[r]);
    }
}
