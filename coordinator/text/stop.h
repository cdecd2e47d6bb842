/* coordinator/text/stop.h: finds stop strings in streamed text, holding back whatever may turn out
 * to be the start of one. Valid UTF-8 in gives valid UTF-8 out. One thread at a time. */
#pragma once
#include "common/buffer.h"

typedef struct ls_stop ls_stop;

/* Copies the strings, of which there may be none; none may be empty. With include_match the text
 * ends after the stop string instead of before it. The caller owns the result. */
ls_stop *ls_stop_create(const char *const *strings, size_t count, bool include_match);

/* Appends the text that is safe to show. Returns -1, or the index of the string that ends the
 * text, after which nothing more may be pushed. The match that ends first wins, then the longest.
 * Without may_stop (before min_tokens), a match that ends in this text is passed over. */
int ls_stop_push(ls_stop *self, const char *text, size_t size, bool may_stop, ls_buffer *out);

/* Whether a stop string would end exactly where this text ends, were it pushed. */
bool ls_stop_completes(const ls_stop *self, const char *text, size_t size);

/* The text ended for another reason: appends what was held back. Nothing, after a match. */
void ls_stop_flush(ls_stop *self, ls_buffer *out);

/* Frees and clears *self, which may already be NULL. */
void ls_stop_destroy(ls_stop **self);
