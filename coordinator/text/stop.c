/* Knuth-Morris-Pratt for each string, so a byte costs the same however long the strings are. */
#include "coordinator/text/stop.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

typedef struct stop_string {
    char *text;
    size_t size;
    size_t *border; /* border[n]: the longest proper start of text[0, n) that also ends it. */
    size_t matched; /* The text so far ends with this many of its bytes, fewer than all. */
} stop_string;

struct ls_stop {
    stop_string *strings;
    size_t count;
    bool include_match;
    ls_buffer held;
};

static size_t advance(const stop_string *string, size_t matched, char byte)
{
    while (matched > 0 && string->text[matched] != byte)
        matched = string->border[matched];
    return matched + (string->text[matched] == byte);
}

ls_stop *ls_stop_create(const char *const *strings, size_t count, bool include_match)
{
    ls_stop *self = LS_NEW(ls_stop, 1);
    *self = (ls_stop){
        .strings = LS_NEW(stop_string, count), .count = count, .include_match = include_match};
    for (size_t i = 0; i < count; i++) {
        stop_string *string = &self->strings[i];
        string->text = ls_string_copy(strings[i]);
        string->size = strlen(strings[i]);
        assert(string->size > 0);
        string->border = LS_NEW(size_t, string->size + 1);
        for (size_t n = 1; n < string->size; n++)
            string->border[n + 1] = advance(string, string->border[n], string->text[n]);
    }
    return self;
}

/* Returns the longest string that ends with this byte, or -1. */
static int take_byte(ls_stop *self, char byte)
{
    int found = -1;
    for (size_t i = 0; i < self->count; i++) {
        stop_string *string = &self->strings[i];
        string->matched = advance(string, string->matched, byte);
        if (string->matched < string->size)
            continue;
        string->matched = string->border[string->size];
        if (found < 0 || string->size > self->strings[found].size)
            found = i;
    }
    return found;
}

int ls_stop_push(ls_stop *self, const char *text, size_t size, bool may_stop, ls_buffer *out)
{
    int found = -1;
    size_t taken = 0;
    while (taken < size && found < 0) {
        int ended = take_byte(self, text[taken++]);
        found = may_stop ? ended : -1;
    }
    ls_buffer *held = &self->held;
    ls_buffer_append(held, text, taken);

    size_t hidden = 0;
    if (!self->include_match && found >= 0)
        hidden = self->strings[found].size;
    else if (!self->include_match)
        for (size_t i = 0; i < self->count; i++)
            hidden = LS_MAX(hidden, self->strings[i].matched);
    ls_buffer_append(out, held->data, held->size - hidden);
    memmove(held->data, held->data + held->size - hidden, hidden);
    ls_buffer_truncate(held, found >= 0 ? 0 : hidden);
    return found;
}

bool ls_stop_completes(const ls_stop *self, const char *text, size_t size)
{
    for (size_t i = 0; size > 0 && i < self->count; i++) {
        const stop_string *string = &self->strings[i];
        size_t inside = LS_MIN(size, string->size), earlier = string->size - inside;
        if (memcmp(string->text + earlier, text + size - inside, inside) != 0)
            continue;
        size_t matched = string->matched;
        while (matched > earlier)
            matched = string->border[matched];
        if (matched == earlier)
            return true;
    }
    return false;
}

void ls_stop_flush(ls_stop *self, ls_buffer *out)
{
    ls_buffer_append(out, self->held.data, self->held.size);
    ls_buffer_truncate(&self->held, 0);
    for (size_t i = 0; i < self->count; i++)
        self->strings[i].matched = 0;
}

void ls_stop_destroy(ls_stop **self)
{
    if (!*self)
        return;
    for (size_t i = 0; i < (*self)->count; i++) {
        free((*self)->strings[i].text);
        free((*self)->strings[i].border);
    }
    free((*self)->strings);
    ls_buffer_free(&(*self)->held);
    free(*self);
    *self = NULL;
}
