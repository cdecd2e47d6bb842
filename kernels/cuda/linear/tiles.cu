/* kernels/cuda/linear/tiles.cu
 * out = in * weight^T + bias on mma.sync, for any size and alignment, without splitting a sum.
 * Mapping: a block for each tile. Few rows get narrow and deep tiles, to fill the card.
 * Numerics: one fp32 sum in the order of the inputs, so a row's bits do not depend on the tiling.
 */
#include "kernels/cuda/ampere.cuh"
#include "kernels/cuda/linear/tiling.cuh"

namespace ls
{
namespace
{

constexpr int BAND = 8; /* Tiles of rows that go across together, so that they stay in L2. */

template <int WARPS_DOWN, int WARPS_ACROSS, int WARP_ROWS_, int WARP_OUTPUTS_, int INPUTS_>
struct tile_shape {
    static constexpr int ACROSS = WARPS_ACROSS, THREADS = WARPS_DOWN * WARPS_ACROSS * WARP;
    static constexpr int WARP_ROWS = WARP_ROWS_, WARP_OUTPUTS = WARP_OUTPUTS_, INPUTS = INPUTS_;
    static constexpr int ROWS = WARPS_DOWN * WARP_ROWS, OUTPUTS = WARPS_ACROSS * WARP_OUTPUTS;
    static constexpr int CHUNKS = INPUTS / 8, STAGE_CHUNKS = (ROWS + OUTPUTS) * CHUNKS;

    static __host__ __device__ constexpr int stages(int generation = GENERATION)
    {
        /* Small cards have 99 KB. */
        return copies_ahead(generation) ? (96 << 10) / (16 * STAGE_CHUNKS) : 1;
    }

    /* Eight neighbouring lines have a chunk in different banks. */
    static __device__ int place(unsigned line, unsigned chunk)
    {
        return line * CHUNKS + (chunk ^ line % 8);
    }
};

/* A thread's chunks of a tile of a matrix. Lines past its end repeat the last. */
template <class Shape, int LINES> struct tile_source {
    static constexpr int APART = Shape::THREADS / Shape::CHUNKS, COUNT = LINES / APART;
    const uint16_t *lines[COUNT];
    int inputs;
    bool aligned;

    __device__ tile_source(const void *matrix, int line_count, int inputs_, int first_line)
        : inputs(inputs_), aligned(((uintptr_t)matrix | 2 * inputs) % 16 == 0)
    {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const size_t line = min(first_line + own_line(i), line_count - 1);
            lines[i] = (const uint16_t *)matrix + line * inputs;
        }
    }

    static __device__ int own_line(int i)
    {
        return threadIdx.x / Shape::CHUNKS + i * APART;
    }

    /* Starts to copy them. Inputs past the last become zeros. */
    __device__ void fetch(uint4 *to, int first_input) const
    {
        const int chunk = threadIdx.x % Shape::CHUNKS, input = first_input + chunk * 8;
        if (aligned) {
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                copy_chunk(to + Shape::place(own_line(i), chunk), lines[i] + min(input, inputs - 8),
                           input < inputs);
            return;
        }
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            packed<uint16_t, 8> eight;
#pragma unroll
            for (int e = 0; e < 8; e++)
                eight.at[e] = input + e < inputs ? lines[i][input + e] : 0;
            *(packed<uint16_t, 8> *)(to + Shape::place(own_line(i), chunk)) = eight;
        }
    }
};

