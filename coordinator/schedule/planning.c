/* A plan is filled in order of claim: sequences that decode, prompts that have begun, then those
 * that wait, key by key in turn. When room must be made, the youngest running sequence of the keys
 * that run the most goes back to the head of its key's line. A key's oldest is thus preempted
 * only if no key runs more than one, and the oldest of all never, which rules out livelock.
 *
 * Ranks run plans in order, so whatever is let go may be given out in the very next plan, even
 * while a row that uses it is in flight. */
#include "coordinator/schedule/microbatch.h"

/* Steps that a key with less than its share waits for some sequence to end, which costs nothing,
 * before one is preempted for it. */
#define PATIENCE 32

/* Runs as much of the backlog as there is room for, in the plan and in the cache. */
static void run(ls_scheduler *self, ls_sequence *sequence)
{
    int32_t room = ls_sketch_room(&self->sketch, sequence, sequence->position);
    if (room == 0 || awaits_verdict(self, sequence))
        return;
    int32_t end = sequence->position + LS_MIN(ls_sequence_backlog(sequence), room);
    if (end > sequence->block_count * LS_BLOCK_TOKENS)
        end = ls_cache_extend(&self->cache, sequence, end);
    ls_sketch_add_row(&self->sketch, sequence, end - sequence->position);
    ls_cache_publish(&self->cache, sequence);
}

