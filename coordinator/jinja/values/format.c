#include "coordinator/jinja/values/format.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "coordinator/jinja/values/arithmetic.h"
#include "coordinator/jinja/values/compare.h"
#include "coordinator/jinja/values/print.h"
#include "coordinator/jinja/values/unicode.h"

enum {
    PRECISION_MAX = 10000
};

/* What both notations can say about one value. A char of 0 was not given. */
typedef struct layout {
    jinja_text fill;
    char align, sign, separator, type;
    bool alternate;
    int64_t width, precision; /* -1: no precision. */
} layout;

static bool is_among(char type, const char *types)
{
    return type && strchr(types, type);
}

/* The sign is what '=' puts before the padding. */
static void write_padded(jinja_writer *out, const layout *how, jinja_text sign, jinja_text body)
{
    int64_t padding = how->width - sign.size - jinja_text_length(out->run, body);
    int64_t before = how->align == '>' ? padding : how->align == '^' ? padding / 2 : 0;
    jinja_write_repeated(out, how->fill, before);
    jinja_write(out, sign);
    jinja_write_repeated(out, how->fill, how->align == '=' ? padding : 0);
    jinja_write(out, body);
    jinja_write_repeated(out, how->fill, how->align == '=' ? 0 : padding - before);
}

static void write_text(jinja_writer *out, const layout *how, jinja_text text)
{
    if (how->precision >= 0)
        text.size = jinja_text_position(out->run, text, how->precision);
    write_padded(out, how, jinja_text_of(""), text);
}

/* Puts separators among the leading digits. Zeros that pad are grouped too. */
static jinja_text group(jinja_run *run, const layout *how, jinja_text body, int64_t width)
{
    bool in_fours = is_among(how->type, "boxX");
    size_t size = in_fours ? 4 : 3, digits = 0;
    while (digits < body.size && (in_fours || isdigit(body.data[digits])))
        digits++;
    if (digits == 0)
        return body;
    size_t padded = digits;
    if (how->align == '=' && jinja_text_is(how->fill, "0"))
        for (; (int64_t)(padded + (padded - 1) / size + body.size - digits) < width; padded++)
            jinja_spend(run, 2);
    jinja_writer out = {.run = run};
    for (size_t left = padded; left > 0; left--) {
        jinja_write_character(&out, left > digits ? '0' : body.data[digits - left]);
        if (left > 1 && (left - 1) % size == 0)
            jinja_write_character(&out, how->separator);
    }
    jinja_write(&out, jinja_text_from(body, digits));
    return jinja_written(&out);
}

static void write_number(jinja_writer *out, const layout *how, bool negative, jinja_text body)
{
    jinja_writer sign = {.run = out->run};
    if (negative || is_among(how->sign, "+ "))
        jinja_write_character(&sign, negative ? '-' : how->sign);
    if (how->alternate && is_among(how->type, "boxX"))
        jinja_write_format(&sign, "0%c", how->type);
    if (isupper(how->type))
        body = jinja_change_case(out->run, body, JINJA_UPPER);
    if (how->separator)
        body = group(out->run, how, body, how->width - sign.size);
    write_padded(out, how, jinja_written(&sign), body);
}

static void write_integer(jinja_writer *out, const layout *how, int64_t integer)
{
    jinja_writer body = {.run = out->run};
    if (how->type == 'c') {
        jinja_write_character(&body, integer);
        write_padded(out, how, jinja_text_of(""), jinja_written(&body));
        return;
    }
    unsigned base = how->type == 'b'            ? 2
                    : how->type == 'o'          ? 8
                    : is_among(how->type, "xX") ? 16
                                                : 10;
    char digits[64], *first = digits + sizeof digits;
    uint64_t rest = integer < 0 ? -(uint64_t)integer : (uint64_t)integer;
    do
        *--first = "0123456789abcdef"[rest % base];
    while ((rest /= base) > 0);
    jinja_text spelled = {first, digits + sizeof digits - first};
    jinja_write_repeated(&body, jinja_text_of("0"), how->precision - spelled.size);
    jinja_write(&body, spelled);
    write_number(out, how, integer < 0, jinja_written(&body));
}

