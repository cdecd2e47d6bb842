/* coordinator/tools/calls.h: finds the tool calls in an answer, as its text arrives.
 *
 * A call begins once it has a name and its arguments start, and is never taken back. Its arguments
 * are passed on as the model wrote them. Whatever turns out not to be a call is content, markers
 * and all. Only a call's own syntax is dropped, and in an answer with calls the white space around
 * the content. Whole characters in give whole characters out. One thread at a time. */
#pragma once
#include "coordinator/tools/toolset.h"

typedef struct ls_calls ls_calls;

/* What is new of one call. */
typedef struct ls_call_news {
    int32_t index;
    char id[32]; /* With the name, only in the first news of a call. */
    char *name;
    ls_buffer arguments;
} ls_call_news;

/* The toolset outlives the result, which the caller owns. */
ls_calls *ls_calls_create(const ls_toolset *tools);

/* Appends the content that the text settles, or with `last` all that is left. */
void ls_calls_push(ls_calls *self, const char *text, size_t size, bool last, ls_buffer *content);

/* Since the last ls_calls_forget_news; borrowed until the next call of either or of push. */
const ls_call_news *ls_calls_news(const ls_calls *self, size_t *count);
void ls_calls_forget_news(ls_calls *self);

/* Whether there are calls, and the last one's arguments have ended. */
bool ls_calls_are_whole(const ls_calls *self);

/* Whether the one call of a `single` toolset is whole. Further text is not read. */
bool ls_calls_are_over(const ls_calls *self);

/* Clears *self, which may be NULL. */
void ls_calls_destroy(ls_calls **self);