/* A sequence needs no slot to wait for its last result, and no blocks behind its window. */
static void retire_planned(ls_scheduler *self)
{
    for (ls_sequence *it = first_in(self, LS_SEQUENCE_RUNNING), *next; it; it = next) {
        next = TAILQ_NEXT(it, in_line);
        if (it->position == it->end && it->slack == 0)
            ls_scheduler_move(self, it, LS_SEQUENCE_DRAINING);
        else if (self->cache.groups.sliding > 0)
            ls_cache_slide(&self->cache, it);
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
    if (self->unfair_steps == PATIENCE && self->sketch.releases.size == 0)
        preempt(self, victim(self));
}

/* Afterwards every running sequence has blocks for its next token. */
static void grow(ls_scheduler *self)
{
    for (ls_sequence *it = first_in(self, LS_SEQUENCE_RUNNING); it;) {
        if (it->position < it->block_count * LS_BLOCK_TOKENS || awaits_verdict(self, it) ||
            ls_cache_extend(&self->cache, it, it->position + 1) > it->position) {
            it = TAILQ_NEXT(it, in_line);
        } else {
            ls_sequence *loser = victim(self);
            if (loser == it)
                it = TAILQ_NEXT(it, in_line);
            preempt(self, loser);
        }
    }
}

/* Returns whether there are others, whose prompts have begun. */
static bool plan_decoding(ls_scheduler *self, ls_microbatch batch)
{
    bool others = false;
    for (ls_sequence *it = first_in(self, LS_SEQUENCE_RUNNING); it; it = TAILQ_NEXT(it, in_line)) {
        if (!is_decoding(it))
            others = true;
        else if (ls_microbatch_takes(&batch, self, it))
            run(self, it);
    }
    return others;
}

static void plan_begun_prompts(ls_scheduler *self)
{
    for (ls_sequence *it = first_in(self, LS_SEQUENCE_RUNNING); it; it = TAILQ_NEXT(it, in_line)) {
        if (it->last_step != self->sketch.step && !is_decoding(it))
            run(self, it);
    }
}

/* Whether the plan has room for a first row that starts after the prefix. */
static bool can_begin(const ls_scheduler *self, const ls_sequence *sequence, ls_prefix found)
{
    const ls_capacity *capacity = &self->options.capacity;
    int32_t first = found.entries * LS_BLOCK_TOKENS, end = ls_sequence_backlog(sequence);
    bool fits_a_step =
        end - first <= capacity->step_tokens && end - sequence->asked <= capacity->step_outputs;
    int32_t least = !self->options.chunked_prefill && fits_a_step ? end - first : 1;
    return ls_sketch_room(&self->sketch, sequence, first) >= least;
}

static void admit(ls_scheduler *self, ls_sequence *sequence, ls_prefix found)
{
    ls_cache_attach(&self->cache, sequence, found);
    if (sequence->last_step == 0) {
        sequence->cached_tokens = sequence->position;
        self->totals.cached_tokens += sequence->cached_tokens;
        self->totals.prompt_tokens += sequence->prompt_tokens;
    }
    ls_scheduler_move(self, sequence, LS_SEQUENCE_RUNNING);
    ls_sketch_admit(&self->sketch, sequence);
    run(self, sequence);
}

/* Whether so many are free besides those owed to running sequences. Those are counted into *owed,
 * which is -1 until then, only if it is a close call: without windows none is owed over an entry.
 */
static bool has_blocks(const ls_scheduler *self, int32_t needed, int32_t *owed)
{
    int32_t spare = ls_blocks_free(self->cache.blocks) - needed;
    int32_t most = self->lines[LS_SEQUENCE_RUNNING].count * ls_group_count(self->cache.groups);
    if (self->cache.groups.sliding == 0 && spare >= most)
        return true;
    if (*owed < 0) {
        *owed = 0;
        for (ls_sequence *it = first_in(self, LS_SEQUENCE_RUNNING); it;
             it = TAILQ_NEXT(it, in_line))
            *owed += ls_cache_owed(&self->cache, it);
    }
    return spare >= *owed;
}

/* Nobody overtakes a sequence that lacks room. One that waits for a sibling's blocks, or for its
 * own from the swap space, is passed, but its place is kept. Blocks are left for each running
 * sequence that may need more, or else the newcomer would be preempted before it had paid for its
 * prompt.
 * Returns whether one is left waiting for room that only a running sequence can give up. */
static bool plan_admissions(ls_scheduler *self)
{
    int32_t kept_slots = 0, kept_blocks = 0, owed = -1;
    const ls_sketch *sketch = &self->sketch;
    ls_turns_restart(&self->turns);
    for (ls_sequence *it; (it = ls_turns_offer(&self->turns));) {
        if (sketch->slots_left == 0 ||
            self->lines[LS_SEQUENCE_RUNNING].count >= self->options.capacity.step_tokens)
            return true;
        /* An admission lists every token, so one that was preempted waits for its last results. */
        if (sketch->slots_left == kept_slots || sketch->tokens_left == 0 ||
            !ls_sketch_can_carry(sketch, it) || it->rows_in_flight > 0)
            return false;
        ls_prefix found = ls_cache_find(&self->cache, it);
        if (found.unwritten) {
            kept_slots++;
            continue;
        }
        if (!has_blocks(self, found.needed + kept_blocks, &owed))
            return true;
        if (self->lines[LS_SEQUENCE_RUNNING].count > 0 && ls_cache_is_far(&self->cache, found)) {
            self->expected[self->expected_count++] = it;
            kept_slots++;
            kept_blocks += found.needed;
            continue;
        }
        if (!can_begin(self, it, found))
            return false;
        admit(self, it, found);
        owed += owed < 0 ? 0 : ls_cache_owed(&self->cache, it);
    }
    return false;
}

/* Those that drafts may take: one is left for each sequence, and all for any that is on its way. */
static int32_t spare_blocks(const ls_scheduler *self)
{
    int32_t kept = self->lines[LS_SEQUENCE_RUNNING].count * ls_group_count(self->cache.groups);
    return self->expected_count > 0 ? 0 : ls_blocks_free(self->cache.blocks) - kept;
}

void ls_scheduler_choose_rows(ls_scheduler *self)
{
    retire_planned(self);
    share_room(self);
    grow(self);
    bool begun = plan_decoding(self, ls_microbatch_of_ripe(self));
    int32_t held_back = ls_sketch_hold_back(&self->sketch, ls_microbatch_prompt_tokens(self));
    if (begun)
        plan_begun_prompts(self);
    self->expected_count = 0;
    self->crowded = plan_admissions(self);
    ls_sketch_give_back(&self->sketch, held_back);
    if (self->sketch.row_count == 0)
        plan_decoding(self, ls_microbatch_of_early(self));
    ls_speculator_extend_rows(&self->speculator, spare_blocks(self));
    ls_cache_settle(&self->cache, self->expected, self->expected_count);
}
