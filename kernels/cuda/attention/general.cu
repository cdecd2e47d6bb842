/* kernels/cuda/attention/general.cu
 * Attention for any head size, group and rotary width, without tensor cores.
 * Mapping: a warp for each token and head, in both kernels. It scores 32 keys at a time, a lane
 * each, and then mixes their values, a lane for each element.
 * Numerics: fp32 in the order of positions, so batching and chunking never change results. */
#include "kernels/cuda/attention/attention.cuh"

namespace ls
{
namespace
{

/* Normalises and turns a query or a key. Calls put(element, value). */
template <class T, class Put>
__device__ void turn_head(const attention_job &job, int token, int index, Put put)
{
    const int size = job.heads.size, pairs = job.rope_width / 2;
    const T *head = job.head<T>(token, index), *gain = job.gain<T>(index);
    float sum = 0, squares = 0;
    for (int i = threadIdx.x; i < size; i += WARP)
        sum += float(head[i]);
    const float mean = job.args.centered ? warp_sum(sum) / size : 0;
    for (int i = threadIdx.x; i < size; i += WARP)
        squares += (float(head[i]) - mean) * (float(head[i]) - mean);
    const float scale = rsqrtf(warp_sum(squares) / size + job.args.epsilon);
    auto element = [&](int i) {
        return gain ? (float(head[i]) - mean) * scale * (float(gain[i]) + job.args.gain_offset)
                    : float(head[i]);
    };
    for (int i = threadIdx.x; i < pairs; i += WARP) {
        float2 turn = job.turns(token)[i];
        float low = element(i), high = element(i + pairs);
        put(i, low * turn.x - high * turn.y);
        put(i + pairs, high * turn.x + low * turn.y);
    }
    for (int i = job.rope_width + threadIdx.x; i < size; i += WARP)
        put(i, element(i));
}

template <class T, class C> __global__ void store(attention_job job)
{
    await_inputs();
    const int token = blockIdx.x, kv_head = blockIdx.y, size = job.heads.size;
    if (token >= job.step.header->tokens)
        return;
    const step_token it = job.step.tokens[token];
    auto put = [&](bool is_value, int i, float value) {
        C *page = job.key_page<C>(it.block, kv_head) + is_value * PAGE * size;
        C &to = page[page_offset<C>(size, it.position % PAGE, i)];
        if constexpr (is_bytes<C>)
            to = (uint8_t)job.to_bytes({value, 0}, is_value);
        else
            to = T(value);
    };
    turn_head<T>(job, token, job.key_head(kv_head),
                 [&](int i, float value) { put(false, i, value); });
    for (int i = threadIdx.x; i < size; i += WARP)
        put(true, i, float(job.head<T>(token, job.value_head(kv_head))[i]));
}

template <class C>
__device__ float cached(const attention_job &job, const C *page, int position, int i)
{
    const C it = page[page_offset<C>(job.heads.size, position % PAGE, i)];
    if constexpr (is_bytes<C>)
        return job.e4m3 ? ls_e4m3_to_float(it) : ls_e5m2_to_float(it);
    else
        return float(it);
}

template <class T, class C> __global__ void attend(attention_job job)
{
    __shared__ float query[LS_HEAD_SIZE_MAX], mixed[LS_HEAD_SIZE_MAX];
    await_inputs();
    const int token = blockIdx.x, head = blockIdx.y, size = job.heads.size, lane = threadIdx.x;
    if (token >= job.step.header->tokens)
        return;
    step_token it = job.step.tokens[token];
    turn_head<T>(job, token, head, [&](int i, float value) {
        query[i] = value * job.args.scale * job.args.key_scale;
        mixed[i] = 0;
    });
    __syncwarp();
    auto keys_at = [&](int position) {
        return job.key_page<C>(job.step.table(it.slot)[position / PAGE], head / job.group);
    };

    float greatest = -INFINITY, total = 0;
    for (int first = job.first_seen(it.position); first <= it.position; first += WARP) {
        int count = min(WARP, it.position + 1 - first);
        float score = -INFINITY;
        if (lane < count) {
            const C *keys = keys_at(first + lane);
            score = 0;
            for (int i = 0; i < size; i++)
                score += query[i] * cached(job, keys, first + lane, i);
            if (job.args.cap != 0)
                score = job.args.cap * tanhf(score / job.args.cap);
        }
        float raised = fmaxf(greatest, warp_max(score));
        float kept = expf(greatest - raised), weight = expf(score - raised);
        greatest = raised;
        total = total * kept + warp_sum(weight);
        for (int i = lane; i < size; i += WARP)
            mixed[i] *= kept;
        for (int j = 0; j < count; j++) {
            const C *values = keys_at(first + j) + PAGE * size;
            float share = __shfl_sync(ALL_LANES, weight, j);
            for (int i = lane; i < size; i += WARP)
                mixed[i] += share * cached(job, values, first + j, i);
        }
    }
    for (int i = lane; i < size; i += WARP)
        job.out<T>(token, head)[i] = T(mixed[i] / total * job.args.value_scale);
}

} // namespace

ls_status attend_general(device &self, const attention_job &job, ls_error *err)
{
    return with_cache(self, [&]<class T, class C>(T, C) {
        LS_TRY(
            launch(self, err, store<T, C>, {dim3(job.args.rows, job.heads.kv_heads), WARP}, job));
        return launch(self, err, attend<T, C>, {dim3(job.args.rows, job.heads.heads), WARP}, job);
    });
}

} // namespace ls
