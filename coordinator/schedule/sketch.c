#include "coordinator/schedule/sketch.h"

#include <assert.h>
#include <stdlib.h>

#include "common/memory.h"

#define COUNT(buffer, type) ((int32_t)((buffer).size / sizeof(type)))

static void start_plan(ls_sketch *self)
{
    self->step++;
    self->tokens_left = self->capacity.step_tokens;
    self->outputs_left = self->capacity.step_outputs;
    self->admitted_left = self->capacity.admitted_tokens;
    self->rules_left = ls_plan_rule_words(self->capacity.vocabulary);
    self->row_count = self->short_rows = 0;
    self->adapter = NULL;
    ls_buffer_truncate(&self->releases, 0);
    ls_buffer_truncate(&self->admissions, 0);
    ls_buffer_truncate(&self->tokens, 0);
    ls_buffer_truncate(&self->blocks, 0);
    ls_buffer_truncate(&self->rules, 0);
    ls_buffer_truncate(&self->commands, 0);
}

void ls_sketch_init(ls_sketch *self, const ls_capacity *capacity)
{
    *self = (ls_sketch){.capacity = *capacity,
                        .owners = LS_NEW(ls_sequence *, capacity->slots),
                        .free_slots = LS_NEW(int32_t, capacity->slots),
                        .generations = LS_NEW(uint32_t, capacity->slots),
                        .rows = LS_NEW(ls_row, capacity->slots)};
    for (int32_t slot = capacity->slots - 1; slot >= 0; slot--)
        self->free_slots[self->slots_left++] = slot;
    start_plan(self);
}

void ls_sketch_free(ls_sketch *self)
{
    free(self->owners);
    free(self->free_slots);
    free(self->generations);
    free(self->rows);
    ls_buffer_free(&self->releases);
    ls_buffer_free(&self->admissions);
    ls_buffer_free(&self->tokens);
    ls_buffer_free(&self->blocks);
    ls_buffer_free(&self->rules);
    ls_buffer_free(&self->commands);
}

static ls_range append_ids(ls_buffer *to, const int32_t *ids, int32_t count)
{
    ls_range range = {COUNT(*to, int32_t), count};
    ls_buffer_append(to, ids, (size_t)count * sizeof *ids);
    return range;
}

bool ls_sketch_can_carry(const ls_sketch *self, const ls_sequence *sequence)
{
    return sequence->token_count <= self->admitted_left &&
           ls_rule_words(sequence->rule_sizes) <= self->rules_left;
}

void ls_sketch_admit(ls_sketch *self, ls_sequence *sequence)
{
    assert(self->slots_left > 0 && ls_sketch_can_carry(self, sequence));
    sequence->slot = self->free_slots[--self->slots_left];
    self->admitted_left -= sequence->token_count;
    self->rules_left -= ls_rule_words(sequence->rule_sizes);
    ls_admission admission = {
        .sampling = sequence->sampling,
        .slot = sequence->slot,
        .generation = ++self->generations[sequence->slot],
        .prompt_tokens = sequence->prompt_tokens,
        .masked = sequence->matcher != NULL,
        .tokens = append_ids(&self->tokens, sequence->tokens, sequence->token_count),
        .mirostat_mu = sequence->mirostat_mu,
        .first_rule = COUNT(self->rules, int32_t),
        .vocabulary = sequence->adapter.vocabulary,
        .rules = sequence->rule_sizes};
    ls_buffer_append(&self->rules, sequence->rules.data, sequence->rules.size);
    ls_buffer_append(&self->admissions, &admission, sizeof admission);
}

void ls_sketch_release(ls_sketch *self, const ls_sequence *sequence)
{
    assert(sequence->last_step != self->step);
    self->free_slots[self->slots_left++] = sequence->slot;
    append_ids(&self->releases, &sequence->slot, 1);
}

int32_t ls_sketch_room(const ls_sketch *self, const ls_sequence *sequence, int32_t position)
{
    int32_t without_output = sequence->asked - position;
    return LS_MIN(self->tokens_left, without_output + self->outputs_left);
}

int32_t ls_sketch_hold_back(ls_sketch *self, int32_t tokens)
{
    int32_t held_back = LS_MAX(self->tokens_left - tokens, 0);
    self->tokens_left -= held_back;
    return held_back;
}

void ls_sketch_give_back(ls_sketch *self, int32_t held_back)
{
    self->tokens_left += held_back;
}

