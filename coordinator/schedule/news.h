/* coordinator/schedule/news.h: gathers a batch of events. {0} is empty. Private to this folder. */
#pragma once
#include "coordinator/schedule/terms.h"

typedef struct ls_news {
    ls_buffer events, tokens, alternatives;
} ls_news;

/* Starts an event, which may be written to until the next one is started. */
ls_event *ls_news_begin(ls_news *self, uint64_t id, int32_t cached_tokens);

/* Copies an output into the latest event. Scores come before samples. */
void ls_news_add(ls_news *self, bool sampled, const ls_output *output,
                 const ls_alternative *alternatives);

/* Hands the batch over and leaves none. NULL if there are no events. */
ls_events *ls_news_take(ls_news *self);

/* Makes room for the events of a result. */
void ls_news_reserve(ls_news *self, const ls_result *result);
