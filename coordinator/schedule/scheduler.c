/* Sequences' way through the scheduler, and steps' way back. planning.c decides what runs. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "common/random.h"
#include "coordinator/schedule/state.h"

#define LOOK_AHEAD 6 /* Rows that it takes to fetch from memory. */

static void leave_line(ls_scheduler *self, ls_sequence *sequence)
{
    TAILQ_REMOVE(&self->lines[sequence->state].members, sequence, in_line);
    self->lines[sequence->state].count--;
}

void ls_scheduler_move(ls_scheduler *self, ls_sequence *sequence, ls_sequence_state state)
{
    if (sequence->state == LS_SEQUENCE_RUNNING) {
        ls_sketch_release(&self->sketch, sequence);
        ls_drafting_rewind(&sequence->drafting);
        ls_cache_release(&self->cache, sequence, state == LS_SEQUENCE_WAITING);
    } else {
        ls_cache_abandon(&self->cache, sequence);
    }
    ls_turns_move(&self->turns, sequence, state);
    leave_line(self, sequence);
    sequence->state = state;
    self->lines[state].count++;
    TAILQ_INSERT_TAIL(&self->lines[state].members, sequence, in_line);
}

static void finish(ls_scheduler *self, ls_sequence *sequence, ls_event *event, ls_finish reason)
{
    event->finish = reason;
    LIST_REMOVE(sequence, in_bucket);
    ls_residence_leave(self->residence, sequence);
    ls_scheduler_move(self, sequence, LS_SEQUENCE_FINISHED);
}

static void finish_now(ls_scheduler *self, ls_sequence *sequence, ls_finish reason)
{
    finish(self, sequence, ls_news_begin(&self->news, sequence->id, sequence->cached_tokens),
           reason);
}

static void dismiss(void *context, ls_sequence *sequence, const char *refusal)
{
    ls_scheduler *self = context;
    ls_event *event = ls_news_begin(&self->news, sequence->id, 0);
    event->refusal = refusal ? ls_string_copy(refusal) : NULL;
    finish(self, sequence, event, refusal ? LS_FINISH_ADAPTER : LS_FINISH_LENGTH);
}

/* Frees the finished sequences that no flight points to. */
static void sweep(ls_scheduler *self)
{
    for (ls_sequence *it = first_in(self, LS_SEQUENCE_FINISHED), *next; it; it = next) {
        next = TAILQ_NEXT(it, in_line);
        if (it->rows_in_flight == 0) {
            leave_line(self, it);
            ls_sequence_destroy(it);
        }
    }
}

static struct id_bucket *bucket_for(ls_scheduler *self, uint64_t id)
{
    return &self->unfinished[ls_random(id, 0) % ID_BUCKETS];
}

void ls_scheduler_submit(ls_scheduler *self, ls_sequence *sequence)
{
    LIST_INSERT_HEAD(bucket_for(self, sequence->id), sequence, in_bucket);
    TAILQ_INSERT_TAIL(&self->lines[LS_SEQUENCE_WAITING].members, sequence, in_line);
    self->lines[LS_SEQUENCE_WAITING].count++;
    if (sequence->answered == sequence->end && !sequence->trial)
        finish_now(self, sequence, LS_FINISH_LENGTH);
    else if (sequence->adapter.path)
        ls_residence_arrive(self->residence, sequence);
    else
        ls_turns_join(&self->turns, sequence);
}

void ls_scheduler_cancel(ls_scheduler *self, uint64_t id)
{
    ls_sequence *it = LIST_FIRST(bucket_for(self, id));
    while (it && it->id != id)
        it = LIST_NEXT(it, in_bucket);
    if (it)
        finish_now(self, it, LS_FINISH_CANCELLED);
}

void ls_scheduler_cancel_all(ls_scheduler *self)
{
    for (ls_sequence_state state = 0; state < LS_SEQUENCE_FINISHED; state++) {
        while (first_in(self, state))
            finish_now(self, first_in(self, state), LS_FINISH_CANCELLED);
    }
}

static int32_t steps_in_flight(const ls_scheduler *self)
{
    return (int32_t)(self->sketch.step - 1 - self->totals.steps);
}

bool ls_scheduler_plan(ls_scheduler *self, ls_buffer *out)
{
    sweep(self);
    if (steps_in_flight(self) == ls_plans_in_flight(self->options.stages) ||
        ls_mask_debts_are_open(&self->debts) || self->speculator.awaited_step > self->totals.steps)
        return false;
    /* The line of running sequences is a list, on which each miss would wait for the last. */
    const flight *last = flight_of(self, self->sketch.step - 1);
    for (int i = 0; i < last->row_count; i++)
        ls_sequence_prefetch(last->owners[i]);
    ls_residence_plan(self->residence, &self->sketch, &self->turns);
    ls_scheduler_choose_rows(self);

    ls_sketch *sketch = &self->sketch;
    bool asks = ls_residence_await(self->residence, sketch, steps_in_flight(self) > 0);
    if (sketch->row_count == 0 && !asks)
        return false;
    flight *sent = flight_of(self, sketch->step);
    sent->prompt_tokens = 0;
    sent->row_count = sketch->row_count;
    memcpy(sent->owners, sketch->owners, sketch->row_count * sizeof(ls_sequence *));
    memcpy(sent->rows, sketch->rows, sketch->row_count * sizeof *sketch->rows);
    for (int i = sketch->short_rows; i < sketch->row_count; i++)
        sent->prompt_tokens += ls_row_is_short(&sketch->rows[i]) ? 0 : sketch->rows[i].token_count;
    ls_mask_debts_note(&self->debts, sketch);
    ls_sketch_send(sketch, out);
    return true;
}

