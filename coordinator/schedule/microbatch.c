#include "coordinator/schedule/microbatch.h"

#define LATENESSES 8 /* Steps by which ripe sequences are told apart. */

static int32_t age_of(const ls_scheduler *scheduler, const ls_sequence *sequence)
{
    return (int32_t)LS_MIN(scheduler->sketch.step - sequence->last_step, INT32_MAX);
}

/* The higher goes first; -1 does not go. */
static int32_t standing_of(const ls_scheduler *scheduler, const ls_sequence *sequence,
                           ls_ripeness ripeness)
{
    int32_t age = age_of(scheduler, sequence), stages = scheduler->options.stages;
    if (awaits_verdict(scheduler, sequence))
        return -1;
    if (ripeness == LS_RIPENESS_EARLY)
        return sequence->rows_in_flight < LS_STEPS_IN_FLIGHT ? age : -1;
    if (ripeness == LS_RIPENESS_RETURNED)
        return sequence->position < sequence->token_count ? age : -1;
    return age >= stages ? LS_MIN(age - stages, LATENESSES - 1) : -1;
}

static ls_microbatch oldest_of(const ls_scheduler *scheduler, ls_ripeness ripeness)
{
    ls_microbatch batch = {.ripeness = ripeness};
    int32_t decoding = 0;
    for (const ls_sequence *it = first_in(scheduler, LS_SEQUENCE_RUNNING); it;
         it = TAILQ_NEXT(it, in_line)) {
        if (!is_decoding(it))
            continue;
        decoding++;
        batch.standing = LS_MAX(batch.standing, standing_of(scheduler, it, ripeness));
    }
    batch.places = LS_CEIL_DIV(decoding, LS_MAX(scheduler->options.stages, 1));
    return batch;
}

ls_microbatch ls_microbatch_of_ripe(const ls_scheduler *scheduler)
{
    if (scheduler->options.stages <= 1)
        return (ls_microbatch){.places = INT32_MAX};
    int32_t decoding = 0, ripe = 0, counts[LATENESSES] = {0};
    for (const ls_sequence *it = first_in(scheduler, LS_SEQUENCE_RUNNING); it;
         it = TAILQ_NEXT(it, in_line)) {
        if (!is_decoding(it))
            continue;
        decoding++;
        int32_t standing = standing_of(scheduler, it, LS_RIPENESS_RIPE);
        if (standing >= 0) {
            counts[standing]++;
            ripe++;
        }
    }
    if (ripe == 0)
        return oldest_of(scheduler, LS_RIPENESS_RETURNED);
    ls_microbatch batch = {.standing = LATENESSES - 1,
                           .places = LS_CEIL_DIV(decoding, scheduler->options.stages)};
    while (batch.standing > 0 && counts[batch.standing] < batch.places)
        batch.places -= counts[batch.standing--];
    return batch;
}

ls_microbatch ls_microbatch_of_early(const ls_scheduler *scheduler)
{
    return oldest_of(scheduler, LS_RIPENESS_EARLY);
}

bool ls_microbatch_takes(ls_microbatch *self, const ls_scheduler *scheduler,
                         const ls_sequence *sequence)
{
    if (scheduler->options.stages <= 1)
        return self->ripeness != LS_RIPENESS_EARLY;
    int32_t standing = standing_of(scheduler, sequence, self->ripeness);
    return standing > self->standing || (standing == self->standing && self->places-- > 0);
}

int32_t ls_microbatch_prompt_tokens(const ls_scheduler *scheduler)
{
    const ls_schedule_options *options = &scheduler->options;
    if (options->stages <= 1 || options->microbatch_tokens == 0 || !options->chunked_prefill)
        return INT32_MAX;
    int64_t tokens = 0;
    for (uint64_t step = scheduler->totals.steps + 1; step < scheduler->sketch.step; step++)
        tokens += flight_of(scheduler, step)->prompt_tokens;
    for (const ls_sequence *it = first_in(scheduler, LS_SEQUENCE_RUNNING); it;
         it = TAILQ_NEXT(it, in_line))
        tokens += is_decoding(it) ? 0 : ls_sequence_backlog(it);
    int32_t slots = scheduler->sketch.slots_left;
    for (const ls_sequence *it = first_in(scheduler, LS_SEQUENCE_WAITING); it && slots-- > 0;
         it = TAILQ_NEXT(it, in_line))
        tokens += ls_sequence_backlog(it);
    int64_t share = LS_CEIL_DIV(tokens, options->stages);
    return (int32_t)LS_MIN(LS_MAX(share, options->microbatch_tokens), INT32_MAX);
}
