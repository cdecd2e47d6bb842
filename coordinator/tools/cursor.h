/* coordinator/tools/cursor.h: a place in a text that is still arriving. Private to this folder.
 * A parser decides nothing until the text settles it, so how the text is cut up never matters. */
#pragma once
#include "common/buffer.h"

typedef struct ls_cursor {
    ls_buffer text;
    size_t kept; /* The text before this has been dealt with ... */
    size_t at;   /* ... and the text before this has been read. */
    bool ended;
} ls_cursor;

typedef enum ls_sight {
    LS_SIGHT_NO,
    LS_SIGHT_YES,
    LS_SIGHT_UNSURE, /* The text so far ends inside the word. */
} ls_sight;

void ls_cursor_add(ls_cursor *self, const char *text, size_t size);

/* The next byte, or -1 if there is none yet. */
int ls_cursor_peek(const ls_cursor *self);

/* Moves past white space, and peeks. */
int ls_cursor_skip_space(ls_cursor *self);

/* Whether the word, which may be NULL, comes next; if so, moves past it. */
ls_sight ls_cursor_take(ls_cursor *self, const char *word);

/* Moves up to where the word is or may be, and returns whether it is there. */
bool ls_cursor_seek(ls_cursor *self, const char *word);

/* Deals with what has been read: appends it, or drops it if out is NULL. */
void ls_cursor_move(ls_cursor *self, ls_buffer *out);

bool ls_is_json_space(int byte);
