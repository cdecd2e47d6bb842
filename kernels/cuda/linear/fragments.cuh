/* kernels/cuda/linear/fragments.cuh: decodes packed weights straight into wgmma's left operand.
 * Lane l has outputs l / 4 * 2 and the next, and of each unit the pairs of inputs l % 4 + 4 * t.
 * The values are those of unpack.cuh, but for 8-bit integers, whose scale is rounded here too. */
#pragma once
#include "kernels/cuda/linear/unpack.cuh"

namespace ls
{

__device__ inline bool has_offsets(ls_scaling scaling)
{
    return scaling == LS_SCALING_OFFSET || scaling > LS_SCALING_NESTED;
}

/* The same format, with what the caller knows of it as constants, so that its tests fold away. */
template <class T>
__device__ inline unpacker<T> known(unpacker<T> format, ls_coding coding, int bits,
                                    ls_scaling scaling, ls_dtype dtype)
{
    format.coding = coding;
    format.bits = bits;
    format.scaling = scaling;
    format.dtype = dtype;
    return format;
}

template <class T> __device__ inline unpacker<T> four_bits(unpacker<T> format, ls_scaling scaling)
{
    return known(format, LS_CODING_INTEGER, 4, scaling, LS_F16);
}

/* For a lane's two outputs: the first's in each word's low half. */
struct pair_scales {
    uint32_t factors, zeros, offsets;

    /* Those of another lane of the quad. */
    __device__ pair_scales of_lane(int lane, ls_scaling scaling) const
    {
        auto theirs = [&](uint32_t mine) { return __shfl_sync(ALL_LANES, mine, lane, 4); };
        const uint32_t other =
            theirs(has_offsets(scaling) ? offsets : zeros); /* Only one varies. */
        return {theirs(factors), has_offsets(scaling) ? zeros : other,
                has_offsets(scaling) ? other : 0};
    }
};

/* The low or the high half of a word, twice. Arithmetic takes it at no cost. */
template <class T> __device__ inline uint32_t twice(uint32_t word, int half)
{
    const pair_of<T> &pair = (pair_of<T> &)word;
    pair_of<T> result = half ? pair_of<T>(pair.y, pair.y) : pair_of<T>(pair.x, pair.x);
    return (uint32_t &)result;
}

/* Each kind of codes has zero(), what to subtract for a zero point, and decode(), which gives
 * values[2 * t + output] from a unit's first word for this lane's outputs. */

/* Integers of BITS bits, which is 4; or 0, for any count below 8. */
template <class T, int BITS> struct narrow_codes {
    static constexpr bool INTEGERS = true;
    int low_word, low_shift, high_word, high_shift, low;
    uint32_t low_mask, high_mask;

    __device__ explicit narrow_codes(int bits) : low(BITS ? BITS : ls_low_plane(bits))
    {
        const int mine = threadIdx.x % 4, high = max(bits - low, 1);
        low_word = mine & (low - 1);
        low_shift = mine - low_word;
        high_word = bits > low ? low + (mine & (high - 1)) : 0;
        high_shift = (mine & -high) - low;
        low_mask = ((1u << low) - 1) * 0x10001u;
        high_mask = ((1u << (bits - low)) - 1) * 0x10001u << low;
    }

    static __device__ float zero(float point)
    {
        return INTEGER_BASE<T> + point;
    }

    __device__ void decode(const uint32_t *words, uint32_t (&values)[8]) const
    {
        uint32_t lows[2], highs[2];
        load_words(words, low_word, lows);
        if (!BITS)
            load_words(words, high_word, highs);
#pragma unroll
        for (int i = 0; i < 8; i++) {
            values[i] =
                masked_or(lows[i % 2] >> (low_shift + i / 2 * 4), low_mask, INTEGER_BITS<T>);
            if (!BITS) /* A rotation, as the shift may be either way. */
                values[i] =
                    masked_or(__funnelshift_r(highs[i % 2], highs[i % 2], high_shift + i / 2 * 4),
                              high_mask, values[i]);
        }
    }
};

/* Integers or E4M3. */
template <class T, bool FLOATS> struct byte_codes {
    static constexpr bool INTEGERS = !FLOATS;

    __device__ explicit byte_codes(int)
    {
    }

    static __device__ float zero(float point)
    {
        return is_bf16<T> ? point : INTEGER_BASE<T> + point;
    }

    __device__ void decode(const uint32_t *words, uint32_t (&values)[8]) const
    {
        const int mine = threadIdx.x % 4;
        const byte_floats bytes = byte_floats::as<T>(true);
#pragma unroll
        for (int i = 0; i < 8; i++) {
            uint32_t two = ((const uint16_t *)&words[(mine / 2 + i / 2 * 2) * LS_TILE_OUTPUTS +
                                                     i % 2])[mine % 2];
            if (FLOATS) {
                values[i] = pair_multiply<T>(bytes.pair<0, 1>(two),
                                             pack_pair<T>(bytes.factor, bytes.factor));
            } else if (is_bf16<T>) { /* It has room for seven bits, so the eighth is added. */
                uint32_t spread = __byte_perm(two, 0, 0x4140);
                uint32_t top = masked_or(spread, 0x00800080, INTEGER_BITS<T>);
                values[i] = pair_subtract<T>(masked_or(spread, 0x007F007F, INTEGER_BITS<T>),
                                             pair_subtract<T>(pack_pair<T>(256, 256), top));
            } else {
                values[i] = __byte_perm(two, INTEGER_BITS<T>, 0x5150);
            }
        }
    }
};

template <class T, class Codes>
__device__ inline pair_scales read_pair_scales(const unpacker<T> &format, const uint8_t *record,
                                               const uint8_t *outer)
{
    ls_scale it[2];
    format.read_scales(record, outer, threadIdx.x % WARP / 4 * 2, it);
    if (has_offsets(format.scaling)) {
#pragma unroll
        for (ls_scale &one :
             it) { /* Taken at the middle code, an offset is small and rounds finely. */
            one.zero = float(1 << (format.bits - 1));
            one.offset += one.scale * one.zero;
        }
    }
    return {pack_pair<T>(it[0].scale, it[1].scale),
            pack_pair<T>(Codes::zero(it[0].zero), Codes::zero(it[1].zero)),
            pack_pair<T>(it[0].offset, it[1].offset)};
}

} // namespace ls
