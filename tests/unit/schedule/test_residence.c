/* The scheduler against ranks that keep nothing but adapters: which one each place and slot holds,
 * and under which one each KV block was written. A sampled token is its adapter's number. */
#include <stdlib.h>

#include "common/memory.h"
#include "common/random.h"
#include "coordinator/replicas/router.h"
#include "coordinator/schedule/scheduler.h"
#include "coordinator/schedule/sequence.h"
#include "tests/unit/expect.h"

#define ADAPTERS 12 /* Number 0 is the base model. */
#define SEQUENCES 2000
#define SLOTS 4
#define CONTEXT 64
#define BLOCKS 32
#define PLANS_MAX 16
#define READ_STEPS 3
#define EMPTY (-1)

typedef struct request {
    int32_t adapter, sampled;
    bool trial;
    ls_finish finish;
    uint64_t submitted, began; /* Steps. */
} request;

typedef struct rig {
    ls_schedule_options options;
    ls_scheduler *scheduler;
    ls_buffer plans[PLANS_MAX];
    int plan_count;
    uint64_t step, seed, draws;
    request requests[SEQUENCES];
    int count, finished;

    bool gone[ADAPTERS]; /* Its files are. */
    int read_steps_least;
    int32_t places[ADAPTERS], slots[ADAPTERS + 1], writers[BLOCKS];
    int32_t tables[SLOTS][CONTEXT / LS_BLOCK_TOKENS];
    int32_t reading, read_place, read_steps;
    ls_adapter_state state;
} rig;

static int32_t draw(rig *self, int32_t bound)
{
    return (int32_t)(ls_random(self->seed, self->draws++) % bound);
}

static rig *rig_create(int32_t adapter_slots, int32_t places, int32_t blocks, uint64_t seed)
{
    ls_error err;
    rig *self = LS_NEW(rig, 1);
    self->options = (ls_schedule_options){.capacity = {.slots = SLOTS,
                                                       .context_tokens = CONTEXT,
                                                       .step_tokens = 48,
                                                       .step_outputs = 48,
                                                       .admitted_tokens = 4 * CONTEXT,
                                                       .blocks = blocks,
                                                       .vocabulary = ADAPTERS,
                                                       .sampled_vocabulary = ADAPTERS,
                                                       .adapter_slots = adapter_slots,
                                                       .adapter_places = places,
                                                       .adapter_rank = 1},
                                          .prefix_caching = true,
                                          .chunked_prefill = true};
    self->seed = seed;
    self->state = LS_ADAPTER_READY;
    memset(self->places, EMPTY, sizeof self->places);
    memset(self->slots + 1, EMPTY, sizeof self->slots - sizeof *self->slots);
    LS_EXPECT_OK(ls_scheduler_create(&self->options, &self->scheduler, &err));
    return self;
}

static void read_events(rig *self)
{
    ls_events *batch = ls_scheduler_events(self->scheduler);
    for (int i = 0; batch && i < batch->count; i++) {
        const ls_event *event = &batch->events[i];
        request *it = &self->requests[event->id];
        assert_int_equal(it->finish, LS_FINISH_NONE);
        for (int k = 0; k < event->sampled.count; k++, it->sampled++)
            assert_int_equal(batch->tokens[event->sampled.first + k].token, it->adapter);
        it->began = it->began ? it->began : self->step;
        it->finish = event->finish;
        self->finished += it->finish != LS_FINISH_NONE;
        if (it->finish == LS_FINISH_ADAPTER) {
            assert_int_equal(it->sampled, 0);
            assert_string_equal(event->refusal, "gone");
            assert_true(self->gone[it->adapter]);
        }
    }
    ls_events_free(batch);
}

/* Every prompt is the same, so only the adapters keep their blocks apart. 0 tokens: a trial;
 * fewer: a last call. */
