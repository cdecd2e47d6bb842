/* kernels/cpu/step.c: slots, and a step's way from its plan to its result. */
#include <assert.h>
#include <stdlib.h>

#include "common/memory.h"
#include "kernels/cpu/cpu.h"

static ls_status make_slots(ls_cpu *self, const ls_capacity *capacity, ls_error *err)
{
    size_t slots = capacity->slots;
    size_t entries = self->table_blocks * ls_group_count(capacity->groups);
    self->slot_tokens = calloc(LS_MAX(slots * capacity->context_tokens, 1), sizeof(int32_t));
    self->slot_rules =
        calloc(LS_MAX(slots, 1), ls_slot_rule_words(capacity->vocabulary) * sizeof(int32_t));
    if (!self->slot_tokens || !self->slot_rules)
        return ls_fail(err, LS_ERR_MEMORY,
                       "no memory for %zu sequences of %d tokens; lower --max-num-seqs or "
                       "--max-model-len",
                       slots, capacity->context_tokens);
    self->slot_tables = LS_NEW(int32_t, slots * entries);
    self->slots = LS_NEW(ls_cpu_slot, slots);
    for (size_t i = 0; i < slots; i++) {
        self->slots[i].tokens = self->slot_tokens + i * capacity->context_tokens;
        self->slots[i].tables = self->slot_tables + i * entries;
    }
    return LS_OK;
}

ls_status ls_cpu_configure(void *context, const ls_backend_shape *shape, ls_error *err)
{
    ls_cpu *self = context;
    const ls_capacity *capacity = &shape->capacity;
    assert(!self->slots && shape->heads.size <= LS_HEAD_SIZE_MAX);
    self->shape = *shape;
    self->table_blocks = LS_CEIL_DIV(capacity->context_tokens, LS_BLOCK_TOKENS);

    if (self->target)
        self->slots = self->target->slots;
    else
        LS_TRY(make_slots(self, capacity, err));

    size_t slots = capacity->slots, tokens = capacity->step_tokens;
    self->verdicts = LS_NEW(ls_cpu_verdict, slots);
    self->tokens = LS_NEW(ls_cpu_token, tokens);
    self->outputs = LS_NEW(int32_t, capacity->step_outputs);
    self->handed = LS_NEW(ls_handed_token, capacity->step_outputs);
    self->rotations = LS_NEW(float, tokens * shape->rope.width);
    self->local_rotations = LS_NEW(float, tokens * shape->local_rope.width);
    self->bundles = LS_NEW(ls_range, slots + tokens * shape->heads.heads / LS_CPU_QUERIES_MAX);
    self->sampler_scratch =
        LS_NEW(float, (size_t)2 * self->options.thread_count * capacity->vocabulary);
    for (int i = 0; i < LS_STEPS_IN_FLIGHT; i++) {
        self->results[i] =
            (ls_cpu_result){.row_outputs = LS_NEW(int32_t, slots),
                            .outputs = LS_NEW(ls_output, capacity->step_outputs),
                            .proposals = LS_NEW(int32_t, slots * capacity->row_drafts),
                            .alternatives = LS_NEW(ls_alternative, (size_t)capacity->step_outputs *
                                                                       LS_LOGPROBS_MAX)};
    }
    return LS_OK;
}

void ls_cpu_unconfigure(ls_cpu *self)
{
    free(self->slot_tokens);
    free(self->slot_tables);
    free(self->slot_rules);
    if (!self->target)
        free(self->slots);
    free(self->verdicts);
    free(self->tokens);
    free(self->outputs);
    free(self->handed);
    free(self->rotations);
    free(self->local_rotations);
    free(self->bundles);
    free(self->adapters);
    free(self->sampler_scratch);
    for (int i = 0; i < LS_STEPS_IN_FLIGHT; i++) {
        free(self->results[i].row_outputs);
        free(self->results[i].outputs);
        free(self->results[i].proposals);
        free(self->results[i].alternatives);
    }
}

static void admit(ls_cpu *self, const ls_plan *plan, const ls_admission *admission)
{
    ls_cpu_slot *slot = &self->slots[admission->slot];
    int32_t *rules = self->slot_rules +
                     (size_t)admission->slot * ls_slot_rule_words(self->shape.capacity.vocabulary);
    for (int i = 0; i < ls_rule_words(admission->rules); i++)
        rules[i] = plan->rules[admission->first_rule + i];
    slot->rules = ls_rules_in(rules, admission->rules);
    slot->taken = true;
    slot->masked = admission->masked;
    slot->edited = ls_needs_edits(admission);
    slot->mirostat_mu = admission->mirostat_mu;
    slot->sampling = admission->sampling;
    slot->generation = admission->generation;
    slot->prompt_tokens = admission->prompt_tokens;
    slot->sampled_vocabulary = admission->vocabulary ?: self->shape.capacity.sampled_vocabulary;
    memcpy(slot->tokens, plan->tokens + admission->tokens.first,
           admission->tokens.count * sizeof(int32_t));
}

