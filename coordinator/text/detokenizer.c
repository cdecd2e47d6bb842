#include "coordinator/text/detokenizer.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "coordinator/text/parts.h"

#define REPLACEMENT LS_SLICE("\xEF\xBF\xBD")

struct ls_detokenizer {
    const ls_tokenizer *tokenizer;
    bool skip_special;
    bool started;       /* A token has been decoded. */
    int64_t strip_left; /* Zero once the text has any other character. */
    ls_buffer held;     /* A character cut short, or a run of fallback bytes. */
    size_t held_whole;  /* How much of such a run is whole characters. */
    bool run_broken;    /* The run is not UTF-8, so each of its bytes is a U+FFFD. */
};

/* The text is whole characters. */
static void show(ls_detokenizer *self, ls_slice text, ls_buffer *out)
{
    while (self->strip_left > 0 && text.size > 0) {
        if (ls_utf8_read(text.data) != self->tokenizer->decoder.strip) {
            self->strip_left = 0;
            break;
        }
        self->strip_left--;
        text = ls_slice_part(text, ls_utf8_size(text.data[0]), text.size);
    }
    ls_buffer_append(out, text.data, text.size);
}

static void push_bytes(ls_detokenizer *self, ls_slice bytes, ls_buffer *out)
{
    ls_buffer_append(&self->held, bytes.data, bytes.size);
    ls_slice rest = ls_slice_of(&self->held);
    for (size_t size;; rest = ls_slice_part(rest, size, rest.size)) {
        size = ls_utf8_valid_size(rest);
        show(self, ls_slice_part(rest, 0, size), out);
        rest = ls_slice_part(rest, size, rest.size);
        if (rest.size == 0 || ls_utf8_step(rest, &size) == LS_UTF8_CUT)
            break;
        show(self, REPLACEMENT, out);
    }
    memmove(self->held.data, rest.data, rest.size);
    ls_buffer_truncate(&self->held, rest.size);
}

/* Shows the fallback bytes that are held: as they are, or as one U+FFFD each. */
static void show_run(ls_detokenizer *self, ls_buffer *out)
{
    if (self->held_whole == self->held.size)
        show(self, ls_slice_of(&self->held), out);
    else
        for (size_t i = 0; i < self->held.size; i++)
            show(self, REPLACEMENT, out);
    ls_buffer_truncate(&self->held, 0);
    self->held_whole = 0;
}

static void push_fallback_byte(ls_detokenizer *self, char byte, ls_buffer *out)
{
    ls_buffer_append(&self->held, &byte, 1);
    size_t size;
    ls_slice last = ls_slice_part(ls_slice_of(&self->held), self->held_whole, self->held.size);
    ls_utf8_state state = self->run_broken ? LS_UTF8_BROKEN : ls_utf8_step(last, &size);
    if (state == LS_UTF8_WHOLE)
        self->held_whole = self->held.size;
    self->run_broken = state == LS_UTF8_BROKEN;
    if (self->run_broken)
        show_run(self, out);
}

static void show_without(ls_detokenizer *self, int32_t id, int32_t dropped, ls_buffer *out)
{
    size_t size;
    const char *piece = ls_tokenizer_piece(self->tokenizer, id, &size);
    for (size_t at = 0; at < size; at += ls_utf8_size(piece[at]))
        if (ls_utf8_read(piece + at) != dropped)
            show(self, (ls_slice){piece + at, ls_utf8_size(piece[at])}, out);
}

void ls_detokenizer_push(ls_detokenizer *self, int32_t id, ls_buffer *out)
{
    const ls_tokenizer *tokenizer = self->tokenizer;
    const ls_decoder *decoder = &tokenizer->decoder;
    ls_slice bytes = ls_strings_get(&tokenizer->bytes, id);
    if (!bytes.data || (self->skip_special && tokenizer->traits[id] & LS_TOKEN_SPECIAL))
        return;

    if (decoder->byte_level) {
        push_bytes(self, bytes, out);
    } else if (tokenizer->traits[id] & LS_TOKEN_FALLBACK_BYTE) {
        push_fallback_byte(self, bytes.data[0], out);
    } else if (!self->started && decoder->dropped_first) {
        show_without(self, id, decoder->dropped_first, out);
    } else {
        ls_detokenizer_flush(self, out);
        if (self->started && decoder->spaced)
            show(self, LS_SLICE(" "), out);
        show(self, bytes, out);
    }
    self->started = true;
}

const char *ls_detokenizer_pending(const ls_detokenizer *self, size_t *size)
{
    *size = self->held_whole == self->held.size ? self->held.size : 0;
    return ls_buffer_text(&self->held);
}

void ls_detokenizer_flush(ls_detokenizer *self, ls_buffer *out)
{
    if (!self->tokenizer->decoder.byte_level)
        show_run(self, out);
    else if (self->held.size > 0)
        show(self, REPLACEMENT, out);
    ls_buffer_truncate(&self->held, 0);
    self->run_broken = false;
}

ls_detokenizer *ls_detokenizer_create(const ls_tokenizer *tokenizer, const int32_t *prompt,
                                      size_t prompt_count, bool skip_special)
{
    ls_detokenizer *self = LS_NEW(ls_detokenizer, 1);
    *self = (ls_detokenizer){.tokenizer = tokenizer,
                             .skip_special = skip_special,
                             .strip_left = tokenizer->decoder.strip_count};

    /* Only the start of a text is treated differently, so decode until it is behind us. */
    ls_buffer unused = {0};
    for (size_t i = 0; i < prompt_count && (!self->started || self->strip_left > 0); i++)
        ls_detokenizer_push(self, prompt[i], &unused);
    ls_detokenizer_flush(self, &unused);
    ls_buffer_free(&unused);
    return self;
}

void ls_detokenizer_destroy(ls_detokenizer **self)
{
    if (*self)
        ls_buffer_free(&(*self)->held);
    free(*self);
    *self = NULL;
}
