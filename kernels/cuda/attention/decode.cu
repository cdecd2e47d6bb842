/* kernels/cuda/attention/decode.cu
 * Attention for rows of one token, with their norm, rotation and store.
 * Mapping: a block for each KV head and part of a row's context, serving up to 16 query heads, so
 * keys and values are read once. Each warp takes every fourth page through a ring of its own, and
 * starts on them before the kernel ahead has ended. The last part to finish merges them all.
 * Numerics: fp32 sums and 16-bit weights. The parts depend on the batch, and so does rounding.
 * Cost: the bytes of the cache. */
#include "kernels/cuda/attention/turn.cuh"
#include "kernels/cuda/attention/warp.cuh"

namespace ls
{
namespace
{

constexpr int WARPS = 4, THREADS = WARPS * WARP;
constexpr int QUERIES = 16;
constexpr int RING_BYTES = 16 << 10; /* For each warp, so that a block fits a card with 99 KB. */

/* One query's attention over some of its keys. */
template <int SIZE> struct alignas(16) partial {
    float sums[SIZE];
    float greatest, total;
};

/* Four elements of a partial. */
struct merged {
    float4 sums = {};
    float greatest = NO_SCORE, total = 0;

    __device__ void add(float4 other, float2 greatest_and_total)
    {
        float raised = fmaxf(greatest, greatest_and_total.x);
        float mine = fast_exp2(greatest - raised),
              theirs = fast_exp2(greatest_and_total.x - raised);
        sums = {sums.x * mine + other.x * theirs, sums.y * mine + other.y * theirs,
                sums.z * mine + other.z * theirs, sums.w * mine + other.w * theirs};
        total = total * mine + greatest_and_total.y * theirs;
        greatest = raised;
    }

