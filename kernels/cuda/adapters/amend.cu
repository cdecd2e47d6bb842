/* kernels/cuda/adapters/amend.cu: chooses the kernels that amend a product, and has the last. */
#include "kernels/cuda/adapters/expand.cuh"

namespace ls
{
namespace
{

constexpr int WARPS = 4, BLOCK_OUTPUTS = WARPS * EXPAND_OUTPUTS;

/* Block (x, y) has some outputs of module y. Along x come the second halves of the tiles and then
 * the first, from the last tile down, so that most blocks without work have left before those with
 * work fill the card and wait. */
template <class T, class Sum, int SIDES, bool ALIGNED>
__global__ __launch_bounds__(WARPS *WARP,
                             SIDES == 2 ? 6 : 8) void expand(const __grid_constant__ amend_job job)
{
    const int columns = LS_CEIL_DIV(job.widest, BLOCK_OUTPUTS);
    const int piece = (gridDim.x - 1 - blockIdx.x) / columns;
    const block_rows rows(job, piece % job.tiles);
    admit_next();
    expand_block<T, Sum, SIDES, ALIGNED>(job, rows, piece / job.tiles * HALF_TILE, blockIdx.y,
                                         blockIdx.x % columns * BLOCK_OUTPUTS);
    stand_down();
}

template <class T, bool ALIGNED> auto expand_for(ls_epilogue epilogue)
{
    return ls_epilogue_gates(epilogue)     ? expand<T, T, 2, ALIGNED>
           : epilogue == LS_EPILOGUE_FLOAT ? expand<T, float, 1, ALIGNED>
                                           : expand<T, T, 1, ALIGNED>;
}

} // namespace

ls_status amend(card &self, const ls_amend_args &args, const assigned_rows &assigned,
                const expert_pairs &pairs, settling product, meeting *counts, ls_error *err)
{
    const ls_target &target = args.target;
    const int chunks = LS_CEIL_DIV(target.inputs, LS_AMEND_CHUNK);
    amend_job job = {.args = args,
                     .assigned = assigned,
                     .pairs = pairs,
                     .tiles = pairs.experts ? args.rows : assigned.tile_count,
                     .parts = args.rows <= LS_AMEND_SPLIT_ROWS ? chunks : LS_MIN(chunks, 1),
                     .settled = product != settling::none};
    bool aligned = true;
    for (int i = 0; i < target.count; i++) {
        job.first_outputs[i + 1] = job.first_outputs[i] + target.outputs[i];
        job.widest = LS_MAX(job.widest, target.outputs[i]);
        aligned &= target.outputs[i] % 8 == 0;
    }
    if (product == settling::roomy && aligned && !target.replaced && target.rank > 0)
        return amend_beside_hopper(self, job, counts, err);
    LS_TRY(shrink(self, job, err));
    if (target.replaced)
        LS_TRY(replace(self, job, err));
    const int pieces = job.tiles * (pairs.experts ? 1 : 2);
    const dim3 blocks(pieces * LS_CEIL_DIV(job.widest, BLOCK_OUTPUTS),
                      ls_epilogue_gates(args.epilogue) ? 1 : target.count);
    return with_type(self, [&]<class T>(T) {
        return launch(self, err,
                      aligned ? expand_for<T, true>(args.epilogue)
                              : expand_for<T, false>(args.epilogue),
                      {blocks, WARPS * WARP}, job);
    });
}

} // namespace ls
