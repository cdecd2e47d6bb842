#include "coordinator/jinja/syntax/lexer.h"

#include <string.h>
#include <utf8proc.h>

#include "coordinator/jinja/values/arithmetic.h"
#include "coordinator/jinja/values/print.h"
#include "coordinator/jinja/values/unicode.h"

typedef struct lexer {
    jinja_run *run; /* Its line is that of `at`. */
    jinja_text source;
    size_t at;
    jinja_token *tokens;
    size_t count, capacity;
} lexer;

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"

/* A checked copy in which every line ends with "\n", but the last with nothing. */
static jinja_text normalize(jinja_run *run, jinja_text source)
{
    jinja_writer out = {.run = run};
    run->line = 1;
    for (size_t at = 0; at < source.size;) {
        int32_t character;
        ptrdiff_t size =
            utf8proc_iterate((const uint8_t *)source.data + at, source.size - at, &character);
        if (size < 0)
            jinja_fail(run, "the text is not UTF-8");
        at += size + (character == '\r' && jinja_text_has(source, at + 1, "\n"));
        bool ends_line = character == '\r' || character == '\n';
        run->line += ends_line;
        if (!ends_line || at < source.size)
            jinja_write_character(&out, ends_line ? '\n' : character);
    }
    run->line = 1;
    return jinja_written(&out);
}

static void emit(lexer *self, jinja_token_kind kind, jinja_value value)
{
    if (self->count == self->capacity) {
        self->capacity = LS_MAX(2 * self->capacity, 256);
        jinja_token *tokens = JINJA_NEW(self->run, jinja_token, self->capacity);
        if (self->tokens)
            memcpy(tokens, self->tokens, self->count * sizeof *tokens);
        self->tokens = tokens;
    }
    self->tokens[self->count++] = (jinja_token){kind, self->run->line, value};
}

static void move_to(lexer *self, size_t position)
{
    for (; self->at < position; self->at++)
        self->run->line += self->source.data[self->at] == '\n';
}

static bool has(const lexer *self, size_t at, const char *bytes)
{
    return jinja_text_has(self->source, at, bytes);
}

static bool reads(const lexer *self, size_t at, const char *string)
{
    return at <= self->source.size &&
           jinja_text_starts(jinja_text_from(self->source, at), jinja_text_of(string));
}

/* The position of the next match, or the size of the source. */
static size_t find(const lexer *self, size_t from, const char *string)
{
    ptrdiff_t offset =
        jinja_text_find(self->run, jinja_text_from(self->source, from), jinja_text_of(string));
    return offset < 0 ? self->source.size : from + offset;
}

static size_t after_space(const lexer *self, size_t at)
{
    jinja_text rest = jinja_strip(self->run, jinja_text_from(self->source, at), NULL, JINJA_LEFT);
    return self->source.size - rest.size;
}

/* If this closing delimiter is at `at`, the position after it and the space it trims; else 0. */
static size_t after_close(const lexer *self, size_t at, const char *close)
{
    bool is_print = close[0] == '}';
    if (has(self, at, "-") && reads(self, at + 1, close))
        return after_space(self, at + 3);
    if (has(self, at, "+") && reads(self, at + 1, close) && !is_print)
        return at + 3;
    if (reads(self, at, close))
        return at + 2 + (!is_print && has(self, at + 2, "\n"));
    return 0;
}

static size_t after_open(const lexer *self, size_t tag)
{
    return tag + 2 + has(self, tag + 2, "+-");
}

/* If the tag is "{% WORD", the position after that and any space; else 0. */
static size_t after_word(const lexer *self, size_t tag, const char *word)
{
    if (!reads(self, tag, "{%"))
        return 0;
    size_t at = after_space(self, after_open(self, tag));
    return reads(self, at, word) ? after_space(self, at + strlen(word)) : 0;
}

