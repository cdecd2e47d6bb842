/* kernels/cuda/linear/digits.cuh: a row of activations for the tensor cores' products of bytes.
 * An input is an integer of two signed bytes, its digits, times a scale that its unit shares. So it
 * is off by at most 2^-16 of the unit's greatest, a 32nd of what float16 does to that one.
 * Inputs are in the order in which masks take codes from a word: lane c of a quad has the pairs
 * c + 4t, and byte t / 2 + 2e of its word t % 2 is element e of pair t. */
#pragma once
#include "kernels/cuda/linear/fragments.cuh"

namespace ls
{

constexpr int DIGIT_PAIRS = 8; /* Pairs of words in a unit: four of high digits, four of low. */
constexpr int NO_COLUMN = 0xFFFF;

struct alignas(16) unit_facts {
    float scale;
    float sum, halves[2]; /* Of the inputs, for zeros and offsets. */
};

constexpr int DIGIT_UNIT_BYTES = DIGIT_PAIRS * sizeof(uint2) + sizeof(unit_facts);

/* In shared memory. */
struct digit_row {
    uint2 *digits;
    unit_facts *facts;

    __device__ digit_row(char *memory, int units)
        : digits((uint2 *)memory), facts((unit_facts *)(digits + units * DIGIT_PAIRS))
    {
    }

    __device__ digit_row from(int unit) const
    {
        digit_row rest = *this;
        rest.digits += unit * DIGIT_PAIRS;
        rest.facts += unit;
        return rest;
    }
};

/* Some whole warps make a row, with a quad of lanes for each unit. */
struct digit_maker {
    digit_row row;
    int inputs;
    int thread, threads;

    /* Before the inputs are there: leaves in each one's place the column that it will take. */
    __device__ void note_columns(const int32_t *map, int width) const
    {
        for (int i = thread; i < inputs / 8; i += threads) {
            packed<uint16_t, 4> columns[2];
#pragma unroll
            for (int e = 0; e < 8; e++) {
                const int input = first_input(i) + e / 2 * 8 + e % 2;
                const unsigned column = map ? map[input] : input;
                columns[e / 4].at[e % 4] = column < width ? column : NO_COLUMN;
            }
            place(i, 0) = (uint2 &)columns[0];
            place(i, 1) = (uint2 &)columns[1];
        }
    }

    template <class T> __device__ void make(const T *in, bool noted) const
    {
        constexpr int AT_ONCE = 4;
        for (int first = thread; first - thread % WARP < inputs / 8; first += AT_ONCE * threads) {
            uint32_t pairs[AT_ONCE][4] = {};
#pragma unroll
            for (int k = 0, i = first; k < AT_ONCE; k++, i += threads) {
#pragma unroll
                for (int t = 0; t < 4 && i < inputs / 8; t++)
                    pairs[k][t] = noted ? take((const uint16_t *)in, i, t)
                                        : *(const uint32_t *)&in[first_input(i) + 8 * t];
            }
#pragma unroll
            for (int k = 0, i = first; k < AT_ONCE; k++, i += threads) {
                if (i - thread % WARP < inputs / 8)
                    write<T>(i, pairs[k]);
            }
        }
    }

  private:
    static __device__ int first_input(int index)
    {
        return (index >> 2) * LS_UNIT_INPUTS + (index & 3) * 2;
    }

    __device__ uint2 &place(int index, int low) const
    {
        return row.digits[(index >> 2) * DIGIT_PAIRS + low * 4 + (index & 3)];
    }

    __device__ uint32_t take(const uint16_t *in, int index, int t) const
    {
        const uint32_t columns = t % 2 ? place(index, t / 2).y : place(index, t / 2).x;
        auto at = [&](unsigned column) -> uint32_t { return column == NO_COLUMN ? 0 : in[column]; };
        return at(columns & 0xFFFF) | at(columns >> 16) << 16;
    }

