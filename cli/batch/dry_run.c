#include "cli/batch/dry_run.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/hub/hub.h"
#include "cli/batch/identity.h"
#include "cli/job/adapters.h"
#include "cli/job/speculation.h"
#include "common/log.h"
#include "coordinator/batch/input/line.h"
#include "coordinator/front/read/request.h"

#define ERRORS_SHOWN 100

typedef struct checker {
    const ls_options *options;
    char *model, *tokenizer;
    ls_served served;
    json_t *errors;
    json_int_t requests, done, bad, prompt_tokens, output_tokens_max, longest, longest_line;
    ls_error last; /* Of the last bad line. */
    int shown;
    json_int_t repeats, last_line; /* Bad lines since then with the same message. */
} checker;

static ls_status load(checker *self, ls_error *err)
{
    const ls_options *options = self->options;
    const ls_texts *names = &options->served_model_names;
    ls_config config;
    LS_TRY(ls_locate_model(options, LS_HUB_CONFIG, &self->model, &self->tokenizer, err));
    LS_TRY(ls_config_load(self->model, options->hf_overrides, &config, err));
    if (options->max_model_len > config.context_tokens)
        return ls_fail(err, LS_ERR_OPTION,
                       "--max-model-len %d is past the model's own %d tokens; lower it",
                       options->max_model_len, config.context_tokens);
    LS_TRY(ls_draft_files_check(options, err));
    LS_TRY(ls_served_load(&config, names->count ? names->items : &options->model,
                          LS_MAX(names->count, 1), self->tokenizer, options->chat_template,
                          &options->requests, &self->served, err));
    if (options->max_model_len > 0)
        self->served.context_tokens = options->max_model_len;
    return ls_adapters_read(options, &config, &self->served, err);
}

static void count_tokens(checker *self, const ls_request *request, int64_t line)
{
    for (int32_t i = 0; i < request->prompt_count; i++) {
        const ls_prompt *prompt = &request->prompts[i];
        json_int_t tokens = (json_int_t)prompt->tokens.count;
        self->prompt_tokens += tokens;
        self->output_tokens_max += request->fields.best_of * ls_request_max_tokens(request, prompt);
        if (tokens > self->longest) {
            self->longest = tokens;
            self->longest_line = line;
        }
    }
}

static void log_repeats(checker *self)
{
    if (self->repeats > 0 && self->shown <= ERRORS_SHOWN)
        ls_log(LS_LOG_WARNING, "the same goes for %lld more, up to line %lld", self->repeats,
               self->last_line);
    self->repeats = 0;
}

static void log_error(checker *self, json_int_t line, const ls_error *error)
{
    if (strcmp(error->message, self->last.message) == 0) {
        self->repeats++;
        self->last_line = line;
        return;
    }
    log_repeats(self);
    self->last = *error;
    if (self->shown <= ERRORS_SHOWN && self->shown++ < ERRORS_SHOWN)
        ls_log(LS_LOG_WARNING, "line %lld: %s", line, error->message);
}

static void note_error(checker *self, const ls_batch_item *item, const ls_refusal *refusal)
{
    log_error(self, item->line.number, &refusal->error);
    if (self->bad++ >= ERRORS_SHOWN)
        return;
    json_t *body = ls_error_body(LS_ERROR_INVALID, refusal->code, NULL, refusal->error.message);
    json_array_append_new(self->errors,
                          json_pack("{s:s, s:O, s:I}", "code", refusal->code, "message",
                                    json_object_get(json_object_get(body, "error"), "message"),
                                    "line", (json_int_t)item->line.number));
    json_decref(body);
}

static void check(checker *self, const ls_batch_item *item)
{
    ls_batch_request line;
    ls_request *request = NULL;
    ls_refusal refusal;
    ls_status status = ls_batch_line_parse(item, &line, &refusal.error);
    refusal.code = line.code;
    if (status == LS_OK)
        status = ls_request_read(&self->served, strcmp(line.op, "chat") == 0, line.body, 0, true,
                                 &request, &refusal);
    if (status == LS_OK)
        count_tokens(self, request, item->line.number);
    else
        note_error(self, item, &refusal);
    ls_request_destroy(&request);
    ls_batch_request_free(&line);
}

static ls_status check_all(checker *self, ls_batch_input *input, ls_shard_choice shard,
                           const ls_batch_output *found, ls_error *err)
{
    ls_status status;
    for (ls_batch_item item; ls_batch_input_take(input, &item, &status, err);) {
        if (ls_shard_of(item.place, shard.count) != shard.index)
            continue;
        const ls_batch_record *record = ls_batch_results_find(&found->results, item.place);
        self->requests++;
        if (record && !(record->failed && self->options->retry_errors))
            self->done++;
        else
            check(self, &item);
    }
    log_repeats(self);
    return status;
}

static void print(const checker *self)
{
    json_int_t good = self->requests - self->done - self->bad;
    if (self->options->json) {
        json_t *report =
            json_pack("{s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:O}", "requests", self->requests,
                      "done", self->done, "good", good, "bad", self->bad, "prompt_tokens",
                      self->prompt_tokens, "longest_prompt", self->longest, "output_tokens_max",
                      self->output_tokens_max, "errors", self->errors);
        json_dumpf(report, stdout, 0);
        putchar('\n');
        json_decref(report);
        return;
    }
    printf("requests        %lld: %lld good, %lld bad", self->requests, good, self->bad);
    if (self->done > 0)
        printf(", %lld done already", self->done);
    printf("\nprompt tokens   %lld\noutput tokens   at most %lld\n", self->prompt_tokens,
           self->output_tokens_max);
    if (good > 0)
        printf("longest prompt  %lld tokens, on line %lld; the context holds %d\n", self->longest,
               self->longest_line, self->served.context_tokens);
}

ls_status ls_batch_dry_run(const ls_options *options, ls_batch_input *input, ls_shard_choice shard,
                           const ls_batch_output *found, ls_error *err)
{
    checker self = {.options = options, .errors = json_array()};
    ls_status status = load(&self, err);
    if (status == LS_OK)
        status = check_all(&self, input, shard, found, err);
    if (status == LS_OK)
        print(&self);
    if (status == LS_OK && self.bad > 0)
        status = ls_fail(err, LS_ERR_INPUT,
                         "%lld of the requests would become error records; mend them, or run the "
                         "batch as it is",
                         self.bad);
    json_decref(self.errors);
    ls_served_free(&self.served);
    free(self.model);
    free(self.tokenizer);
    return status;
}
