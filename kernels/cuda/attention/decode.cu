/* kernels/cuda/attention/decode.cu
 * Attention for each token of a short row, with its norm, rotation and store.
 * Mapping: a block for each KV head and part of a row's context, serving up to 16 query heads, so
 * keys and values are read once. Each warp takes every fourth page through a ring of its own, and
 * starts on them before the kernel ahead has ended. The last part to finish merges them all.
 * Numerics: fp32 sums and 16-bit weights. The parts depend on the batch, and so does rounding.
 * Cost: the bytes of the cache. */
#include "kernels/cuda/attention/row.cuh"
#include "kernels/cuda/attention/warp.cuh"

namespace ls
{
namespace
{

constexpr int WARPS = 4, THREADS = WARPS * WARP;

template <class T, class C, int SIZE> struct workspace {
    union {
        C ring[RING_STAGES<C, SIZE>][2 * PAGE * SIZE];
        partial<SIZE> partials[QUERIES];
    } warps[WARPS];
    turned_row<T, SIZE> row;
};

/* Merges the warps, and then, in the block that finishes last, the row's parts in their order. */
template <class T, class C, int SIZE>
__device__ void merge(const attention_job &job, const row_share &mine,
                      const workspace<T, C, SIZE> &shared, partial<SIZE> *partials,
                      unsigned *arrivals)
{
    const decode_part &part = mine.part;
    partials += (size_t)(blockIdx.y - part.index) * job.heads.heads;
    each_quad<SIZE>(mine, [&](int head, int element) {
        merged all;
#pragma unroll
        for (const auto &warp : shared.warps)
            all.add((const float4 &)warp.partials[head].sums[element],
                    (const float2 &)warp.partials[head].greatest);
        if (part.count == 1)
            return all.write(job.out<T>(part.row, mine.first_head + head) + element);
        partial<SIZE> *to = partials + part.index * job.heads.heads + mine.first_head + head;
        (float4 &)to->sums[element] = all.sums;
        if (element == 0)
            (float2 &)to->greatest = {all.greatest, all.total};
    });
    if (part.count > 1)
        merge_parts<T>(job, mine, partials, part.count, arrivals);
}

template <class T, class C, int SIZE>
__global__ __launch_bounds__(THREADS, SIZE > 128 ? 2 : 3) void decode(
    const __grid_constant__ attention_job job, partial<SIZE> *partials, unsigned *arrivals)
{
    extern __shared__ __align__(128) char memory[];
    auto &shared = *(workspace<T, C, SIZE> *)memory;
    constexpr int STAGES = RING_STAGES<C, SIZE>;
    admit_next();
    const decode_part part = job.step.decode_parts[blockIdx.y];
    if (blockIdx.y >= job.step.header->decode_parts) {
        if (blockIdx.y == 0) /* Some block must, or the next kernel would overtake earlier ones. */
            await_inputs();
        return;
    }
    const row_share mine(job, part);

    const int oldest = job.first_seen(part.position) / PAGE, newest = part.position / PAGE;
    const int pages = newest + 1 - oldest, warp = threadIdx.x / WARP;
    const int begin = oldest + pages * part.index / part.count + warp;
    const int end = oldest + pages * (part.index + 1) / part.count;
    const int *table = job.step.table(part.slot);
    auto block_of = [&](int page) { return page < end ? table[page] : -1; };
    auto &ring = shared.warps[warp].ring;
    auto fetch = [&](int block, int stage) {
        if (block >= 0)
            copy_pages<SIZE, WARP, true>(ring[stage], job.key_page<C>(block, mine.kv_head));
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
    take_row<C, THREADS>(job, mine, own_block, shared.row);
    __syncthreads();
    warp_attention<T, C, SIZE> state(job, shared.row.queries);
    for (int page = begin, stage = 0; page < end; page += WARPS, stage = (stage + 1) % STAGES) {
        int later = block_of(page + STAGES * WARPS);
        copies_wait<STAGES - 1>();
        __syncwarp();
        add_earlier<T, SIZE>(job, mine, ring[stage], page);
        if (page == newest)
            complete_page(job, shared.row, ring[stage], part.position % PAGE);
        state.template attend<1>(ring[stage], [&](auto &scores) {
            if (page == oldest || page == newest)
                hide_unseen(scores, page * PAGE, {part.position, part.position}, job.args.window);
        });
        __syncwarp();
        fetch(later, stage);
    }
    state.finish();
    spill(state.sums, state.softmax, 0, mine.heads, shared.warps[warp].partials);
    __syncthreads();
    merge(job, mine, shared, partials, arrivals);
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
    size_t tokens = ls_step_samples(&self.shape.capacity);
    size_t parts =
        self.deterministic ? decode_fixed_partials(self) : tokens + decode_extra_parts(self);
    LS_TRY(reserve(self, tokens * blocks_per_part(heads), &self.decode_arrivals, err));
    return with_head(self, [&](auto, auto, auto size) {
        return reserve_bytes(self, parts * heads.heads * sizeof(partial<size()>),
                             &self.decode_partials, err);
    });
}

ls_status attend_decode(device &self, const attention_job &job, ls_error *err)
{
    int rows = self.sizes.bucket > 0 ? self.sizes.bucket : self.sizes.single_rows;
    dim3 blocks(blocks_per_part(job.heads), rows + decode_extra_parts(self));
    if (self.deterministic)
        return attend_decode_fixed(self, job, blocks, err);
    return with_head(self, [&]<class T, class C, int SIZE>(T, C, head_size<SIZE>) {
        size_t bytes = sizeof(workspace<T, C, SIZE>);
        return launch(self, err, decode<T, C, SIZE>, {blocks, THREADS, bytes}, job,
                      (partial<SIZE> *)self.decode_partials, self.decode_arrivals);
    });
}

} // namespace ls
