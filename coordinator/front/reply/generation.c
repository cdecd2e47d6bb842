#include "coordinator/front/reply/generation.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "common/log.h"
#include "common/memory.h"
#include "common/random.h"
#include "coordinator/front/reply/format.h"
#include "transport/zmq/pack.h"

#define HEAD_MEMBERS 5

struct ls_generation {
    const ls_request *request;
    const ls_served *served;
    char id[48];
    ls_buffer head; /* The members that every chunk repeats, packed. */
    ls_choice *choices;
    int32_t unfinished;
    ls_buffer *packed; /* Each finished choice, unless they are streamed. */
    size_t packed_size;
};

ls_generation *ls_generation_create(const ls_request *request, const ls_served *served)
{
    ls_generation *self = LS_NEW(ls_generation, 1);
    self->request = request;
    self->served = served;
    self->unfinished = request->choice_count;
    self->choices = LS_NEW(ls_choice, request->choice_count);
    self->packed = LS_NEW(ls_buffer, request->choice_count);
    for (int32_t i = 0; i < request->choice_count; i++)
        self->choices[i] = ls_choice_make(request, served, i);

    unsigned char unique[16];
    char digits[2 * sizeof unique + 1];
    randombytes_buf(unique, sizeof unique);
    snprintf(self->id, sizeof self->id, "%s-%s", request->chat ? "chatcmpl" : "cmpl",
             sodium_bin2hex(digits, sizeof digits, unique, sizeof unique));
    ls_pack_text_field(&self->head, "id", self->id);
    ls_pack_text_field(&self->head, "object",
                       !request->chat           ? "text_completion"
                       : request->fields.stream ? "chat.completion.chunk"
                                                : "chat.completion");
    ls_pack_integer_field(&self->head, "created", time(NULL));
    ls_pack_text_field(&self->head, "model", json_string_value(json_array_get(served->names, 0)));
    ls_pack_integer_field(&self->head, "seed", request->fields.seed);
    return self;
}

ls_sequence_spec ls_generation_spec(const ls_generation *self, int32_t choice)
{
    const ls_request *request = self->request;
    const ls_prompt *prompt = self->choices[choice].prompt;
    ls_sequence_spec spec = {
        .prompt = prompt->tokens.ids,
        .prompt_tokens = (int32_t)prompt->tokens.count,
        .max_tokens = ls_request_max_tokens(request, self->served, prompt),
        .sampling = request->sampling,
        .stop_ids = request->stop_ids.ids,
        .stop_id_count = (int32_t)request->stop_ids.count,
        .score_prompt = request->fields.echo && request->fields.logprobs,
        .salt = request->salt.data,
        .salt_size = request->salt.size,
    };
    spec.sampling.seed = ls_random(request->sampling.seed, choice);
    return spec;
}

/* One member of a map. A prompt counts once, however many choices it has. */
static void pack_usage(const ls_choice *choices, int32_t count, ls_buffer *out)
{
    int64_t prompt = 0, cached = 0, sampled = 0;
    for (int32_t i = 0; i < count; i++) {
        sampled += choices[i].sampled_count;
        if (i == 0 || choices[i].prompt != choices[i - 1].prompt) {
            prompt += (int64_t)choices[i].prompt->tokens.count;
            cached += choices[i].cached_count;
        }
    }
    ls_pack_text(out, "usage");
    ls_pack_map(out, 4);
    ls_pack_integer_field(out, "prompt_tokens", prompt);
    ls_pack_integer_field(out, "completion_tokens", sampled);
    ls_pack_integer_field(out, "total_tokens", prompt + sampled);
    ls_pack_text(out, "prompt_tokens_details");
    ls_pack_map(out, 1);
    ls_pack_integer_field(out, "cached_tokens", cached);
}

/* The choices must follow, and then the usage if it was announced. */
static void pack_head(const ls_generation *self, int32_t choice_count, bool usage, ls_buffer *out)
{
    ls_pack_map(out, HEAD_MEMBERS + 1 + usage);
    ls_buffer_append(out, self->head.data, self->head.size);
    ls_pack_text(out, "choices");
    ls_pack_array(out, choice_count);
}

static void pack_chunk(const ls_generation *self, const ls_choice *choice, ls_buffer *out)
{
    const ls_fields *fields = &self->request->fields;
    pack_head(self, 1, fields->include_usage, out);
    ls_format_choice(choice, out);
    if (fields->continuous_usage_stats)
        pack_usage(choice, 1, out);
    else if (fields->include_usage)
        ls_pack_text_field(out, "usage", NULL);
}

ls_status ls_generation_take(ls_generation *self, int32_t choice, const ls_events *events,
                             const ls_event *event, ls_buffer *chunk, ls_refusal *refusal)
{
    ls_choice *taker = &self->choices[choice];
    ls_choice_take(taker, events, event);
    self->unfinished -= taker->finish != LS_FINISH_NONE;
    if (event->finish == LS_FINISH_CANCELLED)
        return ls_refuse(refusal, LS_ERROR_SERVER, "engine_stopped", NULL,
                         "the engine stopped; see the server's log, and start it again");
    if (event->finish == LS_FINISH_NAN) {
        ls_status status = ls_refuse(
            refusal, LS_ERROR_SERVER, "nan_logits", NULL,
            "the model's logits were NaN in %s, choice %d, after %zu prompt and %d sampled tokens; "
            "check the weights, or use --dtype bfloat16 if float16 overflows",
            self->id, choice, taker->prompt->tokens.count, taker->sampled_count);
        ls_log(LS_LOG_ERROR, "%s", refusal->error.message);
        return status;
    }

    if (self->request->fields.stream && (event->sampled.count > 0 || taker->finish)) {
        pack_chunk(self, taker, chunk);
        ls_choice_mark_sent(taker);
    } else if (taker->finish) {
        ls_format_choice(taker, &self->packed[choice]);
        ls_choice_mark_sent(taker);
        self->packed_size += self->packed[choice].size;
    }
    if (self->packed_size > LS_RESPONSE_BYTES_MAX)
        return ls_refuse(refusal, LS_ERROR_INVALID, "reply_too_large", NULL,
                         "the response is past %d bytes; stream it, or ask for less at once",
                         LS_RESPONSE_BYTES_MAX);
    return LS_OK;
}

bool ls_generation_has_finished(const ls_generation *self, int32_t choice)
{
    return self->choices[choice].finish != LS_FINISH_NONE;
}

int32_t ls_generation_unfinished(const ls_generation *self)
{
    return self->unfinished;
}

void ls_generation_pack_usage_chunk(const ls_generation *self, ls_buffer *out)
{
    pack_head(self, 0, true, out);
    pack_usage(self->choices, self->request->choice_count, out);
}

void ls_generation_pack_done(const ls_generation *self, ls_buffer *out)
{
    int32_t count = self->request->choice_count;
    if (self->request->fields.stream) {
        ls_pack_map(out, 1);
    } else {
        pack_head(self, count, true, out);
        for (int32_t i = 0; i < count; i++)
            ls_buffer_append(out, self->packed[i].data, self->packed[i].size);
    }
    pack_usage(self->choices, count, out);
}

void ls_generation_destroy(ls_generation **self)
{
    ls_generation *generation = *self;
    if (!generation)
        return;
    for (int32_t i = 0; i < generation->request->choice_count; i++) {
        ls_choice_free(&generation->choices[i]);
        ls_buffer_free(&generation->packed[i]);
    }
    ls_buffer_free(&generation->head);
    free(generation->choices);
    free(generation->packed);
    free(generation);
    *self = NULL;
}