    template <class T> __device__ void write(T *to) const
    {
        float scale = 1 / total;
        *(packed<T, 4> *)to =
            narrow<T>({sums.x * scale, sums.y * scale, sums.z * scale, sums.w * scale});
    }
};

template <class T, class C, int SIZE> struct workspace {
    static constexpr int STAGES = LS_MIN(RING_BYTES / (2 * PAGE * SIZE * sizeof(C)), 4);
    union {
        C ring[STAGES][2 * PAGE * SIZE];
        partial<SIZE> partials[QUERIES];
    } warps[WARPS];
    T queries[QUERIES * SIZE];
    head_part<T, SIZE> fresh[2][head_part<T, SIZE>::LANES]; /* The row's own key and value. */
};

/* What one block attends for. */
struct share {
    decode_part part;
    int kv_head, first_head, heads;
};

/* Turns the queries into shared memory; in the last part, the key too, and stores it. */
template <class T, class C, int SIZE>
__device__ void take_row(const attention_job &job, const share &mine, int block,
                         workspace<T, C, SIZE> &shared)
{
    using part = head_part<T, SIZE>;
    const int row = mine.part.row;
    const int count = mine.heads + (mine.part.index == mine.part.count - 1 ? 2 : 0);
    for (int first = 0; first < max(count, QUERIES); first += THREADS / part::LANES) {
        const int index = first + threadIdx.x / part::LANES, beyond = index - mine.heads;
        const bool present = index < count, is_query = beyond < 0;
        const int head = is_query      ? mine.first_head + index
                         : beyond == 0 ? job.key_head(mine.kv_head)
                                       : job.value_head(mine.kv_head);
        part it = part::load(present ? job.head<T>(row, head) : nullptr);
        it.turn(job, row, head);
        if (index < QUERIES)
            (is_query ? it : part{}).store(shared.queries, index);
        if (present && !is_query) {
            shared.fresh[beyond][threadIdx.x % part::LANES] = it;
            it.cache(job, job.key_page<C>(block, mine.kv_head), beyond, mine.part.position % PAGE);
        }
    }
}

/* The last page was copied without the row's own token, and may have NaN after it. */
template <class T, class C, int SIZE>
__device__ void complete_page(const attention_job &job, const workspace<T, C, SIZE> &shared,
                              C *keys, int token)
{
    using part = head_part<T, SIZE>;
    const int lane = threadIdx.x % WARP, index = lane / part::LANES;
    if (index < 2)
        shared.fresh[index][lane % part::LANES].cache(job, keys, index, token);
    for (int rest = token + 1 + index; rest < PAGE; rest += WARP / part::LANES)
        part::clear_value(keys, rest);
    __syncwarp();
}

template <class T, class C, int SIZE>
__device__ void spill(warp_attention<T, C, SIZE> &state, int heads, partial<SIZE> *partials)
{
    const int lane = threadIdx.x % WARP;
    state.finish();
#pragma unroll
    for (int lower = 0; lower < 2; lower++) {
        if (lane / 4 + lower * 8 >= heads)
            continue;
        partial<SIZE> &to = partials[lane / 4 + lower * 8];
#pragma unroll
        for (int n = 0; n < SIZE / 8; n++)
            *(float2 *)&to.sums[n * 8 + lane % 4 * 2] = {state.sums[n * 4 + lower * 2],
                                                         state.sums[n * 4 + lower * 2 + 1]};
        if (lane % 4 == 0)
            (float2 &)to.greatest = {state.softmax.greatest[lower], state.softmax.totals[lower]};
    }
}

/* Merges the warps, and then, in the block that finishes last, the row's parts in their order. */
template <class T, class C, int SIZE>
__device__ void merge(const attention_job &job, const share &mine,
                      const workspace<T, C, SIZE> &shared, partial<SIZE> *partials,
                      unsigned *arrivals)
{
    const decode_part &part = mine.part;
    auto each_quad = [&](auto work) {
        for (int i = threadIdx.x * 4; i < mine.heads * SIZE; i += THREADS * 4)
            work(i / SIZE, i % SIZE);
    };
    auto partial_of = [&](int index, int head) {
        size_t place = blockIdx.y - part.index + index;
        return partials + place * job.heads.heads + mine.first_head + head;
    };
    each_quad([&](int head, int element) {
        merged all;
#pragma unroll
        for (const auto &warp : shared.warps)
            all.add((const float4 &)warp.partials[head].sums[element],
                    (const float2 &)warp.partials[head].greatest);
        if (part.count == 1)
            return all.write(job.out<T>(part.row, mine.first_head + head) + element);
        partial<SIZE> *to = partial_of(part.index, head);
        (float4 &)to->sums[element] = all.sums;
        if (element == 0)
            (float2 &)to->greatest = {all.greatest, all.total};
    });
    if (part.count == 1 || !arrives_last(arrivals + part.row * gridDim.x + blockIdx.x, part.count))
        return;
    each_quad([&](int head, int element) {
        constexpr int AT_ONCE = 12; /* Loads in flight. */
        merged all;
        for (int first = 0; first < part.count; first += AT_ONCE) {
            float4 sums[AT_ONCE];
            float2 scales[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                const partial<SIZE> *from = partial_of(min(first + i, part.count - 1), head);
                sums[i] = __ldcg((const float4 *)&from->sums[element]);
                scales[i] = __ldcg((const float2 *)&from->greatest);
            }
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                if (first + i < part.count)
                    all.add(sums[i], scales[i]);
            }
        }
        all.write(job.out<T>(part.row, mine.first_head + head) + element);
    });
}

template <class T, class C, int SIZE>
__global__ __launch_bounds__(THREADS, SIZE > 128 ? 2 : 3) void decode(
    const __grid_constant__ attention_job job, partial<SIZE> *partials, unsigned *arrivals)
{
    extern __shared__ __align__(128) char memory[];
    auto &shared = *(workspace<T, C, SIZE> *)memory;
    constexpr int STAGES = workspace<T, C, SIZE>::STAGES;
    admit_next();
    const decode_part part = job.step.decode_parts[blockIdx.y];
    if (blockIdx.y >= job.step.header->decode_parts) {
        if (blockIdx.y == 0) /* Some block must, or the next kernel would overtake earlier ones. */
            await_inputs();
        return;
    }
    const int passes = gridDim.x / job.heads.kv_heads, kv_head = blockIdx.x / passes;
    const int skipped = blockIdx.x % passes * QUERIES;
    const share mine = {part, kv_head, kv_head * job.group + skipped,
                        min(QUERIES, job.group - skipped)};

    const int oldest = job.first_seen(part.position) / PAGE, newest = part.position / PAGE;
    const int pages = newest + 1 - oldest, warp = threadIdx.x / WARP;
    const int begin = oldest + pages * part.index / part.count + warp;
    const int end = oldest + pages * (part.index + 1) / part.count;
    const int *table = job.step.table(part.slot);
    auto block_of = [&](int page) { return page < end ? table[page] : -1; };
    auto &ring = shared.warps[warp].ring;
    auto fetch = [&](int block, int stage) {
        if (block >= 0)
            copy_pages<SIZE, WARP, true>(ring[stage], job.key_page<C>(block, kv_head));
        copies_commit();
    };
    int first_blocks[STAGES], own_block = table[newest];
#pragma unroll
    for (int stage = 0; stage < STAGES; stage++)
        first_blocks[stage] = block_of(begin + stage * WARPS);
#pragma unroll
    for (int stage = 0; stage < STAGES; stage++)
        fetch(first_blocks[stage], stage);

    await_inputs();
    take_row(job, mine, own_block, shared);
    __syncthreads();
    warp_attention<T, C, SIZE> state(job, shared.queries);
    for (int page = begin, stage = 0; page < end; page += WARPS, stage = (stage + 1) % STAGES) {
        int later = block_of(page + STAGES * WARPS);
        copies_wait<STAGES - 1>();
        __syncwarp();
        if (page == newest)
            complete_page(job, shared, ring[stage], part.position % PAGE);
        state.template attend<1>(ring[stage], [&](auto &scores) {
            if (page == oldest || page == newest)
                hide_unseen(scores, page * PAGE, {part.position, part.position}, job.args.window);
        });
        __syncwarp();
        fetch(later, stage);
    }
    spill(state, mine.heads, shared.warps[warp].partials);
    __syncthreads();
    merge(job, mine, shared, partials, arrivals);
}

int blocks_per_part(const ls_heads &heads)
{
    return heads.heads ? heads.kv_heads * LS_CEIL_DIV(heads.heads / heads.kv_heads, QUERIES) : 1;
}

} // namespace

