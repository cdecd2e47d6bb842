/* Entry points for ctypes into ExLlamaV2's kernels. Every number comes as a double. */
#define array_q_to_fp16_kv_cuda(...)
#define array_fp16_to_q_kv_cuda(...)

#include "pack_tensor.cu"
#include "q_matrix.cu"
#include "quantize.cu"

struct matrix {
    void *data;
    int rows, columns;

    template <typename T> operator T *() const
    {
        return static_cast<T *>(data);
    }
};

extern "C" {

void pack_rows_4(matrix in, matrix out)
{
    pack_rows_4_cuda(0, in, out, in.rows, in.columns);
}

void pack_columns(matrix in, matrix out, double bits)
{
    pack_columns_cuda(0, in, out, in.rows, out.rows, in.columns, bits);
}

void quantize_err(matrix in, matrix out, matrix scales, double zero, double top, double norm,
                  double least, double most, double steps)
{
    quantize_err_cuda(0, in, out, scales, in.rows, in.columns, zero, top, norm, least, most, steps);
}

void quantize_range_inplace(matrix weights, matrix scales, matrix codes, double zero, double top,
                            double first, double end)
{
    for (int row = first; row < end; row++)
        quantize_rtn_cuda(0, weights, scales, codes, row, weights.rows, weights.columns, zero, top);
}

void reconstruct(matrix codes, matrix order, matrix roots, matrix factors, matrix groups,
                 matrix places, matrix out)
{
    QMatrix(0, 0, out.rows, out.columns, roots.rows, codes, order, nullptr, roots, factors, groups,
            places, nullptr, nullptr, nullptr, nullptr, nullptr, 0)
        .reconstruct(0, out);
}
}