/* The entries before `end` that the slot lacks, table after table. */
static ls_range append_entries(ls_sketch *self, const ls_sequence *sequence, int32_t end)
{
    ls_range range = {COUNT(self->blocks, int32_t), end - sequence->blocks_sent};
    for (int32_t group = 0; range.count > 0 && group < sequence->groups; group++) {
        for (int32_t entry = sequence->blocks_sent; entry < end; entry++)
            append_ids(&self->blocks, ls_sequence_entry(sequence, entry) + group, 1);
    }
    return range;
}

void ls_sketch_add_row(ls_sketch *self, ls_sequence *sequence, int32_t token_count)
{
    int32_t end = sequence->position + token_count;
    int32_t table_end = LS_MAX(LS_CEIL_DIV(end, LS_BLOCK_TOKENS), sequence->blocks_sent);
    int32_t outputs = LS_MAX(end - sequence->asked, 0);
    assert(token_count <= self->tokens_left && outputs <= self->outputs_left);
    assert(table_end <= sequence->block_count);

    /* Rows of one token come first, so a longer one may have to make way. */
    int32_t last = self->row_count++;
    int32_t index = token_count == 1 ? self->short_rows++ : last;
    if (index != last) {
        self->rows[last] = self->rows[index];
        self->owners[last] = self->owners[index];
    }
    self->owners[index] = sequence;
    self->rows[index] = (ls_row){.slot = sequence->slot,
                                 .generation = self->generations[sequence->slot],
                                 .position = sequence->position,
                                 .token_count = token_count,
                                 .output_count = outputs,
                                 .sample = outputs > 0 && end >= sequence->prompt_tokens,
                                 .adapter = sequence->adapter_slot,
                                 .table_first = sequence->blocks_sent,
                                 .slack = sequence->slack,
                                 .blocks = append_entries(self, sequence, table_end)};
    self->tokens_left -= token_count;
    self->outputs_left -= outputs;

    sequence->position = end;
    sequence->asked += outputs;
    sequence->blocks_sent = table_end;
    sequence->last_step = self->step;
    sequence->rows_in_flight++;
}

/* Has the row bring the blocks for the tokens before `end`. */
static void reach(ls_sketch *self, ls_row *row, ls_sequence *sequence, int32_t end)
{
    int32_t table_end = LS_CEIL_DIV(end, LS_BLOCK_TOKENS);
    assert(table_end <= sequence->block_count);
    if (table_end <= sequence->blocks_sent)
        return;
    sequence->blocks_sent = row->table_first;
    row->blocks = append_entries(self, sequence, table_end);
    sequence->blocks_sent = table_end;
}

void ls_sketch_add_drafts(ls_sketch *self, int32_t index, int32_t count, const int32_t *guesses)
{
    ls_row *row = &self->rows[index];
    ls_sequence *sequence = self->owners[index];
    assert(row->token_count == 1 && count <= self->tokens_left && count <= self->outputs_left);
    row->draft_count = count;
    row->token_count = row->output_count = 1 + count;
    if (guesses)
        row->guesses = append_ids(&self->tokens, guesses, row->slack + count);
    self->admitted_left -= row->guesses.count;
    self->tokens_left -= count;
    self->outputs_left -= count;

    sequence->position += count;
    sequence->asked += count;
    sequence->slack += count;
    reach(self, row, sequence, sequence->position);
}

void ls_sketch_add_feed(ls_sketch *self, int32_t index, ls_range feed, int32_t proposals)
{
    ls_row *row = &self->rows[index];
    row->feed = feed;
    row->proposals = proposals;
    reach(self, row, self->owners[index], self->owners[index]->position + proposals);
}

void ls_sketch_command(ls_sketch *self, ls_command command)
{
    ls_buffer_append(&self->commands, &command, sizeof command);
}

void ls_sketch_send(ls_sketch *self, ls_buffer *out)
{
    ls_plan plan = {.step = self->step,
                    .bucket = ls_plan_bucket(self->rows, self->row_count, &self->capacity),
                    .admission_count = COUNT(self->admissions, ls_admission),
                    .release_count = COUNT(self->releases, int32_t),
                    .row_count = self->row_count,
                    .command_count = COUNT(self->commands, ls_command),
                    .token_count = COUNT(self->tokens, int32_t),
                    .block_count = COUNT(self->blocks, int32_t),
                    .rule_count = COUNT(self->rules, int32_t),
                    .admissions = (const ls_admission *)self->admissions.data,
                    .releases = (const int32_t *)self->releases.data,
                    .rows = self->rows,
                    .commands = (const ls_command *)self->commands.data,
                    .tokens = (const int32_t *)self->tokens.data,
                    .blocks = (const int32_t *)self->blocks.data,
                    .rules = (const int32_t *)self->rules.data,
                    .adapter = self->adapter};
    ls_plan_encode(&plan, out);
    start_plan(self);
}
