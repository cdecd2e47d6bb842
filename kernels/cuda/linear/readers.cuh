/* kernels/cuda/linear/readers.cuh: how a warp of packed.cu gets a step of weights: 16 outputs by
 * 128 inputs. fetch() starts to copy one into a slot of shared memory. read() then gives lane l
 * unit l % 4 of outputs l / 4 * 2 and the next, as pairs or as floats. Units past a run's end
 * repeat its last. */
#pragma once
#include "kernels/cuda/ampere.cuh"
#include "kernels/cuda/linear/unpack.cuh"

namespace ls
{

constexpr int STEP_UNITS = 4, STEP_INPUTS = STEP_UNITS * LS_UNIT_INPUTS;
constexpr int STEP_ROW_BYTES = 2 * STEP_INPUTS;

/* Any matrix. Eight lanes copy each unit, with its own copy of its scales. */
template <class T> struct any_reader : unpacker<T> {
    static constexpr bool SCALES_SUMS = false;
    const uint8_t *codes, *records, *outers;
    int inputs, last_row;
    int code_bytes, record_bytes, records_bytes, outer_bytes, pitch;
    float groups_per_unit;

    /* 32 more than a multiple of 64, which spreads four units over all banks. */
    static __host__ __device__ int unit_pitch(const ls_matrix &matrix, const ls_run &run)
    {
        int records = run.group < LS_UNIT_INPUTS ? 2 : 1;
        int bytes = records * ls_record_bytes(matrix.scaling, matrix.dtype, run.bits) +
                    ls_outer_bytes(matrix.scaling);
        return run.bits * 64 + LS_ROUND_UP(bytes + 32, 64) - 32;
    }

    static int slot_bytes(const ls_matrix &matrix, const ls_run &run)
    {
        return matrix.coding == LS_CODING_DENSE ? LS_TILE_OUTPUTS * STEP_ROW_BYTES
                                                : STEP_UNITS * unit_pitch(matrix, run);
    }

    __device__ any_reader(const ls_matrix &matrix, const ls_run &run, int tile)
        : unpacker<T>(matrix, run), inputs(run.inputs),
          last_row(matrix.outputs - 1 - tile * LS_TILE_OUTPUTS), code_bytes(run.bits * 64),
          record_bytes(ls_record_bytes(matrix.scaling, matrix.dtype, run.bits)),
          records_bytes(run.group < LS_UNIT_INPUTS ? 2 * record_bytes : record_bytes),
          outer_bytes(ls_outer_bytes(matrix.scaling)), pitch(unit_pitch(matrix, run)),
          groups_per_unit(float(LS_UNIT_INPUTS) / run.group)
    {
        size_t tile_bytes = matrix.coding == LS_CODING_DENSE ? LS_TILE_OUTPUTS * sizeof(T) * inputs
                                                             : matrix.tile_bytes;
        const uint8_t *start = (const uint8_t *)matrix.data + tile * tile_bytes;
        codes = start + run.codes_at;
        records = start + run.records_at;
        outers = start + run.outer_at;
    }

    __device__ void fetch(int step, char *slot) const
    {
        const int lane = threadIdx.x % WARP;
        if (this->coding == LS_CODING_DENSE) {
            const int input = min(step * STEP_INPUTS + lane % 16 * 8, inputs - 8);
#pragma unroll
            for (int pair = 0; pair < LS_TILE_OUTPUTS / 2; pair++) {
                int row = 2 * pair + lane / 16;
                copy_chunk(slot + row * STEP_ROW_BYTES + swizzled(lane % 16, pair) * 16,
                           (const T *)codes + (size_t)min(row, last_row) * inputs + input);
            }
            return;
        }
        const unsigned unit = min(step * STEP_UNITS + lane / 8, inputs / LS_UNIT_INPUTS - 1);
        const int group = int((unit + 0.25f) * groups_per_unit), mine = lane % 8;
        slot += lane / 8 * pitch;
        const uint8_t *from = codes + unit * code_bytes;
#pragma unroll
        for (int at = 0; at < 512; at += 128) {
            if (at + mine * 16 < code_bytes)
                copy_chunk(slot + at + mine * 16, from + at + mine * 16);
        }
        slot += code_bytes;
        if (mine * 16 < outer_bytes)
            copy_chunk(slot + mine * 16, outers + unit / 8 * outer_bytes + mine * 16);
#pragma unroll 1
        for (int at = mine * 4; at < records_bytes; at += 32)
            copy_word(slot + outer_bytes + at, records + group * record_bytes + at);
    }

    template <class Unit> __device__ void read(const char *slot, Unit &weights, float2 &) const
    {
        const int unit = threadIdx.x % STEP_UNITS, pair = threadIdx.x % WARP / STEP_UNITS;
        if (this->coding == LS_CODING_DENSE) {
#pragma unroll
            for (int i = 0; i < 8; i++) {
                const uint4 *row = (const uint4 *)(slot + (2 * pair + i / 4) * STEP_ROW_BYTES);
                const uint4 &eight = row[swizzled(unit * 4 + i % 4, pair)];
                if constexpr (std::is_same_v<Unit, unit_floats>)
                    unpack_chunk<T>(eight, weights[i / 4] + i % 4 * 8);
                else
                    set_eight(weights[i / 4], i % 4, eight);
            }
            return;
        }
        const uint8_t *start = (const uint8_t *)slot + unit * pitch, *outer = start + code_bytes;
        const uint8_t *record = outer + outer_bytes;
        this->unpack(
            {(const uint32_t *)start, {record, record + records_bytes - record_bytes}, outer},
            2 * pair, weights);
    }
};

/* Four-bit integers in groups of whole steps, as most AWQ and GPTQ files have. The weights are
 * left unscaled, which is exact, and read() gives the scales for the step's sums. */
template <class T> struct nibble_reader {
    static constexpr bool SCALES_SUMS = true;
    static constexpr int UNIT_BYTES = 256, PITCH = UNIT_BYTES + 32;
    static constexpr int RECORD_AT = STEP_UNITS * PITCH - 32;
    const uint8_t *codes, *records;
    int record_bytes;
    float groups_per_step;
    bool bf16_scales;

    static bool takes(const ls_matrix &it)
    {
        return it.coding == LS_CODING_INTEGER && it.scaling <= LS_SCALING_ZERO &&
               it.dtype != LS_F32 && it.run_count == 1 && it.runs[0].bits == 4 &&
               it.inputs % STEP_INPUTS == 0 && it.runs[0].group % STEP_INPUTS == 0;
    }

    static int slot_bytes(const ls_matrix &, const ls_run &)
    {
        return RECORD_AT + 48;
    }

    __device__ nibble_reader(const ls_matrix &matrix, const ls_run &run, int tile)
        : record_bytes(matrix.scaling == LS_SCALING_ZERO ? 40 : 32),
          groups_per_step(float(STEP_INPUTS) / run.group), bf16_scales(matrix.dtype == LS_BF16)
    {
        const uint8_t *start = (const uint8_t *)matrix.data + (size_t)tile * matrix.tile_bytes;
        codes = start + threadIdx.x % WARP * 16;
        records = start + run.records_at + threadIdx.x % WARP * 4;
    }

    __device__ void fetch(int step, char *slot) const
    {
        const int lane = threadIdx.x % WARP;
        char *to = slot + lane / 16 * PITCH + lane % 16 * 16;
        copy_chunk(to, codes + step * STEP_UNITS * UNIT_BYTES);
        copy_chunk(to + 2 * PITCH, codes + (step * STEP_UNITS + 2) * UNIT_BYTES);
        if (lane * 4 < record_bytes)
            copy_word(slot + RECORD_AT + lane * 4,
                      records + int((step + 0.5f) * groups_per_step) * record_bytes);
    }

    /* Returns the outputs' zeros, a nibble each. */
    template <class As>
    __device__ uint32_t read_codes(const char *slot, unit_pairs &pairs, float2 &scales) const
    {
        const int unit = threadIdx.x % STEP_UNITS, pair = threadIdx.x % WARP / STEP_UNITS;
        uint32_t both = ((const uint32_t *)(slot + RECORD_AT))[pair];
        scales = bf16_scales ? __bfloat1622float2((__nv_bfloat162 &)both)
                             : __half22float2((__half2 &)both);
        uint32_t zeros = record_bytes > 32 ? (uint8_t)slot[RECORD_AT + 32 + pair] : 0x88;
        add_plane<As, 4, 0>((const uint32_t *)(slot + unit * PITCH) + 2 * pair, pairs);
        return zeros;
    }

    __device__ void read(const char *slot, unit_floats &weights, float2 &scales) const
    {
        unit_pairs pairs;
        const uint32_t zeros = read_codes<code_type>(slot, pairs, scales);
        widen_unit<code_type>(pairs, weights);
#pragma unroll
        for (int output = 0; output < 2; output++) {
#pragma unroll
            for (float &it : weights[output])
                it -= INTEGER_BASE<code_type> + (zeros >> 4 * output & 15);
        }
    }

    __device__ void read(const char *slot, unit_pairs &pairs, float2 &scales) const
    {
        const uint32_t zeros = read_codes<T>(slot, pairs, scales);
#pragma unroll
        for (int output = 0; output < 2; output++) {
            uint32_t zero = (zeros >> 4 * output & 15) * 0x10001u + INTEGER_BITS<T>;
#pragma unroll
            for (uint32_t &it : pairs[output])
                it = pair_subtract<T>(it, zero);
        }
    }
};

} // namespace ls
