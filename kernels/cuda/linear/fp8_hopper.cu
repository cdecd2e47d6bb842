/* kernels/cuda/linear/fp8_hopper.cu
 * out = epilogue(in * weight^T + bias) with both factors in E4M3, at twice the 16-bit rate.
 * Mapping: persistent pairs of blocks. A block's tile is 128 outputs, or 64 of each half of a gate,
 * by up to 256 rows. A pair shares its rows: each block copies half of them to both.
 * Roles: one thread copies tiles into a ring; two warpgroups take turns to move packed weights into
 * registers as they are, and to multiply.
 * Numerics: the tensor cores keep about 14 bits of each FP8 sum; scales and the rest are fp32. */
#include <algorithm>

#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/linear/linear.cuh"
#include "kernels/cuda/linear/rounded_row.cuh"

namespace ls
{
namespace
{

constexpr int PAIR = 2, BAND = 8;
constexpr int MULTIPLIERS = 2 * WARPGROUP, THREADS = MULTIPLIERS + WARPGROUP;
constexpr int LINE = 128; /* Bytes that swizzle together; a stage's inputs. */
constexpr int PANEL = 64; /* Outputs that are copied at once, in or out. */
constexpr int TILE_BYTES = LS_TILE_OUTPUTS * LINE; /* Of one packed tile in a stage. */
constexpr int BOX_ROWS = 32, BOXES = 8;            /* Results leave in boxes of a panel's width. */

template <int ROWS> struct workspace {
    static constexpr int STAGES = 192 * 1024 / ((2 * PANEL + ROWS) * LINE);
    struct {
        char weights[2][PANEL * LINE];
        char rows[PAIR][ROWS / PAIR * LINE];
    } ring[STAGES];
    char boxes[BOXES][BOX_ROWS * LINE];
    float row_scales[MULTIPLIERS];
    barrier full[STAGES], empty[STAGES];
};

struct fp8_job {
    CUtensorMap rows;
    struct {
        CUtensorMap codes, results;
        const char *scales;
        int tile_bytes, outputs;
        int first_output, first_column; /* A column is a block's share of the outputs. */
        ls_dtype dtype;
    } matrices[LS_STACK_MAX];
    int columns;
    const char *row_scales;
    int row_pitch, row_count, inputs;
    const void *bias;
    ls_epilogue epilogue;
};

struct tile {
    int first_row;
    int matrices[2], first_outputs[2]; /* Of each panel. */
};

/* Pairs go down a band of rows, and then across, so that what they read at one time stays in L2.
 * A column past the last reads zeros and writes nothing. */
template <int ROWS, class Work> __device__ void each_tile(const fp8_job &job, Work work)
{
    const int down = LS_CEIL_DIV(job.row_count, ROWS), across = LS_CEIL_DIV(job.columns, PAIR);
    for (int i = blockIdx.x / PAIR; i < down * across; i += gridDim.x / PAIR) {
        const int top = i / (BAND * across) * BAND, within = i - top * across;
        const int height = min(BAND, down - top), first_row = (top + within % height) * ROWS;
        const int column = within / height * PAIR + blockIdx.x % PAIR;
        const int index =
            (column >= job.matrices[1].first_column) + (column >= job.matrices[2].first_column);
        const int first = (column - job.matrices[index].first_column) * 2 * PANEL;
        work(ls_epilogue_gates(job.epilogue)
                 ? tile{first_row, {0, 1}, {column * PANEL, column * PANEL}}
                 : tile{first_row, {index, index}, {first, first + PANEL}});
    }
}

template <int ROWS> __device__ void copy_tiles(const fp8_job &job, workspace<ROWS> &shared)
{
    constexpr int STAGES = workspace<ROWS>::STAGES;
    const int member = blockIdx.x % PAIR;
    cursor at;
    each_tile<ROWS>(job, [&](const tile &it) {
        for (int input = 0; input < job.inputs; input += LINE, at.advance(STAGES)) {
            auto &stage = shared.ring[at.stage];
            barrier &full = shared.full[at.stage];
            shared.empty[at.stage].wait(at.phase - 1);
            full.arrive_expecting(sizeof stage);
#pragma unroll
            for (int panel = 0; panel < 2; panel++)
                copy_slab(stage.weights[panel], job.matrices[it.matrices[panel]].codes,
                          it.first_outputs[panel] / LS_TILE_OUTPUTS, input * LS_TILE_OUTPUTS / LINE,
                          full);
            copy_tile_to_pair(stage.rows[member], job.rows, it.first_row + member * ROWS / PAIR,
                              input, full);
        }
    });
    /* The other block must not arrive at barriers that are gone. */
    for (int i = 0; i < STAGES; i++, at.advance(STAGES))
        shared.empty[at.stage].wait(at.phase - 1);
}

/* One of the two outputs that a thread sums: neighbours by eight, or a gate's two factors. */
struct own_output {
    int panel, index;
    float scale, bias;

