/* kernels/cpu/loops.c: isa.h's table. Compiled once for each instruction set. */
#include <float.h>

#include "common/plan.h"
#include "common/rope.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/vector.h"

#define TILE_COLUMNS 4

/* Calls an inlined function with a constant for its dtype, so that its loops hold no branch. */
#define WITH_DTYPE(dtype, function, ...)                                                           \
    ((dtype) == LS_BF16  ? function(LS_BF16, __VA_ARGS__)                                          \
     : (dtype) == LS_F16 ? function(LS_F16, __VA_ARGS__)                                           \
                         : function(LS_F32, __VA_ARGS__))

/* Likewise for min(rows, TILE_ROWS), so that a tile's sums stay in registers. */
#define WITH_ROWS(rows, function, ...)                                                             \
    ((rows) >= TILE_ROWS ? function(TILE_ROWS, __VA_ARGS__)                                        \
     : (rows) == 1       ? function(1, __VA_ARGS__)                                                \
     : (rows) == 2       ? function(2, __VA_ARGS__)                                                \
     : (rows) == 3       ? function(3, __VA_ARGS__)                                                \
     : (rows) == 4       ? function(LS_MIN(4, TILE_ROWS), __VA_ARGS__)                             \
                         : function(LS_MIN(5, TILE_ROWS), __VA_ARGS__))

#define FOR_TILE(r, rows, c)                                                                       \
    UNROLLED for (int(r) = 0; (r) < (rows); (r)++)                                                 \
        UNROLLED for (int(c) = 0; (c) < TILE_COLUMNS; (c)++)

typedef vec tile[TILE_ROWS][TILE_COLUMNS];

/* Products.
 * Mapping: lanes run along the inputs, as the weights lie in memory, so nothing is repacked. A few
 *   rows stay in the first cache while the range's weights stream past them.
 * Numerics: lane l sums inputs l, l + LANES, ... in order, and the lanes are added at the end. */

INLINE void multiply_step(int rows, ls_dtype dtype, const char *const *weights, const float *in,
                          size_t in_stride, size_t at, tile sums)
{
    /* Holds whichever operand takes fewer registers. */
    if (TILE_ROWS > TILE_COLUMNS) {
        vec held[TILE_COLUMNS];
        FOR_TILE(r, 1, c)
        held[c] = vec_load_as(weights[c], at, dtype);
        FOR_TILE(r, rows, c)
        sums[r][c] = vec_fma(vec_load(in + r * in_stride + at), held[c], sums[r][c]);
        return;
    }
    UNROLLED
    for (int c = 0; c < TILE_COLUMNS; c++) {
        vec held = vec_load_as(weights[c], at, dtype);
        UNROLLED
        for (int r = 0; r < rows; r++)
            sums[r][c] = vec_fma(vec_load(in + r * in_stride + at), held, sums[r][c]);
    }
}

INLINE void multiply_rows(int rows, ls_dtype dtype, const ls_weight *weight, ls_range outputs,
                          const float *bias, const float *in, float *out)
{
    const size_t inputs = weight->inputs, whole = inputs / LANES * LANES;
    const size_t element = ls_dtype_size(dtype);
    const int end = outputs.first + outputs.count;

    float in_tails[TILE_ROWS][LANES] = {0};
    for (int r = 0; r < rows && whole < inputs; r++)
        memcpy(in_tails[r], in + r * inputs + whole, (inputs - whole) * sizeof(float));

    for (int first = outputs.first; first < end; first += TILE_COLUMNS) {
        const char *weights[TILE_COLUMNS];
        FOR_TILE(r, 1, c)
        weights[c] = (const char *)weight->data + LS_MIN(first + c, end - 1) * inputs * element;
        const char *next_group = weights[TILE_COLUMNS - 1] + inputs * element;

        tile sums;
        FOR_TILE(r, rows, c)
        sums[r][c] = vec_splat(0);
        for (size_t at = 0; at < whole; at += LANES) {
            /* Four short streams defeat the hardware's prefetcher. */
            UNROLLED
            for (size_t line = 0; line < TILE_COLUMNS * LANES * element; line += 64)
                __builtin_prefetch(next_group + at * TILE_COLUMNS * element + line);
            multiply_step(rows, dtype, weights, in, inputs, at, sums);
        }
        if (whole < inputs) {
            char tails[TILE_COLUMNS][sizeof(vec)] = {0};
            for (int c = 0; c < TILE_COLUMNS; c++)
                memcpy(tails[c], weights[c] + whole * element, (inputs - whole) * element);
            const char *padded[] = {tails[0], tails[1], tails[2], tails[3]};
            multiply_step(rows, dtype, padded, in_tails[0], LANES, 0, sums);
        }

        const int count = LS_MIN(TILE_COLUMNS, end - first);
        quad offsets = {0};
        for (int c = 0; bias && c < count; c++)
            offsets[c] = bias[first + c];
        UNROLLED
        for (int r = 0; r < rows; r++) {
            quad totals = vec_sum_each(sums[r][0], sums[r][1], sums[r][2], sums[r][3]) + offsets;
            float *to = out + (size_t)r * weight->outputs + first;
            if (count == TILE_COLUMNS) {
                memcpy(to, &totals, sizeof totals);
            } else {
                for (int c = 0; c < count; c++)
                    to[c] = totals[c];
            }
        }
    }
}

