/* kernels/cpu/loops/vector.h: a vector of floats for the instruction set that the build names.
 * Arithmetic uses the compiler's generic vectors; only what those cannot say is written per set. */
#pragma once
#include <math.h>

#include "common/dtype.h"

/* A tile of TILE_ROWS by 4 vectors, with its operands, fills the registers. */
#if defined(LS_CPU_AVX512)
#define PER_ISA(suffix) ls_cpu_avx512##suffix
#define ISA_NAME "AVX-512"
#define LANES 16
#define TILE_ROWS 6
#elif defined(LS_CPU_AVX2)
#define PER_ISA(suffix) ls_cpu_avx2##suffix
#define ISA_NAME "AVX2"
#define LANES 8
#define TILE_ROWS 3
#else
#define PER_ISA(suffix) ls_cpu_portable##suffix
#define ISA_NAME "portable"
#define LANES 4
#define TILE_ROWS 3
#endif

#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define CHECKED_ACCESSES
#endif
#endif

/* With a check on every access, the unrolled copies take minutes to compile. The sums are the same
 * without them. */
#if defined(CHECKED_ACCESSES) || defined(__SANITIZE_ADDRESS__)
#define INLINE static inline
#define UNROLLED
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#endif

/* Fixes a value here. Compilers otherwise regroup a chain of integer sums, and spill its terms. */
#if defined(LS_CPU_AVX512) || defined(LS_CPU_AVX2)
#define IN_REGISTER(value) __asm__ volatile("" : "+v"(value))
#else
#define IN_REGISTER(value) (void)0
#endif

typedef float vec __attribute__((vector_size(LANES * 4)));
typedef uint32_t vec_bits __attribute__((vector_size(LANES * 4)));
typedef int32_t vec_ints __attribute__((vector_size(LANES * 4)));
typedef float quad __attribute__((vector_size(16)));

#define vec_select(condition, yes, no)                                                             \
    ((vec)(((vec_bits)(condition) & (vec_bits)(yes)) | (~(vec_bits)(condition) & (vec_bits)(no))))

INLINE vec vec_splat(float value)
{
    return value - (vec){0};
}

/* Of integers below 2^31. */
INLINE vec vec_from_integers(vec_bits values)
{
    return __builtin_convertvector((vec_ints)values, vec);
}

/* For x86's shuffle of bytes, where -1 gives a zero. */
#define PAIR_PLACES(upper)                                                                         \
    ((upper) ? _mm_setr_epi8(2, -1, 3, -1, 6, -1, 7, -1, 10, -1, 11, -1, 14, -1, 15, -1)           \
             : _mm_setr_epi8(0, -1, 1, -1, 4, -1, 5, -1, 8, -1, 9, -1, 12, -1, 13, -1))

/* Each set has a fused or plain multiply-add; loads of LANES 16-bit floats and of LANES bytes; the
 * values of fp16 patterns, one to a lane; the entries of a table of 16 by each lane's lowest four
 * bits; the sums of four vectors' lanes; and the greatest of a vector's integers. For lanes that
 * hold two int16_t, it has such a pair made of a lane's lower or upper two bytes, and the sum of
 * two pairs' products. */
#if defined(LS_CPU_AVX512)
#include <immintrin.h>

INLINE vec vec_fma(vec a, vec b, vec c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vec vec_widen(const void *at, ls_dtype dtype)
{
    __m256i halves = _mm256_loadu_si256(at);
    return dtype == LS_F16 ? (vec)_mm512_cvtph_ps(halves)
                           : (vec)((vec_bits)_mm512_cvtepu16_epi32(halves) << 16);
}

INLINE vec_bits vec_load_bytes(const void *at)
{
    return (vec_bits)_mm512_cvtepu8_epi32(_mm_loadu_si128(at));
}

INLINE vec vec_from_halves(vec_bits halves)
{
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)halves));
}

INLINE vec vec_look_up(const float *table, vec_bits indices)
{
    return _mm512_permutexvar_ps((__m512i)indices, _mm512_loadu_ps(table));
}

INLINE quad vec_sum_each(vec a, vec b, vec c, vec d)
{
    vec ab = _mm512_unpacklo_ps(a, b) + _mm512_unpackhi_ps(a, b);
    vec cd = _mm512_unpacklo_ps(c, d) + _mm512_unpackhi_ps(c, d);
    vec all = _mm512_shuffle_ps(ab, cd, 0x44) + _mm512_shuffle_ps(ab, cd, 0xEE);
    __m256 half = _mm512_castps512_ps256(all) + _mm512_extractf32x8_ps(all, 1);
    return _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1);
}

