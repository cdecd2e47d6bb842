/* kernels/cuda/linear/unpack.cuh: turns one unit of common/matrix.h into 16-bit weights.
 * A thread decodes two neighbouring outputs, from an even one, since their words are adjacent.
 * Numerics: up to 6 bits, code less zero is exact, and scale and offset are rounded to 16 bits. */
#pragma once
#include "kernels/cuda/card.cuh"
#include "kernels/cuda/primitives.cuh"

namespace ls
{

constexpr int UNIT_PAIRS = LS_UNIT_INPUTS / 2;
using unit_pairs = uint32_t[2][UNIT_PAIRS]; /* [output][pair of inputs] */
using unit_floats = float[2][LS_UNIT_INPUTS];

/* Where chunk `index` of a row of 16 goes in shared memory. Eight lanes meet no conflict if they
 * take adjacent chunks, or the same chunk of each unit in rows of both parities. */
__device__ inline int swizzled(int index, int parity)
{
    return index ^ index >> 3 << 1 ^ (parity & 1);
}

/* With these bits above it, a small integer is a float that is INTEGER_BASE greater. */
template <class T> constexpr uint32_t INTEGER_BITS = is_bf16<T> ? 0x43004300 : 0x64006400;
template <class T> constexpr float INTEGER_BASE = is_bf16<T> ? 128 : 1024;

__device__ inline void load_words(const uint32_t *words, int index, uint32_t (&both)[2])
{
    uint2 loaded = *(const uint2 *)(words + index * LS_TILE_OUTPUTS);
    both[0] = loaded.x;
    both[1] = loaded.y;
}

__device__ inline void set_eight(uint32_t (&pairs)[UNIT_PAIRS], int index, uint4 eight)
{
    pairs[4 * index] = eight.x;
    pairs[4 * index + 1] = eight.y;
    pairs[4 * index + 2] = eight.z;
    pairs[4 * index + 3] = eight.w;
}

/* (bits & mask) | others, in one instruction even if mask and others are constants. */
__device__ inline uint32_t masked_or(uint32_t bits, uint32_t mask, uint32_t others)
{
    asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(bits) : "r"(mask), "r"(others));
    return bits;
}

/* Puts a plane of the codes at bit AT of the pairs' halves. The first plane makes them floats. */
template <class T, int WIDTH, int AT>
__device__ inline void add_plane(const uint32_t *words, unit_pairs &pairs)
{
    constexpr int PER_WORD = 16 / WIDTH;
#pragma unroll
    for (int w = 0; w < WIDTH; w++) {
        uint32_t both[2];
        load_words(words, AT + w, both);
#pragma unroll
        for (int i = 0; i < 2 * PER_WORD; i++) {
            const int from = i / 2 * WIDTH;
            uint32_t moved = from >= AT ? both[i % 2] >> (from - AT) : both[i % 2] << (AT - from);
            uint32_t &pair = pairs[i % 2][w + from];
            pair =
                masked_or(moved, ((1u << WIDTH) - 1) * 0x10001u << AT, AT ? pair : INTEGER_BITS<T>);
        }
    }
}

template <class T> __device__ inline void widen_unit(const unit_pairs &pairs, unit_floats &to)
{
    unpack_pairs<T>(pairs[0], UNIT_PAIRS, to[0]);
    unpack_pairs<T>(pairs[1], UNIT_PAIRS, to[1]);
}

/* Codes go through this type on their way to fp32, since a shift widens it. */
using code_type = __nv_bfloat16;

/* Where a unit's parts are, in global or in shared memory. */
struct unit_view {
    const uint32_t *codes;
    const uint8_t *records[2]; /* For each half of its inputs. */
    const uint8_t *outer;
};

