/* kernels/cpu/loops/attend.c
 * Mapping: lanes run along tokens for the scores and along the head for the values, so neither
 *   needs a sum across lanes. All queries use a segment of the context while it is in cache.
 * Numerics: an online softmax, whose segments lie at fixed positions. A token that a query does
 *   not see adds exactly 0, so the other queries of the call change nothing. */
#include <float.h>

#include "common/block.h"
#include "common/rope.h"
#include "kernels/cpu/loops/tile.h"

#define SEGMENT_TOKENS 256
#define TILE_WIDTH (TILE_COLUMNS * LANES)

typedef struct softmax {
    float values[LS_HEAD_SIZE_MAX] __attribute__((aligned(64))); /* Weighted, not yet divided. */
    float scores[SEGMENT_TOKENS];                                /* Then their weights. */
    float greatest, total;
} softmax;

static int first_seen(const ls_cpu_queries *queries, int query)
{
    return queries->window ? LS_MAX(queries->positions[query] + 1 - queries->window, 0) : 0;
}

static const char *block_of(const ls_cpu_queries *queries, int position)
{
    return queries->cache + queries->table[position / LS_BLOCK_TOKENS] * queries->block_bytes;
}

/* sums[r][c] += factors[r][i] * the vector at columns[c][i * stride], for each i in turn. */
INLINE void add_multiples(int rows, ls_dtype dtype, const float *const *factors,
                          const char *const *columns, size_t stride, int count, tile sums)
{
    for (int i = 0; i < count; i++) {
        FOR_TILE(r, rows, c)
        sums[r][c] = vec_fma(vec_splat(factors[r][i]), vec_load_as(columns[c], i * stride, dtype),
                             sums[r][c]);
    }
}

/* Scores the tokens [begin, end) of one segment, and whatever lies beside them in their tiles. */
INLINE void score(int rows, ls_dtype dtype, const ls_cpu_queries *queries, int query, int begin,
                  int end, softmax *states)
{
    for (int first = begin / TILE_WIDTH * TILE_WIDTH; first < end; first += TILE_WIDTH) {
        const char *keys[TILE_COLUMNS];
        for (int c = 0; c < TILE_COLUMNS; c++) {
            int position = first + c * LANES;
            size_t index = queries->size * LS_BLOCK_TOKENS + position % LS_BLOCK_TOKENS;
            keys[c] = block_of(queries, LS_MIN(LS_MAX(position, begin), end - 1)) +
                      index * ls_dtype_size(dtype);
        }
        tile sums;
        FOR_TILE(r, rows, c)
        sums[r][c] = vec_splat(0);
        add_multiples(rows, dtype, queries->in + query, keys, LS_BLOCK_TOKENS, queries->size, sums);
        FOR_TILE(r, rows, c)
        vec_store(states[r].scores + first % SEGMENT_TOKENS + c * LANES,
                  sums[r][c] * queries->scale);
    }
}

/* Turns one query's scores for [begin, end) into weights, and rescales what it has so far. */
static void weigh(const ls_cpu_queries *queries, int query, int begin, int end, softmax *state)
{
    begin = begin / LANES * LANES;
    const int count = LS_ROUND_UP(end, LANES) - begin;
    float *scores = state->scores + begin % SEGMENT_TOKENS;
    if (queries->cap != 0)
        PER_ISA().temper(scores, count, 1, queries->cap);
    for (int i = LS_MIN(first_seen(queries, query) - begin, count) - 1; i >= 0; i--)
        scores[i] = -INFINITY;
    for (int i = LS_MAX(queries->positions[query] + 1 - begin, 0); i < count; i++)
        scores[i] = -INFINITY;

    float most = PER_ISA().greatest(scores, count);
    if (most > state->greatest) {
        float shrink = expf(state->greatest - most);
        for (int i = 0; i < queries->size; i += LANES)
            vec_store(state->values + i, vec_load(state->values + i) * shrink);
        state->total *= shrink;
        state->greatest = most;
    }
    vec total = vec_splat(0);
    for (int i = 0; i < count; i += LANES) {
        vec weights = vec_exp(vec_load(scores + i) - state->greatest);
        vec_store(scores + i, weights);
        total += weights;
    }
    state->total += vec_sum(total);
}

/* A head's last vector may reach into the next token, or into the keys; those lanes go unused. */
INLINE void add_values(int rows, ls_dtype dtype, const ls_cpu_queries *queries, int begin, int end,
                       softmax *states)
{
    const int size = queries->size;
    for (int first = 0; first < size; first += TILE_WIDTH) {
        tile sums;
        FOR_TILE(r, rows, c)
        sums[r][c] = vec_load(states[r].values + first + c * LANES);
        for (int position = begin, count; position < end; position += count) {
            const int offset = position % LS_BLOCK_TOKENS;
            count = LS_MIN(LS_BLOCK_TOKENS - offset, end - position);
            const char *values[TILE_COLUMNS];
            const float *weights[TILE_ROWS];
            FOR_TILE(r, rows, c)
            {
                size_t index = offset * size + LS_MIN(first + c * LANES, size - 1);
                values[c] = block_of(queries, position) + index * ls_dtype_size(dtype);
                weights[r] = states[r].scores + position % SEGMENT_TOKENS;
            }
            add_multiples(rows, dtype, weights, values, size, count, sums);
        }
        FOR_TILE(r, rows, c)
        vec_store(states[r].values + first + c * LANES, sums[r][c]);
    }
}

INLINE void attend_rows(int rows, ls_dtype dtype, const ls_cpu_queries *queries, int query,
                        int segment, softmax *states)
{
    const int begin = LS_MAX(segment, first_seen(queries, query));
    const int end = LS_MIN(segment + SEGMENT_TOKENS, queries->positions[query + rows - 1] + 1);
    if (begin >= end)
        return;
    score(rows, dtype, queries, query, begin, end, states);
    for (int r = 0; r < rows; r++)
        weigh(queries, query + r, begin, end, &states[r]);
    add_values(rows, dtype, queries, begin, end, states);
}

INLINE void attend_as(ls_dtype dtype, const ls_cpu_queries *queries, softmax *states)
{
    for (int segment = first_seen(queries, 0) / SEGMENT_TOKENS * SEGMENT_TOKENS;
         segment <= queries->positions[queries->count - 1]; segment += SEGMENT_TOKENS) {
        for (int q = 0; q < queries->count; q += TILE_ROWS)
            WITH_ROWS(queries->count - q, attend_rows, dtype, queries, q, segment, states + q);
    }
}

void PER_ISA(_attend)(const ls_cpu_queries *queries)
{
    softmax states[LS_CPU_QUERIES_MAX];
    for (int q = 0; q < queries->count; q++) {
        memset(states[q].values, 0, LS_ROUND_UP(queries->size, TILE_WIDTH) * sizeof(float));
        states[q].greatest = -FLT_MAX;
        states[q].total = 0;
    }
    WITH_DTYPE(queries->dtype, attend_as, queries, states);
    for (int q = 0; q < queries->count; q++) {
        for (int i = 0; i < queries->size; i += LANES)
            vec_store_within(queries->out[q] + i, queries->size - i,
                             vec_load(states[q].values + i) / states[q].total *
                                 queries->value_scale);
    }
}
