/* Filters that make numbers or take them. */
#include <math.h>

#include "coordinator/jinja/library/builtin.h"
#include "coordinator/jinja/values/arithmetic.h"

static jinja_value absolute(const jinja_call *call)
{
    return signbit(jinja_as_float(call->run, call->self)) ? jinja_negate(call->run, call->self)
                                                          : jinja_positive(call->run, call->self);
}

/* float(value), or absent. */
static jinja_value convert_to_float(jinja_run *run, jinja_value value)
{
    jinja_require_defined(run, value);
    if (value.kind == JINJA_STRING)
        return jinja_read_float(run, value.text);
    return jinja_is_number(value) ? jinja_float(jinja_as_float(run, value)) : jinja_absent();
}

static jinja_value to_float(const jinja_call *call)
{
    jinja_value real = convert_to_float(call->run, call->self);
    return real.kind != JINJA_ABSENT ? real : jinja_argument_or(call, 0, jinja_float(0));
}

static jinja_value to_integer(const jinja_call *call)
{
    jinja_value value = call->self, base = jinja_argument_or(call, 1, jinja_integer(10));
    if (value.kind == JINJA_STRING && jinja_is_integer(base))
        value = jinja_read_integer(call->run, value.text, base.integer);
    if (jinja_is_integer(value))
        return jinja_integer(value.integer);
    value = convert_to_float(call->run, call->self);
    if (value.kind == JINJA_ABSENT || !isfinite(value.real))
        return jinja_argument_or(call, 0, jinja_integer(0));
    return jinja_integer(jinja_truncate(call->run, value.real));
}

/* Python's round: to the nearest in decimal, and from a tie to the even digit. */
static jinja_value round_to_nearest(jinja_run *run, jinja_value number, int64_t places)
{
    enum {
        PLACES_MAX = 330
    }; /* No float has a digit that matters further from the point. */
    double real = jinja_as_float(run, number);
    if (!isfinite(real) || places > PLACES_MAX || (jinja_is_integer(number) && places >= 0))
        return jinja_positive(run, number);
    if (places >= 0) {
        jinja_writer digits = {.run = run};
        jinja_write_format(&digits, "%.*f", (int)places, real);
        return jinja_read_float(run, jinja_written(&digits));
    }
    long double unit = powl(10, -LS_MAX(places, -PLACES_MAX));
    if (number.kind == JINJA_FLOAT)
        return jinja_float(rintl(real / unit) * unit);
    jinja_value units = jinja_integer(rintl(number.integer / unit));
    return units.integer == 0 ? units
                              : jinja_operate(run, units, JINJA_MULTIPLY,
                                              jinja_integer(jinja_truncate(run, unit)));
}

static jinja_value round_number(const jinja_call *call)
{
    jinja_run *run = call->run;
    jinja_text method = jinja_as_text(run, jinja_argument_or(call, 1, jinja_string_of("common")));
    if (jinja_text_is(method, "common") && call->arguments[0].kind == JINJA_NONE)
        return jinja_integer(jinja_truncate(run, rint(jinja_as_float(run, call->self))));
    int64_t places = jinja_integer_argument(call, 0, 0);
    if (jinja_text_is(method, "common"))
        return round_to_nearest(run, call->self, places);
    if (!jinja_text_is(method, "ceil") && !jinja_text_is(method, "floor"))
        jinja_fail(run, "the method of round is 'common', 'ceil' or 'floor'");
    double scale = pow(10, places), scaled = jinja_as_float(run, call->self) * scale;
    double whole = jinja_text_is(method, "ceil") ? ceil(scaled) : floor(scaled);
    if (!isfinite(whole))
        jinja_fail(run, "cannot round %g up or down", scaled);
    /* Python passes through an integer, which has no negative zero. */
    return jinja_operate(run, jinja_float(whole == 0 ? 0 : whole), JINJA_DIVIDE,
                         jinja_float(scale));
}

static jinja_value file_size(const jinja_call *call)
{
    jinja_value number = convert_to_float(call->run, call->self);
    if (number.kind == JINJA_ABSENT)
        jinja_fail_type(call->run, "a number", call->self);
    bool binary = jinja_is_true(call->arguments[0]);
    double size = number.real, base = binary ? 1024 : 1000;
    jinja_writer out = {.run = call->run};
    if (size < base) {
        jinja_write_format(&out, "%jd Byte%s", (intmax_t)jinja_truncate(call->run, size),
                           size == 1 ? "" : "s");
    } else {
        const char *prefix = binary ? "KMGTPEZY" : "kMGTPEZY";
        double unit = base * base;
        for (; prefix[1] && !(size < unit); prefix++)
            unit *= base;
        jinja_write_format(&out, "%.1f %c%s", base * size / unit, *prefix, binary ? "iB" : "B");
    }
    return jinja_string(jinja_written(&out));
}

const jinja_builtin jinja_number_filters[] = {
    {"abs", absolute, "", 0},
    {"filesizeformat", file_size, "binary?", 0},
    {"float", to_float, "default?", 0},
    {"int", to_integer, "default? base?", 0},
    {"round", round_number, "precision? method?", 0},
    {0},
};
