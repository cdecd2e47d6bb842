#include "coordinator/front/reply/generation.h"

#include <sodium.h>
#include <stdlib.h>
#include <time.h>

#include "common/log.h"
#include "common/memory.h"
#include "common/random.h"
#include "coordinator/adapters/entry.h"
#include "coordinator/front/reply/format.h"
#include "transport/zmq/pack.h"

#define HEAD_MEMBERS 5

struct ls_generation {
    const ls_request *request;
    char *id;
    ls_buffer head; /* The members that every chunk repeats, packed. */
    ls_choice *choices;
    int32_t unfinished;
    ls_buffer *packed; /* The members of each finished choice, unless they are streamed. */
    int member_count;
    ls_buffer prompt_logprobs; /* A chat's, packed, until they are sent. */
    size_t packed_size;
};

ls_generation *ls_generation_create(const ls_request *request)
{
    const ls_served *served = &request->served;
    ls_generation *self = LS_NEW(ls_generation, 1);
    self->request = request;
    self->unfinished = request->choice_count;
    self->choices = LS_NEW(ls_choice, request->choice_count);
    self->packed = LS_NEW(ls_buffer, request->choice_count);
    for (int32_t i = 0; i < request->choice_count; i++)
        self->choices[i] = ls_choice_make(request, served, i);

    unsigned char unique[16];
    char digits[2 * sizeof unique + 1];
    randombytes_buf(unique, sizeof unique);
    sodium_bin2hex(digits, sizeof digits, unique, sizeof unique);
    self->id = ls_string_format("%s-%s", request->chat ? "chatcmpl" : "cmpl",
                                request->id ? request->id : digits);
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

/* A chat has one list of prompt_logprobs, however many choices it has. */
static bool scores_chat(const ls_request *request, int32_t choice)
{
    return request->chat && request->fields.prompt_logprobs != LS_UNSET && choice == 0;
}

ls_sequence_spec ls_generation_spec(const ls_generation *self, int32_t choice)
{
    const ls_request *request = self->request;
    const ls_prompt *prompt = self->choices[choice].prompt;
    const ls_body_fields *fields = &request->fields;
    bool scored = (fields->echo && fields->logprobs) || fields->prompt_logprobs != LS_UNSET;
    ls_sequence_spec spec = {
        .prompt = prompt->tokens.ids,
        .prompt_tokens = (int32_t)prompt->tokens.count,
        .max_tokens = ls_request_max_tokens(request, prompt),
        .sampling = request->samplers.sampling,
        .stop_ids = request->stop_ids.ids,
        .stop_id_count = (int32_t)request->stop_ids.count,
        .score_prompt = request->chat ? scores_chat(request, choice) : scored,
        .salt = request->salt.data,
        .salt_size = request->salt.size,
        .lists = request->samplers.lists,
        .grammar = request->grammar,
        .adapter = request->served.adapter ? &request->served.adapter->spec : NULL,
    };
    spec.sampling.seed = ls_random(spec.sampling.seed, choice);
    return spec;
}

/* One member of a map. A prompt counts once, however many choices it has. */
static void pack_usage(const ls_choice *choices, int32_t count, ls_buffer *out)
{
    int64_t prompt = 0, cached = 0, sampled = 0, reasoning = 0;
    for (int32_t i = 0; i < count; i++) {
        sampled += choices[i].sampled_count;
        reasoning += choices[i].reasoning_count;
        if (i == 0 || choices[i].prompt != choices[i - 1].prompt) {
            prompt += (int64_t)choices[i].prompt->tokens.count;
            cached += choices[i].cached_count;
        }
    }
    ls_pack_text(out, "usage");
    bool reasons = choices->request->chat && choices->served->reasoning;
    ls_pack_map(out, 4 + reasons);
    ls_pack_integer_field(out, "prompt_tokens", prompt);
    ls_pack_integer_field(out, "completion_tokens", sampled);
    ls_pack_integer_field(out, "total_tokens", prompt + sampled);
    ls_pack_text(out, "prompt_tokens_details");
    ls_pack_map(out, 1);
    ls_pack_integer_field(out, "cached_tokens", cached);
    if (reasons) {
        ls_pack_text(out, "completion_tokens_details");
        ls_pack_map(out, 1);
        ls_pack_integer_field(out, "reasoning_tokens", reasoning);
    }
}

/* The choices must follow, and then the usage if it was announced. */
static void pack_head(const ls_generation *self, int32_t choice_count, bool usage, ls_buffer *out)
{
    ls_pack_map(out, HEAD_MEMBERS + 1 + usage + (self->prompt_logprobs.size > 0));
    ls_buffer_append(out, self->head.data, self->head.size);
    ls_buffer_append(out, self->prompt_logprobs.data, self->prompt_logprobs.size);
    ls_pack_text(out, "choices");
    ls_pack_array(out, choice_count);
}

static void pack_index(int32_t index, int other_members, ls_buffer *out)
{
    ls_pack_map(out, 1 + other_members);
    ls_pack_integer_field(out, "index", index);
}

static void pack_chunk(const ls_generation *self, const ls_choice *choice, ls_buffer *out)
{
    const ls_body_fields *fields = &self->request->fields;
    pack_head(self, 1, fields->include_usage, out);
    pack_index(choice->index, ls_choice_member_count(choice), out);
    ls_choice_pack_members(choice, out);
    if (fields->continuous_usage_stats)
        pack_usage(choice, 1, out);
    else if (fields->include_usage)
        ls_pack_text_field(out, "usage", NULL);
}

ls_status ls_refuse_stopped_engine(ls_refusal *refusal)
{
    return ls_refuse(refusal, LS_ERROR_SERVER, "engine_stopped", NULL,
                     "the engine stopped; see the server's log, and start it again");
}

static ls_status refuse_adapter(const ls_adapter_entry *adapter, const char *cause,
                                ls_refusal *refusal)
{
    ls_status status = ls_refuse(refusal, LS_ERROR_SERVER, "adapter_unavailable", "model",
                                 "the adapter \"%s\" could not be read again: %s",
                                 ls_adapter_entry_name(adapter), cause);
    ls_log(LS_LOG_ERROR, "%s", refusal->error.message);
    return status;
}

static ls_status check_finish(const ls_generation *self, const ls_choice *choice,
                              const ls_event *event, ls_refusal *refusal)
{
    /* Not the event's: after drafts it may have tokens, and a failure, beyond a stop string. */
    const ls_finish finish = choice->finish;
    const char *param = self->request->grammar_param;
    if (finish == LS_FINISH_CANCELLED)
        return ls_refuse_stopped_engine(refusal);
    if (finish == LS_FINISH_DEAD_END)
        return ls_refuse(refusal, LS_ERROR_INVALID, "no_token_left", param,
                         "after %d tokens, no token was left that %s%sallowed_token_ids, the bans "
                         "and no_repeat_ngram_size all allow; loosen one of them",
                         choice->sampled_count, param ? param : "", param ? ", " : "");
    if (finish == LS_FINISH_GRAMMAR)
        return ls_refuse(refusal, LS_ERROR_INVALID, "grammar_failed", param,
                         "after %d tokens, %s could not be followed: it is too ambiguous, or the "
                         "vocabulary cannot spell what must come next; simplify it",
                         choice->sampled_count, param);
    if (finish == LS_FINISH_ADAPTER)
        return refuse_adapter(self->request->served.adapter, event->refusal, refusal);
    if (finish != LS_FINISH_NAN)
        return LS_OK;
    ls_status status = ls_refuse(
        refusal, LS_ERROR_SERVER, "nan_logits", NULL,
        "the model's logits were NaN in %s, choice %d, after %zu prompt and %d sampled tokens; "
        "check the weights, or use --dtype bfloat16 if float16 overflows",
        self->id, choice->index, choice->prompt->tokens.count, choice->sampled_count);
    ls_log(LS_LOG_ERROR, "%s", refusal->error.message);
    return status;
}

ls_status ls_generation_take(ls_generation *self, int32_t choice, const ls_events *events,
                             const ls_event *event, ls_buffer *chunk, ls_refusal *refusal)
{
    ls_choice *taker = &self->choices[choice];
    ls_choice_take(taker, events, event);
    self->unfinished -= taker->finish != LS_FINISH_NONE;
    LS_TRY(check_finish(self, taker, event, refusal));

    bool stream = self->request->fields.stream;
    if (!taker->finish && !(stream && event->sampled.count > 0))
        return LS_OK;
    if (scores_chat(self->request, choice) && !taker->continued) {
        ls_pack_text(&self->prompt_logprobs, "prompt_logprobs");
        ls_choice_pack_prompt_logprobs(taker, &self->prompt_logprobs);
    }
    if (stream) {
        pack_chunk(self, taker, chunk);
        ls_buffer_free(&self->prompt_logprobs);
    } else {
        self->member_count = ls_choice_member_count(taker);
        ls_choice_pack_members(taker, &self->packed[choice]);
        self->packed_size += self->packed[choice].size;
    }
    ls_choice_mark_sent(taker);
    if (self->packed_size + self->prompt_logprobs.size > LS_RESPONSE_BYTES_MAX)
        return ls_refuse(refusal, LS_ERROR_INVALID, "reply_too_large", NULL,
                         "the response is past %d bytes; stream it, or ask for less at once",
                         LS_RESPONSE_BYTES_MAX);
    return LS_OK;
}

ls_finish ls_generation_finish(const ls_generation *self, int32_t choice)
{
    return self->choices[choice].finish;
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

/* By the mean log-probability of their tokens, the greatest first. */
static int compare_choices(const void *left, const void *right)
{
    const ls_choice *a = *(const ls_choice *const *)left, *b = *(const ls_choice *const *)right;
    double a_mean = a->logprob / LS_MAX(a->sampled_count, 1);
    double b_mean = b->logprob / LS_MAX(b->sampled_count, 1);
    return a_mean > b_mean ? -1 : a_mean < b_mean ? 1 : a->index - b->index;
}

static void pack_choices(const ls_generation *self, int32_t prompt, ls_buffer *out)
{
    int32_t n = (int32_t)self->request->fields.n, made = (int32_t)self->request->fields.best_of;
    const ls_choice **ranked = LS_NEW(const ls_choice *, made);
    for (int32_t i = 0; i < made; i++)
        ranked[i] = &self->choices[prompt * made + i];
    if (made > n)
        qsort(ranked, made, sizeof(const ls_choice *), compare_choices);
    for (int32_t i = 0; i < n; i++) {
        const ls_buffer *members = &self->packed[ranked[i]->index];
        pack_index(prompt * n + i, self->member_count, out);
        ls_buffer_append(out, members->data, members->size);
    }
    free(ranked);
}

void ls_generation_pack_done(const ls_generation *self, ls_buffer *out)
{
    const ls_request *request = self->request;
    if (request->fields.stream) {
        ls_pack_map(out, 1);
    } else {
        pack_head(self, request->prompt_count * (int32_t)request->fields.n, true, out);
        for (int32_t i = 0; i < request->prompt_count; i++)
            pack_choices(self, i, out);
    }
    pack_usage(self->choices, request->choice_count, out);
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
    ls_buffer_free(&generation->prompt_logprobs);
    free(generation->id);
    free(generation->choices);
    free(generation->packed);
    free(generation);
    *self = NULL;
}
