#include "coordinator/grammar/syntax/scanner.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    COUNT_MAX = 1000000000
};

void scan_fail(const scanner *self, const char *format, ...)
{
    char problem[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof(problem), format, arguments);
    va_end(arguments);
    size_t line = 1, column = 1;
    for (size_t at = 0; at < self->at; at += ls_utf8_size(self->text.data[at])) {
        bool ends_line = self->text.data[at] == '\n';
        line += ends_line;
        column = ends_line ? 1 : column + 1;
    }
    if (memchr(self->text.data, '\n', self->text.size))
        run_fail(self->run, "%s, at line %zu, column %zu: %s", self->what, line, column, problem);
    run_fail(self->run, "%s, at character %zu: %s", self->what, column, problem);
}

int32_t scan_peek(const scanner *self)
{
    return self->at < self->text.size ? ls_utf8_read(self->text.data + self->at) : -1;
}

int32_t scan_next(scanner *self)
{
    int32_t code = scan_peek(self);
    run_spend(self->run, 1);
    if (code >= 0)
        self->at += ls_utf8_size(self->text.data[self->at]);
    return code;
}

bool scan_take(scanner *self, const char *bytes)
{
    size_t size = strlen(bytes);
    if (self->text.size - self->at < size || memcmp(self->text.data + self->at, bytes, size) != 0)
        return false;
    self->at += size;
    return true;
}

int32_t scan_number(scanner *self)
{
    int64_t number = -1;
    while (scan_peek(self) >= '0' && scan_peek(self) <= '9')
        if ((number = LS_MAX(number, 0) * 10 + scan_next(self) - '0') > COUNT_MAX)
            scan_fail(self, "the count is above the limit of %d; lower it", COUNT_MAX);
    return number;
}

static int32_t scan_count(scanner *self, bool spaced)
{
    while (spaced && scan_peek(self) == ' ')
        scan_next(self);
    int32_t count = scan_number(self);
    while (spaced && scan_peek(self) == ' ')
        scan_next(self);
    return count;
}

bool scan_quantifier(scanner *self, bool spaced, int32_t *min, int32_t *max)
{
    size_t start = self->at;
    int32_t sign = scan_next(self);
    *min = sign == '+';
    *max = sign == '?' ? 1 : TERM_UNBOUNDED;
    if (sign == '?' || sign == '*' || sign == '+')
        return true;
    if (sign == '{') {
        *min = *max = scan_count(self, spaced);
        bool ranged = scan_take(self, ",");
        if (ranged)
            *max = scan_count(self, spaced);
        if ((ranged || *min >= 0) && scan_take(self, "}")) {
            *min = LS_MAX(*min, 0);
            if (*max != TERM_UNBOUNDED && *max < *min)
                scan_fail(self, "the least count is above the greatest; swap them");
            return true;
        }
    }
    self->at = start;
    return false;
}

static int32_t scan_hex(scanner *self, int least, int most)
{
    int64_t code = 0;
    for (int i = 0; i < most; i++) {
        int32_t digit = scan_peek(self);
        if (digit < 0 || digit >= 0x80 || !isxdigit(digit)) {
            if (i >= least)
                break;
            scan_fail(self, "the escape needs %d hexadecimal digits; complete it", least);
        }
        code = code * 16 + (digit <= '9' ? digit - '0' : (digit | 0x20) - 'a' + 10);
        scan_next(self);
    }
    if (code > CHARACTER_MAX)
        scan_fail(self, "there is no character beyond 10FFFF; correct the escape");
    return code;
}

static int32_t scan_code(scanner *self, int digits)
{
    if (scan_take(self, "{")) {
        int32_t code = scan_hex(self, 1, 6);
        if (!scan_take(self, "}"))
            scan_fail(self, "the escape is not closed; add }");
        return code;
    }
    int32_t code = scan_hex(self, digits, digits);
    size_t end = self->at;
    if (code >= 0xD800 && code < 0xDC00 && scan_take(self, "\\u")) {
        int32_t low = scan_hex(self, 4, 4);
        if (low >= 0xDC00 && low < 0xE000)
            return 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
    }
    self->at = end;
    return code;
}

int32_t scan_escape(scanner *self)
{
    int32_t code = scan_next(self);
    if (code < 0)
        scan_fail(self, "it ends in a backslash; write \\\\ for one");
    for (const char *pair = "a\ab\be\033f\fn\nr\rt\tv\v"; *pair; pair += 2)
        if (code == pair[0])
            return pair[1];
    if (code == 'x' || code == 'u' || code == 'U')
        return scan_code(self, code == 'x' ? 2 : code == 'u' ? 4 : 8);
    if (code == 'c' && (scan_peek(self) | 0x20) >= 'a' && (scan_peek(self) | 0x20) <= 'z')
        return scan_next(self) % 32;
    if (code == '0') {
        code = 0;
        for (int i = 0; i < 2 && scan_peek(self) >= '0' && scan_peek(self) <= '7'; i++)
            code = code * 8 + scan_next(self) - '0';
        return code;
    }
    if (code == 'k' || (code >= '1' && code <= '9'))
        scan_fail(self, "a backreference cannot be enforced; write out what it repeats");
    if (code < 0x80 && isalpha(code))
        scan_fail(self, "the escape \\%c is not supported; write the characters that it means",
                  code);
    return code;
}
