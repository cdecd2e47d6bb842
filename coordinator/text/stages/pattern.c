#include "coordinator/text/stages/pattern.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "common/memory.h"

struct ls_pattern {
    pcre2_code *code;
    bool jit; /* A host may forbid executable memory. */
};

/* Oniguruma's classes. In PCRE2, \s takes in U+180E and \w leaves out marks. */
#define SPACE                                                                                      \
    "\\t-\\r \\x85\\xA0\\x{1680}\\x{2000}-\\x{200A}\\x{2028}\\x{2029}\\x{202F}\\x{205F}\\x{3000}"
#define WORD_MEMBERS                                                                               \
    "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}\\x{24B6}-\\x{24E9}\\x{1F130}-\\x{1F149}"                    \
    "\\x{1F150}-\\x{1F169}\\x{1F170}-\\x{1F189}"
/* Outside brackets Oniguruma adds the superscripts and fractions of Latin-1. */
#define WORD WORD_MEMBERS "\\xB2\\xB3\\xB9\\xBC-\\xBE"

static const struct {
    char letter;
    const char *alone, *in_brackets; /* NULL: not supported there. */
} escapes[] = {
    {'s', "[" SPACE "]", SPACE},
    {'S', "[^" SPACE "]", NULL},
    {'w', "[" WORD "]", WORD_MEMBERS},
    {'W', "[^" WORD "]", NULL},
    {'b', "(?:(?<=[" WORD "])(?![" WORD "])|(?<![" WORD "])(?=[" WORD "]))", NULL},
    {'d', "\\p{Nd}", "\\p{Nd}"},
    {'D', "\\P{Nd}", "\\P{Nd}"},
    {'h', "[0-9A-Fa-f]", "0-9A-Fa-f"},
    {'v', "\\x0B", "\\x0B"},
    {'t', "\\t", "\\t"},
    {'n', "\\n", "\\n"},
    {'r', "\\r", "\\r"},
    {'f', "\\f", "\\f"},
    {'A', "\\A", NULL},
    {'z', "\\z", NULL},
};

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Each of these appends the translation of the construct at the start of the text and returns its
 * size, or zero if it is not supported. */
static size_t translate_escape(const char *text, bool in_brackets, ls_buffer *out)
{
    static const char hex[] = "0123456789ABCDEFabcdef";
    char letter = text[1];
    for (size_t i = 0; i < LS_COUNT(escapes); i++) {
        const char *meaning = in_brackets ? escapes[i].in_brackets : escapes[i].alone;
        if (escapes[i].letter == letter && meaning) {
            ls_buffer_append_text(out, meaning);
            return 2;
        }
    }
    if (letter == 'u' && strspn(text + 2, hex) >= 4) {
        ls_buffer_append_format(out, "\\x{%.4s}", text + 2);
        return 6;
    }
    if (letter && strchr("pPx", letter) && text[2] == '{') {
        int size = strcspn(text + 3, "}");
        /* A bare script name would also match the punctuation that the script shares. */
        bool script = letter != 'x' && size > 2;
        ls_buffer_append_format(out, "\\%c{%s%.*s}", letter, script ? "sc:" : "", size, text + 3);
        return text[3 + size] ? size + 4 : 0;
    }
    bool ascii_code = letter == 'x' && text[2] >= '0' && text[2] <= '7';
    if (!letter || (isalnum((unsigned char)letter) && !ascii_code))
        return 0;
    ls_buffer_append(out, text, 2);
    return 2;
}

