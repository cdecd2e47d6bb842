/* kernels/cuda/linear/activate.cu: the activation of a product whose kernel has none.
 * Mapping: a thread for each 8 results of a row, or for each one at an odd width. */
#include "kernels/cuda/linear/linear.cuh"
#include "kernels/cuda/primitives.cuh"

namespace ls
{
namespace
{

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

} // namespace ls
