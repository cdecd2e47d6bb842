/* kernels/cuda/step.cu: carries a plan to the device and its result back. */
#include <algorithm>

#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/unfold.cuh"

namespace ls
{
namespace
{

constexpr int PART_BLOCKS_MIN = 8; /* A shorter part costs more to merge than it saves. */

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
    return unfold(self, *plan, mailed, header, longest, err);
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

} // namespace ls
