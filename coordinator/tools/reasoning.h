/* coordinator/tools/reasoning.h: splits the reasoning off the start of an answer, as its text
 * arrives. Only the markers, and the line breaks around them, are dropped. One thread at a time. */
#pragma once
#include "coordinator/tools/style.h"

typedef struct ls_reasoning ls_reasoning;

/* Where a prompt leaves the model. */
typedef enum ls_thought {
    LS_THOUGHT_PAST, /* All of the answer is content. */
    LS_THOUGHT_AHEAD,
    LS_THOUGHT_OPEN,
} ls_thought;

/* `continued` is the text of the message that the answer continues, or NULL if it starts one. */
ls_thought ls_reasoning_after(const ls_reasoning_style *style, const char *prompt, size_t size,
                              const char *continued);

/* The caller owns the result. */
ls_reasoning *ls_reasoning_create(const ls_reasoning_style *style, ls_thought start);

/* Appends what the text settles, or with `last` all that is left. Whole characters in give whole
 * characters out. */
void ls_reasoning_push(ls_reasoning *self, const char *text, size_t size, bool last,
                       ls_buffer *reasoning, ls_buffer *content);

/* Whether the text so far ends between the markers. */
bool ls_reasoning_is_open(const ls_reasoning *self);

/* Clears *self, which may be NULL. */
void ls_reasoning_destroy(ls_reasoning **self);