static int32_t true_position(const ls_cpu *self, const ls_cpu_slot *slot, const ls_row *row)
{
    return row->slack == 0 ? row->position
           : self->target  ? row->position - slot->lag
                           : slot->cursor;
}

static ls_status add_row(ls_cpu *self, const ls_plan *plan, const ls_row *row, ls_error *err)
{
    ls_cpu_slot *slot = &self->slots[row->slot];
    if (!slot->taken || slot->generation != row->generation)
        return ls_fail(err, LS_ERR_RANK,
                       "step %ju runs a sequence that has left slot %d; please report this bug",
                       (uintmax_t)plan->step, row->slot);
    for (int group = 0; group < ls_group_count(self->shape.capacity.groups); group++) {
        int32_t *table = ls_cpu_table(self, slot, group) + row->table_first;
        for (int i = 0; i < row->blocks.count; i++)
            table[i] = plan->blocks[row->blocks.first + group * row->blocks.count + i];
    }
    const int32_t position = true_position(self, slot, row);
    const int32_t passed = position - (row->position - row->slack);
    for (int i = 0; i < row->draft_count && row->guesses.count > 0; i++)
        slot->tokens[position + 1 + i] = plan->tokens[row->guesses.first + passed + i];
    if (ls_row_speculates(row))
        self->verdicts[self->verdict_count++] =
            (ls_cpu_verdict){.slot = slot,
                             .output = self->output_count + row->output_count - ls_row_samples(row),
                             .position = position + row->token_count - row->draft_count,
                             .draft_count = row->draft_count,
                             .planned_end = row->position + row->token_count,
                             .proposals = row->proposals};
    for (int i = 0; i < row->token_count; i++) {
        int left = row->token_count - i;
        if (left <= row->output_count)
            self->outputs[self->output_count++] = self->token_count;
        self->tokens[self->token_count++] =
            (ls_cpu_token){.slot = slot,
                           .position = position + i,
                           .samples = left <= ls_row_samples(row),
                           .verifies = left > 1 && row->draft_count > 0};
    }
    return LS_OK;
}

ls_status ls_cpu_begin(void *context, const ls_plan *plan, ls_error *err)
{
    ls_cpu *self = context;
    assert(self->finished - self->collected < LS_STEPS_IN_FLIGHT);
    ls_progress_set(&self->options.progress->step, plan->step);
    ls_progress_set(&self->options.progress->layer, 0);

    for (int i = 0; i < plan->release_count; i++)
        self->slots[plan->releases[i]].taken = false;
    for (int i = 0; i < plan->admission_count; i++)
        admit(self, plan, &plan->admissions[i]);

    ls_cpu_result *result = ls_cpu_current_result(self);
    result->step = plan->step;
    result->row_count = plan->row_count;
    result->output_count = result->alternative_count = 0;
    self->padded = plan->bucket > 0;
    self->token_count = self->output_count = self->verdict_count = 0;
    for (int i = 0; i < plan->row_count; i++) {
        LS_TRY(add_row(self, plan, &plan->rows[i], err));
        result->row_outputs[i] = plan->rows[i].output_count;
    }
    ls_cpu_attention_prepare(self, plan);
    return LS_OK;
}

ls_status ls_cpu_finish(void *context, ls_error *err)
{
    (void)err;
    ls_cpu *self = context;
    ls_cpu_result *result = ls_cpu_current_result(self);
    for (size_t i = 0; i < (size_t)result->output_count; i++) {
        int count = result->outputs[i].alternative_count;
        memmove(result->alternatives + result->alternative_count,
                result->alternatives + i * LS_LOGPROBS_MAX, count * sizeof(ls_alternative));
        result->alternative_count += count;
    }
    ls_cpu_list_proposals(self);
    self->padded = false;
    self->finished++;
    ls_progress_add(&self->options.progress->steps_finished, 1);
    return LS_OK;
}

ls_status ls_cpu_collect(void *context, ls_result *out, bool *ready, ls_error *err)
{
    (void)err;
    ls_cpu *self = context;
    *ready = self->collected < self->finished;
    if (*ready) {
        const ls_cpu_result *result = &self->results[self->collected++ % LS_STEPS_IN_FLIGHT];
        *out = (ls_result){.step = result->step,
                           .row_count = result->row_count,
                           .output_count = result->output_count,
                           .alternative_count = result->alternative_count,
                           .row_outputs = result->row_outputs,
                           .outputs = result->outputs,
                           .alternatives = result->alternatives,
                           .proposal_count = result->proposal_count,
                           .proposals = result->proposals};
    }
    return LS_OK;
}
