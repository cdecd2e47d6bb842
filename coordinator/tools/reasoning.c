#include "coordinator/tools/reasoning.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "coordinator/tools/cursor.h"

struct ls_reasoning {
    const ls_reasoning_style *style;
    ls_cursor cursor;
    enum {
        AHEAD,
        OPENED,
        INSIDE,
        CLOSED,
        PAST
    } state;
    size_t breaks; /* Line breaks held back, since the closing marker may follow. */
};

static bool ends_with(const char *text, size_t size, const char *word)
{
    return size >= strlen(word) && memcmp(text + size - strlen(word), word, strlen(word)) == 0;
}

ls_thought ls_reasoning_after(const ls_reasoning_style *style, const char *prompt, size_t size,
                              const char *continued)
{
    while (size > 0 && ls_is_json_space(prompt[size - 1]))
        size--;
    if (ends_with(prompt, size, style->open))
        return LS_THOUGHT_OPEN;
    if (continued && *continued)
        return strstr(continued, style->open) && !strstr(continued, style->close) ? LS_THOUGHT_OPEN
                                                                                  : LS_THOUGHT_PAST;
    return ends_with(prompt, size, style->close) ? LS_THOUGHT_PAST : LS_THOUGHT_AHEAD;
}

ls_reasoning *ls_reasoning_create(const ls_reasoning_style *style, ls_thought start)
{
    ls_reasoning *self = LS_NEW(ls_reasoning, 1);
    self->style = style;
    self->state = start == LS_THOUGHT_OPEN ? OPENED : start == LS_THOUGHT_AHEAD ? AHEAD : PAST;
    return self;
}

/* Returns whether something else follows them. */
static bool drop_breaks(ls_cursor *cursor)
{
    while (ls_cursor_peek(cursor) == '\n')
        cursor->at++;
    ls_cursor_move(cursor, NULL);
    return ls_cursor_peek(cursor) >= 0;
}

static void read_inside(ls_reasoning *self, ls_buffer *reasoning)
{
    ls_cursor *cursor = &self->cursor;
    bool closed = ls_cursor_seek(cursor, self->style->close);
    for (; cursor->kept < cursor->at; cursor->kept++) {
        const char *byte = cursor->text.data + cursor->kept;
        if (*byte == '\n') {
            self->breaks++;
            continue;
        }
        for (; self->breaks > 0; self->breaks--)
            ls_buffer_append_text(reasoning, "\n");
        ls_buffer_append(reasoning, byte, 1);
    }
    for (; !closed && cursor->ended && self->breaks > 0; self->breaks--)
        ls_buffer_append_text(reasoning, "\n");
    if (closed) {
        (void)ls_cursor_take(cursor, self->style->close);
        self->state = CLOSED;
    }
}

void ls_reasoning_push(ls_reasoning *self, const char *text, size_t size, bool last,
                       ls_buffer *reasoning, ls_buffer *content)
{
    ls_cursor *cursor = &self->cursor;
    ls_cursor_add(cursor, text, size);
    cursor->ended = last;
    if (self->state == AHEAD) {
        (void)ls_cursor_skip_space(cursor);
        ls_sight sight = ls_cursor_take(cursor, self->style->open);
        self->state = sight == LS_SIGHT_YES ? OPENED : sight == LS_SIGHT_NO ? PAST : AHEAD;
    }
    /* Some models repeat the marker that the prompt ended with. */
    while (self->state == OPENED && drop_breaks(cursor)) {
        ls_sight sight = ls_cursor_take(cursor, self->style->open);
        if (sight == LS_SIGHT_UNSURE)
            break;
        self->state = sight == LS_SIGHT_YES ? OPENED : INSIDE;
    }
    if (self->state == INSIDE)
        read_inside(self, reasoning);
    if (self->state == CLOSED && drop_breaks(cursor))
        self->state = PAST;
    if (self->state == PAST) {
        cursor->at = cursor->text.size;
        ls_cursor_move(cursor, content);
    }
}

bool ls_reasoning_is_open(const ls_reasoning *self)
{
    return self->state == OPENED || self->state == INSIDE;
}

void ls_reasoning_destroy(ls_reasoning **self)
{
    if (!*self)
        return;
    ls_buffer_free(&(*self)->cursor.text);
    free(*self);
    *self = NULL;
}
