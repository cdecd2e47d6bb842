/* kernels/cuda/linear/linear.cu: chooses a kernel for a product. */
#include "kernels/cuda/linear/linear.cuh"
#include "kernels/cuda/primitives.cuh"

namespace ls
{
namespace
{

/* out = silu(first half) * second half, of each row of in. */
template <class T, int COUNT> __global__ void apply_gate(const T *in, int width, T *out)
{
    admit_next();
    await_inputs();
    using unit = packed<T, COUNT>;
    size_t row = blockIdx.x;
    int column = (blockIdx.y * blockDim.x + threadIdx.x) * COUNT;
    if (column >= width)
        return;
    unit gate = *(const unit *)(in + 2 * row * width + column);
    unit up = *(const unit *)(in + (2 * row + 1) * width + column);
#pragma unroll
    for (int e = 0; e < COUNT; e++)
        gate.at[e] = T(silu_gate(float(gate.at[e]), float(up.at[e])));
    *(unit *)(out + row * width + column) = gate;
}

ls_status without_gate(device &self, const ls_linear_args &args, ls_error *err)
{
    bool ran = false;
    if (!self.options.general_only && args.weight.inputs > 0)
        LS_TRY(linear_cublas(self, args, &ran, err));
    return ran ? LS_OK : linear_general(self, args, err);
}

ls_status with_separate_gate(device &self, const ls_linear_args &args, ls_error *err)
{
    ls_linear_args plain = args;
    plain.epilogue = LS_EPILOGUE_NONE;
    plain.out = args.scratch;
    LS_TRY(without_gate(self, plain, err));
    const int width = result_width(args), threads = 256, count = width % 8 == 0 ? 8 : 1;
    return with_type(self, [&]<class T>(T) {
        return launch(self, err, count == 8 ? apply_gate<T, 8> : apply_gate<T, 1>,
                      {dim3(args.rows, LS_CEIL_DIV(width, threads * count)), threads},
                      (const T *)args.scratch, width, (T *)args.out);
    });
}

} // namespace

ls_status map_matrix(const void *data, int rows, int columns, int tile_rows, CUtensorMap *out,
                     ls_error *err)
{
    /* Looked up, so that the plugin loads on a host without a driver. */
    static decltype(&cuTensorMapEncodeTiled) encode;
    if (!encode)
        LS_CUDA(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&encode, 12000,
                                                 cudaEnableDefault));
    const cuuint64_t sizes[] = {(cuuint64_t)columns, (cuuint64_t)rows}, pitch = 2 * sizes[0];
    const cuuint32_t tile[] = {TILE_INPUTS, (cuuint32_t)tile_rows}, steps[] = {1, 1};
    CUresult code =
        encode(out, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, const_cast<void *>(data), sizes, &pitch, tile,
               steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
               CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (code != CUDA_SUCCESS)
        return ls_fail(err, LS_ERR_DEVICE,
                       "the driver cannot map a matrix of %d by %d (error %d); use "
                       "--general-kernels and report it",
                       rows, columns, (int)code);
    return LS_OK;
}

ls_status linear(void *context, const ls_linear_args *args, ls_error *err)
{
    device &self = device_of(context);
    if (args->rows == 0 || args->weight.outputs == 0)
        return LS_OK;
    bool gated = args->epilogue == LS_EPILOGUE_SILU_GATE;
    if (self.hopper && args->weight.inputs >= TILE_INPUTS && args->weight.inputs % 8 == 0 &&
        result_width(*args) % 8 == 0) {
        int most = self.knobs[gated ? 2 : 1] ? self.knobs[gated ? 2 : 1] : 128;
        if (args->rows <= most)
            return linear_stream(self, *args, err);
        if (gated && !args->bias && self.knobs[3] >= 0)
            return linear_gate(self, *args, err);
    }
    return gated ? with_separate_gate(self, *args, err) : without_gate(self, *args, err);
}

} // namespace ls
