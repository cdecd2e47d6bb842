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

/* Normalises and turns a head. Calls put(element, value), which may overwrite that element. */
template <class T, class Put>
__device__ void turn_head(const attention_job &job, int token, const T *head, const T *gain, Put put)
{
    const int size = job.heads.size, pairs = job.rope_width / 2;
    float squares = 0;
    for (int i = threadIdx.x; i < size; i += WARP)
        squares += float(head[i]) * float(head[i]);
    float scale = rsqrtf(warp_sum(squares) / size + job.args.epsilon);
    __syncwarp();
    auto element = [&](int i) { return float(head[i]) * (gain ? scale * float(gain[i]) : 1.0f); };
    for (int i = threadIdx.x; i < pairs; i += WARP) {
        float2 turn = job.turns(token)[i];
        float low = element(i), high = element(i + pairs);
        put(i, low * turn.x - high * turn.y);
        put(i + pairs, high * turn.x + low * turn.y);
    }
    for (int i = job.rope_width + threadIdx.x; i < size; i += WARP)
        put(i, element(i));
}

template <class T> __global__ void store(attention_job job)
{
    await_inputs();
    const int token = blockIdx.x, kv_head = blockIdx.y, size = job.heads.size;
    if (token >= job.step.header->tokens)
        return;
    step_token it = job.step.tokens[token];
    T *keys = job.key_page<T>(it.block, kv_head), *values = keys + PAGE * size;
    turn_head(job, token, job.head<T>(token, job.key_head(kv_head)), (const T *)job.args.key_gain,
              [&](int i, float value) { keys[page_offset(size, it.position % PAGE, i)] = T(value); });
    for (int i = threadIdx.x; i < size; i += WARP)
        values[page_offset(size, it.position % PAGE, i)] =
            job.head<T>(token, job.value_head(kv_head))[i];
}

template <class T> __global__ void attend(attention_job job)
{
    __shared__ float query[LS_HEAD_SIZE_MAX], mixed[LS_HEAD_SIZE_MAX];
    await_inputs();
    const int token = blockIdx.x, head = blockIdx.y, size = job.heads.size, lane = threadIdx.x;
    if (token >= job.step.header->tokens)
        return;
    step_token it = job.step.tokens[token];
    turn_head(job, token, job.head<T>(token, head), (const T *)job.args.query_gain,
              [&](int i, float value) {
                  query[i] = value * job.args.scale;
                  mixed[i] = 0;
              });
    __syncwarp();
    auto keys_at = [&](int position) {
        return job.key_page<T>(job.step.table(it.slot)[position / PAGE], head / job.group);
    };

    float greatest = -INFINITY, total = 0;
    for (int first = job.first_seen(it.position); first <= it.position; first += WARP) {
        int count = min(WARP, it.position + 1 - first);
        float score = -INFINITY;
        if (lane < count) {
            const T *keys = keys_at(first + lane);
            score = 0;
            for (int i = 0; i < size; i++)
                score += query[i] * float(keys[page_offset(size, (first + lane) % PAGE, i)]);
        }
        float raised = fmaxf(greatest, warp_max(score));
        float kept = expf(greatest - raised), weight = expf(score - raised);
        greatest = raised;
        total = total * kept + warp_sum(weight);
        for (int i = lane; i < size; i += WARP)
            mixed[i] *= kept;
        for (int j = 0; j < count; j++) {
            const T *values = keys_at(first + j) + PAGE * size;
            float share = __shfl_sync(ALL_LANES, weight, j);
            for (int i = lane; i < size; i += WARP)
                mixed[i] += share * float(values[page_offset(size, (first + j) % PAGE, i)]);
        }
    }
    for (int i = lane; i < size; i += WARP)
        job.out<T>(token, head)[i] = T(mixed[i] / total);
}

} // namespace

ls_status attend_general(device &self, const attention_job &job, ls_error *err)
{
    return with_type(self, [&]<class T>(T) {
        LS_TRY(launch(self, err, store<T>, {dim3(job.args.rows, job.heads.kv_heads), WARP}, job));
        return launch(self, err, attend<T>, {dim3(job.args.rows, job.heads.heads), WARP}, job);
    });
}

} // namespace ls