INLINE void multiply_as(ls_dtype dtype, const ls_weight *weight, ls_range outputs,
                        const float *bias, const float *in, int rows, float *out)
{
    for (int r = 0; r < rows; r += TILE_ROWS)
        WITH_ROWS(rows - r, multiply_rows, dtype, weight, outputs, bias,
                  in + (size_t)r * weight->inputs, out + (size_t)r * weight->outputs);
}

static void multiply(const ls_weight *weight, ls_range outputs, const float *bias, const float *in,
                     int rows, float *out)
{
    WITH_DTYPE(weight->dtype, multiply_as, weight, outputs, bias, in, rows, out);
}

/* Functions of one row. */

static void gate(const float *gate, const float *up, int count, float *out)
{
    for (int i = 0; i < count; i += LANES) {
        vec x = vec_load_within(gate + i, count - i, 0);
        vec_store_within(out + i, count - i,
                         x / (1 + vec_exp(-x)) * vec_load_within(up + i, count - i, 0));
    }
}

static void normalize(const float *in, const float *gain, float epsilon, int count, float *out)
{
    vec squares = vec_splat(0);
    for (int i = 0; i < count; i += LANES) {
        vec x = vec_load_within(in + i, count - i, 0);
        squares = vec_fma(x, x, squares);
    }
    float factor = 1 / sqrtf(vec_sum(squares) / (float)count + epsilon);
    for (int i = 0; i < count; i += LANES)
        vec_store_within(out + i, count - i,
                         vec_load_within(in + i, count - i, 0) * factor *
                             vec_load_within(gain + i, count - i, 0));
}

static float greatest(const float *values, int count)
{
    vec most = vec_splat(-INFINITY);
    vec_bits numbers = ~(vec_bits){0};
    for (int i = 0; i < count; i += LANES) {
        vec x = vec_load_within(values + i, count - i, -INFINITY);
        most = vec_select(x > most, x, most);
        numbers &= (vec_bits)(x >= -INFINITY);
    }
    float result = -INFINITY;
    uint32_t all_numbers = 1;
    for (int i = 0; i < LANES; i++) {
        result = LS_MAX(result, most[i]);
        all_numbers &= numbers[i];
    }
    return all_numbers ? result : NAN;
}

static double sum_exp(const float *values, int count, float shift)
{
    enum {
        RUN = 32 * LANES
    }; /* Short enough for fp32 sums to lose nothing. */
    double total = 0;
    for (int first = 0; first < count; first += RUN) {
        vec sum = vec_splat(0);
        for (int i = first; i < LS_MIN(first + RUN, count); i += LANES)
            sum += vec_exp(vec_load_within(values + i, count - i, -INFINITY) - shift);
        total += vec_sum(sum);
    }
    return total;
}

/* Attention.
 * Mapping: lanes run along tokens for the scores and along the head for the values, so neither
 *   needs a sum across lanes. All queries use a segment of the context while it is in cache.
 * Numerics: an online softmax, whose segments lie at fixed positions. A token that a query does
 *   not see adds exactly 0, so the other queries of the call change nothing. */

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
    for (int i = LS_MIN(first_seen(queries, query) - begin, count) - 1; i >= 0; i--)
        scores[i] = -INFINITY;
    for (int i = LS_MAX(queries->positions[query] + 1 - begin, 0); i < count; i++)
        scores[i] = -INFINITY;

    float most = greatest(scores, count);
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

static void attend(const ls_cpu_queries *queries)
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
                             vec_load(states[q].values + i) / states[q].total);
    }
}

const ls_cpu_isa ISA = {.name = ISA_NAME,
                        .multiply = multiply,
                        .attend = attend,
                        .gate = gate,
                        .normalize = normalize,
                        .greatest = greatest,
                        .sum_exp = sum_exp};
