/* kernels/cuda/linear/tiling.cu: picks the tiling that a model of the H100 finds fastest. */
#include "kernels/cuda/linear/tiling.cuh"

#include <algorithm>

namespace ls
{
namespace
{

/* Bytes for each cycle: into one multiprocessor, within its shared memory, and out of all of L2. */
constexpr double INTAKE = 64, SHARED = 128, L2 = 9000;

/* In cycles, whichever unit is the busiest. Reading the weights once costs all tilings the same. */
double time_of(const card &self, const ls_linear_args &args, const tiling &it)
{
    const int fit = self.properties.multiProcessorCount / it.members;
    const int clusters = it.clusters_down(args) * it.clusters_across(args);
    const double rows = it.rows_held(args), outputs = TILE_SHAPES[it.shape].outputs;
    const double from_l2 = 2 * std::min(clusters, fit) * (rows * it.members + outputs) / L2;
    const double for_each_input =
        std::max({it.groups * outputs / 32, 2 * (rows + outputs) / INTAKE,
                  (2 * it.groups * (GROUP_ROWS + outputs) + rows + outputs) / SHARED, from_l2});
    /* Traffic costs power even where it is not the limit. */
    return LS_CEIL_DIV(clusters, fit) *
           ((for_each_input + from_l2 / 10) * args.weight.inputs + 8 * outputs);
}

} // namespace

tiling choose_tiling(const card &self, const ls_linear_args &args)
{
    /* More than half of a multiprocessor's, or blocks that start early would pair up on some. */
    const int ring_bytes = 216 << 10;
    const std::pair<int, int> arrangements[] = {{1, 1}, {1, 2}, {2, 1}, {2, 2}};
    tiling best = {};
    double least = INFINITY;
    for (int shape = 0; shape < (int)std::size(TILE_SHAPES); shape++) {
        for (auto [groups, members] : arrangements) {
            const tiling it = {shape, groups, members, ring_bytes};
            const double time = time_of(self, args, it);
            if (time < least && 3 * it.bytes_of_stage(args) <= ring_bytes &&
                groups * members * GROUP_ROWS / 2 < std::max(args.rows, GROUP_ROWS)) {
                least = time;
                best = it;
            }
        }
    }
    return best;
}

} // namespace ls
