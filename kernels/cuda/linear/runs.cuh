/* kernels/cuda/linear/runs.cuh: shares out a matrix's inputs among parts.
 * Each run is cut into steps of STEP inputs, of which the last may be short. A part gets whole cuts
 * of 2^shift steps, and a cut lies in one run. */
#pragma once
#include "kernels/cuda/card.cuh"

namespace ls
{

/* A dense matrix counts as one run. */
__host__ __device__ inline ls_run run_of(const ls_matrix &matrix, int index)
{
    return matrix.coding == LS_CODING_DENSE ? ls_run{matrix.inputs, 16, LS_UNIT_INPUTS}
                                            : matrix.runs[index];
}

__host__ __device__ inline int run_count(const ls_matrix &matrix)
{
    return matrix.coding == LS_CODING_DENSE ? 1 : matrix.run_count;
}

template <int STEP> __device__ inline int cuts_in_run(const ls_matrix &matrix, int run, int shift)
{
    return (run_of(matrix, run).inputs + (STEP << shift) - 1u) / STEP >> shift;
}

template <int STEP> __device__ inline int cuts_in(const ls_matrix &matrix, int shift = 0)
{
    int count = 0;
#pragma unroll 1
    for (int run = 0; run < run_count(matrix); run++)
        count += cuts_in_run<STEP>(matrix, run, shift);
    return count;
}

/* A part's steps that are still to do, counted from the start of a run. None, once end <= 0. */
template <int STEP> struct stretch {
    const ls_matrix &matrix;
    int shift;
    int run = 0, first_input = 0;
    int begin, end;

    __device__ stretch(const ls_matrix &of, unsigned part, unsigned parts, int shift_ = 0)
        : matrix(of), shift(shift_)
    {
        const int cuts = cuts_in<STEP>(matrix, shift);
        begin = cuts * part / parts << shift;
        end = cuts * (part + 1) / parts << shift;
        while (end > 0 && begin >= cuts_in_run<STEP>(matrix, run, 0))
            leave_run();
    }

    __device__ int end_in_run() const
    {
        return min(end, cuts_in_run<STEP>(matrix, run, 0));
    }

    __device__ void leave_run()
    {
        const int length = cuts_in_run<STEP>(matrix, run, shift) << shift;
        begin = max(begin - length, 0);
        end -= length;
        first_input += run_of(matrix, run++).inputs;
    }
};

} // namespace ls
