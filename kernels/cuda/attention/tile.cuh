/* kernels/cuda/attention/tile.cuh: what both prefill kernels do around their products.
 * A block has one KV head and one tile; each of its first eight warps has 16 of the queries. */
#pragma once
#include "kernels/cuda/attention/softmax.cuh"
#include "kernels/cuda/attention/turn.cuh"

namespace ls
{

constexpr int QUERY_WARPS = TILE_QUERIES / 16;

template <class T, int SIZE> struct query_tile {
    using part = head_part<T, SIZE>;
    const attention_job &job;
    prefill_tile tile;
    int kv_head;
    int first_page, last_page; /* That any query sees. */

    __device__ query_tile(const attention_job &job_, int kv_head_, int index)
        : job(job_), tile(job.step.prefill_tiles[index]), kv_head(kv_head_),
          first_page(job.first_seen(position(0)) / PAGE),
          last_page(position(TILE_QUERIES - 1) / PAGE)
    {
    }

    /* Within the row. Queries past its end repeat its last token. */
    __device__ int token(int query) const
    {
        return min((tile.first_query + query) / job.group, tile.token_count - 1);
    }

    __device__ int position(int query) const
    {
        return tile.position + token(query);
    }

    __device__ int head(int query) const
    {
        return kv_head * job.group + (tile.first_query + query) % job.group;
    }

    /* Pages before the first or past the last repeat it: they are hidden, but must hold numbers. */
    template <class C> __device__ const C *key_page(int page) const
    {
        return job.key_page<C>(job.step.table(tile.slot)[min(max(page, first_page), last_page)],
                               kv_head);
    }

    /* Turns this warp's queries into its 16 rows of shared memory. */
    __device__ void load_queries(T *rows, int warp) const
    {
        constexpr int STEP = WARP / part::LANES;
        const int first = threadIdx.x % WARP / part::LANES;
        part parts[16 / STEP];
#pragma unroll
        for (int i = 0; i < 16 / STEP; i++) {
            int query = warp * 16 + first + i * STEP;
            parts[i] = part::load(job.head<T>(tile.first_token + token(query), head(query)));
        }
#pragma unroll
        for (int i = 0; i < 16 / STEP; i++) {
            int query = warp * 16 + first + i * STEP;
            parts[i].turn(job, tile.first_token + token(query), head(query));
        }
#pragma unroll
        for (int i = 0; i < 16 / STEP; i++)
            parts[i].store(rows, first + i * STEP);
        __syncwarp();
    }

    /* Returns hide(scores, first page) for this warp, which masks only where it must. */
    __device__ auto mask(int warp) const
    {
        const int query = warp * 16 + threadIdx.x % WARP / 4, window = job.args.window;
        const int upper = position(query), lower = position(query + 8);
        const int all_see_from = job.first_seen(position(warp * 16 + 15));
        const int all_see_until = position(warp * 16) + 1;
        return [=]<int COUNT>(float(&scores)[COUNT], int page) {
            if (page * PAGE < all_see_from || page * PAGE + 2 * COUNT > all_see_until)
                hide_unseen(scores, page * PAGE, {upper, lower}, window);
        };
    }

    /* Goes through the warp's rows of shared memory, to store whole chunks. */
    __device__ void write(const float (&sums)[SIZE / 2], const running_softmax &softmax, T *rows,
                          int warp) const
    {
        const int lane = threadIdx.x % WARP;
        const float scales[2] = {1 / softmax.totals[0], 1 / softmax.totals[1]};
#pragma unroll
        for (int i = 0; i < SIZE / 2; i += 2) {
            int at = page_offset<T>(SIZE, lane / 4 + (i & 2) * 4, i / 4 * 8 + lane % 4 * 2);
            *(uint32_t *)(rows + at) =
                pack_pair<T>(sums[i] * scales[i / 2 % 2], sums[i + 1] * scales[i / 2 % 2]);
        }
        __syncwarp();
#pragma unroll
        for (int first = 0; first < 16 * SIZE; first += WARP * 8) {
            int row = (first + lane * 8) / SIZE, element = (first + lane * 8) % SIZE,
                query = warp * 16 + row;
            if (tile.first_query + query < tile.token_count * job.group)
                *(chunk<T> *)(job.out<T>(tile.first_token + token(query), head(query)) + element) =
                    *(const chunk<T> *)(rows + page_offset<T>(SIZE, row, element));
        }
    }
};

} // namespace ls
