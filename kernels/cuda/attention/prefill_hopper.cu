/* kernels/cuda/attention/prefill_hopper.cu
 * Causal attention for rows of several tokens, on wgmma.
 * Mapping: as in tile.cuh, eight pages at a time, or if FIXED a round.
 * Roles: one warp copies pages, a lane each, into rings of keys and of values. Two warpgroups
 * take turns at the tensor cores, and each weighs its new scores while its last weights are being
 * multiplied with their values.
 * Numerics: fp32 sums and 16-bit weights; if FIXED, as in segments.cuh.
 * Cost: bound by tensor cores. */
#include "kernels/cuda/attention/segments.cuh"
#include "kernels/cuda/attention/tile.cuh"
#include "kernels/cuda/hopper.cuh"

namespace ls
{
namespace
{

constexpr int RING_PAGES = 16;
constexpr int MULTIPLIERS = QUERY_WARPS * WARP, THREADS = MULTIPLIERS + WARPGROUP;
constexpr int QUERIES_READY = 1, TURN = 3; /* Named barriers, one for each warpgroup. */

template <class T, int SIZE, int PAGES> struct alignas(SWIZZLE_BYTES) page_ring {
    static constexpr int STAGES = RING_PAGES / PAGES;
    T pages[STAGES][PAGES][PAGE * SIZE];
    barrier full[STAGES], empty[STAGES];

    __device__ void init(int stage)
    {
        full[stage].init(PAGES);
        empty[stage].init(QUERY_WARPS);
    }

    /* By each of PAGES lanes. */
    __device__ void fill(int round, const T *page)
    {
        int stage = round % STAGES;
        empty[stage].wait(round / STAGES - 1);
        full[stage].arrive_expecting(sizeof pages[0][0]);
        copy_bytes(pages[stage][threadIdx.x % WARP], page, sizeof pages[0][0], full[stage],
                   reuse::likely);
    }

    __device__ uint64_t await(int round)
    {
        full[round % STAGES].wait(round / STAGES);
        return operand(pages[round % STAGES], 8 * SIZE * sizeof(T));
    }

    __device__ void release(int round)
    {
        if (threadIdx.x % WARP == 0)
            empty[round % STAGES].arrive();
    }
};

template <class T, int SIZE, bool FIXED> struct workspace {
    static constexpr int PAGES = FIXED ? ROUND_PAGES<SIZE> : 8;
    T queries[QUERY_WARPS][16 * SIZE];
    page_ring<T, SIZE, PAGES> keys, values;
};

template <class T, int SIZE, bool FIXED>
__device__ void attend(const query_tile<T, SIZE> &tile, workspace<T, SIZE, FIXED> &shared, int warp,
                       int first_page, int rounds)
{
    constexpr int PAGES = workspace<T, SIZE, FIXED>::PAGES;
    const int group = warp / 4;
    if (group == 1)
        named_arrive(TURN, MULTIPLIERS);
    tile.load_queries(shared.queries[warp], warp);
    publish_shared();
    named_sync(QUERIES_READY + group, WARPGROUP);

    const uint64_t queries = operand(shared.queries[group * 4], 8 * SIZE * sizeof(T));
    float scores[PAGES * 8] = {}, sums[SIZE / 2] = {};
    uint32_t weights[PAGES * 4];
    running_softmax softmax(tile.job.args, 1);
    folded_sums<SIZE / 2> earlier;
    auto hide = tile.mask(warp);
    auto start_scores = [&](int round) {
        uint64_t keys = shared.keys.await(round);
        named_sync(TURN + group, MULTIPLIERS);
        pin(scores);
        products_begin();
#pragma unroll
        for (int element = 0; element < SIZE; element += 16) {
            int bytes = page_offset<T>(SIZE, 0, element) * sizeof(T);
            product<T>(scores, operand_after(queries, bytes), operand_after(keys, bytes),
                       element > 0);
        }
        products_commit();
    };
    auto start_sums = [&](int round) {
        uint64_t values = shared.values.await(round);
        pin(sums);
        products_begin();
#pragma unroll
        for (int page = 0; page < PAGES; page++)
            add_product<T, true>(sums, weights + page * 4,
                                 operand_after(values, page * PAGE * SIZE * sizeof(T)));
        products_commit();
    };
    auto pass_turn = [&](int round) {
        if (group == 0 || round + 1 < rounds)
            named_arrive(TURN + 1 - group, MULTIPLIERS);
    };
    auto weigh = [&](int round) {
        pin(scores);
        shared.keys.release(round);
        softmax.weigh(scores, [&](auto &it) { hide(it, first_page + round * PAGES); });
    };

    start_scores(0);
    pass_turn(0);
    products_wait<0>();
    weigh(0);
    pack_weights<T>(scores, weights);
    for (int round = 1; round < rounds; round++) {
        start_scores(round);
        start_sums(round - 1);
        pass_turn(round);
        const bool afresh = FIXED && begins_segment(first_page + round * PAGES);
        if (afresh)
            earlier.close(softmax);
        products_wait<1>();
        weigh(round);
        products_wait<0>();
        pin(sums);
        pin(scores); /* The old weights were in use until here. */
        shared.values.release(round - 1);
        if (afresh)
            earlier.take(sums);
        else
            softmax.rescale(sums);
        pack_weights<T>(scores, weights);
    }
    start_sums(rounds - 1);
    products_wait<0>();
    pin(sums);
    if (FIXED) {
        earlier.close(softmax);
        earlier.take(sums);
        earlier.give(softmax, sums);
    } else {
        softmax.finish();
    }
    tile.write(sums, softmax, shared.queries[warp], warp);
}

template <class T, int SIZE, bool FIXED>
__global__ __launch_bounds__(THREADS, 1) void prefill(const __grid_constant__ attention_job job)
{
    extern __shared__ char memory[];
    auto &shared = *(workspace<T, SIZE, FIXED> *)swizzle_aligned(memory);
    constexpr int PAGES = workspace<T, SIZE, FIXED>::PAGES;
    admit_next();
    const query_tile<T, SIZE> tile(job, blockIdx.x % job.heads.kv_heads,
                                   blockIdx.x / job.heads.kv_heads);
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
    const int first_page =
        FIXED ? __shfl_sync(ALL_LANES, tile.first_page / PAGES * PAGES, 0) : tile.first_page;
    const int rounds = __shfl_sync(ALL_LANES, (tile.last_page - first_page) / PAGES + 1, 0);
    if (threadIdx.x < RING_PAGES / PAGES) {
        shared.keys.init(threadIdx.x);
        shared.values.init(threadIdx.x);
        publish_shared();
    }
    __syncthreads();
    await_inputs();
    if (warp >= QUERY_WARPS) {
        shed_registers<40>();
        const int lane = threadIdx.x - MULTIPLIERS;
        /* Keys are needed a round earlier than their values. */
        const T *former = nullptr;
        for (int round = 0; round <= rounds && lane < PAGES; round++) {
            const T *page = tile.template key_page<T>(first_page + round * PAGES + lane);
            if (round < rounds)
                shared.keys.fill(round, page);
            if (round > 0)
                shared.values.fill(round - 1, former + PAGE * SIZE);
            former = page;
        }
    } else {
        take_registers<232>();
        attend(tile, shared, warp, first_page, rounds);
    }
}

} // namespace

ls_status attend_prefill_hopper(device &self, const attention_job &job, ls_error *err)
{
    unsigned blocks = self.sizes.prefill_tiles * job.heads.kv_heads;
    auto run = [&]<class T, int SIZE>(T, head_size<SIZE>) {
        static_assert(sizeof(workspace<T, SIZE, true>) == sizeof(workspace<T, SIZE, false>));
        return launch(self, err,
                      self.deterministic ? prefill<T, SIZE, true> : prefill<T, SIZE, false>,
                      {blocks, THREADS, sizeof(workspace<T, SIZE, true>) + SWIZZLE_BYTES}, job);
    };
    return with_type(self, [&](auto zero) {
        return job.heads.size == 64 ? run(zero, head_size<64>{}) : run(zero, head_size<128>{});
    });
}

} // namespace ls