static request *submit(rig *self, int32_t adapter, uint32_t key, int32_t max_tokens)
{
    static const int32_t prompt[2 * LS_BLOCK_TOKENS + 1];
    const ls_adapter_spec source = {.hash = {adapter}, .path = "folder"};
    const ls_sequence_spec spec = {.id = self->count,
                                   .prompt = prompt,
                                   .prompt_tokens = LS_COUNT(prompt),
                                   .max_tokens = LS_MAX(max_tokens, 0),
                                   .key = key,
                                   .adapter = adapter ? &source : NULL,
                                   .trial = max_tokens <= 0,
                                   .last_call = max_tokens < 0};
    assert_true(self->count < SEQUENCES);
    request *it = &self->requests[self->count++];
    *it = (request){.adapter = adapter, .trial = spec.trial, .submitted = self->step};
    ls_scheduler_submit(self->scheduler, ls_sequence_create(&spec, &self->options));
    read_events(self);
    return it;
}

static void obey(rig *self, const ls_plan *plan, const ls_command *command, ls_result *result)
{
    const int32_t *arguments = command->arguments;
    if (command->kind == LS_COMMAND_READ_ADAPTER) {
        assert_int_not_equal(self->state, LS_ADAPTER_READING);
        self->state = LS_ADAPTER_READING;
        self->reading = plan->adapter->hash[0];
        self->read_place = arguments[0];
        self->read_steps = self->read_steps_least + draw(self, READ_STEPS + 1);
        self->places[arguments[0]] = EMPTY;
    } else if (command->kind == LS_COMMAND_USE_ADAPTER) {
        assert_int_not_equal(self->places[arguments[1]], EMPTY);
        self->slots[arguments[0]] = self->places[arguments[1]];
    } else {
        assert_int_equal(command->kind, LS_COMMAND_AWAIT_ADAPTER);
        if (self->state == LS_ADAPTER_READING && self->read_steps-- == 0) {
            bool gone = self->gone[self->reading];
            self->state = gone ? LS_ADAPTER_REFUSED : LS_ADAPTER_READY;
            self->places[self->read_place] = gone ? EMPTY : self->reading;
        }
        result->adapter_state = self->state;
        result->adapter_refusal = self->state == LS_ADAPTER_REFUSED ? "gone" : NULL;
    }
}

static void run_row(rig *self, const ls_plan *plan, const ls_row *row)
{
    int32_t adapter = self->slots[row->adapter], *table = self->tables[row->slot];
    for (int32_t i = 0; i < row->blocks.count; i++)
        table[row->table_first + i] = plan->blocks[row->blocks.first + i];
    for (int32_t at = 0; at < row->position; at += LS_BLOCK_TOKENS)
        assert_int_equal(self->writers[table[at / LS_BLOCK_TOKENS]], adapter);
    for (int32_t at = row->position; at < row->position + row->token_count; at++)
        self->writers[table[at / LS_BLOCK_TOKENS]] = adapter;
}

static bool plan_one(rig *self)
{
    assert_true(self->plan_count < PLANS_MAX);
    self->plans[self->plan_count] = (ls_buffer){0};
    bool planned = ls_scheduler_plan(self->scheduler, &self->plans[self->plan_count]);
    self->plan_count += planned;
    assert_true(self->plan_count > 0 || self->finished == self->count); /* No deadlock. */
    return planned;
}

static bool run_one(rig *self)
{
    if (self->plan_count == 0)
        return false;
    ls_error err;
    ls_plan plan;
    LS_EXPECT_OK(
        ls_plan_decode(self->plans->data, self->plans->size, &self->options.capacity, &plan, &err));
    int32_t counts[SLOTS];
    ls_output outputs[SLOTS];
    ls_result result = {
        .step = plan.step, .row_count = plan.row_count, .row_outputs = counts, .outputs = outputs};
    for (int i = 0; i < plan.command_count; i++)
        obey(self, &plan, &plan.commands[i], &result);
    assert_true(plan.row_count > 0 || result.adapter_state != LS_ADAPTER_UNASKED);
    for (int i = 0; i < plan.row_count; i++) {
        run_row(self, &plan, &plan.rows[i]);
        if ((counts[i] = plan.rows[i].output_count))
            outputs[result.output_count++] =
                (ls_output){.token = self->slots[plan.rows[i].adapter]};
    }
    assert_true(++self->step < 100000); /* No livelock. */
    LS_EXPECT_OK(ls_scheduler_commit(self->scheduler, &result, &err));
    ls_buffer_free(self->plans);
    memmove(self->plans, self->plans + 1, --self->plan_count * sizeof *self->plans);
    read_events(self);
    return true;
}

