/* kernels/cuda/linear/linear.cu: chooses a kernel for a product. */
#include <dlfcn.h>

#include "kernels/cuda/linear/settling.cuh"
#include "kernels/cuda/linear/stack.cuh"
#include "kernels/cuda/linear/tiling.cuh"
#include "kernels/cuda/primitives.cuh"

namespace ls
{
namespace
{

constexpr int WHOLE_ROWS_MAX = 128;
constexpr int ROOMY_ROWS_MIN = 17, SETTLING_ROWS_MAX = 256, ROOMY_RING_BYTES = 200 << 10;

template <class T, int COUNT>
__global__ void activate_rows(const T *in, int width, ls_epilogue epilogue, T *out)
{
    admit_next();
    await_inputs();
    using unit = packed<T, COUNT>;
    const bool gated = ls_epilogue_gates(epilogue);
    const size_t row = blockIdx.x;
    const int column = (blockIdx.y * blockDim.x + threadIdx.x) * COUNT;
    if (column >= width)
        return;
    in += (gated ? 2 : 1) * row * width + column;
    unit values = *(const unit *)in, up = *(const unit *)(in + (gated ? width : 0));
#pragma unroll
    for (int e = 0; e < COUNT; e++)
        values.at[e] = T(activation(epilogue)(float(values.at[e])) * (gated ? float(up.at[e]) : 1));
    *(unit *)(out + row * width + column) = values;
}

bool suits_hopper(const card &self, const ls_linear_args &args)
{
    return self.hopper && args.weight.inputs >= TILE_INPUTS && args.weight.inputs % 8 == 0 &&
           result_width(args) % 8 == 0;
}

/* Whether whole sums are needed, or are the fastest since narrow tiles fill the card. */
bool keeps_sums_whole(const card &self, const ls_linear_args &args)
{
    const int tiles = result_width(args) / TILE_SHAPES[0].outputs;
    return self.deterministic ||
           (args.rows <= WHOLE_ROWS_MAX && 8 * tiles >= 7 * self.properties.multiProcessorCount);
}

bool streams(const card &self, const ls_linear_args &args)
{
    return suits_hopper(self, args) && args.rows <= STREAM_ROWS_MAX &&
           !(keeps_sums_whole(self, args) && stream_splits(self, args));
}

/* Unless it streams. */
bool takes_tiles(const card &self, const ls_linear_args &args)
{
    return suits_hopper(self, args) &&
           (keeps_sums_whole(self, args) || ls_epilogue_gates(args.epilogue));
}

} // namespace

ls_status activate(card &self, const ls_linear_args &args, const void *from, ls_error *err)
{
    const int width = result_width(args), threads = 256, count = width % 8 == 0 ? 8 : 1;
    return with_type(self, [&]<class T>(T) {
        return launch(self, err, count == 8 ? activate_rows<T, 8> : activate_rows<T, 1>,
                      {dim3(args.rows, LS_CEIL_DIV(width, threads * count)), threads},
                      (const T *)from, width, args.epilogue, (T *)args.out);
    });
}

ls_status linear_plain(card &self, const ls_linear_args &args, int pitch, ls_error *err)
{
    if (self.deterministic && !self.general_only)
        return linear_tiles(self, args, pitch, err);
    if (self.general_only || args.weight.inputs == 0)
        return linear_general(self, args, pitch, err);
    bool ran = false;
    LS_TRY(linear_floats(self, args, pitch, &ran, err));
    if (!ran && (self.dtype != LS_BF16 || has_mma<__nv_bfloat16>(self.generation)))
        LS_TRY(linear_cublas(self, args, pitch, &ran, err));
    return ran ? LS_OK : linear_tiles(self, args, pitch, err);
}

ls_status map_array(const void *data, std::span<const extent> extents, CUtensorMap *out,
                    ls_error *err)
{
    /* Looked up, so that the plugin loads on a host without a driver; and not through the runtime,
     * whose ways to do that each fail on some pair of CUDA 12's toolkits and drivers. */
    static const auto encode = (decltype(&cuTensorMapEncodeTiled))dlsym(
        dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL), "cuTensorMapEncodeTiled");
    if (!encode)
        return ls_fail(err, LS_ERR_DEVICE,
                       "the driver lacks cuTensorMapEncodeTiled; upgrade it to 525 or later");
    cuuint64_t sizes[3], strides[3];
    cuuint32_t tile[3], steps[3] = {1, 1, 1};
    for (size_t i = 0; i < extents.size(); i++) {
        sizes[i] = extents[i].size;
        strides[i] = extents[i].stride_bytes;
        tile[i] = extents[i].tile;
    }
    CUresult code = encode(
        out, strides[0] == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16,
        extents.size(), const_cast<void *>(data), sizes, strides + 1, tile, steps,
        CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (code != CUDA_SUCCESS)
        return ls_fail(err, LS_ERR_DEVICE,
                       "the driver cannot map a matrix of %d by %d (error %d); use "
                       "--general-kernels and report it",
                       extents[1].size, extents[0].size, (int)code);
    return LS_OK;
}

ls_status map_matrix(const void *data, int rows, int columns, int tile_rows, CUtensorMap *out,
                     ls_error *err)
{
    const extent extents[] = {{columns, 2, TILE_INPUTS}, {rows, 2 * columns, tile_rows}};
    return map_array(data, extents, out, err);
}

ls_status linear_dense(card &self, const ls_linear_args &args, ls_error *err)
{
    const bool gated = ls_epilogue_gates(args.epilogue);
    if (streams(self, args))
        return linear_stream(self, args, err);
    if (takes_tiles(self, args))
        return linear_tiles_hopper(self, args, choose_tiling(self, args), err);
    if (!activates(args.epilogue))
        return linear_plain(self, args, args.weight.outputs, err);
    ls_linear_args plain = args;
    plain.epilogue = LS_EPILOGUE_NONE;
    plain.out = gated ? args.scratch : args.out;
    LS_TRY(linear_plain(self, plain, args.weight.outputs, err));
    return activate(self, args, plain.out, err);
}

ls_status linear(card &self, const ls_linear_args &args, ls_error *err)
{
    if (args.rows == 0 || args.weight.outputs == 0)
        return LS_OK;
    if (args.rounding != LS_ROUNDING_NONE)
        return linear_fp8(self, args, err);
    return args.weight.layout == LS_LAYOUT_DENSE ? linear_dense(self, args, err)
                                                 : linear_stacked(self, args, nullptr, err);
}

ls_status linear_settling(card &self, const ls_linear_args &args, settling *how, ls_error *err)
{
    /* A product of more rows leaves no room beside it. */
    const bool settles = args.rows > 0 && args.rows <= SETTLING_ROWS_MAX &&
                         args.weight.outputs > 0 && args.weight.layout == LS_LAYOUT_DENSE &&
                         (streams(self, args) || takes_tiles(self, args));
    *how = settles ? settling::tight : settling::none;
    if (!settles)
        return linear(self, args, err);
    /* Streaming blocks fill their multiprocessors, so tiles take their place where they can. */
    const bool crowded = args.rows >= ROOMY_ROWS_MIN && args.epilogue != LS_EPILOGUE_FLOAT;
    if (streams(self, args) && !(crowded && keeps_sums_whole(self, args)))
        return linear_stream_settling(self, args, err);
    tiling chosen = choose_tiling(self, args);
    chosen.settles = true;
    if (crowded) {
        chosen.ring_bytes = ROOMY_RING_BYTES;
        *how = settling::roomy;
    }
    return linear_tiles_hopper(self, args, chosen, err);
}

} // namespace ls