    __device__ own_output(bool gated, int lower)
    {
        const int warp = threadIdx.x / WARP;
        panel = gated ? lower : warp / 4;
        index = (gated ? warp : warp % 4 * 2 + lower) * 8 + threadIdx.x % WARP / 4;
    }

    /* Where this lane's first word of codes is in a stage. */
    __device__ int place() const
    {
        const int row = index % LS_TILE_OUTPUTS, line = threadIdx.x & 2;
        return panel * PANEL * LINE + index / LS_TILE_OUTPUTS * TILE_BYTES + line * LINE +
               ((threadIdx.x % 2 * 4 + row / 4) ^ line) * 16 + row % 4 * 4;
    }

    template <class T> __device__ void look_up(const fp8_job &job, const tile &it)
    {
        const auto &matrix = job.matrices[panel ? it.matrices[1] : it.matrices[0]];
        const int output =
            min((panel ? it.first_outputs[1] : it.first_outputs[0]) + index, matrix.outputs - 1);
        scale =
            ls_dtype_read(matrix.scales + (size_t)(output / LS_TILE_OUTPUTS) * matrix.tile_bytes,
                          matrix.dtype, output % LS_TILE_OUTPUTS);
        bias = job.bias ? float(((const T *)job.bias)[matrix.first_output + output]) : 0;
    }
};

/* Turns the sums into rows of results in boxes, which the copy engine takes away. */
template <class T, int ROWS, bool GATED>
__device__ void write_rows(const fp8_job &job, const tile &it, const own_output (&own)[2],
                           const float (&sums)[ROWS / 2], workspace<ROWS> &shared)
{
    constexpr int PANELS = GATED ? 1 : 2, ROUND_ROWS = BOXES / PANELS * BOX_ROWS;
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const activation f(job.epilogue);
#pragma unroll
    for (int top = 0; top < ROWS; top += ROUND_ROWS) {
        if (threadIdx.x < BOXES)
            stores_wait_read();
        named_sync(1, MULTIPLIERS);
#pragma unroll
        for (int first = top; first < LS_MIN(top + ROUND_ROWS, ROWS); first += BOX_ROWS) {
            uint32_t pairs[PANELS][4];
#pragma unroll
            for (int j = 0; j < 4; j++) {
                const float2 scales = (float2 &)shared.row_scales[first + j * 8 + lane % 4 * 2];
                float v[4];
#pragma unroll
                for (int i = 0; i < 4; i++)
                    v[i] = sums[first / 2 + j * 4 + i] * (i % 2 ? scales.y : scales.x) *
                               own[i / 2].scale +
                           own[i / 2].bias;
                if constexpr (GATED) {
                    pairs[0][j] = pack_pair<T>(f(v[0]) * v[2], f(v[1]) * v[3]);
                } else {
                    pairs[0][j] = pack_pair<T>(v[0], v[1]);
                    pairs[1][j] = pack_pair<T>(v[2], v[3]);
                }
            }
            char *box = shared.boxes[(first - top) / BOX_ROWS * PANELS + (GATED ? 0 : warp / 4)];
#pragma unroll
            for (int lower = 0; lower < PANELS; lower++)
                store_matrices_transposed(
                    box + lane * LINE + (own[lower].index / 8 ^ lane % 8) * 16, pairs[lower]);
        }
        publish_shared();
        named_sync(1, MULTIPLIERS);
        const int first = top + threadIdx.x / PANELS * BOX_ROWS;
        const int output = it.first_outputs[0] + threadIdx.x % PANELS * PANEL;
        const auto &matrix = job.matrices[it.matrices[0]];
        if (threadIdx.x < BOXES && first < ROWS && it.first_row + first < job.row_count &&
            output < matrix.outputs)
            store_tile(matrix.results, it.first_row + first, output * sizeof(T),
                       shared.boxes[threadIdx.x]);
    }
}

template <class T, int ROWS> __device__ void multiply(const fp8_job &job, workspace<ROWS> &shared)
{
    const bool gated = ls_epilogue_gates(job.epilogue);
    own_output own[2] = {{gated, 0}, {gated, 1}};
    const int places[2] = {own[0].place(), own[1].place()};
    float sums[ROWS / 2] = {};
    cursor at;
    each_tile<ROWS>(job, [&](const tile &it) {
        own[0].look_up<T>(job, it);
        own[1].look_up<T>(job, it);
        const size_t row = min(it.first_row + (int)threadIdx.x, job.row_count - 1);
        const float row_scale = *(const float *)(job.row_scales + row * job.row_pitch);
        for (int input = 0; input < job.inputs;
             input += LINE, at.advance(workspace<ROWS>::STAGES)) {
            const auto &stage = shared.ring[at.stage];
            const uint64_t rows = operand(stage.rows);
            uint32_t codes[LINE / LS_UNIT_INPUTS * 4];
            shared.full[at.stage].wait(at.phase);
#pragma unroll
            for (int i = 0; i < (int)LS_COUNT(codes); i++) {
                const int line = i / 4 * 4 + i % 4 / 2;
                codes[i] = *(const uint32_t *)((const char *)stage.weights + line * LINE +
                                               (places[i % 2] ^ line % 8 * 16));
            }
            pin(codes);
            pin(sums);
            products_begin();
#pragma unroll
            for (int bytes = 0; bytes < LINE; bytes += LS_UNIT_INPUTS)
                byte_product(sums, codes + bytes / 8, operand_after(rows, bytes),
                             input > 0 || bytes > 0);
            products_commit();
            products_wait<0>();
            pin(sums);
            if (threadIdx.x % WARP < PAIR)
                shared.empty[at.stage].arrive_at(threadIdx.x % WARP);
        }
        shared.row_scales[threadIdx.x] = row_scale;
        if (gated)
            write_rows<T, ROWS, true>(job, it, own, sums, shared);
        else
            write_rows<T, ROWS, false>(job, it, own, sums, shared);
    });
    if (threadIdx.x < BOXES)
        stores_wait_read();
}

template <class T, int ROWS>
__global__ __launch_bounds__(THREADS, 1) void fp8_product(const __grid_constant__ fp8_job job)
{
    extern __shared__ char memory[];
    auto &shared = *(workspace<ROWS> *)swizzle_aligned(memory);
    admit_next();
    if (threadIdx.x < workspace<ROWS>::STAGES) {
        shared.full[threadIdx.x].init(1);
        shared.empty[threadIdx.x].init(PAIR * MULTIPLIERS / WARP);
        publish_shared();
    }
    cluster_sync();
    await_inputs();
    if (__shfl_sync(ALL_LANES, threadIdx.x / WARP, 0) >= MULTIPLIERS / WARP) {
        shed_registers<40>();
        if (threadIdx.x == MULTIPLIERS)
            copy_tiles(job, shared);
    } else {
        take_registers<232>();
        multiply<T>(job, shared);
    }
}

/* A block for each row, which it reads twice. */
template <class T> __global__ void round_rows(const eight<T> *in, int width, char *out, int pitch)
{
    admit_next();
    await_inputs();
    in += (size_t)blockIdx.x * (width / 8);
    float magnitude = 0;
#pragma unroll 4
    for (int i = threadIdx.x; i < width / 8; i += blockDim.x)
        magnitude = greatest_magnitude(eight<T>(in[i]), magnitude);
    const rounded_row row(out + (size_t)blockIdx.x * pitch, width, magnitude);
#pragma unroll 4
    for (int i = threadIdx.x; i < width / 8; i += blockDim.x)
        row.write(i, eight<T>(in[i]));
}

ls_status describe_weights(const ls_linear_args &args, fp8_job &job, ls_error *err)
{
    const bool gated = ls_epilogue_gates(args.epilogue);
    for (auto &unused : job.matrices)
        unused.first_column = INT_MAX;
    for (int i = 0, first_output = 0; i < args.weight.stack_size; i++) {
        const ls_matrix &matrix = args.weight.matrices[i];
        auto &it = job.matrices[i];
        it.scales = (const char *)matrix.data + matrix.runs[0].records_at;
        it.tile_bytes = matrix.tile_bytes;
        it.outputs = matrix.outputs;
        it.first_output = first_output;
        it.dtype = matrix.dtype;
        const extent codes[] = {{LINE, 1, LINE},
                                {matrix.inputs * LS_TILE_OUTPUTS / LINE, LINE, TILE_BYTES / LINE},
                                {LS_CEIL_DIV(matrix.outputs, LS_TILE_OUTPUTS), matrix.tile_bytes,
                                 PANEL / LS_TILE_OUTPUTS}};
        LS_TRY(map_array(matrix.data, codes, &it.codes, err));
        if (!gated || i == 0) {
            const extent results[] = {{2 * matrix.outputs, 1, LINE},
                                      {args.rows, 2 * result_width(args), BOX_ROWS}};
            LS_TRY(map_array((uint16_t *)args.out + first_output, results, &it.results, err));
            it.first_column = job.columns;
            job.columns += LS_CEIL_DIV(matrix.outputs, (gated ? 1 : 2) * PANEL);
        }
        first_output += matrix.outputs;
    }
    return LS_OK;
}

int tile_count(const fp8_job &job, int rows)
{
    return LS_CEIL_DIV(job.row_count, rows) * LS_CEIL_DIV(job.columns, PAIR);
}

template <class T, int ROWS> ls_status run(card &self, fp8_job &job, ls_error *err)
{
    const extent rows[] = {{job.inputs, 1, LINE}, {job.row_count, job.row_pitch, ROWS / PAIR}};
    LS_TRY(map_array(job.row_scales - job.inputs, rows, &job.rows, err));
    unsigned pairs = std::min(tile_count(job, ROWS), self.properties.multiProcessorCount / PAIR);
    return launch(self, err, fp8_product<T, ROWS>,
                  {pairs * PAIR, THREADS, sizeof(workspace<ROWS>) + SWIZZLE_BYTES, PAIR}, job);
}

/* The height whose waves end soonest. A low tile takes longer than its share of a high one, since
 * it reads as many weights. */
int best_height(const card &self, const fp8_job &job)
{
    auto time = [&](int rows) {
        const int pairs = self.properties.multiProcessorCount / PAIR;
        return LS_CEIL_DIV(tile_count(job, rows), pairs) * (rows + 64);
    };
    return std::ranges::min({256, 192, 160, 128}, {}, time);
}

} // namespace

ls_status linear_fp8(card &self, const ls_linear_args &args, ls_error *err)
{
    const int inputs = args.weight.inputs;
    const bool rounded = args.rounding == LS_ROUNDING_DONE;
    fp8_job job = {.row_scales = (const char *)(rounded ? args.in : args.scratch) + inputs,
                   .row_pitch = rounded ? 2 * inputs : ls_rounded_pitch(inputs),
                   .row_count = args.rows,
                   .inputs = inputs,
                   .bias = args.bias,
                   .epilogue = args.epilogue};
    LS_TRY(describe_weights(args, job, err));
    return with_type(self, [&]<class T>(T) {
        const int threads = std::min(LS_ROUND_UP(inputs / 32, WARP), 1024);
        if (!rounded)
            LS_TRY(launch(self, err, round_rows<T>, {(unsigned)args.rows, threads},
                          (const eight<T> *)args.in, inputs, (char *)args.scratch, job.row_pitch));
        const int height = best_height(self, job);
        auto chosen = height == 128   ? run<T, 128>
                      : height == 160 ? run<T, 160>
                      : height == 192 ? run<T, 192>
                                      : run<T, 256>;
        return chosen(self, job, err);
    });
}

} // namespace ls
