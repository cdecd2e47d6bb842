/* kernels/cuda/attention/prefill_hopper.cu
 * Causal attention for rows of several tokens, on wgmma.
 * Mapping: as in tile.cuh, eight pages at a time, or if FIXED a round.
 * Roles: one warp copies pages, a lane each, into rings of keys and of values; from an 8-bit cache
 * a warpgroup widens them, and the products are in fp16. Two warpgroups take turns at the tensor
 * cores, and each weighs its new scores while its last weights are being multiplied with their
 * values.
 * Numerics: fp32 sums and 16-bit weights; if FIXED, as in segments.cuh.
 * Cost: bound by tensor cores. */
#include "kernels/cuda/attention/segments.cuh"
#include "kernels/cuda/attention/tile.cuh"
#include "kernels/cuda/attention/widen.cuh"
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

    __device__ void init(int stage, int fillers)
    {
        full[stage].init(fillers);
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

    /* By a warpgroup. */
    __device__ void fill(int round, const byte_pages<SIZE, PAGES> &bytes, bool e4m3)
    {
        int stage = round % STAGES;
        empty[stage].wait(round / STAGES - 1);
        e4m3 ? bytes.template widen<true>(pages[stage]) : bytes.template widen<false>(pages[stage]);
        publish_shared();
        full[stage].arrive();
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

template <class T, class C, int SIZE, bool FIXED> struct workspace {
    using Product = std::conditional_t<is_bytes<C>, __half, T>;
    static constexpr int PAGES = FIXED ? ROUND_PAGES<SIZE> : 8;
    T queries[QUERY_WARPS][16 * SIZE];
    page_ring<Product, SIZE, PAGES> keys, values;
    struct none {
    };
    std::conditional_t<is_bytes<C>, byte_pages<SIZE, PAGES>, none> key_bytes, value_bytes;
};

template <class T, int SIZE, class Workspace>
__device__ void copy_rounds(const query_tile<T, SIZE> &tile, Workspace &shared, int first_page,
                            int rounds)
{
    const int lane = threadIdx.x - MULTIPLIERS;
    /* Keys are needed a round earlier than their values. */
    const T *former = nullptr;
    for (int round = 0; round <= rounds && lane < Workspace::PAGES; round++) {
        const T *page = tile.template key_page<T>(first_page + round * Workspace::PAGES + lane);
        if (round < rounds)
            shared.keys.fill(round, page);
        if (round > 0)
            shared.values.fill(round - 1, former + PAGE * SIZE);
        former = page;
    }
}

template <class T, int SIZE, class Workspace>
__device__ void widen_rounds(const query_tile<T, SIZE> &tile, Workspace &shared, int first_page,
                             int rounds)
{
    const int own = first_page + threadIdx.x % Workspace::PAGES;
    for (int round = -1; round < rounds; round++) {
        const uint8_t *next = tile.template key_page<uint8_t>(own + (round + 1) * Workspace::PAGES);
        if (round >= 0)
            shared.keys.fill(round, shared.key_bytes, tile.job.e4m3);
        shared.key_bytes.fetch(next, round + 1 < rounds);
        if (round >= 0)
            shared.values.fill(round, shared.value_bytes, tile.job.e4m3);
        shared.value_bytes.fetch(next + PAGE * SIZE, round + 1 < rounds);
    }
}

template <class T, class C, int SIZE, bool FIXED>
__device__ void attend(const query_tile<T, SIZE> &tile, workspace<T, C, SIZE, FIXED> &shared,
                       int warp, int first_page, int rounds)
{
    constexpr int PAGES = workspace<T, C, SIZE, FIXED>::PAGES;
    using Product = typename workspace<T, C, SIZE, FIXED>::Product;
    const int group = warp / 4;
    if (group == 1)
        named_arrive(TURN, MULTIPLIERS);
    tile.load_queries(shared.queries[warp], warp);
    if (is_bytes<C>)
        queries_to_fp16<SIZE>(shared.queries[warp]);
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
            product<Product>(scores, operand_after(queries, bytes), operand_after(keys, bytes),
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
            add_product<Product, true>(sums, weights + page * 4,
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
    pack_weights<Product>(scores, weights);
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
        pack_weights<Product>(scores, weights);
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

template <class T, class C, int SIZE, bool FIXED>
__global__ __launch_bounds__(THREADS, 1) void prefill(const __grid_constant__ attention_job job)
{
    extern __shared__ char memory[];
    auto &shared = *(workspace<T, C, SIZE, FIXED> *)swizzle_aligned(memory);
    constexpr int PAGES = workspace<T, C, SIZE, FIXED>::PAGES;
    admit_next();
    const query_tile<T, SIZE> tile(job, blockIdx.x % job.heads.kv_heads,
                                   blockIdx.x / job.heads.kv_heads);
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
    const int first_page =
        FIXED ? __shfl_sync(ALL_LANES, tile.first_page / PAGES * PAGES, 0) : tile.first_page;
    const int rounds = __shfl_sync(ALL_LANES, (tile.last_page - first_page) / PAGES + 1, 0);
    if (threadIdx.x < RING_PAGES / PAGES) {
        shared.keys.init(threadIdx.x, is_bytes<C> ? WARPGROUP : PAGES);
        shared.values.init(threadIdx.x, is_bytes<C> ? WARPGROUP : PAGES);
        publish_shared();
    }
    __syncthreads();
    await_inputs();
    if (warp >= QUERY_WARPS) {
        shed_registers<is_bytes<C> ? 56 : 40>();
        if constexpr (is_bytes<C>)
            widen_rounds(tile, shared, first_page, rounds);
        else
            copy_rounds(tile, shared, first_page, rounds);
    } else {
        take_registers<is_bytes<C> ? 224 : 232>();
        attend(tile, shared, warp, first_page, rounds);
    }
}

} // namespace

ls_status attend_prefill_hopper(device &self, const attention_job &job, ls_error *err)
{
    unsigned blocks = self.sizes.prefill_tiles * job.heads.kv_heads;
    auto run = [&]<class T, class C, int SIZE>(T, C, head_size<SIZE>) {
        auto kernel = prefill<T, C, SIZE, false>;
        if constexpr (!is_bytes<C>) {
            static_assert(sizeof(workspace<T, C, SIZE, true>) ==
                          sizeof(workspace<T, C, SIZE, false>));
            kernel = self.deterministic ? prefill<T, C, SIZE, true> : kernel;
        }
        return launch(self, err, kernel,
                      {blocks, THREADS, sizeof(workspace<T, C, SIZE, false>) + SWIZZLE_BYTES}, job);
    };
    return with_cache(self, [&](auto zero, auto cached) {
        return job.heads.size == 64 ? run(zero, cached, head_size<64>{})
                                    : run(zero, cached, head_size<128>{});
    });
}

} // namespace ls
