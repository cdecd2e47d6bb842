/* coordinator/text/stages/steps.h: a chain of steps that rewrite a text and split it into pieces.
 * Normalizers and pre-tokenizers are both spelled in these. Pieces go down the chain one at a time,
 * so the receiver can stop a long text early. */
#pragma once
#include "coordinator/text/stages/pattern.h"

enum {
    LS_STEPS_MAX = 32,
    LS_PIECE_BYTES_MAX = 1 << 30
};

typedef enum ls_step_kind {
    LS_STEP_NORMALIZE,    /* To form. */
    LS_STEP_REPLACE,      /* Each match of pattern with text. */
    LS_STEP_PREPEND,      /* text, always. */
    LS_STEP_ENSURE,       /* Prepends text unless the piece starts with it. */
    LS_STEP_ENSURE_FIRST, /* The same, but only at the start of the whole input. */
    LS_STEP_SPELL_BYTES,  /* In the byte-level alphabet. */
    LS_STEP_SPLIT,        /* At pattern, as behavior and invert say. */
} ls_step_kind;

/* What a split does with a match. */
typedef enum ls_split_behavior {
    LS_SPLIT_ISOLATED,
    LS_SPLIT_REMOVED,
    LS_SPLIT_CONTIGUOUS,
    LS_SPLIT_MERGED_WITH_PREVIOUS,
    LS_SPLIT_MERGED_WITH_NEXT,
} ls_split_behavior;

/* A step as it is asked for. Fields that its kind does not name are left zero. */
typedef struct ls_step {
    ls_step_kind kind;
    ls_normal_form form;
    ls_slice text, pattern;
    bool literal; /* The pattern is not a regular expression. */
    ls_split_behavior behavior;
    bool invert; /* The gaps between matches count as the matches. */
} ls_step;

/* {0} passes a text on unchanged. */
typedef struct ls_steps {
    int count;
    struct ls_compiled_step {
        ls_step step; /* Its slices are cleared, for the two below. */
        ls_buffer text;
        ls_pattern *pattern;
    } items[LS_STEPS_MAX];
} ls_steps;

/* Keeps no pointer into the step. */
ls_status ls_steps_add(ls_steps *self, ls_step step, ls_error *err);
void ls_steps_free(ls_steps *self);

typedef struct ls_piece {
    ls_slice text;
    bool first; /* It starts where the whole input does. */
} ls_piece;

/* Gets each piece that is not empty, borrowed for the call. A failure ends the run. */
typedef ls_status ls_piece_receiver(void *context, ls_piece piece, ls_error *err);

/* One thread's use of a chain, for any number of texts. Start with the first three fields set. */
typedef struct ls_steps_runner {
    const ls_steps *steps;
    ls_piece_receiver *receive;
    void *context;
    size_t size_max;
    ls_buffer rewritten[LS_STEPS_MAX];
    ls_pattern_cursor cursors[LS_STEPS_MAX];
} ls_steps_runner;

ls_status ls_steps_run(ls_steps_runner *runner, ls_piece piece, ls_error *err);
void ls_steps_runner_free(ls_steps_runner *runner);

/* For a chain that does not split: replaces the contents of out with the rewritten text. The
 * runner needs only its steps set. */
ls_status ls_steps_rewrite(ls_steps_runner *runner, ls_slice text, ls_buffer *out, ls_error *err);
