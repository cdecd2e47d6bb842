#include "coordinator/batch/input/reader.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "coordinator/batch/input/decoder.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define LOOKAHEAD_BYTES 4096

typedef enum item_kind {
    NO_ITEM,
    LINE,
    ELEMENT,
} item_kind;

struct ls_batch_reader {
    ls_decoder *decoder;
    const char *name;
    size_t line_bytes_max;
    ls_buffer text;
    bool ended;
    size_t start, at; /* Where the item starts, and how far it has been read. */
    int64_t line;     /* At `start`. */
    bool after_cr;

    /* Only a file that begins with an element can have more: among lines, a stray bracket must
     * spoil no line but its own. */
    bool of_lines, in_array;
    item_kind item;
    ls_skim skim;
    bool dropped; /* Some of the item was thrown away. */
};

ls_batch_reader *ls_batch_reader_create(int fd, const char *name, size_t line_bytes_max)
{
    ls_batch_reader *self = LS_NEW(ls_batch_reader, 1);
    self->decoder = ls_decoder_create(fd, name);
    self->name = name;
    self->line_bytes_max = line_bytes_max;
    self->line = 1;
    return self;
}

static ls_status fill(ls_batch_reader *self, double seconds, ls_flow *flow, ls_error *err)
{
    if (self->at - self->start > self->line_bytes_max) {
        self->dropped = true;
        self->start = self->at;
    }
    size_t kept = self->text.size - self->start;
    if (kept > 0 && self->start > 0)
        memmove(self->text.data, self->text.data + self->start, kept);
    ls_buffer_truncate(&self->text, kept);
    self->at -= self->start;
    self->start = 0;
    LS_TRY(ls_decoder_read(self->decoder, seconds, &self->text, flow, err));
    self->ended = *flow == LS_FLOW_ENDED;
    return LS_OK;
}

static ls_json_span rest_of(const ls_batch_reader *self)
{
    return (ls_json_span){ls_buffer_text(&self->text) + self->at, self->text.size - self->at};
}

/* Outside arrays, what the first two marks say. False if the second has not come yet. */
static bool choose_item(ls_batch_reader *self, ls_json_span rest)
{
    char first = *rest.text;
    if (!self->of_lines && (first == '[' || first == '{')) {
        size_t gap = LS_MIN(strspn(rest.text + 1, LS_JSON_SPACE), LOOKAHEAD_BYTES);
        if (1 + gap == rest.size && gap < LOOKAHEAD_BYTES && !self->ended)
            return false;
        char second = rest.text[1 + gap];
        if (first == '[' && (second == '{' || second == ']')) {
            self->in_array = true;
            self->at++;
            return true;
        }
        if (first == '{' && second == '"' && strcspn(rest.text, "\r\n") <= gap) {
            self->item = ELEMENT;
            return true;
        }
    }
    self->of_lines = true;
    self->item = LINE;
    return true;
}

/* Moves to the next item's first byte. False if more text is needed. */
static bool find_item(ls_batch_reader *self)
{
    for (; self->item == NO_ITEM; self->start = self->at) {
        ls_json_span rest = rest_of(self);
        char byte = *rest.text;
        if (rest.size == 0 || (byte == *BYTE_ORDER_MARK && rest.size < 3 && !self->ended))
            return false;
        self->line += byte == '\r' || (byte == '\n' && !self->after_cr);
        self->after_cr = byte == '\r';
        if (ls_json_span_starts_with(rest, BYTE_ORDER_MARK)) {
            self->at += 3; /* Files that were joined with cat have marks in the middle too. */
        } else if ((byte && strchr(LS_JSON_SPACE, byte)) || (self->in_array && byte == ',')) {
            self->at++;
        } else if (self->in_array && byte == ']') {
            self->in_array = false;
            self->at++;
        } else if (self->in_array) {
            self->item = ELEMENT;
        } else if (!choose_item(self, rest)) {
            return false;
        }
    }
    return true;
}

/* Moves towards the item's end, and says whether that was reached. */
static bool find_end(ls_batch_reader *self)
{
    ls_json_span rest = rest_of(self);
    if (self->item == ELEMENT) {
        self->at += ls_skim_value(&self->skim, rest.text, rest.size);
        return self->skim.ended;
    }
    size_t size = strcspn(rest.text, "\r\n");
    while (size < rest.size && !rest.text[size])
        size += 1 + strcspn(rest.text + size + 1, "\r\n");
    self->at += size;
    return size < rest.size || self->ended;
}

static ls_status take_item(ls_batch_reader *self, ls_batch_line *out, ls_error *err)
{
    size_t size = self->at - self->start;
    if (self->skim.broken || (size == 0 && !self->dropped))
        return ls_fail(
            err, LS_ERR_INPUT,
            "in %s, the request that starts on line %jd has a stray quote or bracket, or "
            "a tab or line break within a string; mend it, or write one request a line",
            self->name, (intmax_t)self->line);
    bool too_long = self->dropped || size > self->line_bytes_max;
    *out = (ls_batch_line){
        .kind = too_long ? LS_BATCH_LINE_TOO_LONG : LS_BATCH_LINE_TEXT,
        .number = self->line,
        .is_element = self->item == ELEMENT,
        .text =
            ls_json_span_trim((ls_json_span){self->text.data + self->start, too_long ? 0 : size}),
    };
    self->line += self->skim.newlines;
    self->start = self->at;
    self->item = NO_ITEM;
    self->skim = (ls_skim){0};
    self->dropped = false;
    return LS_OK;
}

ls_status ls_batch_reader_next(ls_batch_reader *self, double seconds, ls_batch_line *out,
                               ls_error *err)
{
    *out = (ls_batch_line){.kind = LS_BATCH_LINE_PENDING};
    while (!find_item(self) || !find_end(self)) {
        if (self->ended && (self->in_array || self->item == ELEMENT))
            return ls_fail(err, LS_ERR_INPUT,
                           "%s ends within the JSON array or object that is open on line %jd; copy "
                           "the file again, or add the bracket that is missing",
                           self->name, (intmax_t)self->line);
        if (self->ended) {
            out->kind = LS_BATCH_LINE_END;
            return LS_OK;
        }
        ls_flow flow;
        LS_TRY(fill(self, seconds, &flow, err));
        if (flow == LS_FLOW_WAITING)
            return LS_OK;
    }
    return take_item(self, out, err);
}

void ls_batch_reader_destroy(ls_batch_reader **self)
{
    if (!*self)
        return;
    ls_decoder_destroy(&(*self)->decoder);
    ls_buffer_free(&(*self)->text);
    free(*self);
    *self = NULL;
}
