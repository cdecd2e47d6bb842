/* What may follow `is`. */
#include "coordinator/jinja/library/builtin.h"
#include "coordinator/jinja/values/arithmetic.h"
#include "coordinator/jinja/values/compare.h"
#include "coordinator/jinja/values/print.h"
#include "coordinator/jinja/values/sequence.h"
#include "coordinator/jinja/values/unicode.h"

#define KIND(name) (1 << JINJA_##name)

/* Whatever has a length and can be subscripted. */
#define SEQUENCES                                                                                  \
    (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT) | KIND(RANGE))

static jinja_value has_kind(const jinja_call *call)
{
    return jinja_boolean(call->variant & 1 << call->self.kind);
}

static jinja_value is_boolean(const jinja_call *call)
{
    return jinja_boolean(call->self.kind == JINJA_BOOLEAN && call->self.integer == call->variant);
}

static jinja_value is_iterable(const jinja_call *call)
{
    return jinja_boolean(jinja_is_iterable(call->self));
}

static jinja_value is_callable(const jinja_call *call)
{
    return jinja_boolean(call->self.kind == JINJA_UNDEFINED ||
                         (call->self.kind == JINJA_OBJECT && call->self.object->class->call));
}

static jinja_value is_escaped(const jinja_call *call)
{
    return jinja_boolean(call->self.is_markup);
}

static jinja_value has_remainder(const jinja_call *call)
{
    jinja_value divisor = call->count > 0 ? call->arguments[0] : jinja_integer(2);
    jinja_value remainder = jinja_operate(call->run, call->self, JINJA_MODULO, divisor);
    return jinja_boolean(jinja_equal(call->run, remainder, jinja_integer(call->variant)));
}

static jinja_value has_case(const jinja_call *call)
{
    jinja_text text = jinja_to_string(call->run, call->self).text;
    return jinja_boolean(jinja_has_case(call->run, text, call->variant));
}

static jinja_value relates(const jinja_call *call)
{
    return jinja_boolean(jinja_holds(call->run, call->self, call->variant, call->arguments[0]));
}

/* Whether equal numbers or strings are one object is Python's own affair; here they are. */
static jinja_value is_same(const jinja_call *call)
{
    jinja_value a = call->self, b = call->arguments[0];
    if (a.kind != b.kind || a.kind == JINJA_UNDEFINED)
        return jinja_boolean(false);
    return jinja_boolean(jinja_is_counted(a) ? a.items == b.items && a.count == b.count
                                             : jinja_equal(call->run, a, b));
}

static jinja_value names_filter(const jinja_call *call)
{
    return jinja_boolean(call->self.kind == JINJA_STRING &&
                         jinja_find_filter(call->run, call->self.text));
}

static jinja_value names_test(const jinja_call *call)
{
    return jinja_boolean(call->self.kind == JINJA_STRING &&
                         jinja_find(call->run, jinja_tests, call->self.text));
}

const jinja_builtin jinja_tests[] = {
    {"!=", relates, "other", JINJA_UNEQUAL},
    {"<", relates, "other", JINJA_LESS},
    {"<=", relates, "other", JINJA_AT_MOST},
    {"==", relates, "other", JINJA_EQUAL},
    {">", relates, "other", JINJA_GREATER},
    {">=", relates, "other", JINJA_AT_LEAST},
    {"boolean", has_kind, "", KIND(BOOLEAN)},
    {"callable", is_callable, "", 0},
    {"defined", has_kind, "", ~KIND(UNDEFINED)},
    {"divisibleby", has_remainder, "num", 0},
    {"eq", relates, "other", JINJA_EQUAL},
    {"equalto", relates, "other", JINJA_EQUAL},
    {"escaped", is_escaped, "", 0},
    {"even", has_remainder, "", 0},
    {"false", is_boolean, "", false},
    {"filter", names_filter, "", 0},
    {"float", has_kind, "", KIND(FLOAT)},
    {"ge", relates, "other", JINJA_AT_LEAST},
    {"greaterthan", relates, "other", JINJA_GREATER},
    {"gt", relates, "other", JINJA_GREATER},
    {"in", relates, "seq", JINJA_IN},
    {"integer", has_kind, "", KIND(INTEGER)},
    {"iterable", is_iterable, "", 0},
    {"le", relates, "other", JINJA_AT_MOST},
    {"lessthan", relates, "other", JINJA_LESS},
    {"lower", has_case, "", JINJA_LOWER},
    {"lt", relates, "other", JINJA_LESS},
    {"mapping", has_kind, "", KIND(DICT)},
    {"ne", relates, "other", JINJA_UNEQUAL},
    {"none", has_kind, "", KIND(NONE)},
    {"number", has_kind, "", KIND(BOOLEAN) | KIND(INTEGER) | KIND(FLOAT)},
    {"odd", has_remainder, "", 1},
    {"sameas", is_same, "other", 0},
    {"sequence", has_kind, "", SEQUENCES},
    {"string", has_kind, "", KIND(STRING)},
    {"test", names_test, "", 0},
    {"true", is_boolean, "", true},
    {"undefined", has_kind, "", KIND(UNDEFINED)},
    {"upper", has_case, "", JINJA_UPPER},
    {0},
};
