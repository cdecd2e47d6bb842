#include "coordinator/jinja/values/arithmetic.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "coordinator/jinja/values/format.h"
#include "coordinator/jinja/values/print.h"
#include "coordinator/jinja/values/unicode.h"

__attribute__((noreturn)) static void fail_overflow(jinja_run *run)
{
    jinja_fail(run, "integers of over 64 bits are not supported");
}

static int64_t multiply(jinja_run *run, int64_t a, int64_t b)
{
    int64_t product;
    if (__builtin_mul_overflow(a, b, &product))
        fail_overflow(run);
    return product;
}

static int64_t power(jinja_run *run, int64_t base, int64_t exponent)
{
    int64_t result = 1;
    for (; exponent > 0; exponent /= 2) {
        if (exponent % 2)
            result = multiply(run, result, base);
        if (exponent > 1)
            base = multiply(run, base, base);
    }
    return result;
}

static int64_t on_integers(jinja_run *run, int64_t a, jinja_operator operation, int64_t b)
{
    int64_t result;
    switch (operation) {
    case JINJA_ADD:
    case JINJA_SUBTRACT:
        if (operation == JINJA_ADD ? __builtin_add_overflow(a, b, &result)
                                   : __builtin_sub_overflow(a, b, &result))
            fail_overflow(run);
        return result;
    case JINJA_MULTIPLY:
        return multiply(run, a, b);
    case JINJA_POWER:
        return power(run, a, b);
    default:
        if (b == 0)
            jinja_fail(run, "division by zero");
        if (b == -1) /* C's division traps on the least integer. */
            return operation == JINJA_MODULO ? 0 : multiply(run, a, b);
        bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
        return operation == JINJA_MODULO ? a % b + rounded_up * b : a / b - rounded_up;
    }
}

static double divide(jinja_run *run, double a, jinja_operator operation, double b)
{
    if (b == 0)
        jinja_fail(run, "division by zero");
    if (operation == JINJA_DIVIDE)
        return a / b;
    double remainder = fmod(a, b), quotient = (a - remainder) / b;
    if (remainder != 0 && (remainder < 0) != (b < 0)) {
        remainder += b;
        quotient -= 1;
    }
    if (operation == JINJA_MODULO)
        return remainder == 0 ? copysign(0, b) : remainder;
    if (quotient == 0)
        return copysign(0, a / b);
    return floor(quotient) + (quotient - floor(quotient) > 0.5);
}

static double on_floats(jinja_run *run, double a, jinja_operator operation, double b)
{
    switch (operation) {
    case JINJA_ADD:
        return a + b;
    case JINJA_SUBTRACT:
        return a - b;
    case JINJA_MULTIPLY:
        return a * b;
    case JINJA_POWER:
        if (isfinite(a) && isfinite(b) && !isfinite(pow(a, b)))
            jinja_fail(run, "%g ** %g is not a finite real number", a, b);
        return pow(a, b);
    default:
        return divide(run, a, operation, b);
    }
}

/* Templates gather text and lists with `ns.all = ns.all + more`, which would take quadratic
 * memory. So a sum leaves room after itself, and this header before: the value that ends where the
 * used part does may grow in place, since no other can see past its own end. */
typedef struct room {
    size_t used, capacity;
} room;

static const void *grow(jinja_run *run, bool is_growable, const void *bytes, size_t size,
                        const void *more, size_t more_size)
{
    room *header = is_growable ? (room *)bytes - 1 : &(room){0};
    size_t total = size + more_size;
    if (!is_growable || header->used != size || total > header->capacity) {
        size_t capacity = total + (is_growable ? total / 2 : 32);
        header = jinja_alloc(run, sizeof *header + capacity, 1);
        header->capacity = capacity;
        memcpy(header + 1, bytes, size);
    }
    memcpy((char *)(header + 1) + size, more, more_size);
    header->used = total;
    return header + 1;
}

jinja_value jinja_concatenate(jinja_run *run, jinja_value a, jinja_text b)
{
    size_t size = a.text.size + b.size;
    jinja_check_text_size(run, size);
    const char *data = grow(run, a.is_growable, a.text.data, a.text.size, b.data, b.size);
    return (jinja_value){.kind = JINJA_STRING, .is_growable = true, .text = {data, size}};
}

static jinja_value add_strings(jinja_run *run, jinja_value a, jinja_value b)
{
    if (!a.is_markup && !b.is_markup)
        return jinja_concatenate(run, a, b.text);
    jinja_value sum = jinja_concatenate(run, jinja_escape(run, a), jinja_escape(run, b).text);
    sum.is_markup = true;
    return sum;
}

static jinja_value add_arrays(jinja_run *run, jinja_value a, jinja_value b)
{
    const jinja_value *items = grow(run, a.is_growable, a.items, a.count * sizeof *a.items, b.items,
                                    b.count * sizeof *b.items);
    jinja_value sum = jinja_collection(a.kind, items, a.count + b.count);
    sum.is_growable = true;
    return sum;
}

static bool repeats(jinja_value value, jinja_value times)
{
    return (value.kind == JINJA_STRING || jinja_is_array(value)) && jinja_is_integer(times);
}

