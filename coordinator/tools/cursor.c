#include "coordinator/tools/cursor.h"

#include <string.h>

void ls_cursor_add(ls_cursor *self, const char *text, size_t size)
{
    if (self->kept > 0) {
        memmove(self->text.data, self->text.data + self->kept, self->text.size - self->kept);
        ls_buffer_truncate(&self->text, self->text.size - self->kept);
        self->at -= self->kept;
        self->kept = 0;
    }
    ls_buffer_append(&self->text, text, size);
}

bool ls_is_json_space(int byte)
{
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

int ls_cursor_peek(const ls_cursor *self)
{
    return self->at < self->text.size ? (unsigned char)self->text.data[self->at] : -1;
}

int ls_cursor_skip_space(ls_cursor *self)
{
    while (ls_is_json_space(ls_cursor_peek(self)))
        self->at++;
    return ls_cursor_peek(self);
}

static ls_sight look(const ls_cursor *self, const char *word)
{
    size_t size = strlen(word), left = self->text.size - self->at;
    if (memcmp(ls_buffer_text(&self->text) + self->at, word, LS_MIN(size, left)) != 0)
        return LS_SIGHT_NO;
    return left >= size ? LS_SIGHT_YES : self->ended ? LS_SIGHT_NO : LS_SIGHT_UNSURE;
}

ls_sight ls_cursor_take(ls_cursor *self, const char *word)
{
    ls_sight sight = word ? look(self, word) : LS_SIGHT_NO;
    if (sight == LS_SIGHT_YES)
        self->at += strlen(word);
    return sight;
}

bool ls_cursor_seek(ls_cursor *self, const char *word)
{
    while (self->at < self->text.size && look(self, word) == LS_SIGHT_NO)
        self->at++;
    return look(self, word) == LS_SIGHT_YES;
}

void ls_cursor_move(ls_cursor *self, ls_buffer *out)
{
    if (out)
        ls_buffer_append(out, ls_buffer_text(&self->text) + self->kept, self->at - self->kept);
    self->kept = self->at;
}