static void write_real(jinja_writer *out, const layout *how, double real)
{
    if (how->precision > PRECISION_MAX)
        jinja_fail(out->run, "a precision of over %d is not supported", PRECISION_MAX);
    jinja_writer body = {.run = out->run};
    int precision = how->precision < 0 ? 6 : how->precision;
    double size = fabs(real) * (how->type == '%' ? 100 : 1);
    if (!isfinite(size))
        jinja_write_string(&body, isnan(size) ? "nan" : "inf");
    else if (!how->type)
        jinja_write_float(&body, size, how->precision < 0 ? 0 : LS_MAX(precision, 1));
    else if (is_among(how->type, "eE"))
        jinja_write_format(&body, how->alternate ? "%#.*e" : "%.*e", precision, size);
    else if (is_among(how->type, "fF%"))
        jinja_write_format(&body, how->alternate ? "%#.*f" : "%.*f", precision, size);
    else
        jinja_write_format(&body, how->alternate ? "%#.*g" : "%.*g", precision, size);
    jinja_write_string(&body, how->type == '%' ? "%" : "");
    write_number(out, how, signbit(real) && !isnan(real), jinja_written(&body));
}

jinja_value jinja_convert(jinja_run *run, jinja_value value, int32_t conversion)
{
    if (conversion == 's')
        return jinja_to_string(run, value);
    if (conversion != 'r' && conversion != 'a')
        jinja_fail(run, "a conversion is one of !s, !r and !a");
    jinja_text text = jinja_repr(run, value);
    return jinja_string(conversion == 'a' ? jinja_ascii(run, text) : text);
}

/* The byte at *at, passed over, if it is one of these; else 0. */
static char take(jinja_text text, size_t *at, const char *bytes)
{
    return jinja_text_has(text, *at, bytes) ? text.data[(*at)++] : 0;
}

/* Larger numbers all break the limit on a text, so they need not be told apart. */
static int64_t take_number(jinja_text text, size_t *at)
{
    int64_t number = 0;
    for (char digit; (digit = take(text, at, "0123456789"));)
        number = LS_MIN(number * 10 + digit - '0', INT32_MAX);
    return number;
}

static bool read_layout(jinja_text text, bool is_number, layout *how)
{
    size_t at = 0, second = 0;
    jinja_text_next(text, &second);
    bool has_fill = jinja_text_has(text, second, "<>=^");
    if (has_fill) {
        how->fill = jinja_text_part(text, 0, second);
        at = second;
    }
    how->align = take(text, &at, "<>=^");
    how->sign = take(text, &at, "+- ");
    how->alternate = take(text, &at, "#");
    if (!has_fill && take(text, &at, "0")) {
        how->fill = jinja_text_of("0");
        if (!how->align && is_number)
            how->align = '=';
    }
    if (!how->align)
        how->align = is_number ? '>' : '<';
    how->width = take_number(text, &at);
    how->separator = take(text, &at, ",_");
    if (take(text, &at, ".")) {
        if (!jinja_text_has(text, at, "0123456789"))
            return false;
        how->precision = take_number(text, &at);
    }
    how->type = take(text, &at, is_number ? "bcdoxXneEfFgG%" : "s");
    return at == text.size && !(how->separator == ',' && is_among(how->type, "boxX")) &&
           !(how->separator && is_among(how->type, "cn")) &&
           !(how->type == 'c' && (how->sign || how->alternate));
}

static bool write_laid_out(jinja_writer *out, const layout *how, jinja_value value)
{
    if (value.kind == JINJA_STRING) {
        if (how->sign || how->alternate || how->separator || how->align == '=')
            return false;
        write_text(out, how, value.text);
    } else if (jinja_is_integer(value) && !is_among(how->type, "eEfFgG%")) {
        if (how->precision >= 0)
            return false;
        write_integer(out, how, value.integer);
    } else {
        if (!jinja_is_number(value) || is_among(how->type, "bcdoxX"))
            return false;
        write_real(out, how, jinja_as_float(out->run, value));
    }
    return true;
}

jinja_text jinja_format_value(jinja_run *run, jinja_value value, jinja_text specification)
{
    if (specification.size == 0)
        return jinja_to_string(run, value).text;
    jinja_writer out = {.run = run};
    layout how = {.fill = jinja_text_of(" "), .precision = -1};
    if (!read_layout(specification, jinja_is_number(value), &how) ||
        !write_laid_out(&out, &how, value))
        jinja_fail(run, "cannot format %s as '%.*s'", jinja_type_name(value),
                   JINJA_SHOW(specification));
    return jinja_written(&out);
}

/* The state of one use of %. */
typedef struct percent {
    jinja_run *run;
    jinja_text pattern;
    size_t at;
    jinja_value operand;
    size_t used; /* Values taken by position. */
} percent;

static size_t value_count(const percent *self)
{
    return self->operand.kind == JINJA_TUPLE ? self->operand.count : 1;
}

static jinja_value next_value(percent *self)
{
    if (self->used == value_count(self))
        jinja_fail(self->run, "too few values for the format '%.*s'", JINJA_SHOW(self->pattern));
    size_t index = self->used++;
    return self->operand.kind == JINJA_TUPLE ? self->operand.items[index] : self->operand;
}

