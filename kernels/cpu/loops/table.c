/* kernels/cpu/loops/table.c: isa.h's table, and its functions of one row. */
#include "kernels/cpu/loops/tile.h"

static void activate(ls_cpu_activation activation, const float *in, const float *up, int count,
                     float *out)
{
    const float slope = 1.5957691216f; /* 2 sqrt(2 / pi), as (1 + tanh y) / 2 is sigmoid(2 y). */
    for (int i = 0; i < count; i += LANES) {
        vec x = vec_load_within(in + i, count - i, 0);
        vec y = activation == LS_CPU_GELU ? slope * (x + 0.044715f * x * x * x) : x;
        x /= 1 + vec_exp(-y);
        vec_store_within(out + i, count - i, up ? x * vec_load_within(up + i, count - i, 0) : x);
    }
}

static void normalize(const ls_cpu_norm_terms *terms, const float *in, int count, float *out)
{
    vec sum = vec_splat(0), squares = vec_splat(0);
    for (int i = 0; terms->centered && i < count; i += LANES)
        sum += vec_load_within(in + i, count - i, 0);
    const float mean = vec_sum(sum) / (float)count;
    for (int i = 0; i < count; i += LANES) {
        vec x = vec_load_within(in + i, count - i, mean) - mean;
        squares = vec_fma(x, x, squares);
    }
    const float factor = 1 / sqrtf(vec_sum(squares) / (float)count + terms->epsilon);
    for (int i = 0; i < count; i += LANES) {
        vec x = (vec_load_within(in + i, count - i, 0) - mean) * factor;
        x *= vec_load_within(terms->gain + i, count - i, 0) + terms->gain_offset;
        if (terms->bias)
            x += vec_load_within(terms->bias + i, count - i, 0);
        vec_store_within(out + i, count - i, x);
    }
}

static void temper(float *values, int count, float scale, float cap)
{
    for (int i = 0; i < count; i += LANES) {
        vec x = vec_load_within(values + i, count - i, 0) * scale;
        vec_store_within(values + i, count - i, cap != 0 ? vec_cap(x, cap) : x);
    }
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

const ls_cpu_isa PER_ISA() = {
    .name = ISA_NAME,
    .multiply_dense = PER_ISA(_multiply_dense),
    .multiply_packed = PER_ISA(_multiply_packed),
    .round = PER_ISA(_round),
    .multiply_rounded = PER_ISA(_multiply_rounded),
    .attend = PER_ISA(_attend),
    .activate = activate,
    .normalize = normalize,
    .temper = temper,
    .greatest = greatest,
    .sum_exp = sum_exp,
};
