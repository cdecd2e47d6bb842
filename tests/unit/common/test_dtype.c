/* Conversions against the formats' definition, for every 16-bit pattern. */
#include <math.h>

#include "common/dtype.h"
#include "tests/unit/expect.h"

typedef struct format {
    int fraction_bits, bias;
    uint16_t infinity;
    float (*widen)(uint16_t);
    uint16_t (*narrow)(float);
} format;

static const format formats[] = {
    {10, 15, 0x7C00, ls_f16_to_float, ls_f16_from_float},
    {7, 127, 0x7F80, ls_bf16_to_float, ls_bf16_from_float},
};

/* For infinity's pattern, the power of two where the next finite value would be. */
static double value_of(const format *it, int bits)
{
    int exponent = bits >> it->fraction_bits, one = 1 << it->fraction_bits;
    return ldexp(bits % one + (exponent ? one : 0),
                 LS_MAX(exponent, 1) - it->bias - it->fraction_bits);
}

static void test_finite_values_widen_and_come_back(void **state)
{
    (void)state;
    for (const format *it = formats; it < formats + LS_COUNT(formats); it++) {
        for (int bits = 0; bits < it->infinity; bits++) {
            float value = (float)value_of(it, bits);
            assert_true(it->widen(bits) == value && it->widen(bits | 0x8000) == -value);
            assert_int_equal(it->narrow(value), bits);
            assert_int_equal(it->narrow(-value), bits | 0x8000);
        }
    }
}

static void test_rounding_is_to_nearest_and_ties_to_even(void **state)
{
    (void)state;
    for (const format *it = formats; it < formats + LS_COUNT(formats); it++) {
        for (int bits = 0; bits < it->infinity; bits++) {
            float middle = (float)((value_of(it, bits) + value_of(it, bits + 1)) / 2);
            assert_int_equal(it->narrow(nextafterf(middle, 0)), bits);
            assert_int_equal(it->narrow(middle), bits + bits % 2);
            assert_int_equal(it->narrow(nextafterf(middle, INFINITY)), bits + 1);
        }
    }
}

static void test_infinities_and_nans_stay_so(void **state)
{
    (void)state;
    float faint_nan; /* Its only fraction bit is one that narrowing drops. */
    memcpy(&faint_nan, &(uint32_t){0x7F800001}, sizeof faint_nan);
    for (const format *it = formats; it < formats + LS_COUNT(formats); it++) {
        assert_true(it->widen(it->infinity) == INFINITY);
        assert_int_equal(it->narrow(-INFINITY), it->infinity | 0x8000);
        assert_true(isnan(it->widen(it->narrow(faint_nan))));
        for (int bits = it->infinity + 1; bits < 0x8000; bits++)
            assert_true(isnan(it->widen(bits)));
    }
}

static void test_arrays_convert_between_any_types_unaligned(void **state)
{
    (void)state;
    const float values[] = {0, -1.5f, 0.15625f, 4096, -INFINITY};
    for (ls_dtype from = LS_F32; from <= LS_BF16; from++) {
        for (ls_dtype to = LS_F32; to <= LS_BF16; to++) {
            char first[sizeof values + 1], second[sizeof values + 1];
            float back[LS_COUNT(values)];
            ls_dtype_convert(first + 1, from, values, LS_F32, LS_COUNT(values));
            ls_dtype_convert(second + 1, to, first + 1, from, LS_COUNT(values));
            ls_dtype_convert(back, LS_F32, second + 1, to, LS_COUNT(values));
            assert_memory_equal(back, values, sizeof values);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_finite_values_widen_and_come_back),
        cmocka_unit_test(test_rounding_is_to_nearest_and_ties_to_even),
        cmocka_unit_test(test_infinities_and_nans_stay_so),
        cmocka_unit_test(test_arrays_convert_between_any_types_unaligned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
