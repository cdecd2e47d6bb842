/* kernels/cuda/linear/few_hopper.cu
 * out = epilogue(in * weight^T + bias) for up to 16 rows, and 4-bit weights whose scales hold for
 * whole spans of 128 inputs. The tensor cores multiply the bare codes, and a span's sum is scaled.
 * Mapping: a block for each multiprocessor, with some tiles of a matrix or of both halves of a
 * gate; the two blocks of a cluster take turns at the spans. A block's warps form sets, which share
 * out its tiles, and a set's warps take turns at the spans. A warp keeps a span of the rows in
 * registers while it goes through its tiles. It fetches its own weights, the first before the
 * kernel ahead has ended.
 * Numerics: no weight is rounded; sums are fp32, in a fixed order. */
#include "kernels/cuda/linear/outlook.cuh"
#include "kernels/cuda/linear/row_span.cuh"

namespace ls
{
namespace
{

constexpr int WARPS = 16, THREADS = WARPS * WARP;
constexpr int SETS_MAX = 4, SET_TILES = 5;
constexpr int UNIT_BYTES = LS_TILE_OUTPUTS * LS_UNIT_INPUTS / 2;
constexpr int ROWS_MAX = 16, SLOTS = 8;
constexpr int OUTLOOK_BYTES = 13 << 20;
constexpr int PARTS_MAX = 2; /* Larger clusters leave multiprocessors unused. */
constexpr int MAIL_TILES = SETS_MAX * SET_TILES / 2;

/* One tile's span. */
struct alignas(16) slot {
    char codes[SPAN_UNITS * UNIT_BYTES];
    uint8_t record[80];
};

/* In the tensor cores' layout: a lane's two outputs by two of eight rows. */
template <int ROWS> using tile_sums = float4[ROWS / 8][WARP];

template <int ROWS> struct workspace {
    char rows[WARPS][SPAN / TILE_INPUTS][ROWS * TILE_ROW_BYTES]; /* A ring of spans. */
    union {
        slot ring[SLOTS];
        tile_sums<ROWS> sums[SET_TILES];
    } warps[WARPS];
    tile_sums<ROWS> mail[MAIL_TILES]; /* From the cluster's other blocks. */
    barrier full[WARPS], mailed;
    unsigned readers[WARPS];
};

/* What the kernel needs of an ls_matrix. */
struct source {
    const char *codes;
    int tiles, tile_bytes;
    int records_after, record_bytes; /* From the codes. */
    unsigned reciprocal;             /* Of the spans in a group, times 2^31. */
    ls_scaling scaling;
    ls_dtype dtype;

    __device__ unsigned record_at(int span) const
    {
        return records_after + __umulhi(2 * span + 1, reciprocal) * record_bytes;
    }
};

struct layout {
    CUtensorMap rows;
    source matrices[LS_STACK_MAX];
    int first_clusters[LS_STACK_MAX + 1]; /* For each matrix. */
    int spans, parts;
    unsigned parts_reciprocal; /* Times 2^31. */
    int tiles, set_tiles;      /* Of one matrix: in a block; in a set. */
    int set_warps;
    outlook next;
};

/* A warp's tiles, and its block's spans. */
struct share {
    int index; /* Of its matrix, or of the gate. */
    int part, spans;
    int block_tile, block_tiles; /* The block's first, and their count. */
    int half, first_tile, tiles;

