#include "coordinator/text/stages/pattern.h"

#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "common/memory.h"
#include "coordinator/text/stages/oniguruma.h"

/* A short expression can make a translation a thousand times its size. */
enum {
    SOURCE_BYTES_MAX = 16 << 10
};

typedef struct ls_pattern_program {
    pcre2_code *code;
    bool jit; /* A host may forbid executable memory. */
} program;

struct ls_pattern {
    program usual, for_recent; /* The second, if any, is for texts with ls_unicode_recent. */
};

static ls_status compile(ls_slice source, bool literal, bool add_recent, program *out,
                         ls_error *err)
{
    ls_buffer translated = {0};
    ls_status status =
        literal ? LS_OK : ls_oniguruma_translate(source, add_recent, &translated, err);
    ls_slice expression = literal ? source : ls_slice_of(&translated);
    int failure = 0;
    size_t offset;
    if (status == LS_OK)
        out->code = pcre2_compile((PCRE2_SPTR)expression.data, expression.size,
                                  PCRE2_UTF | (literal ? PCRE2_LITERAL : PCRE2_MULTILINE), &failure,
                                  &offset, NULL);
    ls_buffer_free(&translated);
    LS_TRY(status);
    if (!out->code) {
        PCRE2_UCHAR reason[256];
        pcre2_get_error_message(failure, reason, sizeof reason);
        return ls_fail(err, LS_ERR_CHECKPOINT, "%s in the regular expression \"%.*s\"",
                       (const char *)reason, (int)source.size, source.data);
    }
    out->jit = pcre2_jit_compile(out->code, PCRE2_JIT_COMPLETE) == 0;
    return LS_OK;
}

ls_status ls_pattern_compile(ls_slice source, bool literal, ls_pattern **out, ls_error *err)
{
    *out = NULL;
    if (source.size > SOURCE_BYTES_MAX)
        return ls_fail(err, LS_ERR_CHECKPOINT, "a pattern of over %d bytes is not supported",
                       SOURCE_BYTES_MAX);
    *out = LS_NEW(ls_pattern, 1);
    ls_status status = compile(source, literal, false, &(*out)->usual, err);
    if (status == LS_OK && !literal)
        status = compile(source, literal, true, &(*out)->for_recent, err);
    if (status != LS_OK)
        ls_pattern_destroy(out);
    return status;
}

void ls_pattern_destroy(ls_pattern **self)
{
    if (!*self)
        return;
    pcre2_code_free((*self)->usual.code);
    pcre2_code_free((*self)->for_recent.code);
    free(*self);
    *self = NULL;
}

static bool has_recent(ls_slice text)
{
    for (size_t at = 0; at < text.size; at++)
        if ((uint8_t)text.data[at] >= 0xC0 &&
            ls_code_set_find(ls_unicode_recent, ls_utf8_read(text.data + at)))
            return true;
    return false;
}

void ls_pattern_cursor_begin(ls_pattern_cursor *self, const ls_pattern *pattern, ls_slice text)
{
    bool recent = pattern->for_recent.code && has_recent(text);
    *self = (ls_pattern_cursor){.program = recent ? &pattern->for_recent : &pattern->usual,
                                .text = text,
                                .engine =
                                    self->engine ? self->engine : pcre2_match_data_create(1, NULL)};
}

/* Finds the match after the current part. An empty one where the last ended does not count. */
static bool find_match(ls_pattern_cursor *self)
{
    const pcre2_code *code = self->program->code;
    PCRE2_SPTR text = (PCRE2_SPTR)self->text.data;
    size_t size = self->text.size;
    for (size_t from = self->end;; from += ls_utf8_size(self->text.data[from])) {
        int found = PCRE2_ERROR_NOMEMORY;
        if (self->engine && self->program->jit)
            found = pcre2_jit_match(code, text, size, from, 0, self->engine, NULL);
        else if (self->engine)
            found = pcre2_match(code, text, size, from, PCRE2_NO_UTF_CHECK, self->engine, NULL);
        if (found < 0) {
            self->failed = found != PCRE2_ERROR_NOMATCH;
            return false;
        }
        const size_t *bounds = pcre2_get_ovector_pointer(self->engine);
        self->match_start = bounds[0];
        self->match_end = bounds[1];
        if (!self->is_match || self->match_end > self->end)
            return true;
        if (from == size)
            return false;
    }
}

bool ls_pattern_cursor_next(ls_pattern_cursor *self)
{
    if (!self->match_waits && (self->end == self->text.size || self->failed))
        return false;
    if (!self->match_waits)
        self->match_waits = find_match(self);
    self->start = self->end;
    self->is_match = self->match_waits && self->match_start == self->start;
    if (self->is_match) {
        self->end = self->match_end;
        self->match_waits = false;
    } else {
        self->end = self->match_waits ? self->match_start : self->text.size;
    }
    return !self->failed;
}

void ls_pattern_cursor_free(ls_pattern_cursor *self)
{
    pcre2_match_data_free(self->engine);
    *self = (ls_pattern_cursor){0};
}
