/* coordinator/schedule/state.h: what scheduler.c and planning.c share. Private to them. */
#pragma once
#include "coordinator/schedule/cache.h"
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
} flight;

struct ls_scheduler {
    ls_schedule_options options;
    ls_draft draft;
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
    flight flights[LS_STEPS_IN_FLIGHT]; /* By step, modulo their number. */
    ls_schedule_stats totals;           /* Its steps are those committed. */
};

static inline ls_sequence *first_in(const ls_scheduler *self, ls_sequence_state state)
{
    return TAILQ_FIRST(&self->lines[state].members);
}

/* One that stops running gives up its slot and blocks. */
void ls_scheduler_move(ls_scheduler *self, ls_sequence *sequence, ls_sequence_state state);

/* Fills the draft. */
void ls_scheduler_choose_rows(ls_scheduler *self);