    __device__ share(const stack_job &job, const layout &plan, int warp)
    {
        const int cluster = __umulhi(2 * blockIdx.x + 1, plan.parts_reciprocal);
        index = (cluster >= plan.first_clusters[1]) + (cluster >= plan.first_clusters[2]);
        part = blockIdx.x - cluster * plan.parts;
        spans = __umulhi(2 * (plan.spans - part + plan.parts - 1) + 1, plan.parts_reciprocal);
        block_tile = (cluster - plan.first_clusters[index]) * plan.tiles;
        half = ls_epilogue_gates(job.epilogue) && warp >= WARPS / 2;
        const int set = (warp - half * WARPS / 2) >> (__ffs(plan.set_warps) - 1);
        block_tiles = min(plan.tiles, plan.matrices[index].tiles - block_tile);
        first_tile = block_tile + set * plan.set_tiles;
        tiles = max(min(plan.set_tiles, block_tile + block_tiles - first_tile), 0);
    }
};

/* Goes through a warp's tiles, span after span. */
struct fetcher {
    const layout &plan;
    const source &matrix;
    const char *first; /* This lane's chunk of the first tile's first span. */
    int tiles, span;
    int tiles_left;
    unsigned codes_at, record_at;
    int record_bytes; /* In whole chunks. */

    __device__ fetcher(const layout &plan_, const share &mine, int turn)
        : plan(plan_), matrix(plan.matrices[mine.index + mine.half]),
          first(matrix.codes + (size_t)mine.first_tile * matrix.tile_bytes +
                threadIdx.x % WARP * 16),
          tiles(mine.tiles)
    {
        begin(tiles > 0 ? turn * plan.parts + mine.part : plan.spans);
    }

    __device__ void begin(int next)
    {
        span = next;
        tiles_left = tiles;
        codes_at = span * sizeof(slot::codes);
        record_at = matrix.record_at(span) & ~15;
        record_bytes = (matrix.record_at(span) % 16 + matrix.record_bytes + 15) & ~15;
    }

    __device__ bool done() const
    {
        return span >= plan.spans;
    }