/* What is needed to decode a run. */
template <class T> struct unpacker {
    const ls_matrix *matrix;
    ls_coding coding;
    ls_scaling scaling;
    ls_dtype dtype;
    int bits;

    __device__ unpacker(const ls_matrix &of, const ls_run &run)
        : matrix(&of), coding(of.coding), scaling(of.scaling), dtype(of.dtype), bits(run.bits)
    {
    }

    __device__ void unpack(const unit_view &unit, int output, unit_pairs &pairs) const
    {
        ls_scale scales[2][2]; /* [half][output] */
        read_halves(unit, output, scales);
        const uint32_t *words = unit.codes + output;
        if (coding == LS_CODING_INTEGER && bits < 8)
            return narrow_integers(words, scales, pairs);
        if (coding == LS_CODING_E4M3)
            return small_floats(words, scales, pairs);
        if (coding == LS_CODING_CODEBOOK)
            return vectors(words, scales, pairs);
        if (coding == LS_CODING_TABLE) {
            return through_floats<4>(words, scales, pairs, [&](uint32_t word, int i, ls_scale it) {
                return matrix->table[word >> (i / 2 * 4 + i % 2 * 16) & 15] - it.zero;
            });
        }
        through_floats<8>(words, scales, pairs, [](uint32_t word, int i, ls_scale it) {
            return __uint_as_float(__byte_perm(word, 0x4B000000, 0x7650 + i)) - (0x1p23f + it.zero);
        });
    }

    /* For products in fp32. Narrow integers are then not rounded to 16 bits on the way. */
    __device__ void unpack(const unit_view &unit, int output, unit_floats &weights) const
    {
        unit_pairs pairs;
        if (coding != LS_CODING_INTEGER || bits >= 8) {
            unpack(unit, output, pairs);
            return widen_unit<T>(pairs, weights);
        }
        ls_scale scales[2][2];
        read_halves(unit, output, scales);
        add_planes<code_type>(unit.codes + output, pairs);
        widen_unit<code_type>(pairs, weights);
#pragma unroll
        for (int i = 0; i < 2 * LS_UNIT_INPUTS; i++) {
            const ls_scale &it = scales[i / LS_UNIT_INPUTS][i % 2];
            float &weight = weights[i % 2][i / 2];
            weight = fmaf(weight - (INTEGER_BASE<code_type> + it.zero), it.scale, it.offset);
        }
    }

    /* A case for each scaling, in which the definition folds to a few instructions. */
    __device__ void read_scales(const uint8_t *record, const uint8_t *outer, int output,
                                ls_scale (&scales)[2]) const
    {
        auto read = [&](ls_scaling known, ls_dtype type) {
            scales[0] = ls_record_read(coding, known, type, bits, record, outer, output & 14);
            scales[1] = ls_record_read(coding, known, type, bits, record, outer, (output & 14) + 1);
        };
        if (scaling == LS_SCALING_NESTED_OFFSET)
            read(LS_SCALING_NESTED_OFFSET, LS_F16);
        else if (scaling == LS_SCALING_SQUARED)
            read(LS_SCALING_SQUARED, LS_F16);
        else if (scaling == LS_SCALING_NESTED)
            read(LS_SCALING_NESTED, LS_F16);
        else if (scaling == LS_SCALING_NESTED_NIBBLES)
            read(LS_SCALING_NESTED_NIBBLES, LS_F16);
        else if (dtype == LS_F16)
            read((ls_scaling)min(scaling, LS_SCALING_OFFSET), LS_F16);
        else
            read((ls_scaling)min(scaling, LS_SCALING_OFFSET), dtype == LS_F32 ? LS_F32 : LS_BF16);
    }

  private:
    __device__ void read_halves(const unit_view &unit, int output, ls_scale (&scales)[2][2]) const
    {
        read_scales(unit.records[0], unit.outer, output, scales[0]);
        if (unit.records[1] != unit.records[0]) {
            read_scales(unit.records[1], unit.outer, output, scales[1]);
        } else {
            scales[1][0] = scales[0][0];
            scales[1][1] = scales[0][1];
        }
    }

    template <class As> __device__ void add_planes(const uint32_t *words, unit_pairs &pairs) const
    {
        if (bits >= 4)
            add_plane<As, 4, 0>(words, pairs);
        else
            add_plane<As, 2, 0>(words, pairs);
        if (bits == 6)
            add_plane<As, 2, 4>(words, pairs);
        else if (bits == 5)
            add_plane<As, 1, 4>(words, pairs);
        else if (bits == 3)
            add_plane<As, 1, 2>(words, pairs);
    }

    __device__ void narrow_integers(const uint32_t *words, const ls_scale (&scales)[2][2],
                                    unit_pairs &pairs) const
    {
        add_planes<T>(words, pairs);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            /* An offset is taken at the middle code, where it is small and so rounds finely. */
            const ls_scale &it = scales[i / 2][i % 2];
            float zero = it.offset != 0 ? float(1 << (bits - 1)) : it.zero;
            float offset = it.offset + it.scale * (zero - it.zero);
            uint32_t zeros = pack_pair<T>(INTEGER_BASE<T> + zero, INTEGER_BASE<T> + zero);
            uint32_t factors = pack_pair<T>(it.scale, it.scale),
                     offsets = pack_pair<T>(offset, offset);
#pragma unroll
            for (int j = 0; j < UNIT_PAIRS / 2; j++) {
                uint32_t &pair = pairs[i % 2][i / 2 * UNIT_PAIRS / 2 + j];
                pair = pair_multiply<T>(pair_subtract<T>(pair, zeros), factors, offsets);
            }
        }
    }

    __device__ void small_floats(const uint32_t *words, const ls_scale (&scales)[2][2],
                                 unit_pairs &pairs) const
    {
        const byte_floats bytes = byte_floats::as<T>(true);
        /* In fp16 a scale alone may be subnormal; in bf16 its product with the factor may overflow.
         */
        const float folded = is_bf16<T> ? 1 : bytes.factor;
        const uint32_t rest = pack_pair<T>(bytes.factor / folded, bytes.factor / folded);
#pragma unroll
        for (int w = 0; w < 8; w++) {
            uint32_t both[2];
            load_words(words, w, both);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const ls_scale &it = scales[w / 4][i % 2];
                const float scale = it.scale * folded, shift = it.offset - it.zero * it.scale;
                uint32_t pair =
                    i < 2 ? bytes.pair<0, 1>(both[i % 2]) : bytes.pair<2, 3>(both[i % 2]);
                pair = is_bf16<T> ? pair_multiply<T>(pair, rest) : pair;
                pairs[i % 2][2 * w + i / 2] =
                    pair_multiply<T>(pair, pack_pair<T>(scale, scale), pack_pair<T>(shift, shift));
            }
        }
    }

    /* value(word, i, scale) is the word's code number i, less its zero. */
    template <int WORDS, class Value>
    __device__ void through_floats(const uint32_t *words, const ls_scale (&scales)[2][2],
                                   unit_pairs &pairs, Value value) const
    {
        constexpr int PER_WORD = UNIT_PAIRS / WORDS;
#pragma unroll
        for (int w = 0; w < WORDS; w++) {
            uint32_t both[2];
            load_words(words, w, both);
#pragma unroll
            for (int i = 0; i < 2 * PER_WORD; i++) {
                const int pair = WORDS == 8 ? w * PER_WORD + i / 2 : w + i / 2 * WORDS;
                const ls_scale &it = scales[pair / (UNIT_PAIRS / 2)][i % 2];
                pairs[i % 2][pair] =
                    pack_pair<T>(value(both[i % 2], i / 2 * 2, it) * it.scale + it.offset,
                                 value(both[i % 2], i / 2 * 2 + 1, it) * it.scale + it.offset);
            }
        }
    }

    /* Not inlined, to keep this rare coding from growing every kernel. */
    static __device__ __noinline__ uint4 eight_from_books(const ls_matrix *matrix,
                                                          const uint32_t *words, int input,
                                                          float scale, float shift)
    {
        float sums[8] = {shift, shift, shift, shift, shift, shift, shift, shift};
        for (int book = 0; book < matrix->book_count; book++) {
            size_t at = ls_unit_entry(matrix, words, input, book) + (input & (matrix->vector - 1));
            chunk<__half> entry = *(const chunk<__half> *)((const __half *)matrix->books + at);
#pragma unroll
            for (int e = 0; e < 8; e++)
                sums[e] += float(entry.at[e]) * scale;
        }
        return {pack_pair<T>(sums[0], sums[1]), pack_pair<T>(sums[2], sums[3]),
                pack_pair<T>(sums[4], sums[5]), pack_pair<T>(sums[6], sums[7])};
    }

    __device__ void vectors(const uint32_t *words, const ls_scale (&scales)[2][2],
                            unit_pairs &pairs) const
    {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const ls_scale &it = scales[i / 4][i % 2];
            set_eight(pairs[i % 2], i / 2,
                      eight_from_books(matrix, words + i % 2, i / 2 * 8, it.scale,
                                       it.offset - it.zero * it.scale));
        }
    }
};

} // namespace ls
