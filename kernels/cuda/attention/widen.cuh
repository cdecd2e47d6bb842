/* kernels/cuda/attention/widen.cuh: one warpgroup turns pages of an 8-bit cache into fp16, which
 * holds every such number. A thread copies its own chunks to shared memory a round ahead, so it
 * waits for no other. */
#pragma once
#include "kernels/cuda/ampere.cuh"
#include "kernels/cuda/attention/tile.cuh"
#include "kernels/cuda/hopper.cuh"

namespace ls
{

/* Four 8-bit floats. */
template <bool E4M3> __device__ inline uint2 widened(uint32_t bytes)
{
    if (!E4M3)
        return {__byte_perm(bytes, 0, 0x1404), __byte_perm(bytes, 0, 0x3424)};
    uint2 pairs;
    asm("{\n.reg .b16 low, high;\nmov.b32 {low, high}, %2;\n"
        "cvt.rn.f16x2.e4m3x2 %0, low;\ncvt.rn.f16x2.e4m3x2 %1, high;\n}"
        : "=r"(pairs.x), "=r"(pairs.y)
        : "r"(bytes));
    return pairs;
}

template <class T> __device__ inline uint32_t pair_as_fp16(uint32_t pair)
{
    return is_bf16<T>
               ? pack_pair<__half>(__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000))
               : pair;
}

/* In shared memory: a round's keys, or its values, on their way. */
template <int SIZE, int PAGES> struct byte_pages {
    static constexpr int CHUNKS = PAGE * SIZE / 16; /* Of a page. */
    static constexpr int AT_ONCE = WARPGROUP / CHUNKS;
    uint4 chunks[PAGES / AT_ONCE][WARPGROUP];

    /* Eight lanes have eight tokens, which lie in different banks. */
    struct place {
        int thread = threadIdx.x % WARPGROUP, page = thread / CHUNKS;
        int token = thread % 8 + thread % CHUNKS / (CHUNKS / 2) * 8;
        int element = thread % (CHUNKS / 2) / 8 * 16;
    };

    /* Lane l has page l, unless there are none. */
    __device__ void fetch(const uint8_t *pages, bool present)
    {
        const place mine{};
#pragma unroll
        for (int i = 0; i < PAGES / AT_ONCE && present; i++) {
            const uint8_t *page =
                (const uint8_t *)__shfl_sync(ALL_LANES, (uintptr_t)pages, i * AT_ONCE + mine.page);
            copy_chunk(&chunks[i][mine.thread],
                       page + page_offset<uint8_t>(SIZE, mine.token, mine.element));
        }
        copies_commit();
    }

    /* What the last fetch but one brought. */
    template <bool E4M3> __device__ void widen(__half (*pages)[PAGE * SIZE]) const
    {
        const place mine{};
        copies_wait<1>();
#pragma unroll
        for (int i = 0; i < PAGES / AT_ONCE; i++) {
            const uint4 bytes = chunks[i][mine.thread];
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const uint2 low = widened<E4M3>(half ? bytes.z : bytes.x);
                const uint2 high = widened<E4M3>(half ? bytes.w : bytes.y);
                const int at = page_offset<__half>(SIZE, mine.token, mine.element + half * 8);
                *(uint4 *)&pages[i * AT_ONCE + mine.page][at] = {low.x, low.y, high.x, high.y};
            }
        }
    }
};

/* A warp's 16 queries, in place. */
template <int SIZE, class T> __device__ void queries_to_fp16(T *rows)
{
#pragma unroll
    for (int i = 0; i < 16 * SIZE / 8 / WARP && is_bf16<T>; i++) {
        uint4 &place = ((uint4 *)rows)[i * WARP + threadIdx.x % WARP];
        const uint4 it = place;
        place = {pair_as_fp16<T>(it.x), pair_as_fp16<T>(it.y), pair_as_fp16<T>(it.z),
                 pair_as_fp16<T>(it.w)};
    }
}

} // namespace ls
