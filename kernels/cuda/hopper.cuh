/* kernels/cuda/hopper.cuh: the copy engine, its barriers and warpgroup products. sm_90a only. */
#pragma once
#include <cuda.h>

#include "kernels/cuda/primitives.cuh"

namespace ls
{

constexpr int WARPGROUP = 4 * WARP;

/* The 128-byte swizzle repeats every eight rows, and tiles must start where it does. */
constexpr int SWIZZLE_BYTES = 1024;

__device__ inline char *swizzle_aligned(char *shared)
{
    return shared + (-shared_address(shared) & (SWIZZLE_BYTES - 1));
}

/* The same place in another block of the cluster. */
__device__ inline uint32_t peer_address(const void *shared, int block)
{
    uint32_t address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(address)
        : "r"(shared_address(shared)), "r"(block));
    return address;
}

/* True in one lane, once the whole warp has come. The compiler knows that it is only one. */
__device__ inline bool elected()
{
    uint32_t chosen;
    asm volatile("{\n.reg .pred it;\nelect.sync _|it, 0xFFFFFFFF;\nselp.b32 %0, 1, 0, it;\n}"
                 : "=r"(chosen)::"memory");
    return chosen;
}

/* Barriers 1 to 15, among some of a block's warps. */
__device__ inline void named_sync(int id, int threads)
{
    asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

__device__ inline void named_arrive(int id, int threads)
{
    asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/* Shows this thread's stores to shared memory, and new barriers, to copies and products. */
__device__ inline void publish_shared()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

template <int REGISTERS> __device__ inline void shed_registers()
{
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS> __device__ inline void take_registers()
{
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

/* A phase ends when all its arrivals and all its expected bytes have come. */
struct barrier {
    uint64_t bits;

    __device__ void init(int arrivals)
    {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                     "r"(arrivals)
                     : "memory");
    }

    __device__ void arrive()
    {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this))
                     : "memory");
    }

    __device__ void arrive_at(int block)
    {
        asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(peer_address(this, block))
                     : "memory");
    }

    __device__ void arrive_expecting(int bytes)
    {
        asm volatile(
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
            "r"(bytes)
            : "memory");
    }

    /* Arrives when this thread's copy_chunk() calls so far have landed. */
    __device__ void arrive_after_chunks()
    {
        asm volatile(
            "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(this))
            : "memory");
    }

    /* For the end of phase number `phase`. Phase -1 counts as ended. */
    __device__ void wait(int phase)
    {
        asm volatile("{\n.reg .pred ended;\n"
                     "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
                     "@!ended bra again;\n}" ::"r"(shared_address(this)),
                     "r"(phase & 1)
                     : "memory");
    }
};

/* A place in a ring of stages. */
struct cursor {
    int stage = 0, phase = 0;

    __device__ void advance(int stages)
    {
        if (++stage == stages) {
            stage = 0;
            phase++;
        }
    }
};

/* What L2 should do with a tile that was read: the encodings of createpolicy. */
enum class reuse : uint64_t {
    likely = 0x1000000000000000,
    never = 0x12F0000000000000,
};

__device__ inline void copy_bytes(void *to, const void *from, int bytes, barrier &full,
                                  reuse policy)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%0], [%1], %2, [%3], %4;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes), "r"(shared_address(&full)), "l"((uint64_t)policy)
                 : "memory");
}

/* To L2. Both are multiples of 16. */
__device__ inline void prefetch_bytes(const void *from, int bytes)
{
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

__device__ inline void prefetch_map(const CUtensorMap &map)
{
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/* What lies outside the matrix arrives as zeros, and counts towards the expected bytes. */
__device__ inline void copy_tile(void *to, const CUtensorMap &map, int row, int column,
                                 barrier &full, reuse policy)
{
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(to)),
                 "l"(&map), "r"(column), "r"(row), "r"(shared_address(&full)), "l"((uint64_t)policy)
                 : "memory");
}

/* To the same place, and the same barrier, in both blocks of a cluster of two. */
__device__ inline void copy_tile_to_pair(void *to, const CUtensorMap &map, int row, int column,
                                         barrier &full)
{
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(to)),
                 "l"(&map), "r"(column), "r"(row), "r"(shared_address(&full)), "h"((uint16_t)3)
                 : "memory");
}

