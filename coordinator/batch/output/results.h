/* coordinator/batch/output/results.h: what an output holds. The output is the only account of what
 * is done, so no kill can leave two accounts that disagree: each record's id has the place and the
 * digest of the request that it answers. */
#pragma once
#include "common/buffer.h"
#include "coordinator/batch/input/input.h"

typedef struct ls_batch_record {
    int64_t place;
    uint64_t digest, id_hash;
    int64_t offset;
    uint32_t size; /* With its newline. */
    bool failed;
} ls_batch_record;

/* {0} is empty. */
typedef struct ls_batch_results {
    ls_batch_record *records; /* By place, and one for each. */
    size_t count, failed;
    int64_t whole_bytes; /* Up to the last newline. */
    int64_t spoilt;      /* Lines before that which are damaged, or a place's second record. */
} ls_batch_results;

/* The caller owns it. */
json_t *ls_batch_record_id(int64_t place, uint64_t digest);

/* Reads the file from its start. Refuses one with a line that no batch wrote. Free *out even after
 * a failure. */
ls_status ls_batch_results_read(int fd, const char *name, ls_batch_results *out, ls_error *err);

/* NULL if there is none. */
const ls_batch_record *ls_batch_results_find(const ls_batch_results *self, int64_t place);

/* Whether it was written for this very text, and has the item's id. */
bool ls_batch_record_answers(const ls_batch_record *self, const ls_batch_item *item);

/* Replaces *line by the record's bytes. */
ls_status ls_batch_record_load(const ls_batch_record *self, int fd, const char *name,
                               ls_buffer *line, ls_error *err);

/* Leaves it empty. */
void ls_batch_results_free(ls_batch_results *self);
