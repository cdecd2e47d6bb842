/* coordinator/schedule/state.h: what scheduler.c, planning.c and microbatch.c share. Private to
 * them. */
#pragma once
#include "coordinator/schedule/kv/cache.h"
#include "coordinator/schedule/masks.h"
#include "coordinator/schedule/news.h"
#include "coordinator/schedule/residence.h"
#include "coordinator/schedule/scheduler.h"
#include "coordinator/schedule/speculation/speculator.h"
#include "coordinator/schedule/turns.h"

#define ID_BUCKETS 4096

typedef struct line {
    TAILQ_HEAD(sequence_list, ls_sequence) members;
    int32_t count;
} line;

/* A plan that is out. */
typedef struct flight {
    int32_t row_count;
    ls_sequence **owners;
    ls_row *rows;
    int32_t prompt_tokens; /* Those of its rows that are not short. */
} flight;

struct ls_scheduler {
    ls_schedule_options options;
    ls_sketch sketch;
    ls_cache cache;
    ls_sequence **expected; /* Those passed over in this plan, while their prefixes are fetched. */
    int32_t expected_count;
    ls_news news;
    ls_mask_debts debts;
    ls_speculator speculator;
    ls_turns turns;
    ls_residence *residence;
    bool crowded;         /* The last plan left a sequence waiting for what running ones hold. */
    int32_t unfair_steps; /* In a row, in which some key also had less than its share. */
    line lines[LS_SEQUENCE_FINISHED + 1]; /* One for each state, oldest first. */
    LIST_HEAD(id_bucket, ls_sequence) unfinished[ID_BUCKETS];
    flight *flights;
    ls_schedule_stats totals; /* Its steps are those committed. */
};

static inline ls_sequence *first_in(const ls_scheduler *self, ls_sequence_state state)
{
    return TAILQ_FIRST(&self->lines[state].members);
}

static inline bool is_decoding(const ls_sequence *sequence)
{
    return ls_sequence_backlog(sequence) <= 1;
}

/* Its next row needs the verdict on its drafts if it may have none, or if ranks that never learn
 * the verdict must run it. Those also need the plan to bring them a draft model's proposals. */
static inline bool awaits_verdict(const ls_scheduler *self, const ls_sequence *it)
{
    if (!self->options.speculation.staged)
        return it->slack > 0 && it->position == it->end;
    return it->slack > 0 || (it->drafting.proposed > 0 && it->rows_in_flight > 0);
}

static inline flight *flight_of(const ls_scheduler *self, uint64_t step)
{
    return &self->flights[step % ls_plans_in_flight(self->options.stages)];
}

/* One that stops running gives up its slot and blocks. */
void ls_scheduler_move(ls_scheduler *self, ls_sequence *sequence, ls_sequence_state state);

/* Fills the sketch. */
void ls_scheduler_choose_rows(ls_scheduler *self);
