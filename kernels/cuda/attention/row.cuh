/* kernels/cuda/attention/row.cuh: what both kernels for short rows do around their products.
 * A block has one KV head, up to 16 of its query heads, and one part of a row's context. */
#pragma once
#include "kernels/cuda/attention/softmax.cuh"
#include "kernels/cuda/attention/turn.cuh"

namespace ls
{

constexpr int QUERIES = 16;

/* For each warp, so that a block fits a card with 99 KB. */
template <class C, int SIZE, bool AHEAD = copies_ahead()>
constexpr int RING_STAGES = AHEAD ? LS_MIN((16 << 10) / (2 * PAGE * SIZE * sizeof(C)), 4) : 1;

inline int blocks_per_part(const ls_heads &heads)
{
    return heads.heads ? heads.kv_heads * LS_CEIL_DIV(heads.heads / heads.kv_heads, QUERIES) : 1;
}

/* What block (x, y) attends for: heads x of part y. */
struct row_share {
    decode_part part;
    int kv_head, first_head, heads;

    __device__ row_share(const attention_job &job, const decode_part &of) : part(of)
    {
        const int passes = gridDim.x / job.heads.kv_heads, skipped = blockIdx.x % passes * QUERIES;
        kv_head = blockIdx.x / passes;
        first_head = kv_head * job.group + skipped;
        heads = min(QUERIES, job.group - skipped);
    }
};

/* One query's attention over some of its keys. */
template <int SIZE> struct alignas(16) partial {
    float sums[SIZE];
    float greatest, total;
};

/* Four elements of a partial. */
struct merged : fold {
    float4 sums = {};

    __device__ void add(float4 other, float2 greatest_and_total)
    {
        admit(greatest_and_total.x, greatest_and_total.y);
        sums = {join(sums.x, other.x), join(sums.y, other.y), join(sums.z, other.z),
                join(sums.w, other.w)};
    }

    template <class T> __device__ void write(T *to) const
    {
        float scale = 1 / total;
        *(packed<T, 4> *)to =
            narrow<T>({sums.x * scale, sums.y * scale, sums.z * scale, sums.w * scale});
    }
};

/* In shared memory. */
template <class T, int SIZE, int COUNT = QUERIES> struct turned_row {
    T queries[COUNT * SIZE];
    head_part<T, SIZE> fresh[2][head_part<T, SIZE>::LANES]; /* The row's own key and value. */
};

/* Turns the queries into shared memory; in the last part, the key too, and stores it. */
template <class C, class T, int SIZE, int COUNT>
__device__ void take_row(const attention_job &job, const row_share &mine, int block,
                         turned_row<T, SIZE, COUNT> &shared)
{
    using part = head_part<T, SIZE>;
    const int row = mine.part.row;
    const int count = mine.heads + (mine.part.index == mine.part.count - 1 ? 2 : 0);
    const int own = threadIdx.x / part::LANES, at_once = blockDim.x / part::LANES;
    auto head_of = [&](int index) {
        return index < mine.heads    ? mine.first_head + index
               : index == mine.heads ? job.key_head(mine.kv_head)
                                     : job.value_head(mine.kv_head);
    };
    auto load = [&](int index) {
        return part::load(index < count ? job.head<T>(row, head_of(index)) : nullptr);
    };
    part next = load(own);
    for (int first = 0; first < max(count, COUNT); first += at_once) {
        const int index = first + own, beyond = index - mine.heads, head = head_of(index);
        const bool present = index < count, is_query = beyond < 0;
        part it = next;
        next = load(index + at_once);
        it.turn(job, row, head);
        if (index < COUNT)
            (is_query ? it : part{}).store(shared.queries, index);
        if (present && !is_query) {
            shared.fresh[beyond][threadIdx.x % part::LANES] = it;
            it.cache(job, job.key_page<C>(block, mine.kv_head), beyond, mine.part.position % PAGE);
        }
    }
}

/* A page was copied without the step's tokens before this one, if it has any. A warp adds them. */
template <class T, int SIZE, class C>
__device__ void add_earlier(const attention_job &job, const row_share &mine, C *keys, int page)
{
    using part = head_part<T, SIZE>;
    const decode_part &own = mine.part;
    const int first = max(own.position - own.earlier, page * PAGE);
    const int end = min(own.position, (page + 1) * PAGE);
    if (first >= end)
        return;
#pragma unroll 1
    for (int at = 2 * first; at < 2 * end; at += WARP / part::LANES) {
        const int index = at + threadIdx.x % WARP / part::LANES, position = index / 2;
        const int row = own.row - (own.position - min(position, end - 1));
        const bool is_value = index % 2;
        const int head = is_value ? job.value_head(mine.kv_head) : job.key_head(mine.kv_head);
        part it = part::load(job.head<T>(row, head));
        it.turn(job, row, head);
        if (position < end)
            it.cache(job, keys, is_value, position % PAGE);
    }
    __syncwarp();
}

/* The last page was copied without the row's own token, and may have NaN after it. */
template <class T, class C, int SIZE, int COUNT>
__device__ void complete_page(const attention_job &job, const turned_row<T, SIZE, COUNT> &shared,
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

/* A warp's finished sums, which begin at an element, to a partial for each head. */
template <int SIZE, int COUNT>
__device__ void spill(const float (&sums)[COUNT], const running_softmax &softmax, int first_element,
                      int heads, partial<SIZE> *partials)
{
    const int lane = threadIdx.x % WARP;
#pragma unroll
    for (int lower = 0; lower < 2; lower++) {
        if (lane / 4 + lower * 8 >= heads)
            continue;
        partial<SIZE> &to = partials[lane / 4 + lower * 8];
#pragma unroll
        for (int n = 0; n < COUNT / 4; n++)
            *(float2 *)&to.sums[first_element + n * 8 + lane % 4 * 2] = {
                sums[n * 4 + lower * 2], sums[n * 4 + lower * 2 + 1]};
        if (lane % 4 == 0 && first_element == 0)
            (float2 &)to.greatest = {softmax.greatest[lower], softmax.totals[lower]};
    }
}

/* The block's threads share out work(head, element), four elements at a time. */
template <int SIZE, class Work> __device__ void each_quad(const row_share &mine, Work work)
{
    for (int i = threadIdx.x * 4; i < mine.heads * SIZE; i += blockDim.x * 4)
        work(i / SIZE, i % SIZE);
}

/* In the last of the row's parts to come here, folds partials [count][heads] in their order. */
template <class T, int SIZE>
__device__ void merge_parts(const attention_job &job, const row_share &mine,
                            const partial<SIZE> *partials, int count, unsigned *arrivals)
{
    if (!arrives_last(arrivals + mine.part.row * gridDim.x + blockIdx.x, mine.part.count))
        return;
    each_quad<SIZE>(mine, [&](int head, int element) {
        constexpr int AT_ONCE = 12; /* Loads in flight. */
        merged all;
        for (int first = 0; first < count; first += AT_ONCE) {
            float4 sums[AT_ONCE];
            float2 scales[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                const partial<SIZE> *from =
                    partials + min(first + i, count - 1) * job.heads.heads + mine.first_head + head;
                sums[i] = __ldcg((const float4 *)&from->sums[element]);
                scales[i] = __ldcg((const float2 *)&from->greatest);
            }
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                if (first + i < count)
                    all.add(sums[i], scales[i]);
            }
        }
        all.write(job.out<T>(mine.part.row, mine.first_head + head) + element);
    });
}

} // namespace ls