static jinja_value repeat(jinja_run *run, jinja_value value, int64_t times)
{
    if (value.kind == JINJA_STRING) {
        jinja_writer out = {.run = run};
        jinja_write_repeated(&out, value.text, times);
        return jinja_string_like(value, jinja_written(&out));
    }
    size_t count = multiply(run, value.count, LS_MAX(times, 0));
    jinja_value *items = JINJA_NEW(run, jinja_value, count);
    for (size_t i = 0; i < count; i += value.count)
        memcpy(items + i, value.items, value.count * sizeof *items);
    return jinja_collection(value.kind, items, count);
}

jinja_value jinja_operate(jinja_run *run, jinja_value a, jinja_operator operation, jinja_value b)
{
    if (jinja_is_integer(a) && jinja_is_integer(b) && operation != JINJA_DIVIDE &&
        (operation != JINJA_POWER || b.integer >= 0))
        return jinja_integer(on_integers(run, a.integer, operation, b.integer));
    if (jinja_is_number(a) && jinja_is_number(b))
        return jinja_float(
            on_floats(run, jinja_as_float(run, a), operation, jinja_as_float(run, b)));
    if (operation == JINJA_ADD && a.kind == JINJA_STRING && b.kind == JINJA_STRING)
        return add_strings(run, a, b);
    if (operation == JINJA_ADD && jinja_is_array(a) && a.kind == b.kind)
        return add_arrays(run, a, b);
    if (operation == JINJA_MULTIPLY && repeats(a, b))
        return repeat(run, a, b.integer);
    if (operation == JINJA_MULTIPLY && repeats(b, a))
        return repeat(run, b, a.integer);
    if (operation == JINJA_MODULO && a.kind == JINJA_STRING)
        return jinja_format_percent(run, a, b);

    static const char *const symbols[] = {"+", "-", "*", "/", "//", "%", "**"};
    jinja_require_defined(run, a);
    jinja_require_defined(run, b);
    jinja_fail(run, "cannot compute %s %s %s", jinja_type_name(a), symbols[operation],
               jinja_type_name(b));
}

jinja_value jinja_negate(jinja_run *run, jinja_value value)
{
    return jinja_is_integer(value) ? jinja_integer(multiply(run, value.integer, -1))
                                   : jinja_float(-jinja_as_float(run, value));
}

jinja_value jinja_positive(jinja_run *run, jinja_value value)
{
    return jinja_is_integer(value) ? jinja_integer(value.integer)
                                   : jinja_float(jinja_as_float(run, value));
}

int64_t jinja_truncate(jinja_run *run, double real)
{
    if (!isfinite(real))
        jinja_fail(run, "%g is not an integer", real);
    if (real < -0x1p63 || real >= 0x1p63)
        fail_overflow(run);
    return (int64_t)real;
}

/* A number's spelling in lower-case ASCII, without the space around it; "" if it has none. */
static char *spelling(jinja_run *run, jinja_text text)
{
    text = jinja_strip(run, text, NULL, JINJA_BOTH);
    jinja_spend(run, text.size);
    char *ascii = JINJA_NEW(run, char, text.size + 1);
    for (size_t at = 0, i = 0; at < text.size; i++) {
        int32_t character = jinja_text_next(text, &at);
        if (character > ' ' && character < 0x80) {
            ascii[i] = tolower(character);
        } else if (jinja_is_decimal(character)) {
            ascii[i] = '0' + jinja_decimal_value(character);
        } else {
            ascii[0] = '\0';
            break;
        }
    }
    return ascii;
}

/* Moves past a prefix such as "0x" that agrees with the base, or sets it if the base is 0. */
static const char *skip_prefix(const char *digits, int64_t *base)
{
    int mark = digits[0] == '0' ? digits[1] : 0;
    int named = mark == 'x' ? 16 : mark == 'o' ? 8 : mark == 'b' ? 2 : 0;
    if (*base == 0)
        *base = named ? named : 10;
    return named == *base ? digits + 2 + (digits[2] == '_') : digits;
}

static int digit_value(char digit)
{
    return isdigit(digit) ? digit - '0' : islower(digit) ? digit - 'a' + 10 : 36;
}

jinja_value jinja_read_integer(jinja_run *run, jinja_text text, int64_t base)
{
    if (base < 0 || base == 1 || base > 36)
        return jinja_absent();
    const char *signed_digits = spelling(run, text);
    int sign = *signed_digits == '-' ? -1 : 1;
    const char *digit = skip_prefix(signed_digits + (sign < 0 || *signed_digits == '+'), &base);
    int64_t result = 0;
    bool overflows = false;
    do {
        if (digit_value(*digit) >= base)
            return jinja_absent();
        overflows |= __builtin_mul_overflow(result, base, &result);
        overflows |= __builtin_add_overflow(result, sign * digit_value(*digit), &result);
        digit += digit[1] == '_' && digit[2] ? 2 : 1;
    } while (*digit);
    if (overflows)
        fail_overflow(run);
    return jinja_integer(result);
}

jinja_value jinja_read_float(jinja_run *run, jinja_text text)
{
    char *ascii = spelling(run, text), *end = ascii;
    for (const char *from = ascii; *from; from++)
        if (*from != '_' || from == ascii || !isdigit(from[-1]) || !isdigit(from[1]))
            *end++ = *from;
    *end = '\0';
    /* strtod also reads hexadecimal and "nan(...)", which Python does not. */
    if (!*ascii || strpbrk(ascii, "x("))
        return jinja_absent();
    double real = strtod(ascii, &end);
    return *end ? jinja_absent() : jinja_float(real);
}