/* From an array of three dimensions, whole in the innermost. */
__device__ inline void copy_slab(void *to, const CUtensorMap &map, int outer, int middle,
                                 barrier &full)
{
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(shared_address(to)),
                 "l"(&map), "r"(0), "r"(middle), "r"(outer), "r"(shared_address(&full))
                 : "memory");
}

/* What lies outside the matrix is left out. */
__device__ inline void store_tile(const CUtensorMap &map, int row, int column, const void *from)
{
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];\n"
                 "cp.async.bulk.commit_group;" ::"l"(&map),
                 "r"(column), "r"(row), "r"(shared_address(from))
                 : "memory");
}

/* Until this thread's store_tile() calls have left shared memory. */
__device__ inline void stores_wait_read()
{
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

/* Four 8 by 8 matrices in the layout of sums. Lane l names the place for column l % 8 of l / 8. */
__device__ inline void store_matrices_transposed(void *to, const uint32_t (&pairs)[4])
{
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     shared_address(to)),
                 "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                 : "memory");
}

/* Describes an operand made of swizzled atoms of 8 rows by 64 elements. Atoms lie group_bytes
 * apart down the rows; across them, which only a transposed operand needs, they are adjacent. */
__device__ inline uint64_t operand(const void *shared, int group_bytes = SWIZZLE_BYTES)
{
    return (shared_address(shared) & 0x3FFFF) >> 4 | uint64_t{SWIZZLE_BYTES >> 4} << 16 |
           (uint64_t)(group_bytes >> 4) << 32 | uint64_t{1} << 62;
}

__device__ inline uint64_t operand_after(uint64_t described, int bytes)
{
    return described + (bytes >> 4);
}

__device__ inline void products_begin()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void products_commit()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int LEFT> __device__ inline void products_wait()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(LEFT) : "memory");
}

/* Keeps the compiler from moving uses of sums across the start or the end of their products. */
template <int COUNT> __device__ inline void pin(float (&sums)[COUNT])
{
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        asm volatile("" : "+f"(sums[i])::"memory");
}

template <int COUNT> __device__ inline void pin(uint32_t (&pairs)[COUNT])
{
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        asm volatile("" : "+r"(pairs[i])::"memory");
}

/* Inline PTX wants every register of a product spelt out. */
#define LS_NAMES_4 "%0,%1,%2,%3"
#define LS_NAMES_8 LS_NAMES_4 ",%4,%5,%6,%7"
#define LS_NAMES_16 LS_NAMES_8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define LS_DECADE(tens)                                                                            \
    ",%" #tens "0,%" #tens "1,%" #tens "2,%" #tens "3,%" #tens "4,%" #tens "5,%" #tens "6,%" #tens \
    "7,%" #tens "8,%" #tens "9"
#define LS_NAMES_32 LS_NAMES_16 ",%16,%17,%18,%19" LS_DECADE(2) ",%30,%31"
#define LS_NAMES_64                                                                                \
    LS_NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39" LS_DECADE(4) LS_DECADE(5) ",%60,%61,%62,%63"
#define LS_NAMES_80 LS_NAMES_64 ",%64,%65,%66,%67,%68,%69" LS_DECADE(7)
#define LS_NAMES_96 LS_NAMES_80 LS_DECADE(8) ",%90,%91,%92,%93,%94,%95"
#define LS_NAMES_128                                                                               \
    LS_NAMES_96 ",%96,%97,%98,%99" LS_DECADE(10)                                                   \
        LS_DECADE(11) ",%120,%121,%122,%123,%124,%125,%126,%127"
#define LS_SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define LS_SUMS_8(i) LS_SUMS_4(i), LS_SUMS_4(i + 4)
#define LS_SUMS_16(i) LS_SUMS_8(i), LS_SUMS_8(i + 8)
#define LS_SUMS_32(i) LS_SUMS_16(i), LS_SUMS_16(i + 16)
#define LS_SUMS_64(i) LS_SUMS_32(i), LS_SUMS_32(i + 32)
#define LS_SUMS_80(i) LS_SUMS_64(i), LS_SUMS_16(i + 64)
#define LS_SUMS_96(i) LS_SUMS_64(i), LS_SUMS_32(i + 64)
#define LS_SUMS_128(i) LS_SUMS_64(i), LS_SUMS_64(i + 64)

