/* kernels/cpu/loops/rounded.c: products of integer codes with activations rounded to 16 bits.
 * Mapping: lanes run along a tile's outputs, and each holds a pair of neighbouring codes, which one
 *   mask takes from a word. A single row meets the pairs as they are unpacked. For more rows, a
 *   stretch is unpacked into the first cache once.
 * Numerics: the products of a unit, or of its half if that is the group, are summed exactly in 32
 *   bits. These sums are scaled and added in order, in fp32. */
#include "kernels/cpu/loops/stretch.h"

#define ACROSS (LS_TILE_OUTPUTS / LANES) /* Vectors, in a tile's width. */
#define PAIRS (LS_UNIT_INPUTS / 2)
#define UNPACKED 16 /* In place of a code's bits: a pair to a word. */
#define GROUP_ROWS (LANES == 4 ? 2 : 4)

#define FOR_ACROSS(c) UNROLLED for (int(c) = 0; (c) < ACROSS; (c)++)

/* Calls an inlined function with a constant for the codes' bits. */
#define WITH_BITS(bits, function, ...)                                                             \
    ((bits) == 4   ? function(4, __VA_ARGS__)                                                      \
     : (bits) == 8 ? function(8, __VA_ARGS__)                                                      \
     : (bits) == 6 ? function(6, __VA_ARGS__)                                                      \
     : (bits) == 5 ? function(5, __VA_ARGS__)                                                      \
     : (bits) == 3 ? function(3, __VA_ARGS__)                                                      \
                   : function(2, __VA_ARGS__))

/* A stretch of a whole tile, but for its codes. */
typedef struct operand {
    int first_unit, units; /* In a row. */
    bool halved;           /* Each half of a unit has scales of its own. */
    scales groups[STRETCH / HALF_UNIT][ACROSS];
} operand;

void PER_ISA(_round)(const float *in, int units, ls_cpu_rounded *out)
{
    enum {
        COUNT = LS_UNIT_INPUTS / LANES
    };
    typedef int16_t narrow __attribute__((vector_size(LANES * 2)));
    const float rounder = 0x1.8p23f; /* Adding it leaves an integer in the lowest bits. */
    for (; units > 0; units--, in += LS_UNIT_INPUTS, out++) {
        vec x[COUNT], sums[2] = {0};
        /* As integers, so that NaN wins. The least keeps the quotients below finite. */
        vec_ints most = (vec_ints)vec_splat(0x1p-100f);
        UNROLLED
        for (int i = 0; i < COUNT; i++) {
            x[i] = vec_load(in + i * LANES);
            vec_ints magnitude = (vec_ints)x[i] & INT32_MAX;
            most = (vec_ints)vec_select(magnitude > most, magnitude, most);
        }
        const float greatest = ls_float_of_bits(vec_greatest(most));
        const float step = greatest * (1.f / LS_CPU_STEPS), inverse = LS_CPU_STEPS / greatest;
        UNROLLED
        for (int i = 0; i < COUNT; i++) {
            vec rounded = x[i] * inverse + rounder;
            narrow values = __builtin_convertvector((vec_ints)rounded, narrow);
            memcpy(out->values + i * LANES, &values, sizeof values);
            sums[2 * i / COUNT] += rounded - rounder;
        }
        quad totals = vec_sum_each(sums[0], sums[1], sums[0] + sums[1], sums[0]) * step;
        totals[3] = step;
        memcpy((char *)out + offsetof(ls_cpu_rounded, sums), &totals, sizeof totals);
    }
}

INLINE void read_groups_as(ls_scaling scaling, ls_dtype dtype, stretch it, operand *out)
{
    const ls_run *run = it.run;
    const size_t record_bytes = ls_record_bytes(scaling, dtype, run->bits);
    const uint8_t *record = it.tile + run->records_at + it.first / run->group * record_bytes;
    const int span = out->halved ? HALF_UNIT : LS_UNIT_INPUTS;
    for (int at = 0, i = 0, group_end = run->group - it.first % run->group; at < it.count;
         at += span, i++) {
        if (at == group_end) {
            record += record_bytes;
            group_end += run->group;
        }
        __builtin_prefetch(record + it.matrix->tile_bytes);
        FOR_ACROSS(c)
        {
            it.row = c * LANES;
            out->groups[i][c] = read_scales(scaling, dtype, &it, record);
        }
    }
}

