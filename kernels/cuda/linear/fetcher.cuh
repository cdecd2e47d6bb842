/* kernels/cuda/linear/fetcher.cuh: copies a tile's packed weights into a warp's slots in shared
 * memory, a few units at a time. sm_90a only. */
#pragma once
#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/linear/stack.cuh"

namespace ls
{

constexpr int OUTER_ROOM = 64;

/* Finds a run's records in its tile. */
struct record_finder {
    int first, bytes;
    unsigned reciprocal;

    __device__ record_finder(const ls_run &run, int record_bytes)
        : first(run.records_at), bytes(record_bytes), reciprocal(0x80000000u / (run.group / 16))
    {
    }

    /* For a half of a unit. */
    __device__ int operator()(int unit, int half) const
    {
        return first + __umulhi(4 * unit + 2 * half + 1, reciprocal) * bytes;
    }
};

/* Room for so many units: outer scales, codes and records. */
inline int slot_bytes(const ls_matrix &matrix, const ls_run &run, int units)
{
    const int inputs = units * LS_UNIT_INPUTS;
    const int groups = LS_CEIL_DIV(inputs, run.group) + (inputs % run.group != 0);
    const int records = groups * ls_record_bytes(matrix.scaling, matrix.dtype, run.bits);
    return OUTER_ROOM + units * run.bits * 64 + LS_ROUND_UP(records + 12, 16);
}

/* A warp's weights in one run. */
template <int UNITS> struct weight_fetcher {
    const char *tile;
    ls_run run;
    record_finder record;
    int outer_bytes;

    __device__ weight_fetcher(const ls_matrix &matrix, const ls_run &of, int tile_index)
        : tile((const char *)matrix.data + (size_t)tile_index * matrix.tile_bytes), run(of),
          record(of, ls_record_bytes(matrix.scaling, matrix.dtype, of.bits)),
          outer_bytes(ls_outer_bytes(matrix.scaling))
    {
    }

    /* From one lane. */
    __device__ void fetch(int unit, char *slot, barrier &full) const
    {
        const int units = min(UNITS, (unsigned)run.inputs / LS_UNIT_INPUTS - unit);
        const int from = record(unit, 0) & ~15, codes = units * run.bits * 64;
        const int records = ((record(unit + units - 1, 1) + record.bytes + 15) & ~15) - from;
        full.arrive_expecting(codes + records + outer_bytes);
        copy_bytes(slot + OUTER_ROOM, tile + run.codes_at + unit * run.bits * 64, codes, full,
                   reuse::never);
        copy_bytes(slot + OUTER_ROOM + UNITS * run.bits * 64, tile + from, records, full,
                   reuse::never);
        if (outer_bytes > 0)
            copy_bytes(slot, tile + run.outer_at + (unit >> 3) * outer_bytes, outer_bytes, full,
                       reuse::never);
    }

    /* From a whole warp: the first of the steps [begin, end), into an empty ring. */
    __device__ void fill(int begin, int end, cursor at, int stages, char *slots, int pitch,
                         barrier *full) const
    {
        if (!elected())
            return;
#pragma unroll 1
        for (int i = begin; i < min(end, begin + stages); i++, at.advance(stages))
            fetch(i * UNITS, slots + at.stage * pitch, full[at.stage]);
    }
};

} // namespace ls
