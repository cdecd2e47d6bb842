/* kernels/cpu/loops/dense.c
 * Mapping: lanes run along the inputs, as the weights lie in memory, so nothing is repacked. A few
 *   rows stay in the first cache while the range's weights stream past them.
 * Numerics: lane l sums inputs l, l + LANES, ... in order, and the lanes are added at the end. */
#include "kernels/cpu/loops/tile.h"

INLINE void multiply_step(int rows, ls_dtype dtype, const char *const *weights,
                          const float *const *in, size_t at, tile sums)
{
    /* Holds whichever operand takes fewer registers. */
    if (TILE_ROWS > TILE_COLUMNS) {
        vec held[TILE_COLUMNS];
        FOR_TILE(r, 1, c)
        held[c] = vec_load_as(weights[c], at, dtype);
        FOR_TILE(r, rows, c)
        sums[r][c] = vec_fma(vec_load(in[r] + at), held[c], sums[r][c]);
        return;
    }
    UNROLLED
    for (int c = 0; c < TILE_COLUMNS; c++) {
        vec held = vec_load_as(weights[c], at, dtype);
        UNROLLED
        for (int r = 0; r < rows; r++)
            sums[r][c] = vec_fma(vec_load(in[r] + at), held, sums[r][c]);
    }
}

INLINE void multiply_rows(int rows, ls_dtype dtype, const ls_cpu_panel *panel, int first_row)
{
    const ls_matrix *matrix = panel->matrix;
    const size_t inputs = matrix->inputs, whole = inputs / LANES * LANES;
    const size_t element = ls_dtype_size(dtype);
    const int end = panel->outputs.first + panel->outputs.count;

    const float *in[TILE_ROWS], *in_tails[TILE_ROWS];
    float in_padded[TILE_ROWS][LANES] = {0};
    UNROLLED
    for (int r = 0; r < rows; r++) {
        in[r] = panel->in[first_row + r];
        in_tails[r] = in_padded[r];
        if (whole < inputs)
            memcpy(in_padded[r], in[r] + whole, (inputs - whole) * sizeof(float));
    }

    for (int first = panel->outputs.first; first < end; first += TILE_COLUMNS) {
        const char *weights[TILE_COLUMNS];
        FOR_TILE(r, 1, c)
        weights[c] = (const char *)matrix->data + LS_MIN(first + c, end - 1) * inputs * element;
        const char *next_group = weights[TILE_COLUMNS - 1] + inputs * element;

        tile sums;
        FOR_TILE(r, rows, c)
        sums[r][c] = vec_splat(0);
        for (size_t at = 0; at < whole; at += LANES) {
            /* Four short streams defeat the hardware's prefetcher. */
            UNROLLED
            for (size_t line = 0; line < TILE_COLUMNS * LANES * element; line += 64)
                __builtin_prefetch(next_group + at * TILE_COLUMNS * element + line);
            multiply_step(rows, dtype, weights, in, at, sums);
        }
        if (whole < inputs) {
            char tails[TILE_COLUMNS][sizeof(vec)] = {0};
            for (int c = 0; c < TILE_COLUMNS; c++)
                memcpy(tails[c], weights[c] + whole * element, (inputs - whole) * element);
            const char *padded[] = {tails[0], tails[1], tails[2], tails[3]};
            multiply_step(rows, dtype, padded, in_tails, 0, sums);
        }

        const int count = LS_MIN(TILE_COLUMNS, end - first);
        quad offsets = {0};
        for (int c = 0; panel->bias && c < count; c++)
            offsets[c] = panel->bias[first + c];
        UNROLLED
        for (int r = 0; r < rows; r++) {
            quad totals = vec_sum_each(sums[r][0], sums[r][1], sums[r][2], sums[r][3]) + offsets;
            float *to = panel->out + (first_row + r) * panel->out_pitch + first;
            if (count == TILE_COLUMNS) {
                memcpy(to, &totals, sizeof totals);
            } else {
                for (int c = 0; c < count; c++)
                    to[c] = totals[c];
            }
        }
    }
}

INLINE void multiply_as(ls_dtype dtype, const ls_cpu_panel *panel)
{
    for (int r = 0; r < panel->rows; r += TILE_ROWS)
        WITH_ROWS(panel->rows - r, multiply_rows, dtype, panel, r);
}

void PER_ISA(_multiply_dense)(const ls_cpu_panel *panel)
{
    WITH_DTYPE(panel->matrix->dtype, multiply_as, panel);
}
