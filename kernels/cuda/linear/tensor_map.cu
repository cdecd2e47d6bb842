/* kernels/cuda/linear/tensor_map.cu: describes arrays to Hopper's copy engine. */
#include <dlfcn.h>

#include "kernels/cuda/linear/linear.cuh"

namespace ls
{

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

} // namespace ls
