/* coordinator/front/reply/choice.h: one sequence's part of an answer, as its tokens arrive. */
#pragma once
#include "coordinator/front/read/request.h"
#include "coordinator/schedule/terms.h"
#include "coordinator/text/detokenizer.h"
#include "coordinator/text/stop.h"
#include "coordinator/tools/calls.h"

typedef struct ls_scored_token {
    int32_t token;
    float logprob;             /* NAN for the prompt's first token, which has no score. */
    int32_t offset;            /* In the choice's text, in characters. */
    int32_t alternative_count; /* They follow those of the tokens before. */
    int32_t rank;              /* In the whole vocabulary, from 1. */
} ls_scored_token;

typedef struct ls_choice {
    const ls_request *request;
    const ls_served *served;
    const ls_prompt *prompt;
    int32_t index;

    /* What the client has not been sent yet. */
    ls_buffer text, reasoning;
    ls_calls *calls;        /* Its news; NULL unless tools may be called. */
    ls_buffer tokens;       /* Of int32_t: those that were sampled. */
    ls_buffer scores;       /* Of ls_scored_token, if logprobs were asked for. */
    ls_buffer alternatives; /* Of ls_alternative. */
    ls_buffer prompt_scores, prompt_alternatives; /* The same, for prompt_logprobs. */
    bool continued;                               /* Some of it was sent before ... */
    bool has_said;                                /* ... and had text, reasoning or a call. */

    ls_finish finish;        /* LS_FINISH_STOP for a stop string too. */
    const char *stop_string; /* What stopped it, or NULL ... */
    int32_t stop_token;      /* ... or else this, or -1. An end token is not named. */
    int32_t scored_count, sampled_count, cached_count, reasoning_count, characters;
    double logprob; /* The sum over the sampled tokens. */

    bool begun;
    ls_detokenizer *detokenizer;
    ls_stop *stop;
    ls_reasoning *splitter;
    ls_buffer piece, passed, answer; /* After the detokenizer, the stops, and the splitter. */
} ls_choice;

/* Allocates nothing: a queued choice is small. The request and the model outlive it. */
ls_choice ls_choice_make(const ls_request *request, const ls_served *served, int32_t index);

/* Adds an event of its sequence, unless it has finished. */
void ls_choice_take(ls_choice *self, const ls_events *events, const ls_event *event);

/* Whether any text, reasoning or call is unsent. */
bool ls_choice_has_news(const ls_choice *self);

/* Forgets what was unsent, and once it has finished frees all that it holds. */
void ls_choice_mark_sent(ls_choice *self);

/* Keeps its counts and its finish. */
void ls_choice_free(ls_choice *self);
