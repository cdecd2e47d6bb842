/* kernels/cuda/linear/floats.cu
 * out = in * weight^T + bias for a few rows, without tensor cores.
 * Mapping: a warp has four outputs of every row, and a lane every 32nd chunk of their inputs.
 * Numerics: fp32 sums in a fixed order. Cost: the bytes of the weight. */
#include "kernels/cuda/linear/linear.cuh"
#include "kernels/cuda/primitives.cuh"

namespace ls
{
namespace
{

constexpr int WARPS = 4, OUTPUTS = 4;

template <class T, int ROWS>
__global__ __launch_bounds__(WARPS *WARP) void multiply(ls_linear_args args, int pitch)
{
    if constexpr (!has_mma<T>()) {
        const int lane = threadIdx.x % WARP, outputs = args.weight.outputs;
        const int first = (blockIdx.x * WARPS + threadIdx.x / WARP) * OUTPUTS;
        const int chunks = args.weight.inputs / 8;
        auto line = [&](const void *matrix, int index, int count) {
            return (const uint4 *)matrix + (size_t)min(index, count - 1) * chunks;
        };
        float sums[ROWS][OUTPUTS] = {};
#pragma unroll(ROWS == 1 ? 2 : 1)
        for (int at = lane; at < chunks; at += WARP) {
            float weights[OUTPUTS][8], in[8];
#pragma unroll
            for (int o = 0; o < OUTPUTS; o++)
                unpack_chunk<T>(__ldcs(line(args.weight.data, first + o, outputs) + at),
                                weights[o]);
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
                unpack_chunk<T>(__ldg(line(args.in, r, args.rows) + at), in);
#pragma unroll
                for (int i = 0; i < 8 * OUTPUTS; i++)
                    sums[r][i / 8] += in[i % 8] * weights[i / 8][i % 8];
            }
        }
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            scatter_sums<WARP, 1>(sums[r]);
            const float sum = warp_sum<WARP / OUTPUTS>(sums[r][0]);
            const int output = first + lane / (WARP / OUTPUTS);
            if (lane % (WARP / OUTPUTS) == 0 && r < args.rows && output < outputs)
                write_plain<T>(args, pitch, r, output, sum);
        }
    }
}

} // namespace

ls_status linear_floats(card &self, const ls_linear_args &args, int pitch, bool *ran, ls_error *err)
{
    const uintptr_t starts = (uintptr_t)args.in | (uintptr_t)args.weight.data;
    return with_type(self, [&]<class T>(T) {
        *ran = !has_mma<T>(self.generation) && args.rows <= 8 && args.weight.inputs % 8 == 0 &&
               starts % 16 == 0;
        if (!*ran)
            return LS_OK;
        auto chosen = args.rows == 1   ? multiply<T, 1>
                      : args.rows <= 4 ? multiply<T, 4>
                                       : multiply<T, 8>;
        const dim3 blocks(LS_CEIL_DIV(args.weight.outputs, WARPS * OUTPUTS));
        return launch(self, err, chosen, {blocks, WARPS * WARP}, args, pitch);
    });
}

} // namespace ls