INLINE int32_t vec_greatest(vec_ints values)
{
    return _mm512_reduce_max_epi32((__m512i)values);
}

INLINE vec_bits vec_pair_of_bytes(vec_bits words, bool upper)
{
    const __m512i places = _mm512_broadcast_i32x4(PAIR_PLACES(upper));
    return (vec_bits)_mm512_shuffle_epi8((__m512i)words, places);
}

INLINE vec_bits vec_multiply_pairs(vec_bits a, vec_bits b)
{
    return (vec_bits)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}

#elif defined(LS_CPU_AVX2)
#include <immintrin.h>

INLINE vec vec_fma(vec a, vec b, vec c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vec vec_widen(const void *at, ls_dtype dtype)
{
    __m128i halves = _mm_loadu_si128(at);
    return dtype == LS_F16 ? (vec)_mm256_cvtph_ps(halves)
                           : (vec)((vec_bits)_mm256_cvtepu16_epi32(halves) << 16);
}

INLINE vec_bits vec_load_bytes(const void *at)
{
    return (vec_bits)_mm256_cvtepu8_epi32(_mm_loadl_epi64(at));
}

INLINE vec vec_from_halves(vec_bits halves)
{
    return _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128((__m256i)halves),
                                            _mm256_extracti128_si256((__m256i)halves, 1)));
}

INLINE vec vec_look_up(const float *table, vec_bits indices)
{
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(_mm256_loadu_ps(table), (__m256i)indices),
                            _mm256_permutevar8x32_ps(_mm256_loadu_ps(table + 8), (__m256i)indices),
                            (vec)(indices << 28));
}

INLINE quad vec_sum_each(vec a, vec b, vec c, vec d)
{
    vec all = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
    return _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1);
}

INLINE int32_t vec_greatest(vec_ints values)
{
    __m128i most = _mm_max_epi32(_mm256_castsi256_si128((__m256i)values),
                                 _mm256_extracti128_si256((__m256i)values, 1));
    most = _mm_max_epi32(most, _mm_shuffle_epi32(most, 0x4E));
    return _mm_cvtsi128_si32(_mm_max_epi32(most, _mm_shuffle_epi32(most, 0xB1)));
}

INLINE vec_bits vec_pair_of_bytes(vec_bits words, bool upper)
{
    const __m256i places = _mm256_broadcastsi128_si256(PAIR_PLACES(upper));
    return (vec_bits)_mm256_shuffle_epi8((__m256i)words, places);
}

