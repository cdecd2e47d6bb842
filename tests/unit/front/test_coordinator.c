/* The coordinator's stages and endings, with the test as its one rank. */
#include <math.h>
#include <stdlib.h>

#include "common/memory.h"
#include "coordinator/coordinator.h"
#include "tests/unit/expect.h"
#include "transport/zmq/client.h"

#define PATIENCE 60.0
#define SAMPLED 5

static const ls_schedule_options schedule = {
    .capacity = {.slots = 4,
                 .context_tokens = 64,
                 .step_tokens = 64,
                 .step_outputs = 64,
                 .admitted_tokens = 256,
                 .blocks = 16,
                 .vocabulary = 10,
                 .sampled_vocabulary = 10},
    .chunked_prefill = true,
};

typedef struct rig {
    ls_coordinator *coordinator;
    ls_queue *plans, *results;
    ls_client *local, *remote;
} rig;

static void free_buffer(void *buffer)
{
    ls_buffer_free(buffer);
    free(buffer);
}

static int set_up(void **state)
{
    static const ls_config config = {
        .vocabulary = 10,
        .context_tokens = 64,
        .suggested = {.temperature = 0.5F, .top_p = 0.75F, .repetition_penalty = 1},
    };
    ls_error err;
    rig *self = *state = LS_NEW(rig, 1);
    unsetenv("LOCKSTEP_API_KEY");
    unsetenv("VLLM_API_KEY");
    unsetenv("APHRODITE_API_KEY");
    ls_coordinator_options options = {.config = &config,
                                      .model_names = (const char *[]){"model"},
                                      .model_name_count = 1,
                                      .bind = "tcp://127.0.0.1:0"};
    LS_EXPECT_OK(ls_queue_create(&self->plans, &err));
    LS_EXPECT_OK(ls_queue_create(&self->results, &err));
    LS_EXPECT_OK(ls_coordinator_create(&options, &self->coordinator, &err));
    ls_client_config client = {.endpoint = ls_coordinator_endpoint(self->coordinator),
                               .timeout = PATIENCE};
    LS_EXPECT_OK(ls_client_create(&client, &self->remote, &err));
    client.endpoint = ls_coordinator_local_endpoint(self->coordinator);
    LS_EXPECT_OK(ls_client_create(&client, &self->local, &err));
    return 0;
}

static int tear_down(void **state)
{
    ls_error err;
    rig *self = *state;
    ls_client_destroy(&self->local);
    ls_client_destroy(&self->remote);
    LS_EXPECT_OK(ls_coordinator_destroy(&self->coordinator, &err));
    ls_queue_destroy(&self->plans, free_buffer);
    ls_queue_destroy(&self->results, free_buffer);
    free(self);
    return 0;
}

static void start(rig *self)
{
    ls_error err;
    LS_EXPECT_OK(ls_coordinator_start(self->coordinator, &schedule, "device", 1, 1, &self->plans,
                                      &self->results, &err));
}

static void expect_state(ls_client *client, const char *state)
{
    ls_error err;
    json_t *status;
    LS_EXPECT_OK(ls_client_call(client, "status", NULL, &status, &err));
    assert_string_equal(json_string_value(json_object_get(status, "state")), state);
    json_decref(status);
}

static void send_completion(ls_client *client, const char *text)
{
    ls_error err;
    json_t *body = json_loads(text, 0, NULL);
    LS_EXPECT_OK(ls_client_send(client, "a", "completion", body, &err));
    json_decref(body);
}

static ls_reply next_reply(ls_client *client)
{
    ls_error err;
    ls_reply reply;
    LS_EXPECT_OK(ls_client_receive(client, PATIENCE, &reply, &err));
    assert_non_null(reply.id);
    assert_string_equal(reply.id, "a");
    return reply;
}

static void expect_error(ls_client *client, ls_status status, const char *words)
{
    ls_error err;
    ls_reply reply = next_reply(client);
    assert_int_equal(reply.event, LS_REPLY_ERROR);
    LS_EXPECT_FAILURE(ls_reply_fail(&reply, &err), status, words);
}

