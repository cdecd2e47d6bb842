/* kernels/cuda/attention/attention.cuh: the KV cache's layout, and the kernels that use it.
 *
 * The cache is [block][KV head][keys, values], each a page of 16 tokens. Where the head size is a
 * multiple of 64, a page already has the swizzle that tensor cores read, so a plain copy to shared
 * memory serves them. A page's unwritten tokens may hold anything, NaN too. */
#pragma once
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/primitives.cuh"

namespace ls
{

constexpr int PAGE = LS_BLOCK_TOKENS;
constexpr float LOG2_E = 1.44269504f;

/* Where an element lies in a page, or in pages that follow each other. The swizzled order is
 * [8 tokens][64 elements][token][chunk ^ token][8 elements]. */
__host__ __device__ constexpr int page_offset(int size, int token, int element)
{
    if (size % 64 != 0)
        return token * size + element;
    return token / 8 * 8 * size + element / 64 * 512 + token % 8 * 64 +
           ((element % 64) ^ (token % 8 * 8));
}

struct attention_job {
    step_state step;
    ls_attention_args args;
    ls_heads heads;
    int group; /* Query heads for each KV head. */
    int rope_width;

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

    template <class T> __device__ T *out(int token, int index) const
    {
        return (T *)args.out + ((size_t)token * heads.heads + index) * heads.size;
    }

    /* The values' page follows it. */
    template <class T> __device__ T *key_page(int block, int kv_head) const
    {
        return (T *)args.cache + ((size_t)block * heads.kv_heads + kv_head) * 2 * PAGE * heads.size;
    }

    __device__ const float2 *turns(int token) const
    {
        return step.turns + (size_t)token * (rope_width / 2);
    }

    __device__ int first_seen(int position) const
    {
        return args.window > 0 ? max(0, position - args.window + 1) : 0;
    }
};

/* Any shape: stores, and attends for, every token. */
ls_status attend_general(device &self, const attention_job &job, ls_error *err);

/* The rest need a head of 64 or 128 that turns whole. */

/* For rows of one token: stores and attends. */
ls_status decode_configure(device &self, ls_error *err);
ls_status attend_decode(device &self, const attention_job &job, ls_error *err);

/* For longer rows: first stores, and zeroes the values after a row's last; then attends. */
ls_status store_prefill(device &self, const attention_job &job, ls_error *err);
ls_status attend_prefill(device &self, const attention_job &job, ls_error *err);
ls_status attend_prefill_hopper(device &self, const attention_job &job, ls_error *err);

/* Calls work with a zero of the activations' type and the head size as a type. */
template <class Work> ls_status with_head(const device &self, Work work)
{
    return with_type(self, [&](auto zero) {
        return self.shape.heads.size == 64 ? work(zero, std::integral_constant<int, 64>{})
                                           : work(zero, std::integral_constant<int, 128>{});
    });
}

} // namespace ls
