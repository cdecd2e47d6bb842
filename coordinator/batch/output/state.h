/* coordinator/batch/output/state.h: the file beside an output that says what its results were made
 * with. Every later release must read every version of it: docs/batch-state.md has the format. */
#pragma once
#include "coordinator/batch/input/input.h"

#define LS_STATE_VERSION 1
#define LS_STATE_SUFFIX ".state"
#define LS_SHARDS_MAX 65536

typedef struct ls_shard_choice {
    int index, count;
} ls_shard_choice;

/* Starts as {0}; free it even after a failure. */
typedef struct ls_batch_state {
    json_t *name;     /* The model, as the first run was given it. NULL: there is no state. */
    json_t *location; /* Where that was found; for messages alone. */
    json_t *files;    /* From each file of the model and its tokenizer to a digest. */
    json_t
        *settings; /* From each option that shapes results, if not at its default, to its value. */
    int64_t seed;
    ls_shard_choice shard;
    ls_batch_prefix input;
} ls_batch_state;

/* "I/N", with I from 0. */
ls_status ls_shard_choice_parse(const char *text, ls_shard_choice *out, ls_error *err);

/* The index of the shard that answers the request at this place. */
int ls_shard_of(int64_t place, int shard_count);

/* Reads the state of this output, and leaves *out as {0} if there is none. */
ls_status ls_batch_state_load(const char *output, ls_batch_state *out, ls_error *err);
ls_status ls_batch_state_parse(ls_json_span text, const char *path, ls_batch_state *out,
                               ls_error *err);

/* Whole or not at all, and on the disk when it returns. */
ls_status ls_batch_state_save(const ls_batch_state *self, const char *output, ls_error *err);

/* Each refuses, naming the first difference, to let results made as `now` says join those of this
 * output. `lenient` passes over the settings that may change in order to cure error records. */
ls_status ls_batch_state_check_settings(const ls_batch_state *self, const ls_batch_state *now,
                                        bool lenient, const char *output, ls_error *err);
ls_status ls_batch_state_check_files(const ls_batch_state *self, const ls_batch_state *now,
                                     const char *output, ls_error *err);

void ls_batch_state_free(ls_batch_state *self);
