/* kernels/cuda/attention/store.cu
 * Turns the keys of rows longer than one token, and stores them and their values in the cache.
 * Mapping: a block for each token. Cost: memory-bound; queries are left to attention itself. */
#include "kernels/cuda/attention/turn.cuh"

namespace ls
{
namespace
{

constexpr int THREADS = 128;

template <class T, int SIZE> __global__ void store_tokens(attention_job job, int first_token)
{
    using part = head_part<T, SIZE>;
    admit_next();
    const int token = first_token + blockIdx.x, kv_heads = job.heads.kv_heads;
    const step_token it = job.step.tokens[token];
    await_inputs();
    for (int first = 0; first < 2 * kv_heads; first += THREADS / part::LANES) {
        int index = first + threadIdx.x / part::LANES;
        bool present = index < 2 * kv_heads, is_key = index < kv_heads;
        part mine = part::load(present ? job.head<T>(token, job.key_head(index)) : nullptr);
        mine.turn(job.args.key_gain, job.args.epsilon, is_key ? job.turns(token) : nullptr);
        if (!present)
            continue;
        T *page = job.key_page<T>(it.block, index % kv_heads) + (is_key ? 0 : PAGE * SIZE);
        mine.store(page, it.position % PAGE);
        /* These get a weight of zero, which would not hide a NaN. */
        for (int rest = it.position % PAGE + 1; it.ends_row && !is_key && rest < PAGE; rest++)
            part{}.store(page, rest);
    }
}

} // namespace

ls_status store_prefill(device &self, const attention_job &job, ls_error *err)
{
    unsigned tokens = self.sizes.tokens - self.sizes.single_rows;
    return with_head(self, [&]<class T>(T, auto size) {
        return launch(self, err, store_tokens<T, size()>, {tokens, THREADS}, job,
                      self.sizes.single_rows);
    });
}

} // namespace ls
