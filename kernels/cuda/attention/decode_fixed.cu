/* kernels/cuda/attention/decode_fixed.cu
 * Attention for rows of one token, with the very bits that a longer row gives that token.
 * Mapping: as in row.cuh; a part has whole segments. The warps score a page each and trade their
 * scores; then each mixes some elements of all four pages' values. A row's first part folds its
 * segments as it goes. The others store each of theirs, for the last to finish.
 * Numerics: as in segments.cuh, whatever the parts. Cost: the bytes of the cache. */
#include <algorithm>

#include "kernels/cuda/attention/row.cuh"
#include "kernels/cuda/attention/segments.cuh"
#include "kernels/cuda/attention/warp.cuh"

namespace ls
{
namespace
{

constexpr int WARPS = 4, THREADS = WARPS * WARP;
static_assert(SEGMENT_PAGES_MIN % WARPS == 0);

/* The segments that a part after the first has room to store, within the scratch that the memory
 * plan allows. The first part takes any that are left over. */
int part_room(const device &self)
{
    const ls_heads &heads = self.shape.heads;
    const size_t each =
        decode_extra_parts(self, 1) * heads.heads * (heads.size + 4) * sizeof(float);
    return std::clamp<size_t>((36 << 20) / std::max<size_t>(each, 1), 2, 33) - 1;
}

/* Elements of the values that a warp mixes. Some heads have too few for all warps. */
template <class C, int SIZE> constexpr int SLICE = LS_ROUND_UP(SIZE / WARPS, 32 / sizeof(C));

template <class T, class C, int SIZE, bool AHEAD = copies_ahead()> struct workspace {
    C ring[RING_STAGES<C, SIZE, AHEAD>][WARPS][2 * PAGE * SIZE];
    turned_row<T, SIZE> row;
    packed<float, 4> scores[WARPS][2][WARP]; /* For a lane's upper query, and its lower. */
};

/* How a row's segments are shared out among its parts. */
struct division {
    int first, folded, stored; /* The first part has `folded` segments, and the others the rest. */
    int parts;

    __device__ division(int oldest_page, int newest_page, int parts_max, int room)
        : first(segment_of(oldest_page))
    {
        const int all = segment_of(newest_page) + 1 - first;
        parts = min(parts_max, all);
        stored = min(all - all / parts, (parts - 1) * room);
        folded = all - stored;
    }

    /* Before this part, which is not the first. */
    __device__ int stored_before(int part) const
    {
        return stored * (part - 1) / max(parts - 1, 1);
    }