static size_t translate_group(const char *text, ls_buffer *out)
{
    static const char *const openings[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
    for (size_t i = 0; i < LS_COUNT(openings); i++) {
        if (starts_with(text, openings[i])) {
            ls_buffer_append_text(out, openings[i]);
            return strlen(openings[i]);
        }
    }
    if (text[1] == '?' || text[1] == '*')
        return 0;
    ls_buffer_append_text(out, "(?:");
    return 1;
}

/* Oniguruma reads {,n} as a count, and x{n,m}+ and x{n}? as repeats of a repeat. */
static size_t translate_count(const char *text, ls_buffer *out)
{
    size_t size = 1 + strspn(text + 1, "0123456789,");
    if (text[size++] != '}') {
        ls_buffer_append_text(out, "\\{");
        return 1;
    }
    if (text[1] == ',' || text[size] == '+' || (text[size] == '?' && !memchr(text, ',', size)))
        return 0;
    ls_buffer_append(out, text, size);
    return size;
}

static ls_status translate(const char *source, ls_buffer *out, ls_error *err)
{
    const char *members = NULL; /* Where the open brackets' members start. */
    for (const char *at = source; *at;) {
        size_t size = 1;
        if (*at == '\\') {
            size = translate_escape(at, members, out);
        } else if (!members && *at == '(') {
            size = translate_group(at, out);
        } else if (!members && *at == '{') {
            size = translate_count(at, out);
        } else if (members && (*at == '[' || starts_with(at, "&&"))) {
            size = 0;
        } else {
            if (*at == '[')
                members = at + 1 + (at[1] == '^');
            else if (*at == ']' && at != members)
                members = NULL;
            ls_buffer_append(out, at, 1);
        }
        if (size == 0)
            return ls_fail(err, LS_ERR_CHECKPOINT,
                           "the regular expression \"%s\" is not supported from \"%s\" on", source,
                           at);
        at += size;
    }
    return LS_OK;
}

static ls_status compile(ls_slice source, ls_slice expression, uint32_t options, ls_pattern **out,
                         ls_error *err)
{
    int failure;
    size_t offset;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)expression.data, expression.size,
                                     options | PCRE2_UTF, &failure, &offset, NULL);
    if (!code) {
        PCRE2_UCHAR reason[256];
        pcre2_get_error_message(failure, reason, sizeof reason);
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "the regular expression \"%.*s\" is not supported: %s", (int)source.size,
                       source.data, (const char *)reason);
    }
    *out = LS_NEW(ls_pattern, 1);
    **out = (ls_pattern){code, pcre2_jit_compile(code, PCRE2_JIT_COMPLETE) == 0};
    return LS_OK;
}

ls_status ls_pattern_compile(ls_slice source, bool literal, ls_pattern **out, ls_error *err)
{
    *out = NULL;
    if (literal)
        return compile(source, source, PCRE2_LITERAL, out, err);

    ls_buffer text = {0}, expression = {0};
    for (size_t i = 0; i < source.size; i++) {
        if (source.data[i])
            ls_buffer_append(&text, source.data + i, 1);
        else
            ls_buffer_append_text(&text, "\\x00");
    }
    ls_status status = translate(ls_buffer_text(&text), &expression, err);
    if (status == LS_OK)
        status = compile(source, ls_slice_of(&expression), PCRE2_MULTILINE, out, err);
    ls_buffer_free(&text);
    ls_buffer_free(&expression);
    return status;
}

void ls_pattern_destroy(ls_pattern **self)
{
    if (*self)
        pcre2_code_free((*self)->code);
    free(*self);
    *self = NULL;
}

void ls_cursor_begin(ls_cursor *self, const ls_pattern *pattern, ls_slice text)
{
    *self = (ls_cursor){.pattern = pattern, .text = text, .engine = self->engine};
    if (!self->engine)
        self->engine = pcre2_match_data_create(1, NULL);
}

/* Finds the match after the current part. An empty one where the last ended does not count. */
static bool find_match(ls_cursor *self)
{
    const pcre2_code *code = self->pattern->code;
    PCRE2_SPTR text = (PCRE2_SPTR)self->text.data;
    size_t size = self->text.size;
    for (size_t from = self->end;; from += ls_utf8_size(self->text.data[from])) {
        int found = PCRE2_ERROR_NOMEMORY;
        if (self->engine && self->pattern->jit)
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

bool ls_cursor_next(ls_cursor *self)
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

void ls_cursor_free(ls_cursor *self)
{
    pcre2_match_data_free(self->engine);
    *self = (ls_cursor){0};
}
