/* kernels/cuda/step.cu: carries a plan to the device and its result back, and keeps graphs. */
#include <algorithm>
#include <utility>

#include "kernels/cuda/operations.cuh"

namespace ls
{
namespace
{

constexpr int PLAN_THREADS = 256;
constexpr int SLICE_TOKENS = 32;   /* Of a row, for one block of unfold_rows. */
constexpr int PART_BLOCKS_MIN = 8; /* A shorter part costs more to merge than it saves. */

/* A row with its places in the step's lists. */
struct placed_row {
    ls_row row;
    int first_token, first_output;
    int first_sample, verdict, first_proposal;
    ls_range
        work; /* Decode parts if it is short, as many for each token; otherwise prefill tiles. */
};

struct mailed_plan {
    const ls_admission *admissions;
    const placed_row *rows;
    const int32_t *tokens, *blocks, *rules;
    int row_count;
    bool drafting;
};

__host__ __device__ bool is_plain(const ls_admission &it)
{
    return !ls_needs_edits(&it) && !ls_needs_filters(&it.sampling);
}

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

int group_size(const device &self)
{
    return self.shape.heads.kv_heads ? self.shape.heads.heads / self.shape.heads.kv_heads : 0;
}

int context_blocks(const ls_row &row)
{
    return (row.position + row.token_count - 1) / LS_BLOCK_TOKENS + 1;
}

/* Long enough that rounding up adds at most one part to a token; and a little longer if then all
 * parts run at once. */
int blocks_per_part(const device &self, const ls_plan &plan)
{
    int64_t blocks = 0;
    int tokens = 0;
    for (int i = 0; i < plan.row_count && ls_row_is_short(&plan.rows[i]); i++) {
        blocks += (int64_t)plan.rows[i].token_count * context_blocks(plan.rows[i]);
        tokens += plan.rows[i].token_count;
    }
    const int parts = decode_extra_parts(self, plan.bucket > 0 ? plan.bucket : tokens);
    const int least = std::max<int>(PART_BLOCKS_MIN, LS_CEIL_DIV(blocks, parts));
    for (int eighths = 0; eighths <= 2 && tokens <= parts; eighths++) {
        const int each = least + LS_CEIL_DIV(least * eighths, 8);
        int count = 0;
        for (int i = 0; i < plan.row_count && ls_row_is_short(&plan.rows[i]); i++)
            count += plan.rows[i].token_count * LS_CEIL_DIV(context_blocks(plan.rows[i]), each);
        if (count <= parts)
            return each;
    }
    return least;
}

/* Returns the longest row's token count. */
int place_rows(device &self, const ls_plan &plan, placed_row *placed, step_header &header)
{
    int part_blocks = blocks_per_part(self, plan), longest = 1;
    int &proposals = current_mailbox(self).proposal_count = 0;
    self.sizes = {.bucket = plan.bucket};
    for (int i = 0, samples = 0; i < plan.row_count; i++) {
        const ls_row &row = plan.rows[i];
        ls_range work;
        if (ls_row_is_short(&row)) {
            work = {header.decode_parts,
                    row.token_count * LS_CEIL_DIV(context_blocks(row), part_blocks)};
            header.decode_parts += work.count;
            self.sizes.single_rows += row.token_count;
        } else {
            int queries = row.token_count * group_size(self);
            work = {self.sizes.prefill_tiles, LS_CEIL_DIV(queries, TILE_QUERIES)};
            self.sizes.prefill_tiles += work.count;
        }
        placed[i] = {row,       header.tokens, header.outputs, samples, self.sizes.verdicts,
                     proposals, work};
        samples += ls_row_samples(&row);
        self.sizes.verdicts += ls_row_speculates(&row);
        proposals += row.proposals;
        header.tokens += row.token_count;
        header.outputs += row.output_count;
        longest = std::max(longest, row.token_count);
    }
    self.sizes.tokens = header.tokens;
    return longest;
}

void list_unmasked_outputs(device &self, const ls_plan &plan)
{
    for (int i = 0; i < plan.admission_count; i++) {
        const ls_admission &it = plan.admissions[i];
        self.samplers[it.slot] = it.masked      ? sampler::masked
                                 : is_plain(it) ? sampler::plain
                                                : sampler::elaborate;
    }
    self.unmasked_outputs.clear();
    for (int i = 0, outputs = 0; i < plan.row_count; i++) {
        const ls_row &row = plan.rows[i];
        outputs += row.output_count;
        const bool listed = self.target ? self.target->samplers[row.slot] != sampler::plain
                                        : self.samplers[row.slot] == sampler::elaborate;
        for (int back = ls_row_samples(&row); listed && back > 0; back--)
            self.unmasked_outputs.push_back({outputs - back, LS_NO_MASK});
    }
}

template <class T> T *put(char *&at, const T *items, size_t count)
{
    T *placed = reinterpret_cast<T *>(at);
    at = reinterpret_cast<char *>(std::copy_n(items, count, placed));
    return placed;
}

/* For kernels that must neither start early nor let the next one do so. */
template <class... Arguments> ls_status launch_alone(device &self, Arguments... arguments)
{
    self.chained = false;
    ls_status status = launch(self, arguments...);
    self.chained = false;
    return status;
}

int graph_key(const device &self)
{
    return self.sizes.adapter_reach << 24 | self.sizes.bucket;
}

ls_status open_mailbox(device &self, mailbox &box, ls_error *err)
{
    const ls_capacity &most = self.shape.capacity;
    size_t row_bytes = sizeof(ls_admission) + sizeof(placed_row);
    size_t words =
        most.admitted_tokens + ls_plan_rule_words(most.vocabulary) + ls_plan_blocks_max(&most);
    size_t plan_bytes = most.slots * row_bytes + words * sizeof(int32_t);
    size_t mask_bytes = sizeof(ls_masked_output) + ls_set_words(most.vocabulary) * sizeof(int32_t);
    size_t outputs = most.step_outputs;
    if (self.target) {
        plan_bytes = most.slots * sizeof(placed_row);
        mask_bytes = sizeof(ls_masked_output);
    }
    LS_TRY(allocate_staging(&self, plan_bytes, (void **)&box.plan, err));
    LS_TRY(allocate_staging(&self, ls_step_samples(&most) * mask_bytes, (void **)&box.masks, err));
    LS_TRY(allocate_staging(&self, outputs * sizeof(ls_output), (void **)&box.results, err));
    LS_TRY(allocate_staging(&self, outputs * LS_LOGPROBS_MAX * sizeof(ls_alternative),
                            (void **)&box.alternatives, err));
    LS_TRY(allocate_staging(&self, (most.slots * most.row_drafts + 1) * sizeof(int32_t),
                            (void **)&box.proposals, err));
    LS_CUDA(cudaEventCreateWithFlags(&box.done, cudaEventDisableTiming));
    return LS_OK;
}

ls_status reserve_slots(device &self, ls_error *err)
{
    step_state &state = self.state;
    const size_t slots = self.shape.capacity.slots;
    state.rule_words = ls_slot_rule_words(self.shape.capacity.vocabulary);
    self.samplers.resize(slots);
    LS_TRY(reserve(self, slots, &state.slots, err));
    LS_TRY(reserve(self, slots * state.context_tokens, &state.histories, err));
    LS_TRY(reserve(self, state.groups * slots * state.table_blocks, &state.tables, err));
    LS_TRY(reserve(self, slots * state.rule_words, &state.all_rules, err));
    return reserve(self, slots, &state.ends, err);
}

} // namespace

ls_status steps_configure(device &self, ls_error *err)
{
    const ls_capacity &most = self.shape.capacity;
    step_state &state = self.state;
    state.context_tokens = most.context_tokens;
    state.table_blocks = LS_CEIL_DIV(most.context_tokens, LS_BLOCK_TOKENS);
    state.groups = ls_group_count(most.groups);
    state.slot_count = most.slots;
    state.step_tokens = most.step_tokens;
    size_t slots = most.slots, tokens = most.step_tokens;
    size_t tiles = slots + tokens * group_size(self) / TILE_QUERIES;
    LS_TRY(reserve(self, 1, &state.header, err));
    LS_TRY(reserve(self, state.groups * tokens, &state.tokens, err));
    LS_TRY(reserve(self, most.step_outputs, &state.outputs, err));
    LS_TRY(reserve(self, ls_step_samples(&most) + decode_extra_parts(self, ls_step_samples(&most)),
                   &state.decode_parts, err));
    LS_TRY(reserve(self, tiles, &state.prefill_tiles, err));
    LS_TRY(reserve(self, slots, &state.verdicts, err));
    if (!self.target)
        LS_TRY(reserve_slots(self, err));
    const ls_rope ropes[] = {self.shape.rope, self.shape.local_rope};
    for (int which = 0; which < 2; which++)
        LS_TRY(reserve(self, tokens * ropes[which].width / 2, &state.turns[which], err));
    LS_TRY(reserve(self, 2, &self.ropes, err));
    LS_TRY(upload(&self, self.ropes, ropes, sizeof ropes, err));
    self.mailboxes.resize(LS_STEPS_IN_FLIGHT * (self.target ? most.row_drafts : 1));
    for (mailbox &box : self.mailboxes)
        LS_TRY(open_mailbox(self, box, err));
    return LS_OK;
}

void steps_close(device &self)
{
    for (auto [bucket, it] : self.graphs)
        cudaGraphExecDestroy(it.kernels);
    for (mailbox &box : self.mailboxes) {
        cudaFreeHost(box.plan);
        cudaFreeHost(box.masks);
        cudaFreeHost(box.results);
        cudaFreeHost(box.alternatives);
        cudaFreeHost(box.proposals);
        if (box.done)
            cudaEventDestroy(box.done);
    }
}

ls_status begin(void *context, const ls_plan *plan, ls_error *err)
{
    device &self = device_of(context);
    self.finished += self.target != nullptr; /* Its last step had no finish. */
    mailbox &box = current_mailbox(self);
    box.step = plan->step;
    box.masks_end = box.masks;
    box.row_outputs.clear();
    for (int i = 0; i < plan->row_count; i++)
        box.row_outputs.push_back(plan->rows[i].output_count);
    list_unmasked_outputs(self, *plan);

    char *at = box.plan;
    mailed_plan mailed = {.row_count = plan->row_count, .drafting = self.target != nullptr};
    mailed.admissions = put(at, plan->admissions, plan->admission_count);
    mailed.tokens = put(at, plan->tokens, plan->token_count);
    mailed.blocks = put(at, plan->blocks, plan->block_count);
    mailed.rules = put(at, plan->rules, plan->rule_count);
    mailed.rows = reinterpret_cast<placed_row *>(at);
    step_header header = {.results = box.results, .alternatives = box.alternatives};
    int longest = place_rows(self, *plan, reinterpret_cast<placed_row *>(at), header);

    LS_TRY(launch_alone(self, err, admit, grid{(unsigned)plan->admission_count, 1024}, self.state,
                        mailed));
    dim3 slices(std::max(plan->row_count, 1), LS_CEIL_DIV(longest, SLICE_TOKENS));
    return launch_alone(self, err, unfold_rows, grid{slices, PLAN_THREADS}, self.state, mailed,
                        header, self.ropes, plan->step, self.progress);
}

ls_masks mail_masks(device &self, const ls_masks &masks)
{
    char *&at = current_mailbox(self).masks_end;
    const size_t words = ls_set_words(self.shape.capacity.vocabulary);
    ls_masks mailed = masks;
    mailed.outputs = put(at, masks.outputs, masks.output_count);
    mailed.masks = put(at, masks.masks, masks.mask_count * words);
    return mailed;
}

ls_status finish(void *context, ls_error *err)
{
    device &self = device_of(context);
    mailbox &box = current_mailbox(self);
    if (box.proposal_count > 0)
        LS_TRY(report_proposals(self, box.proposals, err));
    self.chained = false;
    self.finished++;
    LS_CUDA(cudaEventRecord(box.done, self.stream));
    return LS_OK;
}

ls_status collect(void *context, ls_result *out, bool *ready, ls_error *err)
{
    device &self = device_of(context);
    *ready = false;
    if (self.collected == self.finished)
        return LS_OK;
    mailbox &box = self.mailboxes[self.collected % LS_STEPS_IN_FLIGHT];
    cudaError_t code = cudaEventQuery(box.done);
    LS_TRY(collectives_check(self, err));
    if (code == cudaErrorNotReady)
        return LS_OK;
    LS_TRY(cuda_status(code, "a step", err));

    int outputs = 0;
    for (int count : box.row_outputs)
        outputs += is_last_stage(self) ? count : 0;
    self.alternatives.clear();
    for (int i = 0; i < outputs; i++) {
        const ls_alternative *first = box.alternatives + i * LS_LOGPROBS_MAX;
        self.alternatives.insert(self.alternatives.end(), first,
                                 first + box.results[i].alternative_count);
    }
    *out = {.step = box.step,
            .row_count = (int32_t)box.row_outputs.size(),
            .output_count = outputs,
            .alternative_count = (int32_t)self.alternatives.size(),
            .row_outputs = box.row_outputs.data(),
            .outputs = box.results,
            .alternatives = self.alternatives.data(),
            .proposal_count = box.proposal_count,
            .proposals = box.proposals};
    *ready = true;
    self.collected++;
    ls_progress_add(&self.options.progress->steps_finished, 1);
    return LS_OK;
}

ls_status record_begin(void *context, ls_error *err)
{
    device &self = device_of(context);
    self.chained = false;
    self.sampled_logits = nullptr;
    LS_CUDA(cudaStreamBeginCapture(self.stream, cudaStreamCaptureModeThreadLocal));
    return LS_OK;
}

ls_status record_end(void *context, ls_error *err)
{
    device &self = device_of(context);
    self.chained = false;
    cudaGraph_t recorded;
    LS_CUDA(cudaStreamEndCapture(self.stream, &recorded));
    graph added = {.logits = self.sampled_logits};
    cudaError_t code = cudaGraphInstantiate(&added.kernels, recorded);
    cudaGraphDestroy(recorded);
    LS_TRY(cuda_status(code, "cudaGraphInstantiate", err));
    if (cudaGraphExec_t former = std::exchange(self.graphs[graph_key(self)], added).kernels)
        cudaGraphExecDestroy(former);
    LS_CUDA(cudaGraphUpload(added.kernels, self.stream));
    return LS_OK;
}

ls_status replay(void *context, ls_error *err)
{
    device &self = device_of(context);
    auto found = self.graphs.find(graph_key(self));
    if (found == self.graphs.end())
        return ls_fail(err, LS_ERR_DEVICE,
                       "no graph was recorded for %d rows; use --enforce-eager and report it",
                       self.sizes.bucket);
    self.chained = false;
    LS_CUDA(cudaGraphLaunch(found->second.kernels, self.stream));
    return found->second.logits ? sample_unmasked(self, found->second.logits, err) : LS_OK;
}

} // namespace ls
