/* kernels/cuda/linear/expand.cu
 * Writes a packed matrix as a dense one, with the very values that packed.cu multiplies with.
 * Mapping: a warp for each tile and four units. Cost: memory-bound. */
#include "kernels/cuda/linear/stack.cuh"
#include "kernels/cuda/linear/unpack.cuh"

namespace ls
{
namespace
{

constexpr int WARPS = 4, UNITS = 4;

template <class T> __global__ void expand_tiles(const __grid_constant__ ls_matrix matrix, T *out)
{
    /* So that stores cover whole lines. */
    __shared__ uint4 staged[WARPS][LS_TILE_OUTPUTS][UNITS * 4];
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const int first_input = (blockIdx.x * WARPS + warp) * UNITS * LS_UNIT_INPUTS;
    if (first_input >= matrix.inputs)
        return;
    int input = min(first_input + lane % UNITS * LS_UNIT_INPUTS, matrix.inputs - LS_UNIT_INPUTS);
    const ls_run *run = matrix.runs;
    for (; input >= run->inputs; run++)
        input -= run->inputs;
    const uint8_t *tile = (const uint8_t *)matrix.data + (size_t)blockIdx.y * matrix.tile_bytes;
    const int record_bytes = ls_record_bytes(matrix.scaling, matrix.dtype, run->bits);
    const uint8_t *record = tile + run->records_at + input / run->group * record_bytes;
    const unit_view unit = {
        (const uint32_t *)(tile + run->codes_at + input * run->bits * (LS_TILE_OUTPUTS / 8)),
        {record, record + (run->group < LS_UNIT_INPUTS ? record_bytes : 0)},
        tile + run->outer_at + input / LS_OUTER_INPUTS * ls_outer_bytes(matrix.scaling)};
    unit_pairs pairs;
    unpacker<T>(matrix, *run).unpack(unit, lane / UNITS * 2, pairs);
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const uint32_t *eight = &pairs[i / 4][i % 4 * 4];
        staged[warp][lane / UNITS * 2 + i / 4][swizzled(lane % UNITS * 4 + i % 4, lane / UNITS)] = {
            eight[0], eight[1], eight[2], eight[3]};
    }
    __syncwarp();
    await_inputs();
#pragma unroll
    for (int row = lane / 16; row < LS_TILE_OUTPUTS; row += 2) {
        int output = blockIdx.y * LS_TILE_OUTPUTS + row, column = first_input + lane % 16 * 8;
        if (output < matrix.outputs && column < matrix.inputs)
            *(uint4 *)(out + (size_t)output * matrix.inputs + column) =
                staged[warp][row][swizzled(lane % 16, row / 2)];
    }
}

} // namespace

ls_status expand(card &self, const ls_weight &weight, int index, void *out, ls_error *err)
{
    const ls_matrix &matrix = weight.matrices[index];
    dim3 blocks(LS_CEIL_DIV(matrix.inputs, WARPS * UNITS * LS_UNIT_INPUTS),
                LS_CEIL_DIV(matrix.outputs, LS_TILE_OUTPUTS));
    if (matrix.coding == LS_CODING_DENSE) {
        LS_CUDA(cudaMemcpyAsync(out, matrix.data, (size_t)matrix.outputs * matrix.inputs * 2,
                                cudaMemcpyDeviceToDevice, self.stream));
    } else {
        LS_TRY(with_type(self, [&]<class T>(T) {
            return launch(self, err, expand_tiles<T>, {blocks, WARPS * WARP}, matrix, (T *)out);
        }));
    }
    self.chained = false; /* A product takes its weights for constant, and reads them early. */
    return LS_OK;
}

} // namespace ls
