/* kernels/cuda/attention/store.cu
 * Turns the keys of rows longer than one token, and stores them and their values in the cache.
 * Mapping: a block for each token. Cost: memory-bound; queries are left to attention itself. */
#include "kernels/cuda/attention/turn.cuh"

namespace ls
{
namespace
{

constexpr int THREADS = 128;

template <class T, class C, int SIZE>
__global__ void store_tokens(attention_job job, int first_token)
{
    using part = head_part<T, SIZE>;
    admit_next();
    const int token = first_token + blockIdx.x, kv_heads = job.heads.kv_heads;
    const step_token it = job.step.tokens[token];
    await_inputs();
    for (int first = 0; first < 2 * kv_heads; first += THREADS / part::LANES) {
        const int index = first + threadIdx.x / part::LANES;
        const bool present = index < 2 * kv_heads, is_value = index >= kv_heads;
        part mine = part::load(present ? job.head<T>(token, job.key_head(index)) : nullptr);
        mine.turn(job, token, job.key_head(index));
        if (!present)
            continue;
        C *keys = job.key_page<C>(it.block, index % kv_heads);
        mine.cache(job, keys, is_value, it.position % PAGE);
        for (int rest = it.position % PAGE + 1; it.ends_row && is_value && rest < PAGE; rest++)
            part::clear_value(keys, rest);
    }
}

} // namespace

ls_status store_prefill(device &self, const attention_job &job, ls_error *err)
{
    unsigned tokens = self.sizes.tokens - self.sizes.single_rows;
    return with_head(self, [&]<class T, class C>(T, C, auto size) {
        return launch(self, err, store_tokens<T, C, size()>, {tokens, THREADS}, job,
                      self.sizes.single_rows);
    });
}

} // namespace ls
