/* Calls as {"name": NAME, "arguments": {...}}, and as Mistral's NAME[ARGS]{...}. */
#include <string.h>

#include "coordinator/tools/calls_private.h"

enum {
    NAME,
    ARGUMENTS,
    PARAMETERS,
    ID,
    TYPE,
    MEMBERS
};
static const char *const keys[MEMBERS] = {"\"name\"", "\"arguments\"", "\"parameters\"", "\"id\"",
                                          "\"type\""};

static ls_calls_step read_member;

/* Moves on through a string or an object, and returns whether it has ended. No JSON has a '<'
 * outside its strings: there a closing marker ends an object that the model forgot to. */
static bool scan(ls_calls *self)
{
    for (int next; (next = ls_cursor_peek(&self->cursor)) >= 0;) {
        if (next == '<' && !self->quoted)
            return true;
        self->cursor.at++;
        if (self->escaped)
            self->escaped = false;
        else if (next == '"')
            self->quoted = !self->quoted;
        else if (self->quoted)
            self->escaped = next == '\\';
        else if (next == '{' || next == '}')
            self->depth += next == '{' ? 1 : -1;
        ls_buffer_append(&self->word, self->cursor.text.data + self->cursor.at - 1, 1);
        if (!self->quoted && self->depth == 0)
            return true;
    }
    return false;
}

static bool start_value(ls_calls *self, ls_calls_step *step)
{
    ls_buffer_truncate(&self->word, 0);
    self->depth = 0;
    self->quoted = self->escaped = false;
    return ls_calls_go(self, step);
}

static bool pass_arguments(ls_calls *self)
{
    bool ended = scan(self);
    if (self->word.size > 0)
        ls_cursor_move(&self->cursor, ls_calls_arguments(self));
    ls_buffer_truncate(&self->word, 0);
    self->whole = ended;
    return ended && (self->braced ? ls_calls_go(self, read_member) : ls_calls_end(self));
}

/* Begins a call whose arguments, if it has any, have been read. */
static bool begin_whole(ls_calls *self)
{
    if (!ls_calls_begin(self))
        return false;
    ls_buffer_append_text(ls_calls_arguments(self),
                          self->arguments.size > 0 ? self->arguments.data : "{}");
    return self->whole = true;
}

/* A string, or arguments that come before the name. Some models quote their arguments. */
static bool hold_value(ls_calls *self)
{
    if (!scan(self))
        return false;
    json_t *value = json_loadb(ls_buffer_text(&self->word), self->word.size,
                               JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
    const char *text = json_is_string(value) ? json_string_value(value) : self->word.data;
    if (value && self->member <= PARAMETERS)
        ls_buffer_append_text(self->member == NAME ? &self->name : &self->arguments, text);
    json_decref(value);
    if (!value)
        return ls_calls_give_up(self);
    if (self->begun)
        ls_cursor_move(&self->cursor, NULL);
    return ls_calls_go(self, read_member);
}

static bool read_value(ls_calls *self)
{
    int next = ls_cursor_skip_space(&self->cursor);
    ls_sight null = ls_cursor_take(&self->cursor, "null");
    if (next < 0 || null == LS_SIGHT_UNSURE)
        return false;
    if (null == LS_SIGHT_YES)
        return ls_calls_go(self, read_member);
    bool arguments = next == '{' && (self->member == ARGUMENTS || self->member == PARAMETERS);
    if (arguments && self->name.size > 0)
        return ls_calls_begin(self) ? start_value(self, pass_arguments) : ls_calls_give_up(self);
    return arguments || next == '"' ? start_value(self, hold_value) : ls_calls_give_up(self);
}

static bool read_colon(ls_calls *self)
{
    if (ls_cursor_skip_space(&self->cursor) < 0)
        return false;
    return ls_cursor_take(&self->cursor, ":") == LS_SIGHT_YES ? ls_calls_go(self, read_value)
                                                              : ls_calls_give_up(self);
}

static bool is_repeated(const ls_calls *self, int member)
{
    return member <= PARAMETERS &&
           (self->begun || (member == NAME ? self->name.size : self->arguments.size) > 0);
}

static bool read_member(ls_calls *self)
{
    ls_cursor *cursor = &self->cursor;
    int next = ls_cursor_skip_space(cursor);
    if (next < 0)
        return false;
    cursor->at += next == ',' || next == '}';
    if (next == ',')
        return true;
    if (next == '}' || (next == '<' && self->begun))
        return self->begun || begin_whole(self) ? ls_calls_end(self) : ls_calls_give_up(self);

    for (self->member = 0; self->member < MEMBERS; self->member++) {
        ls_sight sight = is_repeated(self, self->member)
                             ? LS_SIGHT_NO
                             : ls_cursor_take(cursor, keys[self->member]);
        if (sight != LS_SIGHT_NO)
            return sight == LS_SIGHT_YES && ls_calls_go(self, read_colon);
    }
    return ls_calls_give_up(self);
}

bool ls_calls_read_object(ls_calls *self)
{
    self->braced = true;
    return ls_calls_go(self, read_member);
}

static bool read_named_arguments(ls_calls *self)
{
    int next = ls_cursor_skip_space(&self->cursor);
    if (next < 0)
        return false;
    self->braced = false;
    return next == '{' && ls_calls_begin(self) ? start_value(self, pass_arguments)
                                               : ls_calls_give_up(self);
}

/* The name, and after [CALL_ID] an id, which gives way to ours. */
bool ls_calls_read_named(ls_calls *self)
{
    int next = ls_calls_read_word(self);
    if (next < 0)
        return false;
    if (self->name.size == 0) {
        size_t size = self->word.size;
        while (size > 0 && self->word.data[size - 1] == ' ')
            size--;
        ls_buffer_append(&self->name, self->word.data, size);
        if (size == 0)
            return ls_calls_give_up(self);
    }
    ls_sight id = ls_cursor_take(&self->cursor, "[CALL_ID]");
    if (id == LS_SIGHT_YES)
        return start_value(self, ls_calls_read_named);
    if (id == LS_SIGHT_UNSURE || ls_cursor_take(&self->cursor, "[ARGS]") == LS_SIGHT_UNSURE)
        return false;
    return ls_calls_go(self, read_named_arguments);
}