INLINE vec_bits vec_multiply_pairs(vec_bits a, vec_bits b)
{
    return (vec_bits)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

#else

INLINE vec vec_fma(vec a, vec b, vec c)
{
    return a * b + c;
}

INLINE vec vec_from_halves(vec_bits halves)
{
    vec_bits magnitude = halves & 0x7FFF;
    vec_bits special = (vec_bits)(magnitude >= 0x7C00) & 0x7F800000;
    vec value = vec_select(magnitude < 0x400, vec_from_integers(magnitude) * 0x1p-24f,
                           ((magnitude << 13) + (112u << 23)) | special);
    return (vec)((vec_bits)value | (halves & 0x8000) << 16);
}

INLINE vec vec_widen(const void *at, ls_dtype dtype)
{
    uint16_t halves __attribute__((vector_size(LANES * 2)));
    memcpy(&halves, at, sizeof halves);
    vec_bits bits = __builtin_convertvector(halves, vec_bits);
    return dtype == LS_BF16 ? (vec)(bits << 16) : vec_from_halves(bits);
}

INLINE vec_bits vec_load_bytes(const void *at)
{
    const uint8_t *bytes = at;
    return (vec_bits){bytes[0], bytes[1], bytes[2], bytes[3]};
}

INLINE vec vec_look_up(const float *table, vec_bits indices)
{
    indices &= 15;
    return (vec){table[indices[0]], table[indices[1]], table[indices[2]], table[indices[3]]};
}

INLINE quad vec_sum_each(vec a, vec b, vec c, vec d)
{
    return (quad){a[0] + a[1] + a[2] + a[3], b[0] + b[1] + b[2] + b[3], c[0] + c[1] + c[2] + c[3],
                  d[0] + d[1] + d[2] + d[3]};
}

INLINE int32_t vec_greatest(vec_ints values)
{
    return LS_MAX(LS_MAX(values[0], values[1]), LS_MAX(values[2], values[3]));
}

INLINE vec_bits vec_pair_of_bytes(vec_bits words, bool upper)
{
    words >>= upper ? 16 : 0;
    return (words & 0xFF) | (words & 0xFF00) << 8;
}

INLINE vec_bits vec_multiply_pairs(vec_bits a, vec_bits b)
{
    return (vec_bits)(((vec_ints)(a << 16) >> 16) * ((vec_ints)(b << 16) >> 16)) +
           (vec_bits)(((vec_ints)a >> 16) * ((vec_ints)b >> 16));
}
#endif

/* Of 8-bit floats, one to a lane. Both kinds are fp16 with bits left out. */
INLINE vec vec_from_bytes(vec_bits bytes, ls_dtype dtype)
{
    if (dtype == LS_E5M2)
        return vec_from_halves(bytes << 8);
    vec_bits magnitude = bytes & 0x7F;
    vec_bits nan = (vec_bits)(magnitude == 0x7F) & 0x7E00;
    return vec_from_halves((bytes + (bytes & 0x80)) << 7 | nan) * 256;
}

/* Reads LANES elements from base[index], unaligned. */
INLINE vec vec_load_as(const void *base, size_t index, ls_dtype dtype)
{
    const char *at = (const char *)base + index * ls_dtype_size(dtype);
    if (dtype >= LS_E4M3)
        return vec_from_bytes(vec_load_bytes(at), dtype);
    if (dtype != LS_F32)
        return vec_widen(at, dtype);
    vec loaded;
    memcpy(&loaded, at, sizeof loaded);
    return loaded;
}

INLINE vec vec_load(const float *at)
{
    return vec_load_as(at, 0, LS_F32);
}

INLINE void vec_store(float *at, vec value)
{
    memcpy(at, &value, sizeof value);
}

/* Both touch no more than `left` elements; the lanes beyond are loaded as `rest`. */
INLINE vec vec_load_within(const float *at, int left, float rest)
{
    if (left >= LANES)
        return vec_load(at);
    vec loaded = vec_splat(rest);
    for (int i = 0; i < left; i++)
        loaded[i] = at[i];
    return loaded;
}

INLINE void vec_store_within(float *at, int left, vec value)
{
    if (left >= LANES)
        vec_store(at, value);
    else
        memcpy(at, &value, left * sizeof(float));
}

INLINE float vec_sum(vec value)
{
    return vec_sum_each(value, value, value, value)[0];
}

/* To about one unit in the last place. 0 below -87, and infinite above 88. */
INLINE vec vec_exp(vec power)
{
    const float rounder = 0x1.8p23f; /* Adding it leaves an integer in the lowest bits. */
    vec rounded = vec_fma(power, vec_splat((float)M_LOG2E), vec_splat(rounder));
    vec twos = rounded - rounder;
    /* ln 2 in two parts; the first product is exact. */
    vec x = vec_fma(twos, vec_splat(-0x1.63p-1f), power);
    x = vec_fma(twos, vec_splat((float)(0x1.63p-1 - M_LN2)), x);

    static const float taylor[] = {1 / 720.f, 1 / 120.f, 1 / 24.f, 1 / 6.f, 1 / 2.f, 1, 1};
    vec series = vec_splat(1 / 5040.f);
    UNROLLED
    for (size_t i = 0; i < LS_COUNT(taylor); i++)
        series = vec_fma(series, x, vec_splat(taylor[i]));
    series *= (vec)(((vec_bits)rounded + 127) << 23);
    return vec_select(power < -87, vec_splat(0),
                      vec_select(power > 88, vec_splat(INFINITY), series));
}

/* cap * tanh(value / cap). Near 0, where the quotient would cancel, a series takes over. */
INLINE vec vec_cap(vec value, float cap)
{
    vec x = value * (1 / cap), square = x * x;
    vec near = x + x * square * (-1 / 3.f + square * (2 / 15.f + square * (-17 / 315.f)));
    return cap * vec_select(square < 1 / 32.f, near, 1 - 2 / (vec_exp(x + x) + 1));
}