/* The value for "(key)", or absent if no key comes next. */
static jinja_value keyed_value(percent *self)
{
    if (!take(self->pattern, &self->at, "("))
        return jinja_absent();
    jinja_text key = jinja_text_from(self->pattern, self->at);
    ptrdiff_t size = jinja_text_find(self->run, key, jinja_text_of(")"));
    if (size < 0)
        jinja_fail(self->run, "a '(' in the format '%.*s' is not closed",
                   JINJA_SHOW(self->pattern));
    key.size = size;
    self->at += size + 1;
    if (self->operand.kind != JINJA_DICT)
        jinja_fail_type(self->run, "a dict for a format with keys", self->operand);
    jinja_value value = jinja_dict_get(self->run, self->operand, jinja_string(key));
    if (value.kind == JINJA_ABSENT)
        jinja_fail(self->run, "the dict has no '%.*s'", JINJA_SHOW(key));
    self->used = value_count(self);
    return value;
}

static int64_t read_count(percent *self)
{
    if (!take(self->pattern, &self->at, "*"))
        return take_number(self->pattern, &self->at);
    int64_t count = jinja_as_integer(self->run, next_value(self));
    return LS_MAX(LS_MIN(count, INT32_MAX), -INT32_MAX);
}

static layout read_conversion(percent *self)
{
    layout how = {.fill = jinja_text_of(" "), .align = '>', .precision = -1};
    bool zeros = false, left = false;
    for (char flag; (flag = take(self->pattern, &self->at, "-+ #0"));) {
        left |= flag == '-';
        zeros |= flag == '0';
        how.alternate |= flag == '#';
        if (flag == '+' || (flag == ' ' && !how.sign))
            how.sign = flag;
    }
    int64_t width = read_count(self);
    how.width = width < 0 ? -width : width;
    if (take(self->pattern, &self->at, ".")) {
        int64_t precision = read_count(self);
        how.precision = LS_MAX(precision, 0);
    }
    take(self->pattern, &self->at, "hlL");
    how.type = take(self->pattern, &self->at, "sracdiuoxXeEfFgG");
    if (!how.type)
        jinja_fail(self->run, "the format '%.*s' has a bad conversion", JINJA_SHOW(self->pattern));
    if (left || width < 0) {
        how.align = '<';
    } else if (zeros && !is_among(how.type, "srac")) {
        how.fill = jinja_text_of("0");
        how.align = '=';
    }
    return how;
}

static void write_conversion(jinja_writer *out, const layout *how, jinja_value value, bool escapes)
{
    jinja_run *run = out->run;
    if (is_among(how->type, "sra")) {
        jinja_value string = jinja_convert(run, value, how->type);
        write_text(out, how, (escapes ? jinja_escape(run, string) : string).text);
    } else if (how->type == 'c' && value.kind == JINJA_STRING &&
               jinja_text_length(run, value.text) == 1) {
        write_padded(out, how, jinja_text_of(""), value.text);
    } else if (is_among(how->type, "eEfFgG")) {
        write_real(out, how, jinja_as_float(run, value));
    } else if (is_among(how->type, "diu") && value.kind == JINJA_FLOAT) {
        write_integer(out, how, jinja_truncate(run, value.real));
    } else {
        write_integer(out, how, jinja_as_integer(run, value));
    }
}

jinja_value jinja_format_percent(jinja_run *run, jinja_value pattern, jinja_value operand)
{
    jinja_spend(run, pattern.text.size);
    jinja_writer out = {.run = run};
    percent self = {.run = run, .pattern = pattern.text, .operand = operand};
    while (self.at < self.pattern.size) {
        if (!take(self.pattern, &self.at, "%") || jinja_text_has(self.pattern, self.at, "%")) {
            jinja_write_character(&out, jinja_text_next(self.pattern, &self.at));
            continue;
        }
        jinja_value value = keyed_value(&self);
        layout how = read_conversion(&self);
        write_conversion(&out, &how, value.kind == JINJA_ABSENT ? next_value(&self) : value,
                         pattern.is_markup);
    }
    /* Python takes whatever can be subscripted for a mapping, which need not be used. */
    bool is_mapping = operand.kind == JINJA_DICT || operand.kind == JINJA_LIST ||
                      operand.kind == JINJA_RANGE || operand.kind == JINJA_UNDEFINED;
    if (self.used < value_count(&self) && !is_mapping)
        jinja_fail(run, "too many values for the format '%.*s'", JINJA_SHOW(self.pattern));
    return jinja_string_like(pattern, jinja_written(&out));
}
