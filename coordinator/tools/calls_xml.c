/* Qwen3-Coder's calls, which become JSON as they are read:
 * <function=NAME> <parameter=KEY> VALUE </parameter> ... </function>, each on a line of its own.
 * A string is written without quotes, so only the tool's schema tells 1 from "1". */
#include <stdlib.h>
#include <string.h>

#include "coordinator/tools/calls_private.h"

#define VALUE_END "</parameter>"

static ls_calls_step read_body;

static void append_escaped(ls_buffer *out, const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = text[i];
        if (byte == '"' || byte == '\\' || byte == '\n')
            ls_buffer_append_format(out, "\\%c", byte == '\n' ? 'n' : byte);
        else if (byte < ' ')
            ls_buffer_append_format(out, "\\u%04x", byte);
        else
            ls_buffer_append(out, &byte, 1);
    }
}

/* As JSON if it reads as JSON or as one of Python's constants, and otherwise as a string. */
static void append_value(ls_buffer *out, const ls_buffer *value)
{
    static const char *const constants[][2] = {
        {"True", "true"}, {"False", "false"}, {"None", "null"}};
    const char *text = ls_buffer_text(value);
    for (size_t i = 0; i < LS_COUNT(constants); i++) {
        if (value->size == strlen(constants[i][0]) && strcmp(text, constants[i][0]) == 0) {
            ls_buffer_append_text(out, constants[i][1]);
            return;
        }
    }
    json_t *parsed = json_loadb(text, value->size, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
    if (parsed && strlen(text) == value->size) {
        ls_buffer_append_text(out, text);
    } else {
        ls_buffer_append_text(out, "\"");
        append_escaped(out, text, value->size);
        ls_buffer_append_text(out, "\"");
    }
    json_decref(parsed);
}

/* A string is passed on as it comes, but for a line break that may be its last byte. */
static bool read_value(ls_calls *self)
{
    ls_buffer *value = &self->arguments;
    bool closed = ls_cursor_seek(&self->cursor, VALUE_END);
    ls_cursor_move(&self->cursor, value);
    bool broken = value->size > 0 && value->data[value->size - 1] == '\n';
    size_t size = value->size - broken;
    if (self->quoted && size > 0) {
        append_escaped(ls_calls_arguments(self), value->data, size);
        ls_buffer_truncate(value, 0);
        ls_buffer_append_text(value, broken ? "\n" : "");
    }
    if (!self->quoted && (closed || self->cursor.ended)) {
        ls_buffer_truncate(value, size);
        append_value(ls_calls_arguments(self), value);
    }
    if (!closed)
        return false;
    ls_buffer_append_text(ls_calls_arguments(self), self->quoted ? "\"" : "");
    ls_buffer_truncate(value, 0);
    (void)ls_cursor_take(&self->cursor, VALUE_END);
    ls_cursor_move(&self->cursor, NULL);
    return ls_calls_go(self, read_body);
}

static bool drop_break(ls_calls *self)
{
    if (ls_cursor_take(&self->cursor, "\n") == LS_SIGHT_UNSURE)
        return false;
    ls_cursor_move(&self->cursor, NULL);
    return ls_calls_go(self, read_value);
}

static bool read_key(ls_calls *self)
{
    if (ls_calls_read_word(self) < 0 && !self->cursor.ended)
        return false;
    if (ls_cursor_take(&self->cursor, ">") != LS_SIGHT_YES)
        return ls_calls_give_up(self);
    const char *key = ls_buffer_text(&self->word);
    self->quoted = json_object_get(json_object_get(self->tools->functions, self->name.data), key);
    ls_buffer_append_format(ls_calls_arguments(self), "%s\"%s\": %s", self->member++ ? ", " : "",
                            key, self->quoted ? "\"" : "");
    return ls_calls_go(self, drop_break);
}

static bool read_body(ls_calls *self)
{
    ls_cursor *cursor = &self->cursor;
    ls_buffer_truncate(&self->word, 0);
    if (ls_cursor_skip_space(cursor) < 0)
        return false;
    ls_sight parameter = ls_cursor_take(cursor, "<parameter=");
    if (parameter != LS_SIGHT_NO)
        return parameter == LS_SIGHT_YES && ls_calls_go(self, read_key);
    ls_sight closed = ls_cursor_take(cursor, "</function>");
    if (closed != LS_SIGHT_YES)
        return closed == LS_SIGHT_NO && ls_calls_give_up(self);
    ls_buffer_append_text(ls_calls_arguments(self), "}");
    self->whole = true;
    return ls_calls_end(self);
}

bool ls_calls_read_xml(ls_calls *self)
{
    if (ls_calls_read_word(self) < 0)
        return false;
    ls_buffer_append(&self->name, self->word.data, self->word.size);
    if (ls_cursor_take(&self->cursor, ">") != LS_SIGHT_YES || !ls_calls_begin(self))
        return ls_calls_give_up(self);
    ls_buffer_append_text(ls_calls_arguments(self), "{");
    self->member = 0;
    return ls_calls_go(self, read_body);
}
