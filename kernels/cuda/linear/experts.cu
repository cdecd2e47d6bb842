/* kernels/cuda/linear/experts.cu
 * Routes rows to experts, runs their grouped products and mixes the results. Launches depend only
 * on the count of rows, so it all records into a graph. Mapping: a warp chooses for a row; one
 * block sorts the pairs by expert; a block mixes a row. Numerics: the order of an expert's pairs
 * varies, but no result depends on it. Shares are fp32, and a row's choices are added from the
 * likeliest down. */
#include "kernels/cuda/linear/experts.cuh"
#include "kernels/cuda/primitives.cuh"

namespace ls
{
namespace
{

constexpr int THREADS = LS_EXPERTS_MAX, WARPS = THREADS / WARP;

__device__ void choose(const ls_experts_args &args, int row, const routing &routed, float *shares)
{
    constexpr int EACH = LS_EXPERTS_MAX / WARP;
    const int lane = threadIdx.x % WARP;
    const float *logits = args.logits + (size_t)row * args.expert_count;
    uint32_t orders[EACH], best = 0; /* 0: absent or taken. */
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        orders[i] = i * WARP + lane < args.expert_count ? order_of(logits[i * WARP + lane]) : 0;
        best = max(best, orders[i]);
    }
    const float greatest = value_of(warp_greatest(best));
    float all = 0, share = 0;
#pragma unroll
    for (uint32_t order : orders)
        all += order ? __expf(value_of(order) - greatest) : 0;

    int expert = 0; /* Lane c keeps choice c. */
    for (int choice = 0; choice < args.chosen; choice++) {
        const uint32_t top = warp_greatest(best);
        int lowest = LS_EXPERTS_MAX;
#pragma unroll
        for (int i = EACH - 1; i >= 0; i--)
            lowest = orders[i] == top ? i * WARP + lane : lowest;
        lowest = warp_least(lowest);
        best = 0;
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            orders[i] = i * WARP + lane == lowest ? 0 : orders[i];
            best = max(best, orders[i]);
        }
        if (lane == choice) {
            expert = lowest - args.held.first;
            share = __expf(value_of(top) - greatest);
        }
    }
    const float total = warp_sum(args.renormalize ? share : all);
    if (lane < args.chosen) {
        routed.experts[row * args.chosen + lane] =
            expert >= 0 && expert < args.held.count ? expert : -1;
        shares[row * args.chosen + lane] = share / total;
    }
}

/* Over the threads before this one, and over all. */
__device__ int2 block_prefix(int value)
{
    __shared__ int of_warp[WARPS];
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    int through = value;
    for (int distance = 1; distance < WARP; distance *= 2)
        through += __shfl_up_sync(ALL_LANES, through, distance) * (lane >= distance);
    if (lane == WARP - 1)
        of_warp[warp] = through;
    __syncthreads();
    const int theirs = lane < WARPS ? of_warp[lane] : 0;
    __syncthreads();
    return {through - value + warp_total(lane < warp ? theirs : 0), warp_total(theirs)};
}

/* A counting sort, in which thread e speaks for expert e. */
__device__ void sort_pairs(int pairs, const routing &routed)
{
    __shared__ int counts[THREADS];
    auto each_pair = [&](auto work) {
        __syncthreads();
        for (int pair = threadIdx.x; pair < pairs; pair += THREADS) {
            if (int expert = routed.experts[pair]; expert >= 0)
                work(pair, atomicAdd(&counts[expert], 1));
        }
    };
    counts[threadIdx.x] = 0;
    each_pair([](int, int) {});
    __syncthreads();
    const int count = counts[threadIdx.x], tiles = LS_CEIL_DIV(count, routed.tile_rows);
    const int first = block_prefix(count).x;
    const int2 tiles_before = block_prefix(tiles);
    counts[threadIdx.x] = first;
    for (int i = 0, done = 0; i < tiles; i++, done += routed.tile_rows)
        routed.tiles[tiles_before.x + i] = {(int)threadIdx.x, first + done,
                                            min(routed.tile_rows, count - done)};
    for (int i = tiles_before.y + threadIdx.x; i < routed.tiles_max; i += THREADS)
        routed.tiles[i] = {};
    each_pair([&](int pair, int place) { routed.order[place] = pair; });
}

/* Padding rows go to no expert, or they would have weights read for nothing. */
__global__ __launch_bounds__(THREADS) void route(const int *tokens, ls_experts_args args,
                                                 routing routed, float *shares, bool chooses,
                                                 bool sorts)
{
    admit_next();
    const int real_rows = *tokens;
    await_inputs();
    for (int row = blockIdx.x * WARPS + threadIdx.x / WARP; chooses && row < args.rows;
         row += gridDim.x * WARPS) {
        if (row < real_rows)
            choose(args, row, routed, shares);
        else if (threadIdx.x % WARP < args.chosen)
            routed.experts[row * args.chosen + threadIdx.x % WARP] = -1;
    }
    if (sorts)
        sort_pairs(args.rows * args.chosen, routed);
}