/* Answers the next plan, of at most one row, with an impossible token. False if it stops. */
static bool step(rig *self, ls_sampling *admitted)
{
    ls_error err;
    ls_plan plan;
    ls_buffer *bytes = ls_queue_pop(self->plans, PATIENCE);
    assert_non_null(bytes);
    LS_EXPECT_OK(ls_plan_decode(bytes->data, bytes->size, &schedule.capacity, &plan, &err));
    if (admitted && plan.admission_count > 0)
        *admitted = plan.admissions[0].sampling;
    if (plan.row_count > 0) {
        assert_int_equal(plan.row_count, 1);
        ls_result result = {.step = plan.step,
                            .row_count = 1,
                            .output_count = 1,
                            .row_outputs = (int32_t[]){1},
                            .outputs = &(ls_output){.token = SAMPLED, .logprob = -INFINITY}};
        ls_buffer *encoded = LS_NEW(ls_buffer, 1);
        ls_result_encode(&result, encoded);
        ls_queue_push(self->results, encoded);
    }
    free_buffer(bytes);
    return plan.command_count == 0;
}

static void test_requests_wait_for_the_second_stage(void **state)
{
    rig *self = *state;
    send_completion(self->remote, "{\"prompt\": [1], \"max_tokens\": 1, \"logprobs\": 0, "
                                  "\"top_k\": 3, \"min_p\": 0.25, \"presence_penalty\": -1}");
    expect_state(self->remote, "loading");
    start(self);
    ls_sampling sampling = {0};
    assert_true(step(self, &sampling));
    assert_true(sampling.temperature == 0.5F && sampling.top_p == 0.75F); /* The model's own. */
    assert_true(sampling.top_k == 3 && sampling.min_p == 0.25F && sampling.presence_penalty == -1);

    ls_reply reply = next_reply(self->remote);
    double logprob;
    assert_int_equal(json_unpack(reply.body, "{s:[{s:{s:[f]}}]}", "choices", "logprobs",
                                 "token_logprobs", &logprob),
                     0);
    assert_true(logprob == -9999);
}

static void test_a_drain_lets_open_requests_finish(void **state)
{
    rig *self = *state;
    start(self);
    send_completion(self->local, "{\"prompt\": [1], \"max_tokens\": 10}");
    assert_true(step(self, NULL));
    ls_coordinator_stop(self->coordinator, INFINITY);
    while (step(self, NULL))
        continue;
    assert_int_equal(next_reply(self->local).event, LS_REPLY_DONE);
    expect_state(self->local, "stopping");
    send_completion(self->local, "{\"prompt\": [1]}");
    expect_error(self->local, LS_ERR_INTERRUPTED, "shutting down");
}

static void test_a_stop_before_the_start_still_stops_the_ranks(void **state)
{
    rig *self = *state;
    send_completion(self->local, "{\"prompt\": [1]}");
    expect_state(self->local, "loading");
    ls_coordinator_stop(self->coordinator, 0);
    expect_error(self->local, LS_ERR_INTERRUPTED, "shutting down");
    start(self);
    assert_false(step(self, NULL));
}

static void test_a_failure_reaches_every_request(void **state)
{
    rig *self = *state;
    start(self);
    send_completion(self->remote, "{\"prompt\": [1]}");
    expect_state(self->remote, "ready");
    ls_coordinator_fail(self->coordinator, "rank 3 hung", PATIENCE);
    expect_error(self->remote, LS_ERR_RANK, "rank 3 hung");
    ls_coordinator_stop(self->coordinator, 0);
    send_completion(self->local, "{\"prompt\": [1]}");
    expect_error(self->local, LS_ERR_RANK, "rank 3 hung");
}

static void test_clients_read_the_last_replies_and_then_notice(void **state)
{
    ls_error err;
    rig *self = *state;
    ls_client *clients[] = {self->local, self->remote};
    for (size_t i = 0; i < LS_COUNT(clients); i++) {
        send_completion(clients[i], "{\"prompt\": [1]}");
        expect_state(clients[i], "loading");
    }
    LS_EXPECT_OK(ls_coordinator_destroy(&self->coordinator, &err));
    for (size_t i = 0; i < LS_COUNT(clients); i++) {
        ls_reply reply;
        expect_error(clients[i], LS_ERR_INTERRUPTED, "shutting down");
        LS_EXPECT_FAILURE(ls_client_receive(clients[i], PATIENCE, &reply, &err), LS_ERR_IO, "died");
    }
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(test_requests_wait_for_the_second_stage),
        TEST(test_a_drain_lets_open_requests_finish),
        TEST(test_a_stop_before_the_start_still_stops_the_ranks),
        TEST(test_a_failure_reaches_every_request),
        TEST(test_clients_read_the_last_replies_and_then_notice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
