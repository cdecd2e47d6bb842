#include "coordinator/front/reply/choice.h"

#include <math.h>

ls_choice ls_choice_make(const ls_request *request, const ls_served *served, int32_t index)
{
    return (ls_choice){.request = request,
                       .served = served,
                       .prompt = &request->prompts[index / request->fields.n],
                       .index = index,
                       .stop_token = -1};
}

static void begin(ls_choice *self)
{
    const ls_request *request = self->request;
    const ls_prompt *prompt = self->prompt;
    self->begun = true;
    if (self->served->tokenizer) {
        self->detokenizer =
            ls_detokenizer_create(self->served->tokenizer, prompt->tokens.ids, prompt->tokens.count,
                                  request->fields.skip_special_tokens);
        self->stop = ls_stop_create((const char *const *)request->stops, request->stop_count,
                                    request->fields.include_stop_str_in_output);
    }
    ls_buffer_append(&self->text, prompt->text.data, prompt->text.size);
    self->characters = prompt->characters;
    if (request->fields.echo && request->fields.logprobs) {
        ls_scored_token first = {.token = prompt->tokens.ids[0], .logprob = NAN};
        ls_buffer_append(&self->scores, &first, sizeof first);
    }
}

static void add_score(ls_choice *self, const ls_events *events, const ls_event_token *token,
                      int32_t offset)
{
    /* Here NaN means unscored, so the model must not supply one. */
    ls_scored_token score = {token->token, fmaxf(token->logprob, -INFINITY), offset,
                             token->alternatives.count};
    ls_buffer_append(&self->scores, &score, sizeof score);
    if (score.alternative_count > 0)
        ls_buffer_append(&self->alternatives, events->alternatives + token->alternatives.first,
                         score.alternative_count * sizeof(ls_alternative));
}

/* Moves the detokenizer's piece through the stop strings into the text. */
static void pass_piece(ls_choice *self)
{
    const char *piece = ls_buffer_text(&self->piece);
    self->characters += ls_count_characters(piece, self->piece.size);
    int match = ls_stop_push(self->stop, piece, self->piece.size, true, &self->text);
    ls_buffer_truncate(&self->piece, 0);
    if (match >= 0) {
        self->finish = LS_FINISH_STOP;
        self->stop_string = self->request->stops[match];
    }
}

static void add_text(ls_choice *self, int32_t token)
{
    ls_detokenizer_push(self->detokenizer, token, &self->piece);
    pass_piece(self);
    if (self->finish || self->request->stop_count == 0)
        return;
    /* Byte tokens, such as Llama 2's newline, are held until their run ends; a stop cannot wait. */
    size_t size;
    const char *pending = ls_detokenizer_pending(self->detokenizer, &size);
    if (ls_stop_completes(self->stop, pending, size)) {
        ls_detokenizer_flush(self->detokenizer, &self->piece);
        pass_piece(self);
    }
}

static void add_sampled(ls_choice *self, const ls_events *events, const ls_event_token *token,
                        bool is_stop_id)
{
    const ls_fields *fields = &self->request->fields;
    self->sampled_count++;
    ls_buffer_append(&self->tokens, &token->token, sizeof token->token);
    if (fields->logprobs) {
        size_t size = 0;
        const char *held =
            self->detokenizer ? ls_detokenizer_pending(self->detokenizer, &size) : "";
        add_score(self, events, token, self->characters + ls_count_characters(held, size));
    }
    if (self->detokenizer && (!is_stop_id || fields->include_stop_str_in_output))
        add_text(self, token->token);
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
        add_score(self, events, &events->tokens[event->scored.first + i],
                  self->prompt->offsets[++self->scored_count]);
    for (int32_t i = 0; i < event->sampled.count && !self->finish; i++)
        add_sampled(self, events, &events->tokens[event->sampled.first + i],
                    event->finish == LS_FINISH_STOP && i == event->sampled.count - 1);

    if (self->finish || !event->finish)
        return;
    self->finish = event->finish;
    if (self->detokenizer) {
        ls_detokenizer_flush(self->detokenizer, &self->piece);
        pass_piece(self);
        ls_stop_flush(self->stop, &self->text);
    }
}

void ls_choice_mark_sent(ls_choice *self)
{
    self->continued = true;
    ls_buffer_truncate(&self->text, 0);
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
    ls_buffer_free(&self->text);
    ls_buffer_free(&self->tokens);
    ls_buffer_free(&self->scores);
    ls_buffer_free(&self->alternatives);
    ls_buffer_free(&self->piece);
}
