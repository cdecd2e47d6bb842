/* kernels/cuda/linear/row_span.cuh: 128 inputs of a few rows, in a warp's registers, and their
 * products with a tile's 4-bit codes. One mask makes a pair of floats of two codes, each too great
 * by a constant. That and the zero come off the span's sum, through the sum of its inputs.
 * A lane's sums[i] is of output lane / 4 * 2 + i / 2 % 2, and row i / 4 * 8 + lane % 4 * 2 + i % 2.
 */
#pragma once
#include "kernels/cuda/ampere.cuh"
#include "kernels/cuda/linear/linear.cuh"
#include "kernels/cuda/linear/unpack.cuh"

namespace ls
{

constexpr int SPAN_UNITS = 4, SPAN = SPAN_UNITS * LS_UNIT_INPUTS;

/* A code at this bit, under CODE_BITS, is a float that is CODE_BASE greater. */
template <class T> constexpr int CODE_AT = is_bf16<T> ? 0 : 4;
template <class T> constexpr uint32_t CODE_BITS = is_bf16<T> ? 0x43004300 : 0x54005400;
template <class T> constexpr float CODE_BASE = is_bf16<T> ? 128 : 64;

template <class T, int ROWS> struct row_span {
    uint32_t pairs[ROWS / 8][SPAN_UNITS][4];
    float totals[ROWS / 8][2]; /* Of each of this lane's rows. */

    /* From swizzled tiles of ROWS by TILE_INPUTS. add_up() must follow. */
    __device__ explicit row_span(const char *boxes)
    {
        const int lane = threadIdx.x % WARP;
#pragma unroll
        for (int i = 0; i < ROWS / 8 * SPAN_UNITS; i++) {
            const int unit = i % SPAN_UNITS, row = i / SPAN_UNITS * 8 + lane % 8;
            load_matrices(pairs[i / SPAN_UNITS][unit],
                          boxes + (unit / 2 * ROWS + row) * TILE_ROW_BYTES +
                              ((unit % 2 * 4 + lane / 8) ^ lane % 8) * 16);
        }
    }

    __device__ void add_up()
    {
        const uint32_t one = pack_pair<T>(1, 1), ones[] = {one, one, one, one};
#pragma unroll
        for (int n = 0; n < ROWS / 8; n++) {
            float sums[4] = {};
#pragma unroll
            for (int k = 0; k < 2 * SPAN_UNITS; k++)
                mma<T>(sums, ones, pairs[n][k / 2] + k % 2 * 2);
            totals[n][0] = sums[0];
            totals[n][1] = sums[1];
        }
    }

    __device__ void multiply(const uint2 (&words)[SPAN_UNITS], const ls_scale (&scales)[2],
                             float (&sums)[ROWS / 2]) const
    {
        float own[ROWS / 2] = {};
#pragma unroll
        for (int k = 0; k < 2 * SPAN_UNITS; k++) {
            uint32_t codes[4];
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const uint32_t word = i % 2 ? words[k / 2].y : words[k / 2].x;
                const int shift = k % 2 * 8 + i / 2 * 4 - CODE_AT<T>;
                codes[i] = masked_or(shift < 0 ? word << -shift : word >> shift,
                                     0x000F000Fu << CODE_AT<T>, CODE_BITS<T>);
            }
#pragma unroll
            for (int n = 0; n < ROWS / 8; n++)
                mma<T>(own + 4 * n, codes, pairs[n][k / 2] + k % 2 * 2);
        }
#pragma unroll
        for (int i = 0; i < ROWS / 2; i++) {
            const ls_scale &it = scales[i / 2 % 2];
            sums[i] += it.scale * (own[i] - (CODE_BASE<T> + it.zero) * totals[i / 4][i % 2]);
        }
    }
};

} // namespace ls
