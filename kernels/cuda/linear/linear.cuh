/* kernels/cuda/linear/linear.cuh: the ways to run ls_linear_args, among which linear.cu chooses. */
#pragma once
#include <cuda.h>

#include <span>

#include "kernels/cuda/linear/products.cuh"

namespace ls
{

/* Hopper. It needs inputs % 8 == 0 and a result whose width is a multiple of 8. */
constexpr int STREAM_ROWS_MAX = 64;
ls_status linear_stream(card &self, const ls_linear_args &args, ls_error *err);
/* Whether that would split its sums among blocks. */
bool stream_splits(const card &self, const ls_linear_args &args);

/* Hopper; where ls_suits_rounding(). */
ls_status linear_fp8(card &self, const ls_linear_args &args, ls_error *err);

/* Any dense weight. */
ls_status linear_dense(card &self, const ls_linear_args &args, ls_error *err);

/* Without an activation, into rows that are `pitch` elements apart. cuBLASLt may have no kernel,
 * and then clears *ran; so does linear_floats, for all but a few rows without tensor cores. */
ls_status linear_plain(card &self, const ls_linear_args &args, int pitch, ls_error *err);
ls_status linear_cublas(card &self, const ls_linear_args &args, int pitch, bool *ran,
                        ls_error *err);
ls_status linear_floats(card &self, const ls_linear_args &args, int pitch, bool *ran,
                        ls_error *err);
ls_status linear_general(card &self, const ls_linear_args &args, int pitch, ls_error *err);

/* Applies the epilogue's activation, as a kernel of its own, to outputs that are in `from`. */
ls_status activate(card &self, const ls_linear_args &args, const void *from, ls_error *err);

/* Describes an array to the copy engine, which swizzles its tiles. Dimensions go from the
 * innermost, whose stride is an element's size: 1 or 2. */
struct extent {
    int size, stride_bytes, tile;
};
ls_status map_array(const void *data, std::span<const extent> extents, CUtensorMap *out,
                    ls_error *err);

/* A 16-bit matrix, in swizzled tiles of TILE_INPUTS columns. */
constexpr int TILE_INPUTS = 64;
constexpr int TILE_ROW_BYTES = 2 * TILE_INPUTS;
ls_status map_matrix(const void *data, int rows, int columns, int tile_rows, CUtensorMap *out,
                     ls_error *err);

__host__ __device__ inline int result_width(const ls_linear_args &args)
{
    return args.weight.outputs / (ls_epilogue_gates(args.epilogue) ? 2 : 1);
}

/* Adds the bias to a sum of linear_plain(), and stores it. */
template <class T>
__device__ inline void write_plain(const ls_linear_args &args, int pitch, int row, int output,
                                   float sum)
{
    sum += args.bias ? float(((const T *)args.bias)[output]) : 0.0f;
    if (args.epilogue == LS_EPILOGUE_FLOAT)
        ((float *)args.out)[(size_t)row * pitch + output] = sum;
    else
        ((T *)args.out)[(size_t)row * pitch + output] = T(sum);
}

/* Under --deterministic a sum is rounded before its activation, as if that were a kernel of its
 * own, so that it does not matter whether it is. */
template <class T> __device__ inline float rounded_if(bool rounds, float sum)
{
    return rounds ? float(T(sum)) : sum;
}

/* Into how many parts to cut each tile's inputs, for kernels of which two blocks fit a
 * multiprocessor. Clusters are placed unevenly, the more so while the kernel ahead still runs, and
 * on the H100 about 1.4 blocks for each multiprocessor did better than either 1 or 2. */
inline int parts_to_fill(const card &self, int tiles)
{
    return LS_CEIL_DIV(self.properties.multiProcessorCount * 27 / 20, tiles);
}

/* SiLU and GELU are both x * sigmoid(x * (a + b * x^2)). */
struct activation {
    float a, b;

    __device__ explicit activation(ls_epilogue epilogue)
        : a(epilogue == LS_EPILOGUE_SILU_GATE ? 1 : 1.59576912f),
          b(epilogue == LS_EPILOGUE_SILU_GATE ? 0 : 0.0713548163f)
    {
    }

    __device__ float operator()(float x) const
    {
        return __fdividef(x, 1 + __expf(-x * (a + b * x * x)));
    }
};

} // namespace ls