bool ls_scheduler_build_mask(ls_scheduler *self)
{
    return ls_mask_debts_pay(&self->debts, &self->options.capacity);
}

bool ls_scheduler_masks(ls_scheduler *self, ls_buffer *out)
{
    return ls_mask_debts_send(&self->debts, &self->options.capacity, out);
}

/* Results. */

/* How many of a row's last outputs came after a wrong draft. */
static int32_t count_dropped(const ls_row *row, const ls_output *outputs)
{
    int32_t count = 0;
    while (count < row->draft_count &&
           outputs[row->output_count - 1 - count].token == LS_TOKEN_DROPPED)
        count++;
    return count;
}

static bool answers(const ls_result *result, const flight *sent, int32_t vocabulary)
{
    if (result->row_count != sent->row_count)
        return false;
    const ls_output *outputs = result->outputs;
    int32_t proposals = 0;
    for (int i = 0; i < sent->row_count; i++) {
        const ls_row *row = &sent->rows[i];
        if (result->row_outputs[i] != row->output_count)
            return false;
        for (int kept = row->output_count - count_dropped(row, outputs); kept-- > 0;) {
            if (outputs[kept].token < LS_TOKEN_NONE || outputs[kept].token >= vocabulary)
                return false;
        }
        outputs += row->output_count;
        proposals += row->proposals;
    }
    for (int i = 0; i < result->proposal_count; i++) {
        if (result->proposals[i] < 0 || result->proposals[i] >= vocabulary)
            return false;
    }
    return result->proposal_count == proposals;
}

static ls_finish accept_output(ls_scheduler *self, ls_sequence *sequence, const ls_output *output,
                               const ls_alternative *alternatives)
{
    bool sampled = sequence->answered + 1 >= sequence->prompt_tokens;
    if (sequence->without_mask != LS_FINISH_NONE &&
        sequence->answered + 1 == sequence->unmasked_position)
        return sequence->without_mask;
    if (output->token < 0)
        return output->token == LS_TOKEN_NAN ? LS_FINISH_NAN : LS_FINISH_DEAD_END;
    sequence->answered++;
    ls_news_add(&self->news, sampled, output, alternatives);
    if (sampled) {
        self->totals.sampled_tokens++;
        ls_finish reason = ls_sequence_append(sequence, output);
        if (reason != LS_FINISH_NONE)
            return reason;
    }
    return sequence->answered == sequence->end ? LS_FINISH_LENGTH : LS_FINISH_NONE;
}

static void accept_row(ls_scheduler *self, ls_sequence *sequence, const ls_row *row,
                       const ls_output *outputs, const ls_alternative *alternatives)
{
    const int32_t dropped = count_dropped(row, outputs), count = row->output_count - dropped;
    if (row->draft_count > 0)
        ls_speculator_note_verdict(&self->speculator, sequence, row->draft_count, dropped);
    ls_event *event = ls_news_begin(&self->news, sequence->id, sequence->cached_tokens);
    ls_finish reason = LS_FINISH_NONE;
    for (int i = 0; i < count && reason == LS_FINISH_NONE; i++) {
        reason = accept_output(self, sequence, &outputs[i], alternatives);
        alternatives += outputs[i].alternative_count;
    }
    ls_cache_publish(&self->cache, sequence);
    if (reason != LS_FINISH_NONE)
        finish(self, sequence, event, reason);
}

static void look_ahead(const flight *sent, int32_t row)
{
    if (row + 2 * LOOK_AHEAD >= sent->row_count)
        return;
    ls_sequence_prefetch(sent->owners[row + 2 * LOOK_AHEAD]);
    const ls_sequence *nearer = sent->owners[row + LOOK_AHEAD];
    __builtin_prefetch(nearer->tokens + nearer->token_count, 1);
}

