/* kernels/cuda/unfold.cuh: a plan as step.cu leaves it in a mailbox, for the device to unfold. */
#pragma once
#include "kernels/cuda/device.cuh"

namespace ls
{

/* A row with its places in the step's lists. */
struct placed_row {
    ls_row row;
    int first_token, first_output;
    int first_sample, verdict, first_proposal;
    /* Decode parts if it is short, as many for each token; otherwise prefill tiles. */
    ls_range work;
};

struct mailed_plan {
    const ls_admission *admissions;
    const placed_row *rows;
    const int32_t *tokens, *blocks, *rules;
    int row_count;
    bool drafting;
};

__host__ __device__ inline bool is_plain(const ls_admission &it)
{
    return !ls_needs_edits(&it) && !ls_needs_filters(&it.sampling);
}

/* Fills the admitted slots, and then the step's lists in step.cuh. */
ls_status unfold(device &self, const ls_plan &plan, const mailed_plan &mailed,
                 const step_header &header, int longest_row, ls_error *err);

} // namespace ls
