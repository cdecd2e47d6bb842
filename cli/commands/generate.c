/* cli/commands/generate.c: streams one answer to standard output. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/commands/prompt_body.h"
#include "cli/job.h"
#include "cli/job/adapters.h"
#include "common/clock.h"
#include "common/log.h"
#include "transport/zmq/client.h"

typedef struct generation {
    const ls_options *options;
    json_t *body;
    bool printed;
    bool cut; /* By its length. */
} generation;

static ls_status prepare(void *context, ls_error *err)
{
    generation *self = context;
    if (self->options->chat_template && !self->options->chat)
        return ls_fail(err, LS_ERR_OPTION, "--chat-template applies to a chat; add --chat");
    LS_TRY(ls_prompt_body(self->options, &self->body, err));
    char *adapter;
    LS_TRY(ls_adapter_choose(self->options, &adapter, err));
    if (adapter)
        json_object_set_new(self->body, "model", json_string(adapter));
    free(adapter);
    json_object_set_new(self->body, "stream", json_true());
    /* Left out, it would be OpenAI's 16 for a completion. */
    if (!json_object_get(self->body, "max_tokens"))
        json_object_set_new(self->body, "max_tokens", json_null());
    return LS_OK;
}

static ls_status print(const char *text, size_t size, ls_error *err)
{
    if (fwrite(text, 1, size, stdout) != size || fflush(stdout) != 0)
        return ls_fail(err, LS_ERR_OUTPUT,
                       "cannot write the answer to standard output: %s; check what it is "
                       "redirected to",
                       strerror(errno));
    return LS_OK;
}

static ls_status take_chunk(generation *self, const json_t *body, ls_error *err)
{
    const json_t *choice = json_array_get(json_object_get(body, "choices"), 0);
    const char *reason = json_string_value(json_object_get(choice, "finish_reason"));
    self->cut |= reason && strcmp(reason, "length") == 0;

    const json_t *text = ls_prompt_answer(body);
    if (json_string_length(text) == 0)
        return LS_OK;
    self->printed = true;
    return print(json_string_value(text), json_string_length(text), err);
}

static void report(const generation *self, const json_t *usage, double seconds)
{
    json_int_t tokens = json_integer_value(json_object_get(usage, "completion_tokens"));
    const char *limit = ls_options_given(self->options, "max-tokens") ? "; --max-tokens ended it"
                                                                      : "; the context is full";
    ls_log(LS_LOG_INFO, "%lld prompt and %lld output tokens in %.2f s, %.1f tokens/s%s",
           json_integer_value(json_object_get(usage, "prompt_tokens")), tokens, seconds,
           tokens / seconds, self->cut ? limit : "");
}

static ls_status run(void *context, const ls_job_view *job, ls_error *err)
{
    generation *self = context;
    double started_at = ls_clock_now();
    const char *op = self->options->chat ? "chat" : "completion";
    LS_TRY(ls_client_send(job->client, "generate", op, self->body, err));

    ls_reply reply;
    do {
        LS_TRY(ls_client_receive(job->client, INFINITY, &reply, err));
        if (reply.event == LS_REPLY_CHUNK)
            LS_TRY(take_chunk(self, reply.body, err));
    } while (reply.event == LS_REPLY_NONE || reply.event == LS_REPLY_CHUNK);

    if (reply.event == LS_REPLY_DONE || self->printed)
        LS_TRY(print("\n", 1, err));
    if (reply.event == LS_REPLY_ERROR)
        return ls_reply_fail(&reply, err);
    report(self, json_object_get(reply.body, "usage"), ls_clock_now() - started_at);
    return LS_OK;
}

ls_status ls_command_generate(const ls_options *options, ls_error *err)
{
    generation self = {.options = options};
    ls_status status = ls_job_run(
        options, &(ls_job_command){.context = &self, .prepare = prepare, .run = run}, err);
    json_decref(self.body);
    return status;
}
