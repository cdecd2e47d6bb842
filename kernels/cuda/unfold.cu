/* kernels/cuda/unfold.cu: the two kernels that start a step, and read its plan from the host. */
#include <algorithm>

#include "kernels/cuda/unfold.cuh"

namespace ls
{
namespace
{

constexpr int PLAN_THREADS = 256;
constexpr int SLICE_TOKENS = 32; /* Of a row, for one block of unfold_rows. */

__global__ void admit(step_state step, mailed_plan plan)
{
    __shared__ ls_admission it; /* One trip to host memory. */
    if (threadIdx.x < sizeof it / sizeof(int))
        ((int *)&it)[threadIdx.x] = ((const int *)&plan.admissions[blockIdx.x])[threadIdx.x];
    __syncthreads();
    if (threadIdx.x == 0) {
        step.slots[it.slot] = {.sampling = it.sampling,
                               .prompt_tokens = it.prompt_tokens,
                               .vocabulary = it.vocabulary,
                               .edited = ls_needs_edits(&it),
                               .plain = is_plain(it),
                               .mirostat_mu = it.mirostat_mu,
                               .rules = it.rules,
                               .generation = it.generation};
    }
    for (int i = threadIdx.x; i < ls_rule_words(it.rules); i += blockDim.x)
        step.rules(it.slot)[i] = plan.rules[it.first_rule + i];
    for (int i = threadIdx.x; i < it.tokens.count; i += blockDim.x)
        step.history(it.slot)[i] = plan.tokens[it.tokens.first + i];
}

/* The row's new entries for a group's table. */
__device__ const int32_t *new_blocks(const mailed_plan &plan, const ls_row &row, int group)
{
    return plan.blocks + row.blocks.first + group * row.blocks.count;
}

__device__ int true_position(const step_state &step, const mailed_plan &plan, const ls_row &row)
{
    if (row.slack == 0)
        return row.position;
    const slot_end end = step.ends[row.slot];
    return plan.drafting ? row.position - end.lag : end.cursor;
}

/* Extends the block tables, and lists the row's work for attention and for accept. */
__device__ void list_work(const step_state &step, const mailed_plan &plan, const placed_row &it,
                          int start)
{
    const ls_row &row = it.row;
    for (int i = threadIdx.x; i < step.groups * row.blocks.count; i += blockDim.x) {
        const int group = i / row.blocks.count, fresh = i % row.blocks.count;
        step.of_group(group).table(row.slot)[row.table_first + fresh] =
            new_blocks(plan, row, group)[fresh];
    }
    for (int i = threadIdx.x; i < it.work.count; i += blockDim.x) {
        if (ls_row_is_short(&row)) {
            const int parts = it.work.count / row.token_count, token = i / parts;
            step.decode_parts[it.work.first + i] = {
                it.first_token + token, row.slot, start + token, i % parts, parts, token};
        } else { /* Late tiles see the most keys, so they start first. */
            step.prefill_tiles[it.work.first + i] = {row.slot, row.position, row.token_count,
                                                     it.first_token,
                                                     (it.work.count - 1 - i) * TILE_QUERIES};
        }
    }
    if (threadIdx.x == 0 && ls_row_speculates(&row))
        step.verdicts[it.verdict] = {.slot = row.slot,
                                     .output =
                                         it.first_output + row.output_count - ls_row_samples(&row),
                                     .position = start + row.token_count - row.draft_count,
                                     .draft_count = row.draft_count,
                                     .planned_end = row.position + row.token_count,
                                     .proposals = {it.first_proposal, row.proposals}};
}

/* Block (x, y) describes slice y of row x. No block reads what another writes. */
__global__ void unfold_rows(step_state step, mailed_plan plan, step_header header,
                            const ls_rope *ropes, uint64_t number, ls_progress *progress)
{
    if (blockIdx.x == 0 && blockIdx.y == 0 && threadIdx.x == 0) {
        *step.header = header;
        progress->step = number;
    }
    if (blockIdx.x >= plan.row_count)
        return;
    __shared__ placed_row it; /* One trip to host memory. */
    if (threadIdx.x < sizeof it / sizeof(int))
        ((int *)&it)[threadIdx.x] = ((const int *)&plan.rows[blockIdx.x])[threadIdx.x];
    __syncthreads();
    const ls_row &row = it.row;
    const int start = true_position(step, plan, row);
    if (blockIdx.y == 0)
        list_work(step, plan, it, start);

    int first = blockIdx.y * SLICE_TOKENS, count = min(SLICE_TOKENS, row.token_count - first);
    if ((int)threadIdx.x < count) {
        int i = first + threadIdx.x, position = start + i;
        if (i > 0 && row.guesses.count > 0)
            step.history(row.slot)[position] =
                plan.tokens[row.guesses.first + position - (row.position - row.slack + 1)];
        int entry = position / LS_BLOCK_TOKENS, fresh = entry - row.table_first;
        const bool last = i == row.token_count - 1;
        const int id = step.history(row.slot)[position];
        for (int group = 0; group < step.groups; group++) {
            const step_state mine = step.of_group(group);
            int block = fresh >= 0 && fresh < row.blocks.count ? new_blocks(plan, row, group)[fresh]
                                                               : mine.table(row.slot)[entry];
            mine.tokens[it.first_token + i] = {id, row.slot, position, block, last};
        }
        int output = i - (row.token_count - row.output_count);
        int sample = i - (row.token_count - ls_row_samples(&row));
        if (output >= 0)
            step.outputs[it.first_output + output] = {.token = it.first_token + i,
                                                      .slot = row.slot,
                                                      .position = position + 1,
                                                      .sample = sample >= 0,
                                                      .verifies = sample >= 0 && !last,
                                                      .sample_index =
                                                          it.first_sample + max(sample, 0)};
    }
    const int prompt_tokens = step.slots[row.slot].prompt_tokens;
#pragma unroll
    for (int which = 0; which < 2; which++) {
        const ls_rope *rope = &ropes[which];
        const int pairs = rope->width / 2;
        float2 *turns = step.turns[which] + (size_t)(it.first_token + first) * pairs;
        for (int i = threadIdx.x; i < count * pairs; i += blockDim.x) {
            float sine, cosine;
            int position = start + first + i / pairs;
            sincosf(ls_rope_angle(rope, i % pairs, position, prompt_tokens), &sine, &cosine);
            turns[i] = {cosine * rope->scale, sine * rope->scale};
        }
    }
}

} // namespace

ls_status unfold(device &self, const ls_plan &plan, const mailed_plan &mailed,
                 const step_header &header, int longest_row, ls_error *err)
{
    LS_TRY(launch_alone(self, err, admit, grid{(unsigned)plan.admission_count, 1024}, self.state,
                        mailed));
    dim3 slices(std::max(plan.row_count, 1), LS_CEIL_DIV(longest_row, SLICE_TOKENS));
    return launch_alone(self, err, unfold_rows, grid{slices, PLAN_THREADS}, self.state, mailed,
                        header, self.ropes, plan.step, self.progress);
}

} // namespace ls