template <class T, class Shape>
__global__ __launch_bounds__(Shape::THREADS) void multiply(ls_linear_args args, int pitch)
{
    extern __shared__ __align__(128) uint4 ring[];
    constexpr int DOWN = Shape::WARP_ROWS / 16, ACROSS = Shape::WARP_OUTPUTS / 8;
    constexpr int STAGES = Shape::stages();
    const int inputs = args.weight.inputs, outputs = args.weight.outputs;
    const int across = LS_CEIL_DIV(outputs, Shape::OUTPUTS);
    const int top = blockIdx.x / (BAND * across) * BAND, within = blockIdx.x - top * across;
    const int height = min(BAND, (int)gridDim.x / across - top);
    const int first_row = (top + within % height) * Shape::ROWS;
    const int first_output = within / height * Shape::OUTPUTS;
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const int warp_row = warp / Shape::ACROSS * Shape::WARP_ROWS;
    const int warp_output = warp % Shape::ACROSS * Shape::WARP_OUTPUTS;
    const int steps = LS_CEIL_DIV(inputs, Shape::INPUTS);
    const tile_source<Shape, Shape::ROWS> row_source(args.in, args.rows, inputs, first_row);
    const tile_source<Shape, Shape::OUTPUTS> weight_source(args.weight.data, outputs, inputs,
                                                           first_output);
    await_inputs();

    float sums[DOWN][ACROSS][4] = {};
#pragma unroll 1
    for (int step = 1 - STAGES; step < steps; step++) {
        copies_wait<STAGES - 2>();
        __syncthreads(); /* This step's stage has arrived, and the last one's is free. */
        if (const int later = step + STAGES - 1; later < steps) {
            uint4 *to = ring + later % STAGES * Shape::STAGE_CHUNKS;
            row_source.fetch(to, later * Shape::INPUTS);
            weight_source.fetch(to + Shape::ROWS * Shape::CHUNKS, later * Shape::INPUTS);
        }
        copies_commit();
        if (STAGES == 1)
            __syncthreads();
        if (step < 0)
            continue;
        const uint4 *stage = ring + step % STAGES * Shape::STAGE_CHUNKS;
#pragma unroll
        for (int chunk = 0; chunk < Shape::CHUNKS; chunk += 4) {
            uint32_t weights[ACROSS][4];
#pragma unroll
            for (int n = 0; n < ACROSS; n++)
                load_matrices(weights[n],
                              stage + Shape::place(Shape::ROWS + warp_output + n * 8 + lane % 8,
                                                   chunk + lane / 8));
#pragma unroll
            for (int i = 0; i < 2 * DOWN; i++) {
                const int m = i % DOWN, half = i / DOWN * 2;
                uint32_t rows[4];
                load_matrices(rows, stage + Shape::place(warp_row + m * 16 + lane % 16,
                                                         chunk + half + lane / 16));
#pragma unroll
                for (int n = 0; n < ACROSS; n++)
                    mma<T>(sums[m][n], rows, weights[n] + half);
            }
        }
    }
#pragma unroll
    for (int i = 0; i < DOWN * ACROSS * 4; i++) {
        const int m = i / (ACROSS * 4), n = i / 4 % ACROSS;
        const int row = first_row + warp_row + m * 16 + lane / 4 + (i & 2) * 4;
        const int output = first_output + warp_output + n * 8 + lane % 4 * 2 + i % 2;
        if (row < args.rows && output < outputs)
            write_plain<T>(args, pitch, row, output, sums[m][n][i % 4]);
    }
}

template <class T, class Shape>
ls_status run(card &self, const ls_linear_args &args, int pitch, ls_error *err)
{
    const unsigned tiles =
        LS_CEIL_DIV(args.rows, Shape::ROWS) * LS_CEIL_DIV(args.weight.outputs, Shape::OUTPUTS);
    const size_t bytes = Shape::stages(self.generation) * Shape::STAGE_CHUNKS * sizeof(uint4);
    return launch(self, err, multiply<T, Shape>, {tiles, Shape::THREADS, bytes}, args, pitch);
}

} // namespace

ls_status linear_tiles(card &self, const ls_linear_args &args, int pitch, ls_error *err)
{
    const int large_tiles = LS_CEIL_DIV(args.rows, 128) * LS_CEIL_DIV(args.weight.outputs, 128);
    const bool fills = args.rows > 64 && 2 * large_tiles > self.properties.multiProcessorCount;
    return with_type(self, [&]<class T>(T) {
        auto chosen = fills            ? run<T, tile_shape<2, 4, 64, 32, 64>>
                      : args.rows > 16 ? run<T, tile_shape<2, 2, 32, 16, 128>>
                                       : run<T, tile_shape<1, 4, 16, 8, 256>>;
        return chosen(self, args, pitch, err);
    });
}

} // namespace ls