template <class T, int COUNT>
__global__ void mix(ls_experts_args args, const int *experts, const float *shares, const T *results)
{
    admit_next();
    await_inputs();
    using unit = packed<T, COUNT>;
    const size_t row = blockIdx.x, width = args.down.outputs;
    const int column = (blockIdx.y * blockDim.x + threadIdx.x) * COUNT;
    if (column >= width)
        return;
    float sums[COUNT] = {};
    auto add = [&](const T *from, float share, bool present) {
        unit it = *(const unit *)(from + column);
#pragma unroll
        for (int e = 0; e < COUNT; e++)
            sums[e] += present ? share * float(it.at[e]) : 0;
    };
#pragma unroll 8
    for (size_t pair = row * args.chosen; pair < (row + 1) * args.chosen; pair++)
        add(results + pair * width, shares[pair], experts[pair] >= 0);
    if (args.shared)
        add((const T *)args.shared + row * width, 1 / (1 + __expf(-args.shared_logit[row])), true);
    unit mixed;
#pragma unroll
    for (int e = 0; e < COUNT; e++)
        mixed.at[e] = T(sums[e]);
    *(unit *)((T *)args.out + row * width + column) = mixed;
}

template <class T> T *take(char *&room, size_t bytes)
{
    room += bytes;
    return reinterpret_cast<T *>(room - bytes);
}

} // namespace

ls_status experts(card &self, ls_experts_args args, const int *real_rows, ls_error *err)
{
    auto multiply = [&](const ls_linear_args &product, const routing &routed) {
        return linear_stacked(self, product, &routed, err);
    };
    return experts_by(self, args, real_rows, multiply, err);
}

ls_status experts_by(card &self, ls_experts_args args, const int *real_rows,
                     const routed_product &multiply, ls_error *err)
{
    if (args.rows == 0)
        return LS_OK;
    if (args.up.outputs == 0)
        args.held.count = 0;
    const int pairs = args.rows * args.chosen, held = args.held.count;
    routing routed = {.held = held, .pairs_per_input = args.chosen, .lone = args.rows == 1};
    const int likely =
        LS_MIN(args.rows, 2 * pairs / args.expert_count); /* Pairs of a busy expert. */
    routed.tile_rows = likely <= 8 ? 8 : likely <= 16 ? 16 : EXPERT_ROWS_MAX;
    routed.tiles_max =
        LS_MIN(pairs, held + (args.rows > routed.tile_rows ? pairs / routed.tile_rows : 0));
    routed.tiles_likely = LS_MAX(1, LS_MIN(routed.tiles_max, pairs * held / args.expert_count));
    routed.tiles_of_one = LS_MAX(1, args.chosen * held / args.expert_count);

    char *room = (char *)args.scratch;
    char *lists = take<char>(room, ls_scratch_part(pairs + args.expert_count + 64, 32, 1));
    routed.tiles = take<expert_tile>(lists, routed.tiles_max * sizeof(expert_tile));
    routed.experts = take<int>(lists, pairs * sizeof(int));
    routed.order = take<int>(lists, pairs * sizeof(int));
    float *shares = take<float>(lists, pairs * sizeof(float));
    void *inner = take<char>(room, ls_scratch_part(pairs, args.up.outputs / 2, 2));
    void *results = take<char>(room, ls_scratch_part(pairs, args.down.outputs, 2));

    const bool few = args.rows <= 2 * WARPS;
    if (!few)
        LS_TRY(launch(self, err, route, {(unsigned)LS_CEIL_DIV(args.rows, WARPS), THREADS},
                      real_rows, args, routed, shares, true, false));
    LS_TRY(launch(self, err, route, {1, THREADS}, real_rows, args, routed, shares, few, true));
    if (held > 0) {
        ls_linear_args up = {args.up, nullptr, args.epilogue, pairs, args.in, room, inner};
        LS_TRY(multiply(up, routed));
        routed.pairs_per_input = 1;
        routed.settled = true;
        ls_linear_args down = {args.down, nullptr, LS_EPILOGUE_NONE, pairs, inner, room, results};
        LS_TRY(multiply(down, routed));
    }
    const int width = args.down.outputs, threads = 128, count = width % 8 == 0 ? 8 : 1;
    return with_type(self, [&]<class T>(T) {
        return launch(self, err, count == 8 ? mix<T, 8> : mix<T, 1>,
                      {dim3(args.rows, LS_CEIL_DIV(width, threads * count)), threads}, args,
                      routed.experts, shares, (const T *)results);
    });
}

} // namespace ls
