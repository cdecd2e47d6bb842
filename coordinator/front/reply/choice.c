#include "coordinator/front/reply/choice.h"

#include <math.h>
#include <string.h>

ls_choice ls_choice_make(const ls_request *request, const ls_served *served, int32_t index)
{
    return (ls_choice){.request = request,
                       .served = served,
                       .prompt = &request->prompts[index / request->fields.best_of],
                       .index = index,
                       .stop_token = -1};
}

static bool is_parsed(const ls_choice *self)
{
    return self->calls || self->splitter;
}

static bool echoes_scores(const ls_request *request)
{
    return !request->chat && request->fields.echo && request->fields.logprobs;
}

static void begin(ls_choice *self)
{
    const ls_request *request = self->request;
    const ls_prompt *prompt = self->prompt;
    self->begun = true;
    if (request->tools.choice != LS_TOOLS_NONE)
        self->calls = ls_calls_create(&request->tools);
    if (prompt->thought != LS_THOUGHT_PAST)
        self->splitter = ls_reasoning_create(self->served->reasoning, prompt->thought);
    if (self->served->tokenizer) {
        self->detokenizer =
            ls_detokenizer_create(self->served->tokenizer, prompt->tokens.ids, prompt->tokens.count,
                                  request->fields.skip_special_tokens && !is_parsed(self));
        self->stop = ls_stop_create((const char *const *)request->stops, request->stop_count,
                                    request->fields.include_stop_str_in_output);
    }
    ls_buffer_append(&self->text, prompt->text.data, prompt->text.size);
    self->characters = prompt->characters;
    if (echoes_scores(request)) {
        ls_scored_token first = {.token = prompt->tokens.ids[0], .logprob = NAN};
        ls_buffer_append(&self->scores, &first, sizeof first);
    }
}

/* The engine lists as many alternatives as the larger of logprobs and prompt_logprobs asks for. */
static void add_score(const ls_events *events, const ls_event_token *token, int32_t offset,
                      int64_t wanted, ls_buffer *scores, ls_buffer *alternatives)
{
    /* Here NaN means unscored, so the model must not supply one. */
    ls_scored_token score = {token->token, fmaxf(token->logprob, -INFINITY), offset,
                             (int32_t)LS_MIN(token->alternatives.count, wanted), token->rank};
    ls_buffer_append(scores, &score, sizeof score);
    if (score.alternative_count > 0)
        ls_buffer_append(alternatives, events->alternatives + token->alternatives.first,
                         score.alternative_count * sizeof(ls_alternative));
}

static void add_scored(ls_choice *self, const ls_events *events, const ls_event_token *token)
{
    const ls_body_fields *fields = &self->request->fields;
    self->scored_count++;
    if (echoes_scores(self->request))
        add_score(events, token, self->prompt->offsets[self->scored_count], fields->top_logprobs,
                  &self->scores, &self->alternatives);
    if (fields->prompt_logprobs != LS_UNSET)
        add_score(events, token, 0, fields->prompt_logprobs, &self->prompt_scores,
                  &self->prompt_alternatives);
}

/* Sorts what has passed the stops into reasoning, calls and text. */
static void parse(ls_choice *self, bool last)
{
    ls_buffer *answer = self->splitter ? &self->answer : &self->passed;
    if (self->splitter)
        ls_reasoning_push(self->splitter, self->passed.data, self->passed.size, last,
                          &self->reasoning, answer);
    if (self->calls)
        ls_calls_push(self->calls, answer->data, answer->size, last, &self->text);
    else
        ls_buffer_append(&self->text, answer->data, answer->size);
    ls_buffer_truncate(&self->passed, 0);
    ls_buffer_truncate(&self->answer, 0);
    if (!self->request->fields.include_reasoning)
        ls_buffer_truncate(&self->reasoning, 0);
    if (self->calls && ls_calls_are_over(self->calls))
        self->finish = LS_FINISH_STOP;
}

static bool may_stop(const ls_choice *self)
{
    return self->sampled_count > self->request->fields.sampling.min_tokens;
}

/* Moves the detokenizer's piece through the stop strings and the parsers. */
static void pass_piece(ls_choice *self, bool last)
{
    const char *piece = ls_buffer_text(&self->piece);
    self->characters += ls_count_characters(piece, self->piece.size);
    int match = ls_stop_push(self->stop, piece, self->piece.size, may_stop(self), &self->passed);
    ls_buffer_truncate(&self->piece, 0);
    if (match >= 0) {
        self->finish = LS_FINISH_STOP;
        self->stop_string = self->request->stops[match];
    }
    if (last)
        ls_stop_flush(self->stop, &self->passed);
    parse(self, last || match >= 0);
}

