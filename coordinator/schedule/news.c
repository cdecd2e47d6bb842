#include "coordinator/schedule/news.h"

#include <stdlib.h>

#include "common/memory.h"

void ls_news_reserve(ls_news *self, const ls_result *result)
{
    ls_buffer_reserve(&self->events, result->row_count * sizeof(ls_event));
    ls_buffer_reserve(&self->tokens, result->output_count * sizeof(ls_event_token));
}

ls_event *ls_news_begin(ls_news *self, uint64_t id, int32_t cached_tokens)
{
    ls_range none = {.first = (int32_t)(self->tokens.size / sizeof(ls_event_token))};
    ls_event *event = ls_buffer_extend(&self->events, sizeof *event);
    *event = (ls_event){.id = id, .scored = none, .sampled = none, .cached_tokens = cached_tokens};
    return event;
}

void ls_news_add(ls_news *self, bool sampled, const ls_output *output,
                 const ls_alternative *alternatives)
{
    ls_event_token token = {
        .token = output->token,
        .logprob = output->logprob,
        .alternatives = {(int32_t)(self->alternatives.size / sizeof *alternatives),
                         output->alternative_count},
        .rank = output->rank};
    ls_buffer_append(&self->tokens, &token, sizeof token);
    if (output->alternative_count > 0)
        ls_buffer_append(&self->alternatives, alternatives,
                         (size_t)output->alternative_count * sizeof *alternatives);

    ls_event *event = (ls_event *)(self->events.data + self->events.size) - 1;
    if (sampled) {
        event->sampled.count++;
    } else {
        event->scored.count++;
        event->sampled.first++;
    }
}

ls_events *ls_news_take(ls_news *self)
{
    if (self->events.size == 0) {
        ls_buffer_free(&self->events);
        ls_buffer_free(&self->tokens);
        return NULL;
    }
    ls_events *batch = LS_NEW(ls_events, 1);
    *batch = (ls_events){.count = (int32_t)(self->events.size / sizeof(ls_event)),
                         .events = (ls_event *)self->events.data,
                         .tokens = (ls_event_token *)self->tokens.data,
                         .alternatives = (ls_alternative *)self->alternatives.data};
    *self = (ls_news){0};
    return batch;
}

void ls_events_free(void *events)
{
    ls_events *batch = events;
    if (!batch)
        return;
    for (int32_t i = 0; i < batch->count; i++)
        free(batch->events[i].refusal);
    free(batch->events);
    free(batch->tokens);
    free(batch->alternatives);
    free(batch);
}
