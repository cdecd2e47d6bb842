/* kernels/cuda/attention/attention.cuh: the KV cache's layout, and the kernels that use it.
 *
 * The cache is [block][KV head][keys, values], each a page of 16 tokens. Its elements, of type C,
 * are activations or 8-bit floats (uint8_t). A page already has the swizzle that tensor cores read,
 * so a plain copy to shared memory serves them. Its unwritten tokens may hold anything, NaN too. */
#pragma once
#include <cuda_fp8.h>

#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/primitives.cuh"

namespace ls
{

constexpr int PAGE = LS_BLOCK_TOKENS;

template <class C> constexpr bool is_bytes = sizeof(C) == 1;

/* Where an element lies in a page, or in pages that follow each other. Chunks of 16 bytes trade
 * places so that eight tokens' lie in different banks. 16-bit heads that are a multiple of 64 are
 * [8 tokens][64 elements][token][chunk ^ token], as wgmma wants them. */
template <class C> __host__ __device__ constexpr int page_offset(int size, int token, int element)
{
    constexpr int CHUNK = 16 / sizeof(C);
    if (!is_bytes<C> && size % 64 == 0)
        return token / 8 * 8 * size + element / 64 * 512 + token % 8 * 64 +
               ((element % 64) ^ (token % 8 * 8));
    int turn = size % (8 * CHUNK) == 0   ? token % 8
               : size % (4 * CHUNK) == 0 ? token / 2 % 4
               : size % (2 * CHUNK) == 0 ? token / 4 % 2
                                         : 0;
    return token * size + (element ^ turn * CHUNK);
}

struct attention_job {
    step_state step;
    ls_attention_args args; /* Its scales are never 0. */
    ls_heads heads;
    int group; /* Query heads for each KV head. */
    const float2 *turn_table;
    int rope_width;
    bool e4m3;

    /* Heads are numbered through queries, keys and values. */
    template <class T> __device__ T *head(int token, int index) const
    {
        size_t per_token = heads.heads + 2 * heads.kv_heads;
        return (T *)args.qkv + (token * per_token + index) * heads.size;
    }

    __device__ int key_head(int kv_head) const
    {
        return heads.heads + kv_head;
    }

    __device__ int value_head(int kv_head) const
    {
        return heads.heads + heads.kv_heads + kv_head;
    }

    /* Of a query or a key; NULL if it has no norm. */
    template <class T> __device__ const T *gain(int index) const
    {
        const bool is_key = index >= heads.heads;
        const T *gains = (const T *)(is_key ? args.key_gain : args.query_gain);
        return gains && args.gain_per_head ? gains + (index - is_key * heads.heads) * heads.size
                                           : gains;
    }

    template <class T> __device__ T *out(int token, int index) const
    {
        return (T *)args.out + ((size_t)token * heads.heads + index) * heads.size;
    }

    /* The values' page follows it. */
    template <class C> __device__ C *key_page(int block, int kv_head) const
    {
        return (C *)args.cache + ((size_t)block * heads.kv_heads + kv_head) * 2 * PAGE * heads.size;
    }

    __device__ const float2 *turns(int token) const
    {
        return turn_table + (size_t)token * (rope_width / 2);
    }

    __device__ int first_seen(int position) const
    {
        return args.window > 0 ? max(0, position - args.window + 1) : 0;
    }

    /* Two keys' or values' elements, as an 8-bit cache holds them. */
    __device__ uint16_t to_bytes(float2 pair, bool is_value) const
    {
        float scale = __frcp_rn(is_value ? args.value_scale : args.key_scale);
        pair = {pair.x * scale, pair.y * scale};
        return e4m3 ? __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E4M3)
                    : __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E5M2);
    }
};

/* Any shape: stores, and attends for, every token. */
ls_status attend_general(device &self, const attention_job &job, ls_error *err);

/* The rest need a head of 64, 96, 128 or 256 that turns whole or not at all. */

/* What four warps need for heads of 256. */
constexpr size_t SHARED_FOR_WIDE_HEADS = 80 << 10;

/* For rows of one token: stores and attends. */
ls_status decode_configure(device &self, ls_error *err);
ls_status attend_decode(device &self, const attention_job &job, ls_error *err);
/* What attend_decode() turns to under --deterministic, and how many partial results it stores. */
ls_status attend_decode_fixed(device &self, const attention_job &job, dim3 blocks, ls_error *err);
size_t decode_fixed_partials(const device &self);

/* For longer rows: first stores, and zeroes the values after a row's last; then attends. */
ls_status store_prefill(device &self, const attention_job &job, ls_error *err);
ls_status attend_prefill(device &self, const attention_job &job, ls_error *err);
/* Heads of 64 or 128, in a 16-bit cache. */
ls_status attend_prefill_hopper(device &self, const attention_job &job, ls_error *err);

inline bool caches_bytes(const device &self)
{
    return ls_dtype_size(self.options.cache_dtype) == 1;
}

/* Calls work with zeros of the activations' and the cache's types. */
template <class Work> ls_status with_cache(const device &self, Work work)
{
    return with_type(self, [&](auto zero) {
        return caches_bytes(self) ? work(zero, uint8_t{}) : work(zero, zero);
    });
}

template <int SIZE> using head_size = std::integral_constant<int, SIZE>;

/* The same, and then the head's size as a type. */
template <class Work> ls_status with_head(const device &self, Work work)
{
    const int size = self.shape.heads.size;
    return with_cache(self, [&](auto zero, auto cached) {
        return size == 64    ? work(zero, cached, head_size<64>{})
               : size == 96  ? work(zero, cached, head_size<96>{})
               : size == 128 ? work(zero, cached, head_size<128>{})
                             : work(zero, cached, head_size<256>{});
    });
}

} // namespace ls
