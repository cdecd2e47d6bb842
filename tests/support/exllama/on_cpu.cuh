/* As much of CUDA as ExLlamaV2's packing and expanding kernels use, for a C++ compiler. */
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#define __global__ static
#define __device__
#define __forceinline__ inline
#define __shared__ static

/* ---- Launches ---- */

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z)
    {
    }
};

static dim3 blockIdx, blockDim, threadIdx;

/* These kernels have at most one barrier, and what precedes it can be done twice. So each thread of
 * a block runs up to it, and then each runs again, to the end. */
static bool waiting, released;

#define __syncthreads()                                                                            \
    if (!released && (waiting = true))                                                             \
    return

template <typename Kernel> static void run_block(Kernel kernel)
{
    for (threadIdx.y = 0; threadIdx.y < blockDim.y; threadIdx.y++)
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++)
            kernel();
}

template <typename Kernel> static void launch(dim3 grid, dim3 block, Kernel kernel)
{
    blockDim = block;
    for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++) {
        for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++) {
            waiting = released = false;
            run_block(kernel);
            if ((released = waiting))
                run_block(kernel);
        }
    }
}

/* ---- The runtime ---- */

typedef void *cudaStream_t;
enum cudaError_t {
    cudaSuccess
};

#define cudaSetDevice(device)
#define cudaDeviceSynchronize()
#define cudaGetLastError() cudaSuccess
#define cudaGetErrorString(code) ""
#define cudaMalloc(out, size) (*(void **)(out) = malloc(size), cudaSuccess)
#define cudaFree free
#define cudaMemcpy(to, from, size, ...) memcpy(to, from, size)
#define cudaMemcpyAsync cudaMemcpy

/* ---- Numbers ---- */

struct half {
    _Float16 value;

    half() = default;
    explicit half(float wide) : value(wide)
    {
    }
    operator float() const
    {
        return value;
    }
};

struct half2 {
    half x, y;
};

template <typename T> struct two {
    T x, y;
};

template <typename T> struct four {
    T x, y, z, w;
};

typedef two<uint32_t> uint2;
typedef four<uint32_t> uint4;
typedef four<int32_t> int4;
typedef four<float> float4;

using std::min;

#define __powf powf
#define __int2float_rn float
#define __half2float float
#define __float2half_rn half
#define __int2half_rn(a) half(float(a))
#define __low2half(a) (a).x
#define __high2half(a) (a).y
#define __halves2half2(a, b) (half2{a, b})
#define __half2half2(a) (half2{a, a})
#define __hsub(a, b) half(float(a) - float(b))
#define __hmul(a, b) half(float(a) * float(b))
#define __hadd2(a, b) (half2{half(float((a).x) + (b).x), half(float((a).y) + (b).y)})
#define __hmul2(a, b) (half2{__hmul((a).x, (b).x), __hmul((a).y, (b).y)})
#define __hfma2(a, b, c) (half2{half(fmaf((a).x, (b).x, (c).x)), half(fmaf((a).y, (b).y, (c).y))})
#define __funnelshift_rc(low, high, shift)                                                         \
    uint32_t((uint64_t(high) << 32 | (low)) >> min(shift, 32))
#define atomicAdd(to, value) (*(to) += (value))
