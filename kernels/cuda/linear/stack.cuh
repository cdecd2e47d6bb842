/* kernels/cuda/linear/stack.cuh: products with stacked weights: packed ones, and experts. */
#pragma once
#include <span>

#include "kernels/cuda/linear/linear.cuh"
#include "kernels/cuda/primitives.cuh"

namespace ls
{

/* Some of the pairs, each a row and one of its choices, that go to one expert. */
constexpr int EXPERT_ROWS_MAX = 64;
struct alignas(16) expert_tile {
    int expert;       /* Among those held. */
    int first, count; /* In routing.order. A count of 0 marks a tile that is not in use. */
};

/* Device memory, but for the counts. Pair p is choice p % chosen of row p / chosen. */
struct routing {
    int *experts; /* For each pair; -1 if another rank holds it. */
    int *order;   /* Pairs, by expert. */
    expert_tile *tiles;
    int held, tile_rows, tiles_max;
    int tiles_likely;    /* In use. */
    int tiles_of_one;    /* In use if there were one row. */
    int pairs_per_input; /* 1 if the input has a row for each pair, as the output always has. */
    bool settled;        /* The lists may be read before await_inputs(). */
    bool lone;           /* All pairs are one row's. */
};

/* With a routing, args.rows counts pairs. */
ls_status linear_stacked(card &self, const ls_linear_args &args, const routing *routed,
                         ls_error *err);

/* A product whose inputs are in the order of storage. */
struct stack_job {
    const ls_matrix *matrices;
    int stack_size;
    int first_outputs[LS_STACK_MAX + 1];
    const void *in;
    size_t in_stride; /* Elements from one matrix's inputs to the next one's; 0 if they share. */
    int in_pitch;
    int rows;
    routing routed; /* Without tiles if there are no experts. */
    const void *bias;
    ls_epilogue epilogue; /* A gate only if both matrices have the same runs and inputs. */
    void *out;
    int out_pitch;

    template <class T> __device__ void write(int row, int output, float value) const
    {
        size_t place = (size_t)row * out_pitch + output;
        if (epilogue == LS_EPILOGUE_FLOAT)
            ((float *)out)[place] = value;
        else
            ((T *)out)[place] = T(value);
    }

    template <class T> __device__ float bias_of(int output) const
    {
        return bias ? float(((const T *)bias)[output]) : 0;
    }

    /* The pair's expert, or 0 without experts. Admits the next kernel, but only once the lists are
     * settled for it. */
    __device__ int begin_pair(int pair) const
    {
        if (routed.tiles && !routed.settled)
            await_inputs();
        admit_next();
        return routed.tiles ? routed.experts[pair] : 0;
    }
};

/* Those of every expert. */
inline std::span<const ls_matrix> all_matrices(const stack_job &job, const ls_weight &weight)
{
    return {weight.matrices, (size_t)(job.routed.tiles ? job.routed.held : 1) * weight.stack_size};
}

/* For the experts of one token, or without experts for one row. The inputs are as they come, in
 * any order. Each declines what it has no loop for, by leaving *ran alone. */
ls_status multiply_lone_hopper(card &self, const stack_job &job, const ls_weight &weight,
                               const ls_weight *next, bool *ran, ls_error *err);
ls_status multiply_lone_experts(card &self, const stack_job &job, const ls_weight &weight,
                                bool *ran, ls_error *err);

/* For up to 16 rows in the order of storage. It declines likewise. */
ls_status multiply_few_hopper(card &self, const stack_job &job, const ls_weight &weight,
                              const ls_weight *next, bool *ran, ls_error *err);

/* Dense matrices need inputs % 8 == 0. */
ls_status multiply_packed(card &self, const stack_job &job, const ls_weight &weight, ls_error *err);

/* For the matrices that hopper_unpacks(). */
bool hopper_unpacks(const ls_matrix &matrix);
ls_status multiply_packed_hopper(card &self, const stack_job &job, const ls_weight &weight,
                                 ls_error *err);

/* Whether, under --deterministic, it has the bits of a dense product with what expand() writes. */
bool packed_hopper_equals_dense(const card &self, const stack_job &job, const ls_weight &weight);

/* Writes matrix `index` of a stack as dense [outputs, stored inputs]. */
ls_status expand(card &self, const ls_weight &weight, int index, void *out, ls_error *err);

} // namespace ls
