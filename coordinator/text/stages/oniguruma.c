#include "coordinator/text/stages/oniguruma.h"

#include <ctype.h>
#include <string.h>

/* Oniguruma's classes. In PCRE2, \s takes in U+180E and \w leaves out marks. */
#define SPACE                                                                                      \
    "\\t-\\r "                                                                                     \
    "\\x{85}\\x{A0}\\x{1680}\\x{2000}-\\x{200A}\\x{2028}\\x{2029}\\x{202F}\\x{205F}\\x{3000}"
#define WORD_MEMBERS                                                                               \
    "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}\\x{24B6}-\\x{24E9}\\x{1F130}-\\x{1F149}"                    \
    "\\x{1F150}-\\x{1F169}\\x{1F170}-\\x{1F189}"
/* Outside brackets Oniguruma adds the superscripts and fractions of Latin-1. */
#define WORD WORD_MEMBERS "\\x{B2}\\x{B3}\\x{B9}\\x{BC}-\\x{BE}"

/* Escapes that stand for other expressions, which are translated in their turn. */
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
    {'D', "\\P{Nd}", NULL},
    {'h', "[0-9A-Fa-f]", "0-9A-Fa-f"},
    {'v', "\\x0B", "\\x0B"},
};

typedef struct translator {
    ls_buffer *out;
    bool add_recent, in_brackets;
} translator;

static const char *translate(translator self, const char *text);

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Each of the next four appends the translation of the construct at the start of the text and
 * returns its size, or zero if it is not supported. */
static size_t translate_property(translator self, const char *text)
{
    const char *name = text + strlen("\\p{");
    int size = strcspn(name, "}");
    bool negated = text[1] == 'P';
    /* Only general categories: the two engines disagree on what belongs to a script. */
    bool category = size == 1 || (size == 2 && islower((uint8_t)name[1]));
    if (!category || !strchr("LMNPSZ", name[0]) || !name[size] || (negated && self.in_brackets))
        return 0;
    if (!self.in_brackets)
        ls_buffer_append_text(self.out, negated ? "[^" : "[");
    ls_buffer_append_format(self.out, "\\p{%.*s}", size, name);
    for (size_t i = 0; self.add_recent && i < ls_unicode_recent.count; i++) {
        const ls_code_range *range = &ls_unicode_recent.ranges[i];
        if (strncmp(range->category, name, size) == 0)
            ls_buffer_append_format(self.out, "\\x{%X}-\\x{%X}", range->first, range->last);
    }
    if (!self.in_brackets)
        ls_buffer_append_text(self.out, "]");
    return name + size + 1 - text;
}

static size_t translate_escape(translator self, const char *text)
{
    static const char hex[] = "0123456789ABCDEFabcdef";
    char letter = text[1];
    for (size_t i = 0; i < LS_COUNT(escapes); i++) {
        const char *meaning = self.in_brackets ? escapes[i].in_brackets : escapes[i].alone;
        if (escapes[i].letter == letter && meaning)
            return translate(self, meaning) ? 0 : 2;
    }
    if ((letter == 'p' || letter == 'P') && text[2] == '{')
        return translate_property(self, text);
    if (letter == 'u' && strspn(text + 2, hex) >= 4) {
        ls_buffer_append_format(self.out, "\\x{%.4s}", text + 2);
        return strlen("\\u0000");
    }

    size_t size = 0;
    if (letter == 'x' && text[2] == '{') {
        size_t end = 3 + strspn(text + 3, hex);
        size = text[end] == '}' ? end + 1 : 0;
    } else if (letter == 'x') {
        size = text[2] >= '0' && text[2] <= '7' ? 2 : 0; /* Above, Oniguruma means a byte. */
    } else if (letter && (!isalnum((uint8_t)letter) || strchr("tnrfAz", letter))) {
        size = 2;
    }
    ls_buffer_append(self.out, text, size);
    return size;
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

/* Returns NULL, or the first construct that is not supported. */
static const char *translate(translator self, const char *text)
{
    const char *first_member = NULL; /* There, a closing bracket stands for itself. */
    for (size_t size; *text; text += size) {
        if (*text == '\\') {
            size = translate_escape(self, text);
        } else if (!self.in_brackets && *text == '(') {
            size = translate_group(text, self.out);
        } else if (!self.in_brackets && *text == '{') {
            size = translate_count(text, self.out);
        } else if (self.in_brackets && (*text == '[' || starts_with(text, "&&"))) {
            size = 0;
        } else {
            if (*text == '[')
                first_member = text + 1 + (text[1] == '^');
            if (*text == '[' || (*text == ']' && text != first_member))
                self.in_brackets = *text == '[';
            size = 1;
            ls_buffer_append(self.out, text, size);
        }
        if (size == 0)
            return text;
    }
    return NULL;
}

ls_status ls_oniguruma_translate(ls_slice source, bool add_recent, ls_buffer *out, ls_error *err)
{
    ls_buffer text = {0};
    for (size_t i = 0; i < source.size; i++) {
        if (source.data[i])
            ls_buffer_append(&text, source.data + i, 1);
        else
            ls_buffer_append_text(&text, "\\x00");
    }
    const char *refused =
        translate((translator){.out = out, .add_recent = add_recent}, ls_buffer_text(&text));
    ls_status status = LS_OK;
    if (refused)
        status = ls_fail(err, LS_ERR_CHECKPOINT,
                         "a regular expression is not supported from \"%s\" on", refused);
    ls_buffer_free(&text);
    return status;
}
