/* A plan is filled in order of claim: sequences that decode, prompts that have begun, then the
 * waiting line from its head. When a decoding sequence finds no block, the youngest running one
 * goes back to the head of that line. The oldest is thus never preempted, which rules out livelock.
 *
 * Ranks run plans in order, so whatever is let go may be given out in the very next plan, even
 * while a row that uses it is in flight. */
#include "coordinator/schedule/scheduler.h"

#include <assert.h>
#include <stdlib.h>

#include "common/memory.h"
#include "common/random.h"
#include "coordinator/schedule/draft.h"
#include "coordinator/schedule/news.h"

#define ID_BUCKETS 4096

typedef struct line {
    TAILQ_HEAD(sequence_list, ls_sequence) members;
    int32_t count;
} line;

/* A plan that is out. */
typedef struct flight {
    int32_t row_count;
    ls_sequence **owners;
    int32_t *outputs;
} flight;

struct ls_scheduler {
    ls_schedule_options options;
    ls_blocks *blocks;
    ls_draft draft;
    ls_news news;
    line lines[LS_SEQUENCE_FINISHED + 1]; /* One for each state, oldest first. */
    LIST_HEAD(id_bucket, ls_sequence) unfinished[ID_BUCKETS];
    flight flights[LS_STEPS_IN_FLIGHT]; /* By step, modulo their number. */
    ls_schedule_stats totals;           /* Its steps are those committed. */
};

static ls_sequence *first_in(const ls_scheduler *self, ls_sequence_state state)
{
    return TAILQ_FIRST(&self->lines[state].members);
}

static void leave_line(ls_scheduler *self, ls_sequence *sequence)
{
    TAILQ_REMOVE(&self->lines[sequence->state].members, sequence, in_line);
    self->lines[sequence->state].count--;
}

/* One that stops running gives up its slot and blocks; one that waits again waits first. */
static void move(ls_scheduler *self, ls_sequence *sequence, ls_sequence_state state)
{
    if (sequence->state == LS_SEQUENCE_RUNNING) {
        ls_draft_release(&self->draft, sequence);
        ls_sequence_rewind(sequence, self->blocks);
    }
    leave_line(self, sequence);
    sequence->state = state;
    self->lines[state].count++;
    if (state == LS_SEQUENCE_WAITING)
        TAILQ_INSERT_HEAD(&self->lines[state].members, sequence, in_line);
    else
        TAILQ_INSERT_TAIL(&self->lines[state].members, sequence, in_line);
}

static void finish(ls_scheduler *self, ls_sequence *sequence, ls_event *event, ls_finish reason)
{
    event->finish = reason;
    LIST_REMOVE(sequence, in_bucket);
    move(self, sequence, LS_SEQUENCE_FINISHED);
}

