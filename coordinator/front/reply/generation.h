/* coordinator/front/reply/generation.h: a request while the engine runs it: events in, the bodies
 * of its chunks and its response out. It knows neither socket nor engine. */
#pragma once
#include "coordinator/front/read/request.h"
#include "coordinator/schedule/terms.h"

#define LS_RESPONSE_BYTES_MAX (256 << 20)

typedef struct ls_generation ls_generation;

/* The request outlives the result, which the caller owns. */
ls_generation *ls_generation_create(const ls_request *request);

/* What the engine is to run for this choice, all but the id. */
ls_sequence_spec ls_generation_spec(const ls_generation *self, int32_t choice);

/* Takes an event of an unfinished choice, and appends the body of a chunk if one is due. A stop
 * string can finish a choice whose sequence goes on: cancel it. A failure ends the request. */
ls_status ls_generation_take(ls_generation *self, int32_t choice, const ls_events *events,
                             const ls_event *event, ls_buffer *chunk, ls_refusal *refusal);

/* What a sequence that the engine cancelled by itself comes to. */
ls_status ls_refuse_stopped_engine(ls_refusal *refusal);

/* As its reply has it; LS_FINISH_NONE until then. */
ls_finish ls_generation_finish(const ls_generation *self, int32_t choice);
int32_t ls_generation_unfinished(const ls_generation *self);

/* Once all have finished: the chunk that include_usage asks for, and the body of the `done`. */
void ls_generation_pack_usage_chunk(const ls_generation *self, ls_buffer *out);
void ls_generation_pack_done(const ls_generation *self, ls_buffer *out);

/* Clears *self, which may be NULL. */
void ls_generation_destroy(ls_generation **self);