#define LS_WGMMA_AS(type, depth, columns, count, adding, tail, ...)                                \
    asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, " adding ", 0;\n"                           \
                 "wgmma.mma_async.sync.aligned.m64n" #columns "k" #depth ".f32." type "." type     \
                 " {" LS_NAMES_##count "}, " tail ";\n}"                                           \
                 : LS_SUMS_##count(0)                                                              \
                 : __VA_ARGS__)
#define LS_WGMMA(...)                                                                              \
    if constexpr (is_bf16<T>)                                                                      \
        LS_WGMMA_AS("bf16", 16, __VA_ARGS__);                                                      \
    else                                                                                           \
        LS_WGMMA_AS("f16", 16, __VA_ARGS__)

/* sums[64, columns] = a[64, 16] * b[columns, 16]^T, plus sums if `add`. Each warp has 16 rows.
 * sums[i] is row lane / 4 + (i & 2) * 4 and column i / 4 * 8 + lane % 4 * 2 + i % 2. */
#define LS_PRODUCT(columns, count, a_name, b_name, add_name)                                       \
    template <class T>                                                                             \
    __device__ inline void product(float(&sums)[count], uint64_t a, uint64_t b, bool add)          \
    {                                                                                              \
        LS_WGMMA(columns, count, add_name, a_name ", " b_name ", add, 1, 1, 0, 0", "l"(a), "l"(b), \
                 "r"((int)add));                                                                   \
    }
LS_PRODUCT(8, 4, "%4", "%5", "%6")
LS_PRODUCT(16, 8, "%8", "%9", "%10")
LS_PRODUCT(32, 16, "%16", "%17", "%18")
LS_PRODUCT(64, 32, "%32", "%33", "%34")
LS_PRODUCT(128, 64, "%64", "%65", "%66")
LS_PRODUCT(256, 128, "%128", "%129", "%130")

/* sums[64, columns] += a[64, 16] * b[columns, 16]^T, or b[16, columns] if TRANSPOSED, with a in
 * four registers. */
#define LS_PRODUCT_FROM_REGISTERS(columns, count, names, transposed_name)                          \
    template <class T, bool TRANSPOSED>                                                            \
    __device__ inline void add_product(float(&sums)[count], const uint32_t *a, uint64_t b)         \
    {                                                                                              \
        LS_WGMMA(columns, count, "1", names ", add, 1, 1, " transposed_name, "r"(a[0]), "r"(a[1]), \
                 "r"(a[2]), "r"(a[3]), "l"(b), "n"((int)TRANSPOSED));                              \
    }
LS_PRODUCT_FROM_REGISTERS(8, 4, "{%4,%5,%6,%7}, %8", "%9")
LS_PRODUCT_FROM_REGISTERS(16, 8, "{%8,%9,%10,%11}, %12", "%13")
LS_PRODUCT_FROM_REGISTERS(32, 16, "{%16,%17,%18,%19}, %20", "%21")
LS_PRODUCT_FROM_REGISTERS(64, 32, "{%32,%33,%34,%35}, %36", "%37")
LS_PRODUCT_FROM_REGISTERS(128, 64, "{%64,%65,%66,%67}, %68", "%69")

/* sums[64, columns] = a[64, 32] * b[columns, 32]^T in E4M3, plus sums if `add`. */
#define LS_BYTE_PRODUCT(columns, count, names, add_name)                                           \
    __device__ inline void byte_product(float(&sums)[count], const uint32_t *a, uint64_t b,        \
                                        bool add)                                                  \
    {                                                                                              \
        LS_WGMMA_AS("e4m3", 32, columns, count, add_name, names ", add, 1, 1", "r"(a[0]),          \
                    "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"((int)add));                       \
    }
LS_BYTE_PRODUCT(128, 64, "{%64,%65,%66,%67}, %68", "%69")
LS_BYTE_PRODUCT(160, 80, "{%80,%81,%82,%83}, %84", "%85")
LS_BYTE_PRODUCT(192, 96, "{%96,%97,%98,%99}, %100", "%101")
LS_BYTE_PRODUCT(256, 128, "{%128,%129,%130,%131}, %132", "%133")

} // namespace ls