static void read_groups(const stretch *it, operand *out)
{
    const ls_matrix *matrix = it->matrix;
    if (matrix->scaling == LS_SCALING_PLAIN && matrix->dtype == LS_F16)
        read_groups_as(LS_SCALING_PLAIN, LS_F16, *it, out);
    else
        read_groups_as(matrix->scaling, matrix->dtype, *it, out);
}

INLINE size_t unit_bytes(int bits)
{
    return sizeof(uint32_t) * LS_TILE_OUTPUTS * bits;
}

INLINE void prefetch_unit(int bits, const uint8_t *unit)
{
    if (bits == UNPACKED)
        return;
    UNROLLED
    for (size_t line = 0; line < unit_bytes(bits); line += 64)
        __builtin_prefetch(unit + PREFETCH_BYTES + line);
}

INLINE vec_bits read_pair(int bits, const uint8_t *unit, int row, int pair)
{
    if (bits == UNPACKED)
        return load_words(unit, pair, row);
    if (bits == 8)
        return vec_pair_of_bytes(load_words(unit, pair / 2, row), pair % 2);
    const int low = ls_low_plane(bits);
    vec_bits codes = read_plane(unit, row, 0, low, 2 * pair) & ((1u << low) - 1) * 0x10001;
    if (bits > low)
        codes |= read_plane(unit, row, low, bits - low, 2 * pair) << low &
                 ((1u << bits) - (1u << low)) * 0x10001;
    return codes;
}

INLINE void unpack(int bits, const uint8_t *unit, int units, vec_bits (*restrict pairs)[ACROSS])
{
    for (int u = 0; u < units; u++, unit += unit_bytes(bits), pairs += PAIRS) {
        prefetch_unit(bits, unit);
        UNROLLED
        for (int pair = 0; pair < PAIRS; pair++) {
            FOR_ACROSS(c)
            pairs[pair][c] = read_pair(bits, unit, c * LANES, pair);
        }
    }
}

/* Adds the products of `count` pairs from `first` of each row's unit. */
INLINE void add_group(int rows, int bits, const uint8_t *unit, const ls_cpu_rounded *const *in,
                      size_t at, int first, int count, const scales *group, vec (*totals)[ACROSS])
{
    vec_bits sums[GROUP_ROWS][ACROSS] = {0};
    UNROLLED
    for (int pair = first; pair < first + count; pair++) {
        vec_bits codes[ACROSS];
        FOR_ACROSS(c)
        codes[c] = read_pair(bits, unit, c * LANES, pair);
        UNROLLED
        for (int r = 0; r < rows; r++) {
            uint32_t values;
            memcpy(&values, in[r][at].values + 2 * pair, sizeof values);
            FOR_ACROSS(c)
            {
                sums[r][c] += vec_multiply_pairs(codes[c], values + (vec_bits){0});
                IN_REGISTER(sums[r][c]);
            }
        }
    }
    UNROLLED
    for (int r = 0; r < rows; r++) {
        const vec step = vec_splat(in[r][at].step);
        const vec sum = vec_splat(in[r][at].sums[count == PAIRS ? 2 : first > 0]);
        FOR_ACROSS(c)
        totals[r][c] = vec_fma(__builtin_convertvector((vec_ints)sums[r][c], vec),
                               step * group[c].scale, vec_fma(sum, group[c].offset, totals[r][c]));
    }
}