ls_status ls_scheduler_commit(ls_scheduler *self, const ls_result *result, ls_error *err)
{
    uint64_t step = self->totals.steps + 1;
    const flight *sent = flight_of(self, step);
    bool unmasked = step == self->debts.step && ls_mask_debts_are_open(&self->debts);
    if (steps_in_flight(self) == 0 || result->step != step || unmasked ||
        !answers(result, sent, self->options.capacity.vocabulary))
        return ls_fail(err, LS_ERR_RANK,
                       "the result of step %ju does not answer the plan of step %ju; please report "
                       "this bug",
                       (uintmax_t)result->step, (uintmax_t)step);
    self->totals.steps = step;
    ls_residence_commit(self->residence, result);
    ls_news_reserve(&self->news, result);

    const ls_output *outputs = result->outputs;
    const ls_alternative *alternatives = result->alternatives;
    const int32_t *proposals = result->proposals;
    for (const ls_row *row = sent->rows; row < sent->rows + sent->row_count; row++) {
        ls_sequence *sequence = sent->owners[row - sent->rows];
        look_ahead(sent, (int32_t)(row - sent->rows));
        sequence->rows_in_flight--;
        if (sequence->state != LS_SEQUENCE_FINISHED && row->output_count > 0)
            accept_row(self, sequence, row, outputs, alternatives);
        if (row->proposals > 0) {
            ls_speculator_note_proposals(sequence, (ls_ids){proposals, row->proposals});
            proposals += row->proposals;
        }
        /* Even a discarded row tells of bad blocks. */
        bool spoilt = false;
        for (int i = 0; i < row->output_count; i++, outputs++) {
            spoilt |= outputs->token == LS_TOKEN_NAN;
            alternatives += outputs->alternative_count;
        }
        if (spoilt)
            ls_cache_unpublish(&self->cache, sequence);
    }
    return LS_OK;
}

ls_events *ls_scheduler_events(ls_scheduler *self)
{
    return ls_news_take(&self->news);
}

ls_schedule_stats ls_scheduler_stats(const ls_scheduler *self)
{
    ls_schedule_stats stats = self->totals;
    stats.drafts = self->speculator.counts;
    stats.running =
        self->lines[LS_SEQUENCE_RUNNING].count + self->lines[LS_SEQUENCE_DRAINING].count;
    stats.waiting = self->lines[LS_SEQUENCE_WAITING].count;
    stats.blocks_total = self->options.capacity.blocks;
    stats.blocks_free = ls_blocks_free(self->cache.blocks);
    stats.blocks_cached = ls_blocks_cached(self->cache.blocks);
    const ls_swap *swap = &self->cache.swap;
    stats.host_blocks_total = self->options.capacity.host_blocks;
    stats.host_blocks_used = swap->host ? ls_blocks_cached(swap->host) : 0;
    stats.swapped = self->cache.awaiting;
    stats.blocks_swapped_out = swap->blocks_out;
    stats.blocks_swapped_in = swap->blocks_in;
    ls_residence_count(self->residence, &stats);
    return stats;
}

ls_status ls_scheduler_create(const ls_schedule_options *options, ls_scheduler **out, ls_error *err)
{
    const ls_capacity *capacity = &options->capacity;
    assert(capacity->slots >= 1 && capacity->step_tokens >= 1 && capacity->step_outputs >= 1);
    assert(capacity->admitted_tokens >= capacity->context_tokens);
    *out = NULL;
    if (capacity->blocks < ls_blocks_needed(capacity->groups, capacity->context_tokens))
        return ls_fail(err, LS_ERR_MEMORY,
                       "the KV cache holds %d tokens, fewer than one sequence of %d; lower "
                       "--max-model-len or give the cache more memory",
                       ls_tokens_possible(capacity->groups, capacity->blocks),
                       capacity->context_tokens);

    ls_scheduler *self = *out = LS_NEW(ls_scheduler, 1);
    self->options = *options;
    ls_sketch_init(&self->sketch, capacity);
    ls_cache_init(&self->cache, options, &self->sketch);
    ls_speculator_init(&self->speculator, &options->speculation, &self->sketch, &self->cache);
    self->expected = LS_NEW(ls_sequence *, capacity->slots);
    TAILQ_INIT(&self->turns);
    self->residence = ls_residence_create(capacity, dismiss, self);
    for (size_t i = 0; i < LS_COUNT(self->lines); i++)
        TAILQ_INIT(&self->lines[i].members);
    self->flights = LS_NEW(flight, ls_plans_in_flight(options->stages));
    for (int i = 0; i < ls_plans_in_flight(options->stages); i++) {
        self->flights[i].owners = LS_NEW(ls_sequence *, capacity->slots);
        self->flights[i].rows = LS_NEW(ls_row, capacity->slots);
    }
    return LS_OK;
}

void ls_scheduler_destroy(ls_scheduler **self)
{
    ls_scheduler *it = *self;
    if (!it)
        return;
    ls_scheduler_cancel_all(it);
    ls_events_free(ls_scheduler_events(it));
    for (ls_sequence *sequence = first_in(it, LS_SEQUENCE_FINISHED), *next; sequence;
         sequence = next) {
        next = TAILQ_NEXT(sequence, in_line);
        ls_sequence_destroy(sequence);
    }
    for (int i = 0; i < ls_plans_in_flight(it->options.stages); i++) {
        free(it->flights[i].owners);
        free(it->flights[i].rows);
    }
    free(it->flights);
    ls_turns_free(&it->turns);
    ls_residence_destroy(&it->residence);
    ls_mask_debts_free(&it->debts);
    ls_speculator_free(&it->speculator);
    ls_sketch_free(&it->sketch);
    ls_cache_free(&it->cache);
    free(it->expected);
    free(it);
    *self = NULL;
}
