/* kernels/cuda/linear/cublas.cu: products by cuBLASLt, with its choice of kernel kept by shape.
 * cuBLASLt is column-major, so it is asked for out^T = weight * in^T. */
#include <cublasLt.h>

#include <map>
#include <tuple>

#include "kernels/cuda/linear/linear.cuh"

namespace ls
{
namespace
{

constexpr size_t WORKSPACE_BYTES = 32 << 20; /* What NVIDIA advises for Hopper. */

struct product {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t weight, in, out;
    cublasLtMatmulAlgo_t algorithm;
    bool supported;
};

/* Rows, outputs, inputs, pitch, epilogue, and the alignments of out and of the bias (0: none). */
using product_key = std::tuple<int, int, int, int, ls_epilogue, uint32_t, uint32_t>;

uint32_t alignment_of(const void *pointer)
{
    return LS_MIN((uintptr_t)pointer & -(uintptr_t)pointer, 256);
}

ls_status cublas_status(cublasStatus_t code, const char *what, ls_error *err)
{
    if (code == CUBLAS_STATUS_SUCCESS)
        return LS_OK;
    LS_TRY(cuda_status(cudaGetLastError(), what, err));
    return ls_fail(
        err, LS_ERR_DEVICE,
        "cuBLASLt reported \"%s\" in %.*s; run lockstep doctor, or use --general-kernels",
        cublasLtGetStatusString(code), (int)strcspn(what, "("), what);
}
#define LS_CUBLAS(call) LS_TRY(cublas_status(call, #call, err))

template <class Value>
ls_status set(product &it, cublasLtMatmulDescAttributes_t name, Value value, ls_error *err)
{
    LS_CUBLAS(cublasLtMatmulDescSetAttribute(&it.operation, name, &value, sizeof value));
    return LS_OK;
}

template <class Value>
ls_status prefer(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t name,
                 Value value, ls_error *err)
{
    LS_CUBLAS(cublasLtMatmulPreferenceSetAttribute(preference, name, &value, sizeof value));
    return LS_OK;
}

} // namespace

struct cublas_state {
    cublasLtHandle_t handle;
    char *workspace;
    std::map<product_key, product> products; /* At most a model's shapes times step_tokens. */
};

namespace
{

ls_status describe_product(const card &self, const ls_linear_args &args, int pitch, product &it,
                           ls_error *err)
{
    cudaDataType_t type = self.dtype == LS_BF16 ? CUDA_R_16BF : CUDA_R_16F;
    cudaDataType_t out_type = args.epilogue == LS_EPILOGUE_FLOAT ? CUDA_R_32F : type;
    int inputs = args.weight.inputs, outputs = args.weight.outputs;
    LS_CUBLAS(cublasLtMatmulDescInit(&it.operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    LS_CUBLAS(cublasLtMatrixLayoutInit(&it.weight, type, inputs, outputs, inputs));
    LS_CUBLAS(cublasLtMatrixLayoutInit(&it.in, type, inputs, args.rows, inputs));
    LS_CUBLAS(cublasLtMatrixLayoutInit(&it.out, out_type, outputs, args.rows, pitch));
    LS_TRY(set(it, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T, err));
    if (args.bias) {
        LS_TRY(set(it, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS, err));
        LS_TRY(set(it, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, type, err));
        LS_TRY(set(it, CUBLASLT_MATMUL_DESC_BIAS_POINTER, args.bias, err));
    }
    return LS_OK;
}

ls_status choose_algorithm(const card &self, uint32_t alignment, product &it, ls_error *err)
{
    cublasLtMatmulPreferenceOpaque_t preference;
    LS_CUBLAS(cublasLtMatmulPreferenceInit(&preference));
    LS_TRY(prefer(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, WORKSPACE_BYTES, err));
    LS_TRY(prefer(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment, err));
    LS_TRY(prefer(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment, err));
    /* The other schemes round partial sums to 16 bits. */
    LS_TRY(prefer(&preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                  (uint32_t)CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, err));
    cublasLtMatmulHeuristicResult_t best = {};
    int found = 0;
    cublasStatus_t code =
        cublasLtMatmulAlgoGetHeuristic(self.cublas->handle, &it.operation, &it.weight, &it.in,
                                       &it.out, &it.out, &preference, 1, &best, &found);
    it.supported = code == CUBLAS_STATUS_SUCCESS && found > 0;
    it.algorithm = best.algo;
    bool no_kernel = code == CUBLAS_STATUS_NOT_SUPPORTED || code == CUBLAS_STATUS_INVALID_VALUE ||
                     code == CUBLAS_STATUS_ARCH_MISMATCH;
    return no_kernel ? LS_OK : cublas_status(code, "choosing a kernel", err);
}

} // namespace

ls_status cublas_open(card &self, ls_error *err)
{
    self.cublas = new cublas_state{};
    LS_CUBLAS(cublasLtCreate(&self.cublas->handle));
    return reserve(self, WORKSPACE_BYTES, &self.cublas->workspace, err);
}

void cublas_close(card &self)
{
    if (self.cublas && self.cublas->handle)
        cublasLtDestroy(self.cublas->handle);
    delete self.cublas;
}

ls_status linear_cublas(card &self, const ls_linear_args &args, int pitch, bool *ran, ls_error *err)
{
    cublas_state &state = *self.cublas;
    auto [place, fresh] = state.products.try_emplace(
        {args.rows, args.weight.outputs, args.weight.inputs, pitch, args.epilogue,
         alignment_of(args.out), alignment_of(args.bias)});
    product &it = place->second;
    if (fresh) {
        LS_TRY(describe_product(self, args, pitch, it, err));
        LS_TRY(choose_algorithm(self, alignment_of(args.out), it, err));
    }
    *ran = it.supported;
    if (!it.supported)
        return LS_OK;
    if (args.bias)
        LS_TRY(set(it, CUBLASLT_MATMUL_DESC_BIAS_POINTER, args.bias, err));
    const float one = 1, zero = 0;
    LS_CUBLAS(cublasLtMatmul(state.handle, &it.operation, &one, args.weight.data, &it.weight,
                             args.in, &it.in, &zero, args.out, &it.out, args.out, &it.out,
                             &it.algorithm, state.workspace, WORKSPACE_BYTES, self.stream));
    return LS_OK;
}

} // namespace ls
