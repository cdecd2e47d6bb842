/* kernels/cuda/linear/general.cu
 * out = in * weight^T + bias, for any size and alignment, without tensor cores.
 * Mapping: a block for each tile of 32 rows by 32 outputs; a thread has four rows of one output.
 * Numerics: one fp32 sum in the order of the inputs, so batching never changes results. */
#include "kernels/cuda/linear/linear.cuh"
#include "kernels/cuda/primitives.cuh"

namespace ls
{
namespace
{

constexpr int TILE = WARP, WARPS = 8, ROWS_EACH = TILE / WARPS;

template <class T> __global__ void multiply(ls_linear_args args, int pitch)
{
    __shared__ float in[TILE][TILE], weights[TILE][TILE + 1];
    await_inputs();
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const int first_output = blockIdx.x * TILE, first_row = blockIdx.y * TILE;
    const int inputs = args.weight.inputs, outputs = args.weight.outputs;
    float sums[ROWS_EACH] = {};
    for (int first = 0; first < inputs; first += TILE) {
        auto element = [&](const void *matrix, int row, int rows) {
            bool inside = row < rows && first + lane < inputs;
            return inside ? float(((const T *)matrix)[(size_t)row * inputs + first + lane]) : 0.0f;
        };
        for (int r = warp; r < TILE; r += WARPS) {
            in[r][lane] = element(args.in, first_row + r, args.rows);
            weights[r][lane] = element(args.weight.data, first_output + r, outputs);
        }
        __syncthreads();
        for (int k = 0; k < TILE; k++) {
#pragma unroll
            for (int r = 0; r < ROWS_EACH; r++)
                sums[r] += in[warp * ROWS_EACH + r][k] * weights[lane][k];
        }
        __syncthreads();
    }
#pragma unroll
    for (int r = 0; r < ROWS_EACH; r++) {
        int row = first_row + warp * ROWS_EACH + r, output = first_output + lane;
        if (row < args.rows && output < outputs)
            write_plain<T>(args, pitch, row, output, sums[r]);
    }
}

} // namespace

ls_status linear_general(card &self, const ls_linear_args &args, int pitch, ls_error *err)
{
    dim3 tiles(LS_CEIL_DIV(args.weight.outputs, TILE), LS_CEIL_DIV(args.rows, TILE));
    return with_type(self, [&]<class T>(T) {
        return launch(self, err, multiply<T>, {tiles, WARPS * WARP}, args, pitch);
    });
}

} // namespace ls
