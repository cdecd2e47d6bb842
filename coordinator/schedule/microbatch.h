/* coordinator/schedule/microbatch.h: a plan's share of the work, such that every pipeline stage has
 * one to run. With one stage a plan takes all that it can. Private to this folder.
 *
 * A token is sampled `stages` steps after its row entered the pipeline, so a decoding sequence is
 * ripe by then, and an earlier row of it would hold up every plan behind. The chunks of a prompt
 * need no such gap. */
#pragma once
#include "coordinator/schedule/state.h"

typedef enum ls_ripeness {
    LS_RIPENESS_RIPE,
    LS_RIPENESS_RETURNED, /* Sooner than that, since the pipeline is not full. */
    LS_RIPENESS_EARLY,
} ls_ripeness;

/* Which decoding sequences a plan takes. */
typedef struct ls_microbatch {
    ls_ripeness ripeness;
    int32_t standing; /* All of those with a higher one, */
    int32_t places;   /* and so many more with this. */
} ls_microbatch;

/* An even share of the decoding sequences: of the ripe ones, those that have waited longest.
 * Those whose tokens have returned go only if none is ripe, or they would gain on the others. */
ls_microbatch ls_microbatch_of_ripe(const ls_scheduler *scheduler);

/* For a plan that would be empty otherwise: those that will be ripe first. The first stage then
 * waits for their tokens, but not for the coordinator. */
ls_microbatch ls_microbatch_of_early(const ls_scheduler *scheduler);

/* Ask once for each decoding sequence. */
bool ls_microbatch_takes(ls_microbatch *self, const ls_scheduler *scheduler,
                         const ls_sequence *sequence);

/* The most tokens of prompts: an even share of those that wait or are in flight. */
int32_t ls_microbatch_prompt_tokens(const ls_scheduler *scheduler);