/* Markers may be special tokens, so where there is a parser the others are left out here. */
static bool is_skipped(const ls_choice *self, int32_t token)
{
    const ls_served *served = self->served;
    if (!is_parsed(self) || !self->request->fields.skip_special_tokens ||
        !ls_tokenizer_is_special(served->tokenizer, token))
        return false;
    const char *text = ls_tokenizer_piece(served->tokenizer, token, NULL);
    if (self->splitter &&
        (strcmp(text, served->reasoning->open) == 0 || strcmp(text, served->reasoning->close) == 0))
        return false;
    return !self->calls || !ls_tool_style_has_marker(self->request->tools.style, text);
}

static void add_text(ls_choice *self, int32_t token)
{
    if (is_skipped(self, token))
        return;
    ls_detokenizer_push(self->detokenizer, token, &self->piece);
    pass_piece(self, false);
    if (self->finish || self->request->stop_count == 0)
        return;
    /* Byte tokens, such as Llama 2's newline, are held until their run ends; a stop cannot wait,
     * and one that comes before min_tokens must be passed over now. */
    size_t size;
    const char *pending = ls_detokenizer_pending(self->detokenizer, &size);
    if (ls_stop_completes(self->stop, pending, size)) {
        ls_detokenizer_flush(self->detokenizer, &self->piece);
        pass_piece(self, false);
    }
}

static bool is_reasoning(const ls_choice *self)
{
    return self->splitter && ls_reasoning_is_open(self->splitter);
}

static void add_sampled(ls_choice *self, const ls_events *events, const ls_event_token *token,
                        bool is_stop_id)
{
    const ls_body_fields *fields = &self->request->fields;
    self->sampled_count++;
    self->logprob += token->logprob;
    ls_buffer_append(&self->tokens, &token->token, sizeof token->token);
    if (fields->logprobs) {
        size_t size = 0;
        const char *held =
            self->detokenizer ? ls_detokenizer_pending(self->detokenizer, &size) : "";
        add_score(events, token, self->characters + ls_count_characters(held, size),
                  fields->top_logprobs, &self->scores, &self->alternatives);
    }
    bool was_reasoning = is_reasoning(self);
    if (self->detokenizer && (!is_stop_id || fields->include_stop_str_in_output))
        add_text(self, token->token);
    self->reasoning_count += was_reasoning || is_reasoning(self);
    if (is_stop_id && (fields->ignore_eos || !ls_served_is_eos(self->served, token->token)))
        self->stop_token = token->token;
}

void ls_choice_take(ls_choice *self, const ls_events *events, const ls_event *event)
{
    if (self->finish)
        return;
    if (!self->begun)
        begin(self);
    self->cached_count = event->cached_tokens;
    for (int32_t i = 0; i < event->scored.count; i++)
        add_scored(self, events, &events->tokens[event->scored.first + i]);
    for (int32_t i = 0; i < event->sampled.count && !self->finish; i++)
        add_sampled(self, events, &events->tokens[event->sampled.first + i],
                    event->finish == LS_FINISH_STOP && i == event->sampled.count - 1);

    if (self->finish || !event->finish)
        return;
    self->finish = event->finish;
    if (self->detokenizer) {
        ls_detokenizer_flush(self->detokenizer, &self->piece);
        pass_piece(self, true);
    }
}

bool ls_choice_has_news(const ls_choice *self)
{
    size_t calls = 0;
    if (self->calls)
        ls_calls_news(self->calls, &calls);
    return self->text.size > 0 || self->reasoning.size > 0 || calls > 0;
}

void ls_choice_mark_sent(ls_choice *self)
{
    self->continued = true;
    self->has_said |= ls_choice_has_news(self);
    if (self->calls)
        ls_calls_forget_news(self->calls);
    ls_buffer_free(&self->prompt_scores);
    ls_buffer_free(&self->prompt_alternatives);
    ls_buffer_truncate(&self->text, 0);
    ls_buffer_truncate(&self->reasoning, 0);
    ls_buffer_truncate(&self->tokens, 0);
    ls_buffer_truncate(&self->scores, 0);
    ls_buffer_truncate(&self->alternatives, 0);
    if (self->finish)
        ls_choice_free(self);
}

void ls_choice_free(ls_choice *self)
{
    ls_detokenizer_destroy(&self->detokenizer);
    ls_stop_destroy(&self->stop);
    ls_reasoning_destroy(&self->splitter);
    ls_calls_destroy(&self->calls);
    ls_buffer *buffers[] = {&self->text,
                            &self->reasoning,
                            &self->tokens,
                            &self->scores,
                            &self->alternatives,
                            &self->prompt_scores,
                            &self->prompt_alternatives,
                            &self->piece,
                            &self->passed,
                            &self->answer};
    for (size_t i = 0; i < LS_COUNT(buffers); i++)
        ls_buffer_free(buffers[i]);
}