int decode_extra_parts(const device &self)
{
    /* Enough blocks to fill the card, but few enough for one block to merge quickly. */
    int blocks = 3 * self.properties.multiProcessorCount;
    return LS_MAX(1, LS_MIN(blocks / blocks_per_part(self.shape.heads), 256));
}

ls_status decode_configure(device &self, ls_error *err)
{
    const ls_heads &heads = self.shape.heads;
    size_t slots = self.shape.capacity.slots, parts = slots + decode_extra_parts(self);
    LS_TRY(reserve(self, slots * blocks_per_part(heads), &self.decode_arrivals, err));
    return with_head(self, [&](auto, auto, auto size) {
        return reserve_bytes(self, parts * heads.heads * sizeof(partial<size()>),
                             &self.decode_partials, err);
    });
}

ls_status attend_decode(device &self, const attention_job &job, ls_error *err)
{
    int rows = self.sizes.bucket > 0 ? self.sizes.bucket : self.sizes.single_rows;
    dim3 blocks(blocks_per_part(job.heads), rows + decode_extra_parts(self));
    return with_head(self, [&]<class T, class C, int SIZE>(T, C, head_size<SIZE>) {
        size_t bytes = sizeof(workspace<T, C, SIZE>);
        return launch(self, err, decode<T, C, SIZE>, {blocks, THREADS, bytes}, job,
                      (partial<SIZE> *)self.decode_partials, self.decode_arrivals);
    });
}

} // namespace ls