    __device__ int first_page(int part) const
    {
        return first_page_of(first + (part > 0 ? folded + stored_before(part) : 0));
    }
};

/* Weighs the traded scores of pages from `first` on, and mixes those for which present(page). Every
 * warp weighs them all, so it pays to leave out the lower eight queries where there are none. */
template <bool LOWER, class T, class C, int SIZE, class Present, class Hide>
__device__ void mix_pages(warp_attention<T, C, SIZE, SLICE<C, SIZE>> &state,
                          const workspace<T, C, SIZE> &shared, int stage, int first,
                          Present present, Hide hide)
{
    constexpr int PAGES = ROUND_PAGES<SIZE>;
#pragma unroll
    for (int round = 0; round < WARPS; round += PAGES) {
        float scores[PAGES * 8] = {};
        uint32_t weights[PAGES * 4];
#pragma unroll
        for (int i = 0; i < PAGES * 8; i++) {
            if (LOWER || !(i & 2))
                scores[i] = shared.scores[round + i / 8][i / 2 % 2][threadIdx.x % WARP]
                                .at[i / 4 % 2 * 2 + i % 2];
        }
        state.weigh(scores, weights, [&](auto &) {
            hide(scores, first + round);
#pragma unroll
            for (int i = 0; i < PAGES * 8; i++)
                scores[i] = LOWER || !(i & 2) ? scores[i] : 0;
        });
        auto mix_where = [&](auto wanted) {
#pragma unroll
            for (int i = 0; i < PAGES; i++) {
                if (wanted(first + round + i))
                    state.mix(shared.ring[stage][round + i] + PAGE * SIZE, weights + i * 4,
                              threadIdx.x / WARP * SLICE<C, SIZE>);
            }
        };
        if (present(first + round) && present(first + round + PAGES - 1))
            mix_where([](int) { return true; }); /* Without branches, the pages' loads overlap. */
        else
            mix_where(present);
    }
}

template <class T, int COUNT>
__device__ void write_slice(const attention_job &job, const row_share &mine,
                            const float (&sums)[COUNT], const running_softmax &softmax,
                            int first_element)
{
    const int lane = threadIdx.x % WARP;
    const float scales[2] = {1 / softmax.totals[0], 1 / softmax.totals[1]};
#pragma unroll
    for (int i = 0; i < COUNT; i += 2) {
        const int head = lane / 4 + (i & 2) * 4, element = first_element + i / 4 * 8 + lane % 4 * 2;
        if (head < mine.heads)
            *(uint32_t *)(job.out<T>(mine.part.row, mine.first_head + head) + element) =
                pack_pair<T>(sums[i] * scales[i / 2 % 2], sums[i + 1] * scales[i / 2 % 2]);
    }
}

template <class T, class C, int SIZE>
__global__ __launch_bounds__(THREADS, SIZE > 128 ? 2 : 3) void decode_fixed(
    const __grid_constant__ attention_job job, partial<SIZE> *partials, int room,
    unsigned *arrivals)
{
    extern __shared__ __align__(128) char memory[];
    auto &shared = *(workspace<T, C, SIZE> *)memory;
    constexpr int STAGES = RING_STAGES<C, SIZE>, WIDTH = SLICE<C, SIZE>;
    admit_next();
    decode_part part = job.step.decode_parts[blockIdx.y];
    if (blockIdx.y >= job.step.header->decode_parts) {
        if (blockIdx.y == 0) /* Some block must, or the next kernel would overtake earlier ones. */
            await_inputs();
        return;
    }
    const int oldest = job.first_seen(part.position) / PAGE, newest = part.position / PAGE;
    const division segments(oldest, newest, part.count, room);
    part.count = segments.parts;
    if (part.index >= part.count)
        return;
    const row_share mine(job, part);
    const int begin = max(segments.first_page(part.index), oldest / WARPS * WARPS);
    const int end = min(segments.first_page(part.index + 1), newest + 1);
    auto present = [&](int page) { return page >= oldest && page < end; };

    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const int *table = job.step.table(part.slot);
    auto block_of = [&](int first) { return present(first + warp) ? table[first + warp] : -1; };
    auto fetch = [&](int block, int stage) {
        if (block >= 0)
            copy_pages<SIZE, WARP, true>(shared.ring[stage][warp],
                                         job.key_page<C>(block, mine.kv_head));
        copies_commit();
    };
    int first_blocks[STAGES], own_block = table[newest];
#pragma unroll
    for (int stage = 0; stage < STAGES; stage++)
        first_blocks[stage] = block_of(begin + stage * WARPS);
#pragma unroll
    for (int stage = 0; stage < STAGES; stage++)
        fetch(first_blocks[stage], stage);

    /* Each part after a row's first brings room, and rows before this one have one first each. */
    partials += (blockIdx.y - part.index - part.row) * (room + 1) * job.heads.heads;
    int place = part.index > 0 ? 1 + segments.stored_before(part.index) : 0;
    await_inputs();
    take_row<C>(job, mine, own_block, shared.row);
    __syncthreads();
    warp_attention<T, C, SIZE, WIDTH> state(job, shared.row.queries);
    folded_sums<WIDTH / 2> earlier;
    const bool mixes = warp * WIDTH < SIZE;
    auto store_segment = [&] {
        spill(state.sums, state.softmax, warp * WIDTH, mine.heads,
              partials + place++ * job.heads.heads + mine.first_head);
    };
    auto hide = [&](auto &scores, int page) {
        if (page <= oldest || newest < page + ROUND_PAGES<SIZE>)
            hide_unseen(scores, page * PAGE, {part.position, part.position}, job.args.window);
    };
    for (int first = begin, stage = 0; first < end; first += WARPS, stage = (stage + 1) % STAGES) {
        const int later = block_of(first + STAGES * WARPS);
        copies_wait<STAGES - 1>();
        __syncwarp();
        add_earlier<T, SIZE>(job, mine, shared.ring[stage][warp], first + warp);
        if (first + warp == newest)
            complete_page(job, shared.row, shared.ring[stage][warp], part.position % PAGE);
        float scores[8] = {};
        if (present(first + warp))
            state.score(shared.ring[stage][warp], scores);
        shared.scores[warp][0][lane] = {{scores[0], scores[1], scores[4], scores[5]}};
        shared.scores[warp][1][lane] = {{scores[2], scores[3], scores[6], scores[7]}};
        __syncthreads();
        if (mixes && mine.heads <= QUERIES / 2)
            mix_pages<false>(state, shared, stage, first, present, hide);
        else if (mixes)
            mix_pages<true>(state, shared, stage, first, present, hide);
        __syncthreads(); /* The stage and the scores are free. */
        fetch(later, stage);
        if (!mixes || (first + WARPS < end && !begins_segment(first + WARPS)))
            continue;
        if (part.index == 0) {
            earlier.close(state.softmax);
            earlier.take(state.sums);
        } else {
            state.finish();
            store_segment();
            state.restart();
        }
    }
    if (mixes && part.index == 0) {
        earlier.give(state.softmax, state.sums);
        state.arrange();
        if (part.count == 1)
            write_slice<T>(job, mine, state.sums, state.softmax, warp * WIDTH);
        else
            store_segment();
    }
    if (part.count > 1)
        merge_parts<T>(job, mine, partials, 1 + segments.stored, arrivals);
}

} // namespace

size_t decode_fixed_partials(const device &self)
{
    return (size_t)decode_extra_parts(self, 1) * (part_room(self) + 1);
}

ls_status attend_decode_fixed(device &self, const attention_job &job, dim3 blocks, ls_error *err)
{
    return with_head(self, [&]<class T, class C, int SIZE>(T, C, head_size<SIZE>) {
        size_t bytes = copies_ahead(self.generation) ? sizeof(workspace<T, C, SIZE, true>)
                                                     : sizeof(workspace<T, C, SIZE, false>);
        return launch(self, err, decode_fixed<T, C, SIZE>, {blocks, THREADS, bytes}, job,
                      (partial<SIZE> *)self.decode_partials, part_room(self), self.decode_arrivals);
    });
}

} // namespace ls