/* Emits the text before a tag or the end, less the space that the tag trims. */
static void lex_text(lexer *self, size_t tag)
{
    jinja_text text = jinja_text_part(self->source, self->at, tag);
    if (has(self, tag + 2, "-")) {
        text = jinja_strip(self->run, text, NULL, JINJA_RIGHT);
    } else if (has(self, tag + 1, "%#") && !has(self, tag + 2, "+")) {
        size_t solid = self->at + jinja_strip(self->run, text, NULL, JINJA_RIGHT).size;
        size_t line = tag;
        while (line > solid && !has(self, line - 1, "\n"))
            line--;
        if (line == 0 || has(self, line - 1, "\n"))
            text.size = line - self->at;
    }
    if (text.size > 0)
        emit(self, JINJA_TOKEN_TEXT, jinja_string(text));
    move_to(self, tag);
}

static void lex_comment(lexer *self)
{
    size_t begin = after_open(self, self->at), close = find(self, begin, "#}");
    if (close == self->source.size)
        jinja_fail(self->run, "the comment is not closed");
    move_to(self, after_close(self, close - (close > begin && has(self, close - 1, "+-")), "#}"));
}

/* False, with nothing done, if the tag is not {% raw %}. */
static bool lex_raw(lexer *self)
{
    size_t close = after_word(self, self->at, "raw");
    if (!close || !(reads(self, close, "%}") || reads(self, close, "-%}")))
        return false;
    move_to(self, has(self, close, "-") ? after_close(self, close, "%}") : close + 2);
    for (size_t tag = self->at; (tag = find(self, tag, "{%")) < self->source.size; tag++) {
        close = after_word(self, tag, "endraw");
        size_t end = close ? after_close(self, close, "%}") : 0;
        if (end) {
            lex_text(self, tag);
            move_to(self, end);
            return true;
        }
    }
    jinja_fail(self->run, "the raw block has no endraw");
}

/* The end of a run of these digits, with single underscores between them. */
static size_t after_digits(const lexer *self, size_t at, const char *digits)
{
    while (has(self, at, digits))
        at += 1 + (has(self, at + 1, "_") && has(self, at + 2, digits));
    return at;
}

/* 0 if the digits at the position do not start a float. After a dot they are an index. */
static size_t float_end(const lexer *self)
{
    size_t whole = after_digits(self, self->at, DIGITS), end = whole;
    if (has(self, end, ".") && has(self, end + 1, DIGITS))
        end = after_digits(self, end + 1, DIGITS);
    size_t exponent = end + 1 + has(self, end + 1, "+-");
    if (has(self, end, "eE") && has(self, exponent, DIGITS))
        end = after_digits(self, exponent, DIGITS);
    return end > whole && !has(self, self->at - 1, ".") ? end : 0;
}

static size_t integer_end(const lexer *self)
{
    size_t at = self->at;
    if (!has(self, at, "0"))
        return after_digits(self, at, DIGITS);
    const char *digits = has(self, at + 1, "xX")   ? HEX_DIGITS
                         : has(self, at + 1, "oO") ? "01234567"
                         : has(self, at + 1, "bB") ? "01"
                                                   : "";
    size_t first = at + 2 + has(self, at + 2, "_");
    return has(self, first, digits) ? after_digits(self, first, digits)
                                    : after_digits(self, at, "0");
}

static size_t lex_number(lexer *self)
{
    size_t real_end = float_end(self), end = real_end ? real_end : integer_end(self);
    jinja_text spelling = jinja_text_part(self->source, self->at, end);
    emit(self, JINJA_TOKEN_LITERAL,
         real_end ? jinja_read_float(self->run, spelling)
                  : jinja_read_integer(self->run, spelling, 0));
    return end;
}

/* Writes the character that least to most digits name, and returns their end. */
static size_t lex_numbered(lexer *self, jinja_writer *out, size_t at, int base, size_t least,
                           size_t most)
{
    size_t count = 0;
    while (count < most && has(self, at + count, base == 8 ? "01234567" : HEX_DIGITS))
        count++;
    if (count < least)
        jinja_fail(self->run, "an escape in the string needs %zu hexadecimal digits", least);
    jinja_text digits = jinja_text_part(self->source, at, at + count);
    jinja_write_character(out, jinja_read_integer(self->run, digits, base).integer);
    return at + count;
}