    /* A unit's last two words trade their halves, so that reads meet no bank conflict. */
    __device__ void fetch(slot &to)
    {
        const int lane = threadIdx.x % WARP;
        if (!done()) {
            char *codes = to.codes + (lane ^ (lane >> 2 & 2)) * 16;
            copy_chunk_once(codes, first + codes_at);
            copy_chunk_once(codes + WARP * 16, first + codes_at + WARP * 16);
            if (lane * 16 < record_bytes)
                copy_chunk(to.record + lane * 16, first + record_at);
            codes_at += matrix.tile_bytes;
            record_at += matrix.tile_bytes;
            if (--tiles_left == 0)
                begin(span + plan.set_warps * plan.parts);
        }
        copies_commit();
    }
};

/* From one lane: the block's span `turn`. */
template <int ROWS>
__device__ void fetch_rows(const stack_job &job, const layout &plan, const share &mine, int turn,
                           workspace<ROWS> &shared)
{
    if (turn >= mine.spans)
        return;
    barrier &full = shared.full[turn % WARPS];
    full.arrive_expecting(sizeof shared.rows[0]);
#pragma unroll
    for (int box = 0; box < SPAN / TILE_INPUTS; box++)
        copy_tile(shared.rows[turn % WARPS][box], plan.rows,
                  job.in_stride ? mine.index * job.rows : 0,
                  (turn * plan.parts + mine.part) * SPAN + box * TILE_INPUTS, full, reuse::likely);
}

/* Leaves the warp's sums in place of its ring. USUAL: fp16 scales, and zeros. */
template <class T, int ROWS, bool USUAL>
__device__ void multiply(const stack_job &job, const layout &plan, const share &mine, int warp,
                         workspace<ROWS> &shared)
{
    const int lane = threadIdx.x % WARP, first_turn = warp & (plan.set_warps - 1);
    const int word_at = lane % 4 * 64 + (lane / 4 * 8 ^ (lane & 2) * 16);
    const unsigned sets = WARPS >> (__ffs(plan.set_warps) - 1);
    slot *ring = shared.warps[warp].ring;
    fetcher weights(plan, mine, first_turn);
#pragma unroll 1
    for (int i = 0; i < SLOTS; i++)
        weights.fetch(ring[i]);
    bool looks_ahead = warp == 0;
    await_inputs();
    if (elected())
        fetch_rows(job, plan, mine, warp, shared);

    float sums[SET_TILES][ROWS / 2] = {};
    unsigned taken = 0;
    for (unsigned turn = first_turn; turn < mine.spans; turn += plan.set_warps) {
        shared.full[turn % WARPS].wait(turn / WARPS);
        row_span<T, ROWS> rows(shared.rows[turn % WARPS][0]);
        __syncwarp();
        /* The last set to read a span fetches the one that takes its place. */
        if (elected() && atomicInc(&shared.readers[turn % WARPS], sets - 1) == sets - 1)
            fetch_rows(job, plan, mine, turn + WARPS, shared);
        if (looks_ahead && weights.done()) {
            plan.next.prefetch();
            looks_ahead = false;
        }
        rows.add_up();
        const int skipped = weights.matrix.record_at(turn * plan.parts + mine.part) % 16;
#pragma unroll
        for (int tile = 0; tile < SET_TILES; tile++) {
            if (tile >= mine.tiles)
                break;
            copies_wait<SLOTS - 1>();
            slot &it = ring[taken++ % SLOTS];
            __syncwarp();
            uint2 words[SPAN_UNITS];
            ls_scale scales[2];
#pragma unroll
            for (int unit = 0; unit < SPAN_UNITS; unit++)
                words[unit] = *(const uint2 *)(it.codes + unit * UNIT_BYTES + word_at);
            const bool zeros = USUAL || weights.matrix.scaling == LS_SCALING_ZERO;
#pragma unroll
            for (int i = 0; i < 2; i++)
                scales[i] =
                    ls_record_read(LS_CODING_INTEGER, zeros ? LS_SCALING_ZERO : LS_SCALING_PLAIN,
                                   USUAL ? LS_F16 : weights.matrix.dtype, 4, it.record + skipped,
                                   nullptr, lane / 4 * 2 + i);
            __syncwarp(); /* Every lane has read the slot. */
            weights.fetch(it);
            rows.multiply(words, scales, sums[tile]);
        }
    }
    if (looks_ahead)
        plan.next.prefetch();
#pragma unroll
    for (int tile = 0; tile < SET_TILES; tile++) {
#pragma unroll
        for (int n = 0; n < ROWS / 8 && tile < mine.tiles; n++) {
            const float *four = sums[tile] + 4 * n;
            shared.warps[warp].sums[tile][n][lane] = {four[0], four[1], four[2], four[3]};
        }
    }
}

__device__ void cluster_arrive()
{
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

__device__ void cluster_wait()
{
    asm volatile("barrier.cluster.wait;" ::: "memory");
}

/* Shows new barriers to the cluster, once it has arrived and waited. */
__device__ void publish_barriers()
{
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/* To the same place in another block, whose barrier counts the bytes. */
__device__ void send(barrier &counter, int block, const float4 *place, float4 value)
{
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 "
                 "[%0], {%1, %2, %3, %4}, [%5];" ::"r"(peer_address(place, block)),
                 "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w),
                 "r"(peer_address(&counter, block))
                 : "memory");
}

__device__ float4 operator+(float4 a, float4 b)
{
    return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

/* Adds up the warps' and the blocks' sums. A warp takes eight rows of a tile at a time. */
template <class T, int ROWS>
__device__ void write_results(const stack_job &job, const layout &plan, const share &mine, int warp,
                              workspace<ROWS> &shared)
{
    const int lane = threadIdx.x % WARP, n = warp % (ROWS / 8);
    const bool gated = ls_epilogue_gates(job.epilogue);
    const int tiles = mine.block_tiles;
    const int others = plan.parts - 1;
    /* work(tile, its owner, its place among the owner's) */
    auto each_tile = [&](auto work) {
#pragma unroll 1
        for (int tile = warp / (ROWS / 8); tile < tiles; tile += WARPS / (ROWS / 8)) {
            const int place = __umulhi(2 * tile + 1, plan.parts_reciprocal);
            work(tile, tile - place * plan.parts, place);
        }
    };
    auto total = [&](int half, int tile) {
        int first = half * WARPS / 2;
        for (; tile >= plan.set_tiles; tile -= plan.set_tiles)
            first += plan.set_warps;
        float4 sum = {};
#pragma unroll 1
        for (const auto *it = shared.warps + first; it < shared.warps + first + plan.set_warps;
             it += 4)
            sum = sum + ((it[0].sums[tile][n][lane] + it[1].sums[tile][n][lane]) +
                         (it[2].sums[tile][n][lane] + it[3].sums[tile][n][lane]));
        return sum;
    };
    auto mail = [&](int place, int half, int other) {
        return &shared.mail[((place << gated) + half) * others + other][n][lane];
    };
    if (others > 0) {
        cluster_wait();
        each_tile([&](int tile, int owner, int place) {
            for (int half = 0; half <= gated && owner != mine.part; half++)
                send(shared.mailed, owner, mail(place, half, mine.part - (mine.part > owner)),
                     total(half, tile));
        });
    }
    const int start = job.first_outputs[mine.index];
    const int height = job.first_outputs[mine.index + 1] - start;
    each_tile([&](int tile, int owner, int place) {
        if (owner != mine.part)
            return;
        float4 halves[2] = {total(0, tile), gated ? total(1, tile) : float4{}};
#pragma unroll 1
        for (int other = 0; other < others; other++) {
            shared.mailed.wait(0);
            halves[0] = halves[0] + *mail(place, 0, other);
            halves[1] = halves[1] + *mail(place, gated, other);
        }
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int row = n * 8 + lane % 4 * 2 + i % 2;
            const int output = (mine.block_tile + tile) * LS_TILE_OUTPUTS + lane / 4 * 2 + i / 2;
            if (row >= job.rows || output >= height)
                continue;
            float value = (&halves[0].x)[i] + job.bias_of<T>(start + output);
            if (ls_epilogue_activates(job.epilogue))
                value = activation(job.epilogue)(value);
            if (gated)
                value *= (&halves[1].x)[i] + job.bias_of<T>(height + output);
            job.write<T>(row, start + output, value);
        }
    });
}

template <class T, int ROWS, bool USUAL>
__global__ __launch_bounds__(THREADS, 1) void few_product(const __grid_constant__ stack_job job,
                                                          const __grid_constant__ layout plan)
{
    extern __shared__ char memory[];
    auto &shared = *(workspace<ROWS> *)swizzle_aligned(memory);
    admit_next();
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
    const share mine(job, plan, warp);
    if (threadIdx.x < WARPS) {
        shared.full[threadIdx.x].init(1);
        shared.readers[threadIdx.x] = 0;
        publish_shared();
    } else if (threadIdx.x == WARP) {
        prefetch_map(plan.rows);
    } else if (threadIdx.x == 2 * WARP && plan.parts > 1) {
        const int owned = __umulhi(2 * (mine.block_tiles - mine.part + plan.parts - 1) + 1,
                                   plan.parts_reciprocal);
        shared.mailed.init(1);
        shared.mailed.arrive_expecting((owned << ls_epilogue_gates(job.epilogue)) *
                                       (plan.parts - 1) * sizeof shared.mail[0]);
        publish_barriers();
    }
    __syncthreads();
    if (plan.parts > 1)
        cluster_arrive(); /* This block can take mail. */
    multiply<T, ROWS, USUAL>(job, plan, mine, warp, shared);
    __syncthreads();
    write_results<T>(job, plan, mine, warp, shared);
}

bool suits(const ls_matrix &it, int inputs)
{
    const ls_run &run = it.runs[0];
    return it.coding == LS_CODING_INTEGER && it.scaling <= LS_SCALING_ZERO && it.run_count == 1 &&
           run.bits == 4 && run.group % SPAN == 0 && it.inputs == inputs && inputs % SPAN == 0;
}

source source_of(const ls_matrix &it)
{
    const ls_run &run = it.runs[0];
    return {.codes = (const char *)it.data + run.codes_at,
            .tiles = LS_CEIL_DIV(it.outputs, LS_TILE_OUTPUTS),
            .tile_bytes = it.tile_bytes,
            .records_after = run.records_at - run.codes_at,
            .record_bytes = ls_record_bytes(it.scaling, it.dtype, 4),
            .reciprocal = 0x80000000u / (run.group / SPAN),
            .scaling = it.scaling,
            .dtype = it.dtype};
}

/* Fills first_clusters, and returns the blocks. */
int lay_out_blocks(layout &plan, int halves)
{
    for (int i = 0; i < LS_STACK_MAX; i++)
        plan.first_clusters[i + 1] =
            plan.first_clusters[i] +
            (halves == 1 || i == 0 ? LS_CEIL_DIV(plan.matrices[i].tiles, plan.tiles) : 0);
    return plan.first_clusters[LS_STACK_MAX] * plan.parts;
}

/* Chooses the tiles and parts whose waves end soonest. Times are in spans of one tile. */
void share_out(const card &self, layout &plan, int halves)
{
    constexpr int ROWS_TIME = 2, START_TIME = 64, PARTS_TIME = 48;
    int least = INT_MAX;
    layout it = plan;
    for (it.parts = 1; it.parts <= PARTS_MAX; it.parts++) {
        for (it.tiles = 1; it.tiles * halves <= SETS_MAX * SET_TILES; it.tiles++) {
            const int waves =
                LS_CEIL_DIV(lay_out_blocks(it, halves), self.properties.multiProcessorCount);
            const int time =
                waves * (LS_CEIL_DIV(it.spans, it.parts) * (it.tiles * halves + ROWS_TIME) +
                         START_TIME + (it.parts - 1) * PARTS_TIME);
            if (time < least) {
                least = time;
                plan = it;
            }
        }
    }
    plan.parts_reciprocal = 0x80000000u / plan.parts;
    int sets = 1; /* For each half. */
    while (sets * halves < SETS_MAX &&
           (sets * SET_TILES < plan.tiles || WARPS / (sets * halves) * plan.parts > plan.spans))
        sets *= 2;
    plan.set_tiles = LS_CEIL_DIV(plan.tiles, sets);
    plan.set_warps = WARPS / (sets * halves);
}

template <class T, int ROWS>
ls_status run(card &self, const stack_job &job, layout &plan, bool usual, ls_error *err)
{
    const int copies = job.in_stride ? job.stack_size : 1;
    LS_TRY(map_matrix(job.in, copies * job.rows, job.in_pitch, ROWS, &plan.rows, err));
    const grid size = {(unsigned)plan.first_clusters[LS_STACK_MAX] * plan.parts, THREADS,
                       sizeof(workspace<ROWS>) + SWIZZLE_BYTES, plan.parts > 1 ? plan.parts : 0};
    return launch(self, err, usual ? few_product<T, ROWS, true> : few_product<T, ROWS, false>, size,
                  job, plan);
}

} // namespace

ls_status multiply_few_hopper(card &self, const stack_job &job, const ls_weight &weight,
                              const ls_weight *next, bool *ran, ls_error *err)
{
    if (job.rows > ROWS_MAX || job.routed.tiles)
        return LS_OK;
    layout plan = {.spans = job.in_pitch / SPAN, .next = outlook_for(next, OUTLOOK_BYTES)};
    bool usual = true;
    for (int i = 0; i < weight.stack_size; i++) {
        const ls_matrix &it = weight.matrices[i];
        if (plan.spans == 0 || !suits(it, job.in_pitch))
            return LS_OK;
        plan.matrices[i] = source_of(it);
        usual &= it.scaling == LS_SCALING_ZERO && it.dtype == LS_F16;
    }
    share_out(self, plan, ls_epilogue_gates(job.epilogue) ? 2 : 1);
    *ran = true;
    return with_type(self, [&]<class T>(T) {
        return (job.rows <= 8 ? run<T, 8> : run<T, 16>)(self, job, plan, usual, err);
    });
}

} // namespace ls
