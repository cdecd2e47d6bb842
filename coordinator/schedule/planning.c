/* A plan is filled in order of claim: sequences that decode, prompts that have begun, then those
 * that wait, key by key in turn. When room must be made, the youngest running sequence of the keys
 * that run the most goes back to the head of its key's line. A key's oldest is thus preempted
 * only if no key runs more than one, and the oldest of all never, which rules out livelock.
 *
 * Ranks run plans in order, so whatever is let go may be given out in the very next plan, even
 * while a row that uses it is in flight. */
#include "coordinator/schedule/state.h"

/* Steps that a key with less than its share waits for some sequence to end, which costs nothing,
 * before one is preempted for it. */
#define PATIENCE 32

/* Runs as much of the backlog as the plan has room for. */
static void run(ls_scheduler *self, ls_sequence *sequence)
{
    int32_t room = ls_draft_room(&self->draft, sequence, sequence->position);
    if (room == 0)
        return;
    ls_draft_add_row(&self->draft, sequence, LS_MIN(ls_sequence_backlog(sequence), room));
    ls_scheduler_publish(self, sequence);
}

/* A sequence needs no slot to wait for its last result. */
static void retire_planned(ls_scheduler *self)
{
    for (ls_sequence *it = first_in(self, LS_SEQUENCE_RUNNING), *next; it; it = next) {
        next = TAILQ_NEXT(it, in_line);
        if (it->position == it->end)
            ls_scheduler_move(self, it, LS_SEQUENCE_DRAINING);
    }
}

static ls_sequence *victim(const ls_scheduler *self)
{
    int32_t most = ls_turns_most_running(&self->turns);
    ls_sequence *it = TAILQ_LAST(&self->lines[LS_SEQUENCE_RUNNING].members, sequence_list);
    while (it->account->running < most)
        it = TAILQ_PREV(it, sequence_list, in_line);
    return it;
}

/* Only before the plan has rows. */
static void preempt(ls_scheduler *self, ls_sequence *sequence)
{
    ls_scheduler_move(self, sequence, LS_SEQUENCE_WAITING);
    self->totals.preemptions++;
}

/* Turns alone would leave a key waiting for as long as another's longest answers take. */
static void share_room(ls_scheduler *self)
{
    bool unfair = self->crowded && ls_turns_favour_neediest(&self->turns);
    self->unfair_steps = unfair ? LS_MIN(self->unfair_steps + 1, PATIENCE) : 0;
    if (self->unfair_steps == PATIENCE && self->draft.releases.size == 0)
        preempt(self, victim(self));
}

static bool is_decoding(const ls_sequence *sequence)
{
    return ls_sequence_backlog(sequence) <= 1;
}

static void grow_decoding(ls_scheduler *self)
{
    for (ls_sequence *it = first_in(self, LS_SEQUENCE_RUNNING); it;) {
        if (!is_decoding(it) || it->position < it->block_count * LS_BLOCK_TOKENS) {
            it = TAILQ_NEXT(it, in_line);
        } else if (ls_blocks_free(self->blocks) > 0) {
            ls_sequence_add_block(it, ls_blocks_take(self->blocks));
        } else {
            ls_sequence *loser = victim(self);
            if (loser == it)
                it = TAILQ_NEXT(it, in_line);
            preempt(self, loser);
        }
    }
}

static void plan_decoding(ls_scheduler *self)
{
    for (ls_sequence *it = first_in(self, LS_SEQUENCE_RUNNING); it; it = TAILQ_NEXT(it, in_line)) {
        if (is_decoding(it))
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
    ls_scheduler_move(self, sequence, LS_SEQUENCE_RUNNING);
    ls_draft_admit(&self->draft, sequence);
    run(self, sequence);
}

static bool may_grow(const ls_sequence *sequence)
{
    return sequence->block_count * LS_BLOCK_TOKENS < sequence->end;
}

/* Nobody overtakes a sequence that lacks room. One that waits for a sibling's blocks is passed,
 * but a slot is kept for it. A block is left for each running sequence that may need one, or else
 * the newcomer would be preempted before it had paid for its prompt.
 * Returns whether one is left waiting for room that only a running sequence can give up. */
static bool plan_admissions(ls_scheduler *self)
{
    int32_t kept_slots = 0, kept_blocks = 0;
    for (ls_sequence *it = first_in(self, LS_SEQUENCE_RUNNING); it; it = TAILQ_NEXT(it, in_line))
        kept_blocks += may_grow(it);

    const ls_draft *draft = &self->draft;
    ls_turns_restart(&self->turns);
    for (ls_sequence *it; (it = ls_turns_offer(&self->turns));) {
        if (draft->slots_left == 0 ||
            self->lines[LS_SEQUENCE_RUNNING].count >= self->options.capacity.step_tokens)
            return true;
        /* An admission lists every token, so one that was preempted waits for its last results. */
        if (draft->slots_left == kept_slots || draft->tokens_left == 0 ||
            !ls_draft_can_carry(draft, it) || it->rows_in_flight > 0)
            return false;
        prefix found = find_prefix(self, it);
        if (found.unwritten) {
            kept_slots++;
            continue;
        }
        int32_t block_count = LS_CEIL_DIV(ls_sequence_backlog(it), LS_BLOCK_TOKENS);
        int32_t needed = block_count - found.blocks + found.free_blocks;
        if (needed + kept_blocks > ls_blocks_free(self->blocks))
            return true;
        if (!can_begin(self, it, found))
            return false;
        admit(self, it, found, block_count);
        kept_blocks += may_grow(it);
    }
    return false;
}

void ls_scheduler_choose_rows(ls_scheduler *self)
{
    retire_planned(self);
    share_room(self);
    grow_decoding(self);
    plan_decoding(self);
    plan_begun_prompts(self);
    self->crowded = plan_admissions(self);
}
