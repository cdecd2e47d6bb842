#include "tests/unit/schedule/simulation.h"

#include <stdlib.h>

#include "common/memory.h"
#include "common/random.h"
#include "coordinator/schedule/sequence.h"
#include "tests/unit/expect.h"
#include "tests/unit/schedule/audit.h"

ls_schedule_options simulation_options(void)
{
    return (ls_schedule_options){.capacity = {.slots = 8,
                                              .context_tokens = FAKE_CONTEXT_MAX,
                                              .step_tokens = 512,
                                              .step_outputs = 512,
                                              .admitted_tokens = 2048,
                                              .blocks = 128,
                                              .vocabulary = FAKE_VOCABULARY,
                                              .sampled_vocabulary = FAKE_VOCABULARY},
                                 .prefix_caching = true,
                                 .chunked_prefill = true};
}

ls_sequence_spec simulation_spec(uint64_t theme, int prompt_tokens, int max_tokens)
{
    static int32_t prompt[FAKE_CONTEXT_MAX];
    for (int i = 0; i < prompt_tokens; i++)
        prompt[i] = (int32_t)(ls_random(theme, i) % FAKE_VOCABULARY);
    return (ls_sequence_spec){.prompt = prompt,
                              .prompt_tokens = prompt_tokens,
                              .max_tokens = max_tokens,
                              .sampling = {.logprobs = 1}};
}

simulation *simulation_create(const ls_schedule_options *options)
{
    ls_error err;
    simulation *self = LS_NEW(simulation, 1);
    fake_model_init(&self->model, options);
    LS_EXPECT_OK(ls_scheduler_create(options, &self->scheduler, &err));
    return self;
}

static void read_events(simulation *self)
{
    ls_events *batch = ls_scheduler_events(self->scheduler);
    for (int i = 0; batch && i < batch->count; i++) {
        simulated_sequence *it = &self->sequences[batch->events[i].id];
        fake_answer_add(&it->answer, batch, &batch->events[i]);
        self->finished += it->answer.finish != LS_FINISH_NONE;
        if (it->first_step == 0)
            it->first_step = self->model.step;
    }
    ls_events_free(batch);
    ls_schedule_stats stats = ls_scheduler_stats(self->scheduler);
    assert_int_equal(stats.running + stats.waiting, self->count - self->finished);
    assert_in_range(stats.blocks_cached, 0, stats.blocks_free);
}

simulated_sequence *simulation_submit(simulation *self, ls_sequence_spec spec)
{
    assert_true(self->count < SIMULATED_MAX);
    simulated_sequence *it = &self->sequences[self->count];
    spec.id = self->count++;
    ls_scheduler_submit(self->scheduler, ls_sequence_create(&spec, &self->model.options));
    it->spec = spec;
    it->spec.prompt = memcpy(it->prompt, spec.prompt, spec.prompt_tokens * sizeof(int32_t));
    read_events(self);
    return it;
}

void simulation_cancel(simulation *self, uint64_t id)
{
    ls_scheduler_cancel(self->scheduler, id);
    read_events(self);
    assert_int_not_equal(self->sequences[id].answer.finish, LS_FINISH_NONE);
}

bool simulation_send_masks(simulation *self, int most)
{
    for (int i = 0; i < most && ls_scheduler_build_mask(self->scheduler); i++) {
    }
    ls_buffer masks = {0};
    if (!ls_scheduler_masks(self->scheduler, &masks))
        return false;
    if (self->plan_count == 1) {
        fake_model_add_masks(&self->model, &masks);
        ls_buffer_free(&masks);
    } else {
        ls_buffer_append(&self->early_masks[self->plan_count - 1], &masks, sizeof masks);
    }
    read_events(self);
    return true;
}

bool simulation_plan(simulation *self)
{
    simulation_send_masks(self, SIMULATED_MAX);
    ls_buffer plan = {0};
    if (!ls_scheduler_plan(self->scheduler, &plan)) {
        assert_true(self->plan_count > 0 || self->finished == self->count); /* No deadlock. */
        return false;
    }
    assert_true(self->plan_count < ls_plans_in_flight(self->model.options.stages));
    self->plans[self->plan_count++] = plan;
    return true;
}

bool simulation_commit(simulation *self)
{
    if (self->plan_count == 0)
        return false;
    if (self->plan_count == 1)
        simulation_send_masks(self, SIMULATED_MAX);
    ls_error err;
    ls_buffer bytes = {0};
    ls_result result;
    assert_true(fake_model_run(&self->model, &self->plans[0], &bytes));
    assert_true(self->model.step < 100000); /* No livelock. */
    LS_EXPECT_OK(ls_result_decode(bytes.data, bytes.size, &result, &err));
    LS_EXPECT_OK(ls_scheduler_commit(self->scheduler, &result, &err));
    ls_buffer_free(&bytes);
    ls_buffer_free(&self->plans[0]);
    memmove(self->plans, self->plans + 1, --self->plan_count * sizeof *self->plans);
    memmove(self->early_masks, self->early_masks + 1, self->plan_count * sizeof(ls_buffer));
    self->early_masks[self->plan_count] = (ls_buffer){0};
    ls_buffer *messages = (ls_buffer *)self->early_masks[0].data;
    for (size_t i = 0; i < self->early_masks[0].size / sizeof *messages; i++) {
        fake_model_add_masks(&self->model, &messages[i]);
        ls_buffer_free(&messages[i]);
    }
    ls_buffer_free(&self->early_masks[0]);
    read_events(self);
    return true;
}

ls_plan simulation_last_plan(const simulation *self)
{
    ls_error err;
    ls_plan plan;
    const ls_buffer *bytes = &self->plans[self->plan_count - 1];
    LS_EXPECT_OK(
        ls_plan_decode(bytes->data, bytes->size, &self->model.options.capacity, &plan, &err));
    return plan;
}

void simulation_drain(simulation *self)
{
    while (simulation_plan(self) || simulation_commit(self)) {
    }
    ls_schedule_stats stats = ls_scheduler_stats(self->scheduler);
    assert_int_equal(stats.blocks_free, self->model.options.capacity.blocks);
    assert_int_equal(stats.steps, self->model.step);
}

int simulation_run(simulation *self, ls_sequence_spec spec)
{
    const simulated_sequence *it = simulation_submit(self, spec);
    simulation_drain(self);
    return it->answer.cached_tokens;
}

ls_schedule_stats simulation_finish(simulation *self)
{
    simulation_drain(self);
    audit_blocks(self);
    ls_schedule_stats stats = ls_scheduler_stats(self->scheduler);
    uint64_t sampled = 0;
    for (const simulated_sequence *it = self->sequences; it < self->sequences + self->count; it++) {
        fake_answer_check(&it->answer, &self->model, &it->spec);
        sampled += it->answer.sampled;
    }
    assert_int_equal(stats.sampled_tokens, sampled);
    ls_scheduler_destroy(&self->scheduler);
    fake_model_free(&self->model);
    free(self);
    return stats;
}
