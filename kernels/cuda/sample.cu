/* kernels/cuda/sample.cu
 * The sampler that common/sampling.h defines. Here are the penalties, and a quick way for top_k,
 * top_p and min_p; kernels/sampling has the rest. Rows that need any of that go to a second
 * kernel, which is launched only for them and never recorded, so plain steps pay nothing for it.
 * Mapping: a block for each output, passing over its logits once if it is greedy.
 * top_k finds its bound by three histograms. top_p draws first and checks after: if the tokens
 * above the winner already weigh top_p, it draws again among them, with the same noise. That gives
 * the winner among the kept tokens, and the first draw is kept with probability top_p or more.
 * Numerics: fp32 in a fixed order, so every rank gets the same token. */
#include <cfloat>

#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/team.cuh"
#include "kernels/sampling/edits.h"
#include "kernels/sampling/filters.h"

namespace ls
{
namespace
{

constexpr int THREADS = TEAM_THREADS;
constexpr int COUNTERS = LS_TEAM_SCRATCH; /* Of shared memory, for penalties and for histograms. */

__shared__ unsigned scratch[COUNTERS];

/* The greater one has the greater value or, among equals, the lower id. 0 is below all. */
using ranking = unsigned long long;

__device__ ranking ranked(float value, int id)
{
    return (ranking)order_of(value) << 32 | ~(uint32_t)id;
}

__device__ int id_of(ranking it)
{
    return ~(uint32_t)it;
}

__device__ float score_of(ranking it)
{
    return value_of(it >> 32);
}

__device__ ranking block_best(ranking mine)
{
    return block_reduce(mine, [](ranking a, ranking b) { return max(a, b); });
}

__device__ ranking thread_best(const float *logits, int count)
{
    ranking best = 0;
    each_logit(logits, count, [&](float logit, int id) { best = max(best, ranked(logit, id)); });
    return best;
}

/* After each pick, the warp of the thread that had it finds that thread's next best. */
__device__ void list_alternatives(const float *logits, int count, int wanted, ranking mine,
                                  float normalizer, ls_alternative *out)
{
    for (int i = 0; i < wanted; i++) {
        ranking best = block_best(mine), next = 0;
        int owner = id_of(best) % THREADS;
        if (threadIdx.x / WARP != owner / WARP)
            continue;
        for (int id = owner + threadIdx.x % WARP * THREADS; id < count; id += WARP * THREADS) {
            ranking it = ranked(logits[id], id);
            next = it < best ? max(next, it) : next;
        }
        next = warp_reduce(next, [](ranking a, ranking b) { return max(a, b); });
        if (threadIdx.x == owner) {
            out[i] = {id_of(best), score_of(best) - normalizer};
            mine = next;
        }
    }
}

__device__ int rank_of(const float *logits, int count, float mine)
{
    int above = 0;
    each_logit(logits, count, [&](float logit, int) { above += logit > mine; });
    return 1 + block_reduce(above, [](int a, int b) { return a + b; });
}

/* Counts uses for a window of ids at a time. A counter's low bit says that the id occurs at all. */
__device__ void penalize(float *logits, int count, const slot_settings &slot, const int *history,
                         int length, unsigned *counters)
{
    const ls_sampling &with = slot.sampling;
    for (int i = threadIdx.x; i < COUNTERS; i += THREADS)
        counters[i] = 0;
    for (int first = 0; first < count; first += COUNTERS) {
        auto each_use = [&](auto work) {
            __syncthreads();
            for (int i = threadIdx.x; i < length; i += THREADS) {
                if ((unsigned)(history[i] - first) < COUNTERS)
                    work(i, history[i], &counters[history[i] - first]);
            }
        };
        each_use([&](int i, int, unsigned *counter) {
            i < slot.prompt_tokens ? atomicOr(counter, 1) : atomicAdd(counter, 2);
        });
        each_use([&](int, int id, unsigned *counter) {
            unsigned uses = atomicExch(counter, 0); /* So one thread gets each id. */
            if (uses == 0)
                return;
            float logit = logits[id];
            logit = logit > 0 ? logit / with.repetition_penalty : logit * with.repetition_penalty;
            if (uses >= 2)
                logit -= with.presence_penalty + __fmul_rn(with.frequency_penalty, uses / 2);
            logits[id] = fminf(logit, FLT_MAX);
        });
    }
    __syncthreads();
}

/* Finds its bits from the highest down. */
__device__ float kth_greatest(const float *logits, int count, unsigned k, unsigned *counters)
{
    constexpr int BITS = 11, DIGITS = 1 << BITS, EACH = DIGITS / WARP;
    __shared__ unsigned chosen[2];
    uint32_t prefix = 0;
    for (int shift = 2 * BITS; shift >= 0; shift -= BITS) {
        for (int i = threadIdx.x; i < DIGITS; i += THREADS)
            counters[i] = 0;
        __syncthreads();
        each_logit(logits, count, [&](float logit, int) {
            uint32_t bits = ~order_of(logit) >> shift;
            if (bits >> BITS == prefix)
                atomicAdd(&counters[bits % DIGITS], 1);
        });
        __syncthreads();
        if (threadIdx.x < WARP) { /* Each lane has a run of digits. */
            unsigned mine = 0, before = 0, digit = threadIdx.x * EACH;
            for (int i = 0; i < EACH; i++)
                mine += counters[digit + (i + threadIdx.x) % EACH];
            for (int lane = 0; lane < WARP; lane++)
                before += __shfl_sync(ALL_LANES, mine, lane) * (lane < threadIdx.x);
            if (before < k && k <= before + mine) {
                for (; before + counters[digit] < k; digit++)
                    before += counters[digit];
                chosen[0] = digit;
                chosen[1] = k - before;
            }
        }
        __syncthreads();
        prefix = prefix << BITS | chosen[0];
        k = chosen[1];
    }
    return value_of(~prefix);
}

__device__ int draw(const float *logits, int count, float greatest, const ls_sampling &with,
                    int position, unsigned *counters)
{
    float least = -FLT_MAX; /* That top_k keeps. */
    if (with.top_k > 0 && with.top_k < count)
        least = fmaxf(least, kth_greatest(logits, count, with.top_k, counters));
    const float coldness = fminf(1 / with.temperature, FLT_MAX);
    const float widest = with.min_p > 0 ? -logf(with.min_p) : FLT_MAX;
    const uint64_t key = ls_random(with.seed, position);
    for (float rejected = -INFINITY;;) {
        ranking best = 0;
        float reached = -INFINITY;
        each_logit(logits, count, [&](float logit, int id) {
            float gap = (greatest - logit) * coldness;
            if (logit < least || logit <= rejected || gap > widest)
                return;
            /* The noise is below -log(its uniform number), which spares most logarithms. */
            uint64_t bits = ls_random(key, id);
            if ((__clzll(bits) + 1) * 0.7f - gap < reached)
                return;
            best = max(best, ranked(ls_random_gumbel(bits) - gap, id));
            reached = score_of(best);
        });
        const int winner = id_of(block_best(best));
        rejected = logits[winner];
        if (with.top_p >= 1 || rejected == greatest)
            return winner;
        float total = 0, above = 0;
        each_logit(logits, count, [&](float logit, int) {
            float weight = logit >= least ? __expf((logit - greatest) * coldness) : 0;
            total += weight;
            above += logit > rejected ? weight : 0;
        });
        total = block_sum(total);
        if (block_sum(above) < with.top_p * total)
            return winner;
    }
}

/* Yields the step's output of this index. */
template <bool PLAIN>
__device__ __forceinline__ void
yield_output(const step_state &step, const step_header &header, int index,
             const step_output &output, const slot_settings &slot, const int *mask,
             float *all_logits, const ls_capacity &capacity, float *raw_logits)
{
    __shared__ float raw_logit;
    unsigned *counters = scratch;
    const ls_sampling &with = slot.sampling;
    const int count = slot.vocabulary > 0 ? min(slot.vocabulary, capacity.vocabulary)
                                          : capacity.sampled_vocabulary;
    float *logits = all_logits + (size_t)index * capacity.vocabulary;
    int *history = step.history(output.slot);
    auto yield = [&](ls_output it) {
        if (threadIdx.x != 0)
            return;
        header.results[index] = it;
        if (output.sample && !output.verifies)
            history[output.position] = max(it.token, 0);
    };

    const ranking mine = thread_best(logits, count);
    ranking best = block_best(mine);
    const float greatest =
        score_of(max(best, block_best(thread_best(logits + count, capacity.vocabulary - count))));
    if (!isfinite(greatest))
        return yield({LS_TOKEN_NAN});

    ls_output result = {};
    float normalizer = 0;
    if (with.logprobs >= 0) {
        float total = 0;
        each_logit(logits, capacity.vocabulary,
                   [&](float logit, int) { total += __expf(logit - greatest); });
        normalizer = greatest + logf(block_sum(total));
        result.alternative_count = min(with.logprobs, count);
        list_alternatives(logits, count, result.alternative_count, mine, normalizer,
                          header.alternatives + index * LS_LOGPROBS_MAX);
    }

    const bool penalized =
        output.sample &&
        (with.repetition_penalty != 1 || with.presence_penalty != 0 || with.frequency_penalty != 0);
    const bool edited = !PLAIN && slot.edited;
    const ls_sampled_row row = {.with = &with,
                                .rules = ls_rules_in(step.rules(output.slot), slot.rules),
                                .mask = mask,
                                .seen = history,
                                .seen_count = output.position,
                                .prompt_tokens = slot.prompt_tokens,
                                .logits = logits,
                                .count = count,
                                .scratch = counters};
    /* Only a seen or a biased token can be chosen with a logit that is not the model's own. */
    const int changed =
        (penalized || edited ? output.position : 0) + (edited ? slot.rules.biases / 2 : 0);
    auto changed_id = [&](int i) {
        return PLAIN || i < output.position ? history[i]
                                            : row.rules.biases[2 * (i - output.position)];
    };
    float *raws = raw_logits + (size_t)output.sample_index * (step.context_tokens + LS_BIASES_MAX);
    if (penalized || edited) {
        for (int i = threadIdx.x; i < changed && with.logprobs >= 0; i += THREADS)
            raws[i] = logits[changed_id(i)];
        if (edited)
            ls_edit_logits(&row);
        if (penalized)
            penalize(logits, count, slot, history, output.position, counters);
        best = block_best(thread_best(logits, count));
    }
    if (output.sample && !isfinite(score_of(best)))
        return yield({edited ? LS_TOKEN_NONE : LS_TOKEN_NAN});

    if (PLAIN && !output.sample) {
        result.token = history[output.position];
        result.rank = rank_of(logits, capacity.vocabulary, logits[result.token]);
    } else if (with.temperature == 0) {
        result.token = id_of(best);
    } else if (PLAIN || !ls_needs_filters(&with)) {
        result.token = draw(logits, count, score_of(best), with, output.position, counters);
    } else {
        float mu = slot.mirostat_mu; /* The draw syncs, so all read it before it is stored. */
        result.token = ls_filter_and_draw(&row, score_of(best), &mu);
        result.mirostat_mu = mu;
        if (threadIdx.x == 0)
            step.slots[output.slot].mirostat_mu = mu;
    }

    if (with.logprobs >= 0) {
        if (threadIdx.x == 0)
            raw_logit = logits[result.token];
        __syncthreads();
        for (int i = threadIdx.x; i < changed; i += THREADS) {
            if (changed_id(i) == result.token)
                atomicExch(&raw_logit, raws[i]);
        }
        __syncthreads();
        result.logprob = raw_logit - normalizer;
    }
    yield(result);
}

/* Block i has output i, unless sample_elaborate does. */
__global__ __launch_bounds__(THREADS) void sample_plain(step_state step, float *all_logits,
                                                        ls_capacity capacity, float *raw_logits)
{
    const step_header header = *step.header;
    const step_output output = step.outputs[blockIdx.x];
    const slot_settings slot = step.slots[output.slot];
    await_inputs();
    if (blockIdx.x < header.outputs && (slot.plain || !output.sample))
        yield_output<true>(step, header, blockIdx.x, output, slot, nullptr, all_logits, capacity,
                           raw_logits);
}

/* Block i has the i-th output that the masks name. */
__global__ __launch_bounds__(THREADS) void sample_elaborate(step_state step, float *all_logits,
                                                            ls_capacity capacity, float *raw_logits,
                                                            ls_masks masks)
{
    const ls_masked_output mine = masks.outputs[blockIdx.x];
    const step_output output = step.outputs[mine.output];
    const size_t words = ls_set_words(capacity.vocabulary);
    await_inputs();
    yield_output<false>(step, *step.header, mine.output, output, step.slots[output.slot],
                        mine.mask == LS_NO_MASK ? nullptr : masks.masks + mine.mask * words,
                        all_logits, capacity, raw_logits);
}

} // namespace

ls_status sample(void *context, float *logits, int32_t outputs, ls_error *err)
{
    device &self = device_of(context);
    self.sampled_logits = logits;
    LS_TRY(launch(self, err, sample_plain, {(unsigned)outputs, THREADS}, self.state, logits,
                  self.shape.capacity, self.raw_logits));
    return sample_unmasked(self, logits, err);
}

ls_status sample_unmasked(device &self, float *logits, ls_error *err)
{
    const ls_masks none = {.output_count = (int32_t)self.unmasked_outputs.size(),
                           .outputs = self.unmasked_outputs.data()};
    return none.output_count > 0 ? sample_masked(&self, logits, &none, err) : LS_OK;
}

ls_status sample_masked(void *context, float *logits, const ls_masks *masks, ls_error *err)
{
    device &self = device_of(context);
    self.chained = false;
    return launch(self, err, sample_elaborate, {(unsigned)masks->output_count, THREADS}, self.state,
                  logits, self.shape.capacity, self.raw_logits, mail_masks(self, *masks));
}

} // namespace ls