INLINE void add_units(int bits, int rows, const operand *it, const uint8_t *unit,
                      const void *const *given, vec (*restrict totals)[ACROSS])
{
    const ls_cpu_rounded *in[GROUP_ROWS];
    UNROLLED
    for (int r = 0; r < rows; r++)
        in[r] = (const ls_cpu_rounded *)given[r] + it->first_unit;
    const size_t units = it->units;
    /* Two loops, or the compiler lifts what both ways share above the branch, and spills it. */
    if (it->halved) {
        for (size_t u = 0; u < units; u++, unit += unit_bytes(bits)) {
            prefetch_unit(bits, unit);
            add_group(rows, bits, unit, in, u, 0, PAIRS / 2, it->groups[2 * u], totals);
            add_group(rows, bits, unit, in, u, PAIRS / 2, PAIRS / 2, it->groups[2 * u + 1], totals);
        }
        return;
    }
    for (size_t u = 0; u < units; u++, unit += unit_bytes(bits)) {
        prefetch_unit(bits, unit);
        add_group(rows, bits, unit, in, u, 0, PAIRS, it->groups[u], totals);
    }
}

static void add_stretch(const ls_cpu_panel *panel, int bits, const operand *it,
                        const uint8_t *codes, vec (*totals)[ACROSS])
{
    if (panel->rows == 1) {
        WITH_BITS(bits, add_units, 1, it, codes, panel->in, totals);
        return;
    }
    vec_bits pairs[STRETCH / 2][ACROSS] __attribute__((aligned(64)));
    WITH_BITS(bits, unpack, codes, it->units, pairs);
    codes = (const uint8_t *)pairs;
    int r = 0;
    for (; r + GROUP_ROWS <= panel->rows; r += GROUP_ROWS)
        add_units(UNPACKED, GROUP_ROWS, it, codes, panel->in + r, totals + r);
    for (; r + 2 <= panel->rows; r += 2)
        add_units(UNPACKED, 2, it, codes, panel->in + r, totals + r);
    if (r < panel->rows)
        add_units(UNPACKED, 1, it, codes, panel->in + r, totals + r);
}

static void multiply_tile(const ls_cpu_panel *panel, int index, vec (*totals)[ACROSS])
{
    const ls_matrix *matrix = panel->matrix;
    stretch it = {.matrix = matrix,
                  .tile = (const uint8_t *)matrix->data + (size_t)index * matrix->tile_bytes};
    operand ready; /* Too large to clear for each tile. */
    ready.first_unit = 0;
    for (it.run = matrix->runs; it.run < matrix->runs + matrix->run_count; it.run++) {
        ready.halved = it.run->group == HALF_UNIT;
        for (it.first = 0; it.first < it.run->inputs; it.first += STRETCH) {
            it.count = LS_MIN(STRETCH, it.run->inputs - it.first);
            ready.units = it.count / LS_UNIT_INPUTS;
            const uint8_t *codes =
                it.tile + it.run->codes_at + it.first / LS_UNIT_INPUTS * unit_bytes(it.run->bits);
            read_groups(&it, &ready);
            add_stretch(panel, it.run->bits, &ready, codes, totals);
            ready.first_unit += ready.units;
        }
    }
}

void PER_ISA(_multiply_rounded)(const ls_cpu_panel *panel)
{
    const int end = panel->outputs.first + panel->outputs.count;
    for (int output = panel->outputs.first; output < end; output += LS_TILE_OUTPUTS) {
        vec totals[LS_CPU_ROWS_MAX][ACROSS], offsets[ACROSS] = {0};
        for (int c = 0, at = output; panel->bias && c < ACROSS && at < end; c++, at += LANES)
            offsets[c] = vec_load_within(panel->bias + at, end - at, 0);
        for (int r = 0; r < panel->rows; r++)
            memcpy(totals[r], offsets, sizeof offsets);
        multiply_tile(panel, output / LS_TILE_OUTPUTS, totals);
        for (int r = 0; r < panel->rows; r++) {
            float *to = panel->out + r * panel->out_pitch;
            for (int c = 0, at = output; c < ACROSS && at < end; c++, at += LANES)
                vec_store_within(to + at, end - at, totals[r][c]);
        }
    }
}