static bool step(rig *self)
{
    while (plan_one(self)) {
    }
    return run_one(self);
}

static ls_schedule_stats drain(rig *self)
{
    while (step(self)) {
    }
    return ls_scheduler_stats(self->scheduler);
}

static void rig_destroy(rig *self)
{
    assert_int_equal(drain(self).blocks_free, self->options.capacity.blocks);
    ls_scheduler_destroy(&self->scheduler);
    free(self);
}

static void test_any_mix_ends_under_its_own_adapters(void **state)
{
    (void)state;
    uint64_t preemptions = 0, refusals = 0, cached = 0;
    for (uint64_t seed = 0; seed < 300; seed++) {
        rig *it = rig_create(1 + seed % 3, 1 + seed / 3 % 4, 5 + seed / 12 % 4 * 3, seed);
        while (it->count < 80) {
            int32_t choice = draw(it, 100), adapter = 1 + draw(it, 1 + draw(it, ADAPTERS - 1));
            if (choice < 12)
                submit(it, choice < 3 ? 0 : adapter, draw(it, 3), 1 + draw(it, 30));
            else if (choice < 13)
                submit(it, adapter, 0, -draw(it, 2));
            else if (choice < 14 && draw(it, 3) == 0)
                it->gone[adapter] = true;
            else if (choice < 16)
                ls_scheduler_cancel(it->scheduler, draw(it, it->count + 1));
            else
                (choice < 60 ? plan_one : run_one)(it);
            read_events(it);
        }
        ls_schedule_stats stats = drain(it);
        assert_in_range(stats.adapters_on_device, 0, it->options.capacity.adapter_slots);
        assert_in_range(stats.adapters_on_host, 0, it->options.capacity.adapter_places);
        preemptions += stats.preemptions;
        cached += stats.cached_tokens;
        for (const request *each = it->requests; each < it->requests + it->count; each++) {
            refusals += each->finish == LS_FINISH_ADAPTER;
            assert_true(each->finish != LS_FINISH_LENGTH || each->trial == (each->sampled == 0));
        }
        rig_destroy(it);
    }
    assert_true(preemptions > 100 && refusals > 100 && cached > 100);
}

static void test_no_flood_keeps_an_adapter_from_a_slot(void **state)
{
    (void)state;
    const int32_t tokens = 10, keys = 2;
    for (uint64_t seed = 0; seed < 36; seed++) {
        const int32_t slots = 1 + seed % 3, floods = slots + seed / 3 % 3;
        rig *it = rig_create(slots, 1 + seed / 9, BLOCKS, seed);
        for (int i = 0; i < 1000; i++)
            submit(it, 1 + i % floods, i / floods % keys, tokens);
        for (int i = draw(it, 50); i > 0; i--)
            step(it);
        const request *lone = submit(it, ADAPTERS - 1, 0, 1), *base = submit(it, 0, keys, 1);
        while (!lone->finish || !base->finish) {
            if (it->count - it->finished < 1000)
                submit(it, 1 + draw(it, floods), draw(it, keys), tokens);
            step(it);
        }
        /* Each flood that waits has one stay before it, of two batches for each key, which it
         * shares with the other slots. The queue itself would take 3,000 steps. */
        const int32_t stay = 2 * keys * (tokens + 3) + READ_STEPS;
        assert_in_range(lone->began - lone->submitted, 1, (floods - slots + 2) * slots * stay);
        assert_in_range(base->began - base->submitted, 1, tokens + 5);
        ls_scheduler_cancel_all(it->scheduler);
        read_events(it);
        rig_destroy(it);
    }
}

