/* tests/unit/schedule/simulation.h: a scheduler wired to the fake model. */
#pragma once
#include "coordinator/schedule/scheduler.h"
#include "tests/unit/schedule/fake_model.h"

#define SIMULATED_MAX 128
#define SIMULATED_STAGES_MAX 6
#define SIMULATED_PLANS_MAX (SIMULATED_STAGES_MAX + LS_STEPS_IN_FLIGHT - 1)

typedef struct simulated_sequence {
    ls_sequence_spec spec;
    int32_t prompt[FAKE_CONTEXT_MAX];
    fake_answer answer;
    uint64_t first_step; /* That brought news of it. */
} simulated_sequence;

typedef struct simulation {
    ls_scheduler *scheduler;
    fake_model model;
    ls_buffer plans[SIMULATED_PLANS_MAX]; /* Those in flight, oldest first. */
    int plan_count;
    ls_buffer early_masks[SIMULATED_PLANS_MAX]; /* Of ls_buffer: kept until their plan's turn. */
    simulated_sequence sequences[SIMULATED_MAX];
    int count, finished;
} simulation;

/* Ample in every way, with both options on. */
ls_schedule_options simulation_options(void);

/* A prompt without scores or stop ids; prompts of one theme share their beginning. The prompt
 * lasts until the next call. */
ls_sequence_spec simulation_spec(uint64_t theme, int prompt_tokens, int max_tokens);

simulation *simulation_create(const ls_schedule_options *options);

/* Sets the id and copies the prompt. */
simulated_sequence *simulation_submit(simulation *self, ls_sequence_spec spec);
void simulation_cancel(simulation *self, uint64_t id);

/* Each is false if there was nothing to do. */
bool simulation_plan(simulation *self);
bool simulation_commit(simulation *self);
/* Sends up to so many masks in a message. The two above send all that they need by themselves. */
bool simulation_send_masks(simulation *self, int most);

/* The newest plan in flight. */
ls_plan simulation_last_plan(const simulation *self);

/* Keeps plans in flight until all have finished; then every block must be free. */
void simulation_drain(simulation *self);

/* Submits and drains. Returns how many tokens of the prompt were found in the cache. */
int simulation_run(simulation *self, ls_sequence_spec spec);

/* Drains, checks every answer and block, and frees the simulation. Returns the last statistics. */
ls_schedule_stats simulation_finish(simulation *self);