static void finish_now(ls_scheduler *self, ls_sequence *sequence, ls_finish reason)
{
    finish(self, sequence, ls_news_begin(&self->news, sequence->id, sequence->cached_tokens),
           reason);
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
    if (sequence->answered == sequence->end)
        finish_now(self, sequence, LS_FINISH_LENGTH);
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

/* Planning. */

static void publish(ls_scheduler *self, ls_sequence *sequence)
{
    if (self->options.prefix_caching)
        ls_sequence_publish(sequence, self->blocks);
}

/* Runs as much of the backlog as the plan has room for. */
static void run(ls_scheduler *self, ls_sequence *sequence)
{
    int32_t room = ls_draft_room(&self->draft, sequence, sequence->position);
    if (room == 0)
        return;
    ls_draft_add_row(&self->draft, sequence, LS_MIN(ls_sequence_backlog(sequence), room));
    publish(self, sequence);
}

/* A sequence needs no slot to wait for its last result. */
static void retire_planned(ls_scheduler *self)
{
    for (ls_sequence *it = first_in(self, LS_SEQUENCE_RUNNING), *next; it; it = next) {
        next = TAILQ_NEXT(it, in_line);
        if (it->position == it->end)
            move(self, it, LS_SEQUENCE_DRAINING);
    }
}

/* False if the sequence was itself preempted, which leaves no younger one running. */
static bool grow(ls_scheduler *self, ls_sequence *sequence)
{
    while (ls_blocks_free(self->blocks) == 0) {
        ls_sequence *youngest =
            TAILQ_LAST(&self->lines[LS_SEQUENCE_RUNNING].members, sequence_list);
        move(self, youngest, LS_SEQUENCE_WAITING);
        self->totals.preemptions++;
        if (youngest == sequence)
            return false;
    }
    ls_sequence_add_block(sequence, ls_blocks_take(self->blocks));
    return true;
}

static void plan_decoding(ls_scheduler *self)
{
    for (ls_sequence *it = first_in(self, LS_SEQUENCE_RUNNING); it; it = TAILQ_NEXT(it, in_line)) {
        if (ls_sequence_backlog(it) > 1)
            continue;
        if (it->position == it->block_count * LS_BLOCK_TOKENS && !grow(self, it))
            break;
        run(self, it);
    }
}

/* These got all their blocks on admission. */
static void plan_begun_prompts(ls_scheduler *self)
{
    for (ls_sequence *it = first_in(self, LS_SEQUENCE_RUNNING); it; it = TAILQ_NEXT(it, in_line)) {
        if (it->last_step != self->draft.step)
            run(self, it);
    }
}

typedef struct prefix {
    int32_t blocks;
    int32_t free_blocks; /* Those among them that nobody holds. */
    bool unwritten;      /* The next one is written by a row of this very plan. */
} prefix;

/* The cache has no outputs, so the prefix ends before the first that is still needed. */
static prefix find_prefix(ls_scheduler *self, ls_sequence *sequence)
{
    prefix found = {0};
    int32_t limit = self->options.prefix_caching ? sequence->asked / LS_BLOCK_TOKENS : 0;
    for (; found.blocks < limit; found.blocks++) {
        int32_t block = ls_blocks_find(self->blocks, ls_sequence_key(sequence, found.blocks));
        if (block == LS_NO_BLOCK)
            break;
        found.unwritten = ls_blocks_step(self->blocks, block) == self->draft.step;
        if (found.unwritten)
            break;
        found.free_blocks += !ls_blocks_is_held(self->blocks, block);
    }
    return found;
}

/* Whether the plan has room for a first row that starts after the prefix. */
static bool can_begin(const ls_scheduler *self, const ls_sequence *sequence, prefix found)
{
    const ls_capacity *capacity = &self->options.capacity;
    int32_t first = found.blocks * LS_BLOCK_TOKENS, end = ls_sequence_backlog(sequence);
    bool fits_a_step =
        end - first <= capacity->step_tokens && end - sequence->asked <= capacity->step_outputs;
    int32_t least = !self->options.chunked_prefill && fits_a_step ? end - first : 1;
    return ls_draft_room(&self->draft, sequence, first) >= least;
}

static void admit(ls_scheduler *self, ls_sequence *sequence, prefix found, int32_t block_count)
{
    for (int32_t i = 0; i < found.blocks; i++) {
        int32_t block = ls_blocks_find(self->blocks, ls_sequence_key(sequence, i));
        ls_blocks_hold(self->blocks, block);
        ls_sequence_add_block(sequence, block);
    }
    while (sequence->block_count < block_count)
        ls_sequence_add_block(sequence, ls_blocks_take(self->blocks));
    sequence->blocks_published = found.blocks;
    sequence->position = found.blocks * LS_BLOCK_TOKENS;
    if (sequence->last_step == 0) {
        sequence->cached_tokens = sequence->position;
        self->totals.cached_tokens += sequence->cached_tokens;
        self->totals.prompt_tokens += sequence->prompt_tokens;
    }
    move(self, sequence, LS_SEQUENCE_RUNNING);
    ls_draft_admit(&self->draft, sequence);
    run(self, sequence);
}

static bool may_grow(const ls_sequence *sequence)
{
    return sequence->block_count * LS_BLOCK_TOKENS < sequence->end;
}

/* Nobody overtakes a sequence that lacks room. One that waits for a sibling's blocks is passed,
 * but a slot is kept for it. A block is left for each running sequence that may need one, or else
 * the newcomer would be preempted before it had paid for its prompt. */
static void plan_admissions(ls_scheduler *self)
{
    int32_t kept_slots = 0, kept_blocks = 0;
    for (ls_sequence *it = first_in(self, LS_SEQUENCE_RUNNING); it; it = TAILQ_NEXT(it, in_line))
        kept_blocks += may_grow(it);

    const ls_draft *draft = &self->draft;
    for (ls_sequence *it = first_in(self, LS_SEQUENCE_WAITING), *next; it; it = next) {
        next = TAILQ_NEXT(it, in_line);
        /* An admission lists every token, so one that was preempted waits for its last results. */
        if (draft->slots_left == kept_slots || draft->tokens_left == 0 ||
            draft->admitted_left < it->token_count || it->rows_in_flight > 0)
            break;
        prefix found = find_prefix(self, it);
        if (found.unwritten) {
            kept_slots++;
            continue;
        }
        int32_t block_count = LS_CEIL_DIV(ls_sequence_backlog(it), LS_BLOCK_TOKENS);
        int32_t needed = block_count - found.blocks + found.free_blocks;
        if (needed + kept_blocks > ls_blocks_free(self->blocks) || !can_begin(self, it, found))
            break;
        admit(self, it, found, block_count);
        kept_blocks += may_grow(it);
    }
}

static int32_t steps_in_flight(const ls_scheduler *self)
{
    return (int32_t)(self->draft.step - 1 - self->totals.steps);
}

bool ls_scheduler_plan(ls_scheduler *self, ls_buffer *out)
{
    sweep(self);
    if (steps_in_flight(self) == LS_STEPS_IN_FLIGHT)
        return false;
    retire_planned(self);
    plan_decoding(self);
    plan_begun_prompts(self);
    plan_admissions(self);

    ls_draft *draft = &self->draft;
    if (draft->row_count == 0)
        return false;
    flight *sent = &self->flights[draft->step % LS_STEPS_IN_FLIGHT];
    sent->row_count = draft->row_count;
    for (int i = 0; i < draft->row_count; i++) {
        sent->owners[i] = draft->owners[i];
        sent->outputs[i] = draft->rows[i].output_count;
    }
    ls_draft_send(draft, out);
    return true;
}

/* Results. */

static bool answers(const ls_result *result, const flight *sent, int32_t vocabulary)
{
    if (result->row_count != sent->row_count)
        return false;
    for (int i = 0; i < sent->row_count; i++) {
        if (result->row_outputs[i] != sent->outputs[i])
            return false;
    }
    for (int i = 0; i < result->output_count; i++) {
        if (result->outputs[i].token < LS_TOKEN_NAN || result->outputs[i].token >= vocabulary)
            return false;
    }
    return true;
}

static ls_finish accept_output(ls_scheduler *self, ls_sequence *sequence, const ls_output *output,
                               const ls_alternative *alternatives)
{
    if (output->token == LS_TOKEN_NAN)
        return LS_FINISH_NAN;
    bool sampled = ++sequence->answered >= sequence->prompt_tokens;
    ls_news_add(&self->news, sampled, output, alternatives);
    if (sampled) {
        ls_sequence_append(sequence, output->token);
        self->totals.sampled_tokens++;
        if (ls_sequence_stops_at(sequence, output->token))
            return LS_FINISH_STOP;
    }
    return sequence->answered == sequence->end ? LS_FINISH_LENGTH : LS_FINISH_NONE;
}

static void accept_row(ls_scheduler *self, ls_sequence *sequence, const ls_output *outputs,
                       int32_t count, const ls_alternative *alternatives)
{
    ls_event *event = ls_news_begin(&self->news, sequence->id, sequence->cached_tokens);
    ls_finish reason = LS_FINISH_NONE;
    for (int i = 0; i < count && reason == LS_FINISH_NONE; i++) {
        reason = accept_output(self, sequence, &outputs[i], alternatives);
        alternatives += outputs[i].alternative_count;
    }
    publish(self, sequence);
    if (reason != LS_FINISH_NONE)
        finish(self, sequence, event, reason);
}

ls_status ls_scheduler_commit(ls_scheduler *self, const ls_result *result, ls_error *err)
{
    uint64_t step = self->totals.steps + 1;
    const flight *sent = &self->flights[step % LS_STEPS_IN_FLIGHT];
    if (steps_in_flight(self) == 0 || result->step != step ||
        !answers(result, sent, self->options.capacity.vocabulary))
        return ls_fail(err, LS_ERR_RANK,
                       "the result of step %ju does not answer the plan of step %ju; please report "
                       "this bug",
                       (uintmax_t)result->step, (uintmax_t)step);
    self->totals.steps = step;

    const ls_output *outputs = result->outputs;
    const ls_alternative *alternatives = result->alternatives;
    for (int row = 0; row < sent->row_count; row++) {
        ls_sequence *sequence = sent->owners[row];
        sequence->rows_in_flight--;
        if (sequence->state != LS_SEQUENCE_FINISHED && sent->outputs[row] > 0)
            accept_row(self, sequence, outputs, sent->outputs[row], alternatives);
        /* Even a discarded row tells of bad blocks. */
        bool spoilt = false;
        for (int i = 0; i < sent->outputs[row]; i++, outputs++) {
            spoilt |= outputs->token == LS_TOKEN_NAN;
            alternatives += outputs->alternative_count;
        }
        if (spoilt)
            ls_sequence_unpublish(sequence, self->blocks);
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
    stats.running =
        self->lines[LS_SEQUENCE_RUNNING].count + self->lines[LS_SEQUENCE_DRAINING].count;
    stats.waiting = self->lines[LS_SEQUENCE_WAITING].count;
    stats.blocks_total = self->options.capacity.blocks;
    stats.blocks_free = ls_blocks_free(self->blocks);
    stats.blocks_cached = ls_blocks_cached(self->blocks);
    return stats;
}

ls_status ls_scheduler_create(const ls_schedule_options *options, ls_scheduler **out, ls_error *err)
{
    const ls_capacity *capacity = &options->capacity;
    assert(capacity->slots >= 1 && capacity->step_tokens >= 1 && capacity->step_outputs >= 1);
    assert(capacity->admitted_tokens >= capacity->context_tokens);
    *out = NULL;
    if (capacity->blocks < LS_CEIL_DIV(capacity->context_tokens, LS_BLOCK_TOKENS))
        return ls_fail(err, LS_ERR_MEMORY,
                       "the KV cache holds %d tokens, fewer than one sequence of %d; lower "
                       "--max-model-len or give the cache more memory",
                       capacity->blocks * LS_BLOCK_TOKENS, capacity->context_tokens);

    ls_scheduler *self = *out = LS_NEW(ls_scheduler, 1);
    self->options = *options;
    self->blocks = ls_blocks_create(capacity->blocks);
    ls_draft_init(&self->draft, capacity);
    for (size_t i = 0; i < LS_COUNT(self->lines); i++)
        TAILQ_INIT(&self->lines[i].members);
    for (size_t i = 0; i < LS_COUNT(self->flights); i++) {
        self->flights[i].owners = LS_NEW(ls_sequence *, capacity->slots);
        self->flights[i].outputs = LS_NEW(int32_t, capacity->slots);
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
    for (size_t i = 0; i < LS_COUNT(it->flights); i++) {
        free(it->flights[i].owners);
        free(it->flights[i].outputs);
    }
    ls_draft_free(&it->draft);
    ls_blocks_destroy(&it->blocks);
    free(it);
    *self = NULL;
}
