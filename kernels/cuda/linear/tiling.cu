/* kernels/cuda/linear/tiling.cu: picks the tiling that a model of the H100 finds fastest. */
#include "kernels/cuda/linear/tiling.cuh"

#include <algorithm>

namespace ls
{
namespace
{

/* Bytes for each cycle: into one multiprocessor, within its shared memory, and out of all of L2. */
constexpr double INTAKE = 48, SHARED = 128, L2 = 2600;

/* In cycles, whichever unit is the busiest. Reading the weights once costs all tilings the same. */
double time_of(const card &self, const ls_linear_args &args, const tiling &it)
{
    const int members = it.down * it.across, fit = self.properties.multiProcessorCount / members;
    const int clusters = it.clusters_down(args) * it.clusters_across(args);
    const double rows = it.rows_held(args), outputs = it.outputs;
    const double for_each_input[] = {
        it.groups * outputs / 32, 2 * (rows + outputs) / INTAKE,
        2 * (it.groups * (GROUP_ROWS + outputs) + rows + outputs) / SHARED,
        2 * std::min(clusters, fit) * members * (rows / it.across + outputs / it.down) / L2};
    const double busiest = std::ranges::max(for_each_input) + 0.05 * for_each_input[3];
    return LS_CEIL_DIV(clusters, fit) * (busiest * args.weight.inputs + 8 * outputs);
}

} // namespace

tiling choose_tiling(const card &self, const ls_linear_args &args)
{
    tiling best = {};
    double least = INFINITY;
    for (int groups = 1; groups <= (args.rows > GROUP_ROWS ? 2 : 1); groups++) {
        for (int outputs : {16, 32, 48, 64, 96, 128, 192, 256}) {
            for (auto [down, across] : {std::pair{1, 1}, {1, 2}, {2, 1}}) {
                const tiling it = {groups, outputs, down, across};
                const double time = time_of(self, args, it);
                if (time < least && (args.rows > 16 || across == 1)) {
                    least = time;
                    best = it;
                }
            }
        }
    }
    best.depth = best.outputs <= 64 ? 2 : 1;
    best.ring_bytes = (args.rows <= 16 ? 114 : 200) << 10;
    return best;
}

} // namespace ls