/* Writes what follows a backslash, and returns its end. */
static size_t lex_escape(lexer *self, jinja_writer *out, size_t at)
{
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    char letter = self->source.data[at];
    size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (digits > 0)
        return lex_numbered(self, out, at + 1, 16, digits, digits);
    if (has(self, at, "01234567"))
        return lex_numbered(self, out, at, 8, 1, 3);
    if (letter == 'N')
        jinja_fail(self->run, "\\N{NAME} in a string is not supported");
    size_t end = at;
    int32_t character = jinja_text_next(self->source, &end);
    if (has(self, at, letters)) {
        jinja_write_character(out, meanings[strchr(letters, letter) - letters]);
    } else if (character >= 0x80) { /* Jinja escapes it first, and then reads the pair as one. */
        jinja_write(out, jinja_ascii(self->run, jinja_text_part(self->source, at, end)));
    } else if (character != '\n') {
        jinja_write(out, jinja_text_part(self->source, at - 1, end));
    }
    return end;
}

static size_t lex_string(lexer *self)
{
    jinja_writer out = {.run = self->run};
    char quote = self->source.data[self->at];
    for (size_t at = self->at + 1; at < self->source.size;) {
        int32_t character = jinja_text_next(self->source, &at);
        if (character == quote) {
            emit(self, JINJA_TOKEN_LITERAL, jinja_string(jinja_written(&out)));
            return at;
        }
        if (character == '\\' && at < self->source.size)
            at = lex_escape(self, &out, at);
        else
            jinja_write_character(&out, character);
    }
    jinja_fail(self->run, "the string is not closed");
}

static size_t lex_name(lexer *self)
{
    size_t end = self->at;
    for (size_t next = end;
         end < self->source.size && jinja_is_name_part(jinja_text_next(self->source, &next));)
        end = next;
    emit(self, JINJA_TOKEN_NAME, jinja_string(jinja_text_part(self->source, self->at, end)));
    return end;
}

static size_t lex_symbol(lexer *self)
{
    size_t at = self->at;
    bool is_pair = reads(self, at, "//") || reads(self, at, "**") ||
                   (has(self, at, "=!<>") && has(self, at + 1, "="));
    size_t end = at + is_pair;
    jinja_text_next(self->source, &end);
    jinja_value spelling = jinja_string(jinja_text_part(self->source, at, end));
    if (!is_pair && !has(self, at, "+-*/%~()[]{}<>=.:|,;")) {
        jinja_text shown = jinja_repr(self->run, spelling);
        jinja_fail(self->run, "unexpected character %.*s", JINJA_SHOW(shown));
    }
    emit(self, JINJA_TOKEN_SYMBOL, spelling);
    return end;
}

/* A tag that the source ends in is left for the parser to report. */
static void lex_tag(lexer *self)
{
    bool is_print = has(self, self->at + 1, "{");
    const char *close = is_print ? "}}" : "%}";
    emit(self, JINJA_TOKEN_SYMBOL, jinja_string_of(is_print ? "{{" : "{%"));
    move_to(self, after_space(self, after_open(self, self->at)));
    for (int brackets = 0; self->at < self->source.size;) {
        size_t at = self->at, end = brackets > 0 ? 0 : after_close(self, at, close);
        if (end) {
            emit(self, JINJA_TOKEN_SYMBOL, jinja_string_of(close));
            move_to(self, end);
            return;
        }
        brackets += has(self, at, "([{") - has(self, at, ")]}");
        if (has(self, at, DIGITS))
            end = lex_number(self);
        else if (has(self, at, "'\""))
            end = lex_string(self);
        else if (jinja_is_name_start(jinja_text_next(self->source, &at)))
            end = lex_name(self);
        else
            end = lex_symbol(self);
        move_to(self, after_space(self, end));
    }
}

const jinja_token *jinja_lex(jinja_run *run, jinja_text source)
{
    lexer self = {.run = run, .source = normalize(run, source)};
    while (self.at < self.source.size) {
        size_t tag = find(&self, self.at, "{");
        while (tag < self.source.size && !has(&self, tag + 1, "{%#"))
            tag = find(&self, tag + 1, "{");
        lex_text(&self, tag);
        if (has(&self, tag + 1, "#"))
            lex_comment(&self);
        else if (tag < self.source.size && !lex_raw(&self))
            lex_tag(&self);
    }
    emit(&self, JINJA_TOKEN_END, jinja_string_of(""));
    return self.tokens;
}