    /* An input that is not finite spoils the sums, and through them every result. */
    template <class T> __device__ void write(int index, const uint32_t (&pairs)[4]) const
    {
        constexpr float GREATEST = 32000, TO_BITS = 0x1.8p23f + 128;
        float values[8], magnitude = 0x1p-100f, halves[2] = {};
#pragma unroll
        for (int e = 0; e < 8; e++) {
            values[e] = float(((const T *)pairs)[e]);
            magnitude = fmaxf(magnitude, fabsf(values[e]));
            halves[e / 4] += values[e];
        }
#pragma unroll
        for (int distance = 1; distance < 4; distance *= 2) {
            magnitude = fmaxf(magnitude, __shfl_xor_sync(ALL_LANES, magnitude, distance));
            halves[0] += __shfl_xor_sync(ALL_LANES, halves[0], distance);
            halves[1] += __shfl_xor_sync(ALL_LANES, halves[1], distance);
        }
        const float inverse = __fdividef(GREATEST, magnitude);
        auto bits = [&](int e) { return __float_as_uint(fmaf(values[e], inverse, TO_BITS)); };
        uint32_t high[2], low[2];
#pragma unroll
        for (int w = 0; w < 2; w++) {
            const uint32_t even = __byte_perm(bits(2 * w), bits(2 * w + 4), 0x5140);
            const uint32_t odd = __byte_perm(bits(2 * w + 1), bits(2 * w + 5), 0x5140);
            high[w] = __byte_perm(even, odd, 0x7632);
            low[w] = __byte_perm(even, odd, 0x5410) ^ 0x80808080;
        }
        if (index >= inputs / 8)
            return;
        place(index, 0) = {high[0], high[1]};
        place(index, 1) = {low[0], low[1]};
        if (index % 4 == 0)
            row.facts[index / 4] = {
                magnitude * (1 / GREATEST), halves[0] + halves[1], {halves[0], halves[1]}};
    }
};

/* With zeros for the unit's other 16 inputs. */
__device__ inline uint2 half_of(uint2 digits, int half)
{
    const uint32_t mask = 0x00FF00FFu << 8 * half;
    return {digits.x & mask, digits.y & mask};
}

/* The sums for a lane's two outputs, if its codes and its two columns are of the same unit. */
__device__ inline int2 times_digits(const uint32_t (&codes)[4], uint2 digits)
{
    int sums[4];
    asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%10,%10,%10,%10};"
        : "=r"(sums[0]), "=r"(sums[1]), "=r"(sums[2]), "=r"(sums[3])
        : "r"(codes[0]), "r"(codes[1]), "r"(codes[2]), "r"(codes[3]), "r"(digits.x), "r"(digits.y),
          "r"(0));
    return {sums[0] * 256 + sums[1], sums[2] * 256 + sums[3]};
}

/* Gives bytes[2 * word + output] from a unit's first word for this lane's outputs. BITS is 4 or 8;
 * or 0, for any count below 8. */
template <class T, int BITS> struct byte_reader {
    narrow_codes<T, BITS % 8> planes;

    __device__ explicit byte_reader(int bits) : planes(bits)
    {
    }

    __device__ void read(const uint32_t *words, uint32_t (&bytes)[4]) const
    {
        const int mine = threadIdx.x % 4;
#pragma unroll
        for (int w = 0; w < 2; w++) {
            uint32_t lows[2], highs[2];
            load_words(words, BITS == 8 ? mine / 2 + 2 * w : planes.low_word, lows);
            if (BITS != 4)
                load_words(words, BITS == 8 ? mine / 2 + 2 * w + 4 : planes.high_word, highs);
#pragma unroll
            for (int i = 0; i < 2; i++) {
                uint32_t &it = bytes[2 * w + i];
                if (BITS == 8)
                    it = __byte_perm(lows[i], highs[i], mine % 2 ? 0x7362 : 0x5140);
                else
                    it = lows[i] >> (planes.low_shift + 4 * w) & planes.low_mask * 0x101;
                if (BITS == 0)
                    it = masked_or(__funnelshift_r(highs[i], highs[i], planes.high_shift + 4 * w),
                                   planes.high_mask * 0x101, it);
            }
        }
    }
};

} // namespace ls
