/* kernels/cuda/attention/decode.cuh
 * Attention for each token of a short row, with its norm, rotation and store.
 * Mapping: a block for each KV head and part of a row's context, serving up to 16 query heads, so
 * keys and values are read once. The warps take turns at the pages, each with its own ring, and
 * start on them before the kernel ahead has ended. The last part to finish merges them all.
 * Numerics: fp32 sums and 16-bit weights. The parts depend on the batch, and so does rounding.
 * Cost: the bytes of the cache. */
#pragma once
#include "kernels/cuda/attention/row.cuh"
#include "kernels/cuda/attention/warp.cuh"

namespace ls
{

constexpr int DECODE_WARPS_MAX = 4;

/* Which of a page's keys a row sees. */
struct page_view {
    bool partly; /* Otherwise all. */
    int first_key, position, window;
};

/* A State is one warp's attention for up to QUERIES queries, with attend() and leave(). Its ring
 * has STAGES pages, and BLOCKS of the largest blocks fit a multiprocessor. Without DRAFTS no
 * row may have earlier tokens in the step. */
template <class T, class C, int SIZE, class State, bool AHEAD = copies_ahead()> struct decode_room {
    static constexpr int STAGES = AHEAD ? State::STAGES : 1;
    turned_row<T, SIZE, State::QUERIES> row;
    union alignas(128) of_warp {
        C ring[STAGES][2 * PAGE * SIZE];
        partial<SIZE> partials[State::QUERIES];
    } warps[DECODE_WARPS_MAX]; /* As many as the block has. */

    static size_t bytes(int warp_count)
    {
        return sizeof(decode_room) - (DECODE_WARPS_MAX - warp_count) * sizeof(of_warp);
    }
};

/* Merges the warps, and then, in the block that finishes last, the row's parts in their order. */
template <class T, class C, int SIZE, class State>
__device__ void merge_warps(const attention_job &job, const row_share &mine,
                            const decode_room<T, C, SIZE, State> &shared, partial<SIZE> *partials,
                            unsigned *arrivals)
{
    const decode_part &part = mine.part;
    partials += (size_t)(blockIdx.y - part.index) * job.heads.heads;
    each_quad<SIZE>(mine, [&](int head, int element) {
        merged all;
#pragma unroll
        for (int warp = 0; warp < DECODE_WARPS_MAX; warp++) {
            const partial<SIZE> &its = shared.warps[warp].partials[head];
            if (warp * WARP < blockDim.x)
                all.add((const float4 &)its.sums[element], (const float2 &)its.greatest);
        }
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

template <class T, class C, int SIZE, class State>
__global__ __launch_bounds__(DECODE_WARPS_MAX *WARP,
                             State::BLOCKS) void decode(const __grid_constant__ attention_job job,
                                                        partial<SIZE> *partials, unsigned *arrivals)
{
    extern __shared__ __align__(128) char memory[];
    auto &shared = *(decode_room<T, C, SIZE, State> *)memory;
    constexpr int STAGES = decode_room<T, C, SIZE, State>::STAGES;
    admit_next();
    const decode_part part = job.step.decode_parts[blockIdx.y];
    if (blockIdx.y >= job.step.header->decode_parts) {
        if (blockIdx.y == 0) /* Some block must, or the next kernel would overtake earlier ones. */
            await_inputs();
        return;
    }
    const row_share mine(job, part);

    const int oldest = job.first_seen(part.position) / PAGE, newest = part.position / PAGE;
    const int pages = newest + 1 - oldest, warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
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
        first_blocks[stage] = block_of(begin + stage * warps);
#pragma unroll
    for (int stage = 0; stage < STAGES; stage++)
        fetch(first_blocks[stage], stage);

    await_inputs();
    take_row<C>(job, mine, own_block, shared.row);
    __syncthreads();
    State state(job, shared.row.queries);
    for (int page = begin, stage = 0; page < end; page += warps, stage = (stage + 1) % STAGES) {
        int later = block_of(page + STAGES * warps);
        copies_wait<STAGES - 1>();
        __syncwarp();
        if (State::DRAFTS)
            add_earlier<T, SIZE>(job, mine, ring[stage], page);
        if (page == newest)
            complete_page(job, shared.row, ring[stage], part.position % PAGE);
        state.attend(ring[stage], {page == oldest || page == newest, page * PAGE, part.position,
                                   job.args.window});
        __syncwarp();
        fetch(later, stage);
    }
    state.leave(mine.heads, shared.warps[warp].partials);
    __syncthreads();
    merge_warps(job, mine, shared, partials, arrivals);
}

template <class T, class C, int SIZE, class State>
ls_status launch_decode(device &self, const attention_job &job, dim3 blocks, int warps,
                        ls_error *err)
{
    const size_t bytes = copies_ahead(self.generation)
                             ? decode_room<T, C, SIZE, State, true>::bytes(warps)
                             : decode_room<T, C, SIZE, State, false>::bytes(warps);
    return launch(self, err, decode<T, C, SIZE, State>, {blocks, warps * WARP, bytes}, job,
                  (partial<SIZE> *)self.decode_partials, self.decode_arrivals);
}

/* An 8-bit cache, heads of 64 or 128, no speculation, and a group of at most so many. */
constexpr int NARROW_QUERIES = 8;
ls_status attend_decode_hopper(device &self, const attention_job &job, dim3 blocks, int warps,
                               ls_error *err);

} // namespace ls
