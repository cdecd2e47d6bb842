/* kernels/cuda/attention/decode_hopper.cu
 * decode.cuh's kernel for an 8-bit cache and up to eight query heads for each KV head. Keys and
 * values are the tensor cores' tall operand and queries the narrow one, which halves the products
 * and the sums; with the card's own conversion to fp16, a page takes under half the instructions.
 * As in warp.cuh, the bytes are used in the order in which they come. */
#include "kernels/cuda/attention/decode.cuh"
#include "kernels/cuda/attention/widen.cuh"

namespace ls
{
namespace
{

/* Of an 8 by 8 matrix in the tensor cores' layout. */
__device__ uint32_t transposed(uint32_t pair)
{
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}

/* Over the lanes that have the same queries. */
template <class Join> __device__ float over_tokens(float value, Join join)
{
#pragma unroll
    for (int distance = 4; distance < WARP; distance *= 2)
        value = join(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

/* Lane l has the queries l % 4 * 2 and the next. Of a page's scores it has the tokens l / 4 and
 * l / 4 + 8, and of each 16 elements of the sums l / 4 * 2 and the next. */
template <class T, int SIZE, bool E4M3> struct narrow_attention {
    static constexpr int QUERIES = NARROW_QUERIES, STAGES = SIZE > 64 ? 3 : 4, BLOCKS = 4;
    static constexpr bool DRAFTS = false; /* They would spill its registers. */
    uint32_t queries[SIZE / 16][2];
    float sums[SIZE / 16][4] = {};
    running_softmax softmax;

    __device__ narrow_attention(const attention_job &job, const T *page) : softmax(job.args, 1)
    {
        const int lane = threadIdx.x % WARP;
#pragma unroll
        for (int k = 0; k < SIZE / 16; k++) {
            const uint2 four =
                *(const uint2 *)(page + page_offset<T>(SIZE, lane / 4, k * 16 + lane % 4 * 4));
            queries[k][0] = pair_as_fp16<T>(four.x);
            queries[k][1] = pair_as_fp16<T>(four.y);
        }
    }

    __device__ void attend(const uint8_t *keys, const page_view &view)
    {
        float scores[4];
        score(keys, scores);
        weigh(scores, view);
        const uint32_t weights[] = {transposed(pack_pair<__half>(scores[0], scores[1])),
                                    transposed(pack_pair<__half>(scores[2], scores[3]))};
        each_block<true>(keys + PAGE * SIZE, [&](int k, const uint32_t *values) {
            mma<__half>(sums[k], values, weights);
        });
    }

    __device__ void leave(int heads, partial<SIZE> *partials)
    {
        const int lane = threadIdx.x % WARP;
#pragma unroll
        for (int q = 0; q < 2; q++) {
            const float total =
                over_tokens(softmax.totals[q], [](float a, float b) { return a + b; });
            if (lane % 4 * 2 + q >= heads)
                continue;
            partial<SIZE> &to = partials[lane % 4 * 2 + q];
#pragma unroll
            for (int k = 0; k < SIZE / 16; k++)
                *(float2 *)&to.sums[k * 16 + lane / 4 * 2] = {sums[k][q], sums[k][2 + q]};
            if (lane < 4)
                (float2 &)to.greatest = {softmax.greatest[q], total * softmax.total_scale};
        }
    }

  private:
    /* Calls work(k, left operand) for the elements from 16 k of a page. */
    template <bool VALUES, class Work>
    static __device__ void each_block(const uint8_t *page, Work work)
    {
        const int lane = threadIdx.x % WARP;
#pragma unroll
        for (int first = 0; first < SIZE; first += 32) {
            uint32_t loaded[4];
            const uint8_t *row =
                page + page_offset<uint8_t>(SIZE, lane % 16, first + lane / 16 * 16);
            VALUES ? load_matrices_transposed(loaded, row) : load_matrices(loaded, row);
#pragma unroll
            for (int i = 0; i < 2; i++) {
                auto wide = [&](uint32_t bytes) {
                    return widened<E4M3>(VALUES ? __byte_perm(bytes, 0, 0x3120) : bytes);
                };
                const uint2 early = wide(loaded[2 * i]), late = wide(loaded[2 * i + 1]);
                const uint32_t operand[] = {early.x, VALUES ? early.y : late.x,
                                            VALUES ? late.x : early.y, late.y};
                work(first / 16 + i, operand);
            }
        }
    }

    __device__ void score(const uint8_t *keys, float (&scores)[4]) const
    {
        float chains[2][4] = {};
        each_block<false>(keys, [&](int k, const uint32_t *operand) {
            mma<__half>(chains[k % 2], operand, queries[k]);
        });
#pragma unroll
        for (int i = 0; i < 4; i++)
            scores[i] = chains[0][i] + chains[1][i];
    }

    /* Turns scores into weights. Few pages raise a greatest score. */
    __device__ void weigh(float (&scores)[4], const page_view &view)
    {
        if (softmax.capping != 0) {
#pragma unroll
            for (float &it : scores)
                it = fast_tanh(it * softmax.capping);
        }
        if (view.partly) {
            const unsigned reach = view.window > 0 ? view.window : INT32_MAX;
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const int key = view.first_key + threadIdx.x % WARP / 4 + i / 2 * 8;
                scores[i] = (unsigned)(view.position - key) < reach ? scores[i] : -INFINITY;
            }
        }
        const float own[] = {fmaxf(scores[0], scores[2]) * softmax.scale,
                             fmaxf(scores[1], scores[3]) * softmax.scale};
        if (__any_sync(ALL_LANES, own[0] > softmax.greatest[0] || own[1] > softmax.greatest[1])) {
#pragma unroll
            for (int q = 0; q < 2; q++) {
                const float raised = over_tokens(fmaxf(own[q], softmax.greatest[q]),
                                                 [](float a, float b) { return fmaxf(a, b); });
                const float kept = fast_exp2(softmax.greatest[q] - raised);
                softmax.greatest[q] = raised;
                softmax.totals[q] *= kept;
#pragma unroll
                for (int i = 0; i < SIZE / 8; i++)
                    sums[i / 2][i % 2 * 2 + q] *= kept;
            }
        }
#pragma unroll
        for (int i = 0; i < 4; i++) {
            scores[i] = fast_exp2(fmaf(scores[i], softmax.scale, -softmax.greatest[i % 2]));
            softmax.totals[i % 2] += scores[i];
        }
    }
};

} // namespace

ls_status attend_decode_hopper(device &self, const attention_job &job, dim3 blocks, int warps,
                               ls_error *err)
{
    auto run = [&]<class T, int SIZE>(T, head_size<SIZE>) {
        auto chosen = job.e4m3 ? launch_decode<T, uint8_t, SIZE, narrow_attention<T, SIZE, true>>
                               : launch_decode<T, uint8_t, SIZE, narrow_attention<T, SIZE, false>>;
        return chosen(self, job, blocks, warps, err);
    };
    return with_type(self, [&](auto zero) {
        return job.heads.size == 64 ? run(zero, head_size<64>{}) : run(zero, head_size<128>{});
    });
}

} // namespace ls
