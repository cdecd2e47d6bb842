#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "coordinator/tools/calls_private.h"

static ls_calls_step read_text;

bool ls_calls_go(ls_calls *self, ls_calls_step *step)
{
    self->step = step;
    return true;
}

/* Of the text that the cursor keeps. */
static void make_content(ls_calls *self)
{
    ls_cursor *cursor = &self->cursor;
    if (cursor->kept == cursor->at)
        return;
    if (self->has_content || self->count == 0)
        ls_buffer_append(self->content, self->gap.data, self->gap.size);
    ls_buffer_truncate(&self->gap, 0);
    ls_cursor_move(cursor, self->content);
    self->has_content = true;
}

bool ls_calls_give_up(ls_calls *self)
{
    make_content(self);
    self->begun = self->marked = self->listed = false;
    return ls_calls_go(self, read_text);
}

static void make_id(const ls_tool_style *style, char *id)
{
    static const char digits[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    unsigned char random[24];
    randombytes_buf(random, sizeof random);
    id = stpcpy(id, style->short_ids ? "" : "call_");
    for (size_t i = 0; i < (style->short_ids ? 9 : sizeof random); i++)
        id[i] = digits[random[i] % (sizeof digits - 1)];
}

bool ls_calls_begin(ls_calls *self)
{
    const char *name = ls_buffer_text(&self->name);
    if (!*name || (!self->marked && !json_object_get(self->tools->functions, name)))
        return false;
    ls_call_news call = {.index = self->count++, .name = ls_string_copy(name)};
    make_id(self->tools->style, call.id);
    ls_buffer_append(&self->news, &call, sizeof call);
    ls_cursor_move(&self->cursor, NULL);
    self->begun = true;
    self->whole = false;
    return true;
}

ls_buffer *ls_calls_arguments(ls_calls *self)
{
    if (self->news.size == 0)
        ls_buffer_append(&self->news, &(ls_call_news){.index = self->count - 1},
                         sizeof(ls_call_news));
    return &((ls_call_news *)(self->news.data + self->news.size))[-1].arguments;
}

int ls_calls_read_word(ls_calls *self)
{
    int next;
    for (; ls_is_name_byte(next = ls_cursor_peek(&self->cursor)); self->cursor.at++) {
        if (self->word.size >= LS_TOOL_NAME_BYTES_MAX && (next & 0xC0) != 0x80)
            break;
        ls_buffer_append(&self->word, self->cursor.text.data + self->cursor.at, 1);
    }
    return next;
}

/* Where a call may start, in whichever syntax. */
static bool read_opening(ls_calls *self)
{
    const ls_tool_style *style = self->tools->style;
    ls_cursor *cursor = &self->cursor;
    ls_buffer_truncate(&self->name, 0);
    ls_buffer_truncate(&self->arguments, 0);
    ls_buffer_truncate(&self->word, 0);
    self->begun = false;

    int next = ls_cursor_skip_space(cursor);
    ls_sight again = ls_cursor_take(cursor, style->open);
    if (again == LS_SIGHT_YES)
        return self->marked = true;
    ls_sight xml = style->xml ? ls_cursor_take(cursor, "<function=") : LS_SIGHT_NO;
    if (xml == LS_SIGHT_YES)
        return ls_calls_go(self, ls_calls_read_xml);
    if (next < 0 || again == LS_SIGHT_UNSURE || xml == LS_SIGHT_UNSURE)
        return false;
    if (next == '{' || (next == '[' && !self->listed)) {
        cursor->at++;
        self->listed |= next == '[';
        return ls_calls_go(self, next == '{' ? ls_calls_read_object : read_opening);
    }
    return style->word && self->marked && !self->listed ? ls_calls_go(self, ls_calls_read_named)
                                                        : ls_calls_give_up(self);
}

/* After a call: the end of its list, its closing marker, or another. */
static bool read_closing(ls_calls *self)
{
    ls_cursor *cursor = &self->cursor;
    int next = ls_cursor_skip_space(cursor);
    ls_sight closed = ls_cursor_take(cursor, self->tools->style->close);
    if (next < 0 || closed == LS_SIGHT_UNSURE)
        return false;
    if (closed == LS_SIGHT_YES) {
        ls_cursor_move(cursor, NULL);
        return ls_calls_give_up(self);
    }
    if (next == ']' && self->listed) {
        cursor->at++;
        ls_cursor_move(cursor, NULL);
        self->listed = false;
        return true;
    }
    ls_cursor_move(cursor, &self->gap);
    if (next != ',' && next != ';' && next != '{')
        return ls_calls_give_up(self);
    cursor->at += next != '{';
    return ls_calls_go(self, read_opening);
}

bool ls_calls_end(ls_calls *self)
{
    ls_cursor_move(&self->cursor, NULL);
    return ls_calls_go(self, read_closing);
}

static bool read_text(ls_calls *self)
{
    const ls_toolset *tools = self->tools;
    ls_cursor *cursor = &self->cursor;
    int next = ls_cursor_skip_space(cursor);
    ls_cursor_move(cursor, &self->gap);
    if (next < 0)
        return false;

    bool may_call = !self->has_content || !tools->at_start;
    ls_sight opened = may_call ? ls_cursor_take(cursor, tools->style->open) : LS_SIGHT_NO;
    if (opened == LS_SIGHT_UNSURE)
        return false;
    self->marked = opened == LS_SIGHT_YES;
    if (self->marked || (tools->style->bare && !self->has_content && next == '{'))
        return ls_calls_go(self, read_opening);
    cursor->at++;
    make_content(self);
    return true;
}

ls_calls *ls_calls_create(const ls_toolset *tools)
{
    ls_calls *self = LS_NEW(ls_calls, 1);
    self->tools = tools;
    self->step = read_text;
    return self;
}

static void run(ls_calls *self)
{
    while (!ls_calls_are_over(self) && self->step(self))
        ;
}

static void finish(ls_calls *self)
{
    ls_cursor *cursor = &self->cursor;
    if (self->begun) /* All that can be left is a piece of its syntax. */
        cursor->kept = cursor->at = cursor->text.size;
    cursor->ended = true;
    run(self);
    if (ls_calls_are_over(self))
        return;
    cursor->at = cursor->text.size;
    if (!self->begun)
        make_content(self);
    if (self->count == 0)
        ls_buffer_append(self->content, self->gap.data, self->gap.size);
    ls_buffer_truncate(&self->gap, 0);
}

void ls_calls_push(ls_calls *self, const char *text, size_t size, bool last, ls_buffer *content)
{
    self->content = content;
    ls_cursor_add(&self->cursor, text, size);
    run(self);
    if (last)
        finish(self);
    self->content = NULL;
}

const ls_call_news *ls_calls_news(const ls_calls *self, size_t *count)
{
    *count = self->news.size / sizeof(ls_call_news);
    return (const ls_call_news *)self->news.data;
}

void ls_calls_forget_news(ls_calls *self)
{
    ls_call_news *news = (ls_call_news *)self->news.data;
    for (size_t i = 0; i < self->news.size / sizeof *news; i++) {
        free(news[i].name);
        ls_buffer_free(&news[i].arguments);
    }
    ls_buffer_truncate(&self->news, 0);
}

bool ls_calls_are_whole(const ls_calls *self)
{
    return self->whole;
}

bool ls_calls_are_over(const ls_calls *self)
{
    return self->whole && self->tools->single;
}

void ls_calls_destroy(ls_calls **self)
{
    ls_calls *calls = *self;
    if (!calls)
        return;
    ls_calls_forget_news(calls);
    ls_buffer *buffers[] = {&calls->cursor.text, &calls->gap,       &calls->news,
                            &calls->name,        &calls->arguments, &calls->word};
    for (size_t i = 0; i < LS_COUNT(buffers); i++)
        ls_buffer_free(buffers[i]);
    free(calls);
    *self = NULL;
}