static void test_a_mixed_queue_runs_in_whole_batches(void **state)
{
    (void)state;
    rig *it = rig_create(1, 3, BLOCKS, 0);
    for (int i = 0; i < 3 * 10 * SLOTS; i++)
        submit(it, 1 + i % 3, 0, 20);
    ls_schedule_stats stats = drain(it);
    assert_int_equal(stats.adapter_reads, 3);
    assert_in_range(stats.adapter_copies, 3, 3 * 5);
    assert_in_range(stats.steps, 0, stats.sampled_tokens / SLOTS * 5 / 4);
    rig_destroy(it);
}

static void test_the_least_recently_used_makes_way(void **state)
{
    (void)state;
    /* An adapter, and the reads and copies so far, with two slots and three places. */
    static const int32_t uses[][3] = {{1, 1, 1}, {2, 2, 2}, {1, 2, 2}, {3, 3, 3}, {1, 3, 3},
                                      {2, 3, 4}, {4, 4, 5}, {2, 4, 5}, {1, 4, 6}, {3, 5, 7}};
    rig *it = rig_create(2, 3, BLOCKS, 0);
    for (size_t i = 0; i < LS_COUNT(uses); i++) {
        submit(it, uses[i][0], 0, 2);
        ls_schedule_stats stats = drain(it);
        assert_int_equal(stats.adapter_reads, uses[i][1]);
        assert_int_equal(stats.adapter_copies, uses[i][2]);
    }
    rig_destroy(it);
}

static void test_a_slow_read_holds_up_no_stream(void **state)
{
    (void)state;
    rig *it = rig_create(1, 1, BLOCKS, 0);
    const request *running = submit(it, 1, 0, 30);
    while (!running->began)
        step(it);
    it->gone[1] = true;
    it->read_steps_least = 1000;
    const request *trial = submit(it, 2, 0, 0);
    while (!running->finish)
        step(it);
    assert_int_equal(running->finish, LS_FINISH_LENGTH);
    assert_int_equal(it->step - running->began, 29);
    assert_int_equal(trial->finish, LS_FINISH_NONE);
    drain(it);
    assert_int_equal(trial->finish, LS_FINISH_LENGTH);
    rig_destroy(it);
}

static void test_a_queue_is_served_after_its_last_call_without_the_files(void **state)
{
    (void)state;
    rig *it = rig_create(1, 1, BLOCKS, 0);
    for (int i = 0; i < 10 * SLOTS; i++)
        submit(it, 1, 0, 5);
    while (!it->requests->began)
        step(it);
    submit(it, 2, 0, 5);
    submit(it, 1, 0, -1);
    it->gone[1] = true;
    drain(it);
    for (int i = 0; i < it->count; i++)
        assert_int_equal(it->requests[i].finish, LS_FINISH_LENGTH);
    rig_destroy(it);
}

static void test_replicas_keep_to_their_adapters_while_they_have_room(void **state)
{
    (void)state;
    const ls_schedule_options options = {
        .capacity = {.slots = 8, .blocks = 64, .adapter_slots = 1}};
    const ls_adapter_spec adapters[] = {{.hash = {1}}, {.hash = {2}}};
    static const int asked[] = {0, 1, 1, 1, 0, 1, 1, 1, 1, 1, /* The second is full: */ 1};
    ls_router *router = ls_router_create(&options, 2, 0);
    for (int32_t i = 0, replica; i < (int32_t)LS_COUNT(asked); i++) {
        const ls_sequence_spec spec = {
            .id = i, .prompt = &i, .prompt_tokens = 1, .adapter = &adapters[asked[i]]};
        ls_router_route(router, &spec, 1, &replica);
        assert_int_equal(replica, i < 10 ? asked[i] : 0);
    }
    ls_router_destroy(&router);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_mix_ends_under_its_own_adapters),
        cmocka_unit_test(test_no_flood_keeps_an_adapter_from_a_slot),
        cmocka_unit_test(test_a_mixed_queue_runs_in_whole_batches),
        cmocka_unit_test(test_the_least_recently_used_makes_way),
        cmocka_unit_test(test_a_slow_read_holds_up_no_stream),
        cmocka_unit_test(test_a_queue_is_served_after_its_last_call_without_the_files),
        cmocka_unit_test(test_replicas_keep_to_their_adapters_while_they_have_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
