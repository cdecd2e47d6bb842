/* kernels/cuda/attention/decode.cu: chooses the kernel for rows of one token, and has the one that
 * takes every tuned head. */
#include "kernels/cuda/attention/decode.cuh"
#include "kernels/cuda/attention/floats.cuh"

namespace ls
{
namespace
{

template <class T, class C, int SIZE> struct tensor_attention {
    warp_attention<T, C, SIZE> state;

    __device__ tensor_attention(const attention_job &job, const T *queries) : state(job, queries)
    {
    }

    __device__ void attend(const C *keys, const page_view &view)
    {
        state.template attend<1>(keys, [&](auto &scores) {
            if (view.partly)
                hide_unseen(scores, view.first_key, {view.position, view.position}, view.window);
        });
    }

    __device__ void leave(int heads, partial<SIZE> *partials)
    {
        state.finish();
        spill(state.sums, state.softmax, 0, heads, partials);
    }
};

template <class T, class C, int SIZE>
using card_attention =
    std::conditional_t<has_mma<typename warp_attention<T, C, SIZE>::Product>(),
                       tensor_attention<T, C, SIZE>, float_attention<T, C, SIZE>>;

template <class T, class C, int SIZE> struct wide_attention : card_attention<T, C, SIZE> {
    static constexpr int QUERIES = ls::QUERIES, STAGES = RING_STAGES<C, SIZE>;
    static constexpr int BLOCKS = SIZE > 128 ? 2 : 3;
    static constexpr bool DRAFTS = true;

    __device__ wide_attention(const attention_job &job, const T *queries)
        : card_attention<T, C, SIZE>(job, queries)
    {
    }
};

/* Where there are blocks for many waves, they have fewer warps, so that more rows are in flight and
 * hide each other's start and end. A small card has no room for more of the largest heads. */
int warps_for(const device &self, int rows)
{
    const int each = rows * blocks_per_part(self.shape.heads) / self.properties.multiProcessorCount;
    const bool cramped = self.shape.heads.size > 128 && self.shared_bytes < SHARED_FOR_WIDE_HEADS;
    return self.deterministic || (each < 40 && !cramped) ? DECODE_WARPS_MAX : 2;
}

} // namespace

int decode_extra_parts(const device &self, int rows)
{
    /* Enough blocks to fill the card, but few enough for one block to merge quickly. */
    int blocks = 3 * self.properties.multiProcessorCount;
    return LS_MAX(1, LS_MIN(blocks / blocks_per_part(self.shape.heads), 256)) * DECODE_WARPS_MAX /
           warps_for(self, rows);
}

ls_status decode_configure(device &self, ls_error *err)
{
    const ls_heads &heads = self.shape.heads;
    size_t tokens = ls_step_samples(&self.shape.capacity);
    size_t parts = self.deterministic ? decode_fixed_partials(self)
                                      : tokens + decode_extra_parts(self, tokens);
    LS_TRY(reserve(self, tokens * blocks_per_part(heads), &self.decode_arrivals, err));
    return with_head(self, [&](auto, auto, auto size) {
        return reserve_bytes(self, parts * heads.heads * sizeof(partial<size()>),
                             &self.decode_partials, err);
    });
}

ls_status attend_decode(device &self, const attention_job &job, ls_error *err)
{
    int rows = self.sizes.bucket > 0 ? self.sizes.bucket : self.sizes.single_rows;
    dim3 blocks(blocks_per_part(job.heads), rows + decode_extra_parts(self, rows));
    if (self.deterministic)
        return attend_decode_fixed(self, job, blocks, err);
    const int warps = warps_for(self, rows);
    if (self.hopper && caches_bytes(self) && job.group <= NARROW_QUERIES &&
        self.shape.capacity.step_drafts == 0 && (job.heads.size == 64 || job.heads.size == 128))
        return attend_decode_hopper(self, job, blocks, warps, err);
    return with_head(self, [&]<class T, class C, int SIZE>(T, C, head_size<SIZE>) {
        return launch_decode<T, C, SIZE, wide_attention<T, C, SIZE>>(self, job, blocks, warps, err);
    });
}

} // namespace ls
