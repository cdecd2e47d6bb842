/* Numbers, as texts. A text passes a test only if it does so both exactly and as a double, but for
 * multiples, which are exact. Digits are limited so that a model cannot go on for ever. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "coordinator/grammar/schema/formula.h"
#include "coordinator/grammar/syntax/regex.h"

enum {
    DECIMAL_SIZE = 400, /* Holds any double. */
    MODULUS_MAX = 100000,
};

#define EXACT_MAX 9007199254740992.0
#define INTEGER "-?(0|[1-9][0-9]{0,19})"
#define WHOLE_PART "-?(0|[1-9][0-9]{0,14})"
#define FRACTION "\\.[0-9]{1,24}"
#define MANTISSA "[1-9](" FRACTION ")?[eE]"
#define HUNDREDS "1[0-9]{2}|2[0-8][0-9]"

typedef enum syntax {
    SYNTAX_ANY,
    SYNTAX_PLAIN,
    SYNTAX_INTEGER,
    SYNTAX_SHORT, /* A double tells any two of these apart. */
    SYNTAX_TINY,  /* As programs print numbers from 1e-289 to 1e-4, */
    SYNTAX_HUGE,  /* and from 1e16 to 1e290. */
} syntax;

static term syntax_term(compiler *c, syntax which)
{
    static const char *const patterns[] = {
        INTEGER "|" WHOLE_PART "(" FRACTION ")?([eE][+-]?([0-9]{1,2}|" HUNDREDS "))?",
        INTEGER "|" WHOLE_PART FRACTION,
        INTEGER,
        WHOLE_PART "|-?(0|[1-9][0-9]{0,8})\\.[0-9]{1,6}|-?(0|[1-9][0-9]{0,2})\\.[0-9]{1,12}",
        MANTISSA "-(0?[5-9]|[1-9][0-9]|" HUNDREDS ")",
        MANTISSA "\\+?(1[6-9]|[2-9][0-9]|" HUNDREDS ")",
    };
    int32_t asked = ask(c, ASK_NUMBER_SYNTAX, which, 0, 0);
    ls_slice pattern = {patterns[which], strlen(patterns[which])};
    return ANSWER(c, asked) != UNANSWERED
               ? ANSWER(c, asked)
               : keep_answer(c, asked, regex_read(c->s, pattern, (regex_options){0}));
}

term number_any(compiler *c)
{
    return syntax_term(c, SYNTAX_ANY);
}

/* With the fewest decimals that read back the same. */
static void write_decimal(compiler *c, double value, char text[DECIMAL_SIZE])
{
    int places = value == 0 ? 0 : LS_MAX(-(int)log10(fabs(value)), 0);
    do {
        run_spend(c->run, 8 + places / 4);
        snprintf(text, DECIMAL_SIZE, "%.*f", places++, value == 0 ? 0 : value);
    } while (strtod(text, NULL) != value);
}

word number_word(compiler *c, const json_t *number)
{
    char text[DECIMAL_SIZE];
    if (json_is_integer(number))
        snprintf(text, sizeof(text), "%" JSON_INTEGER_FORMAT, json_integer_value(number));
    else
        write_decimal(c, json_real_value(number), text);
    return word_of(c, (ls_slice){text, strlen(text)});
}

static term digits(term_store *s, int32_t min, int32_t max)
{
    return term_repeat(s, term_range(s, '0', '9'), min, max);
}

static term any_fraction(term_store *s)
{
    return term_repeat(s, term_cat(s, term_range(s, '.', '.'), digits(s, 0, TERM_UNBOUNDED)), 0, 1);
}

/* Unsigned decimals that are at least the bound, or at most. Their syntax is not checked. */
static term compare_magnitude(term_store *s, const char *bound, bool at_least)
{
    int32_t whole = strcspn(bound, "."), size = strlen(bound);
    term fraction = any_fraction(s), rest = digits(s, 0, TERM_UNBOUNDED);
    term t = at_least ? rest : term_repeat(s, term_range(s, '0', '0'), 0, TERM_UNBOUNDED);
    for (int32_t i = LS_MAX(size - 1, whole); i >= 0; i--) {
        int same = i == whole ? '.' : bound[i];
        int low = at_least ? same + 1 : '0', high = at_least ? '9' : same - 1;
        t = term_cat(s, term_range(s, same, same), t);
        if (i < whole)
            rest = term_cat(s, digits(s, whole - 1 - i, whole - 1 - i), fraction);
        if (i != whole && low <= high)
            t = term_or(s, t, term_cat(s, term_range(s, low, high), rest));
        if (i >= whole && (!at_least || size == whole))
            t = term_or(s, t, TERM_EMPTY);
    }
    term other = at_least ? digits(s, whole + 1, TERM_UNBOUNDED) : digits(s, 1, whole - 1);
    return term_or(s, t, term_cat(s, other, fraction));
}

static term signed_as(term_store *s, bool negative, term magnitude)
{
    return negative ? term_cat(s, term_range(s, '-', '-'), magnitude) : magnitude;
}

/* Plain decimals that are at least the bound, or at most. */
static term compare(compiler *c, const char *bound, bool at_least)
{
    term_store *s = c->s;
    bool negative = bound[0] == '-';
    term t = signed_as(s, negative, compare_magnitude(s, bound + negative, at_least != negative));
    if (at_least == negative)
        t = term_or(
            s, t,
            signed_as(s, !negative, term_cat(s, digits(s, 1, TERM_UNBOUNDED), any_fraction(s))));
    return term_and(s, t, syntax_term(c, SYNTAX_PLAIN));
}

static term beyond(compiler *c, ls_slice bound, bool above, bool exclusive)
{
    static const double ends[][2] = {{1e-290, 1.1e-4}, {0.9e16, 1.1e290}};
    term_store *s = c->s;
    double value = strtod(bound.data, NULL);
    char next[DECIMAL_SIZE];
    bool moves = exclusive && fabs(value) < EXACT_MAX;
    if (moves && value == 0)
        write_decimal(c, above ? 1e-25 : -1e-25, next);
    else if (moves)
        write_decimal(c, nextafter(value, above ? INFINITY : -INFINITY), next);
    term t = compare(c, moves ? next : bound.data, above);
    if (exclusive && !moves)
        t = term_and(s, t, term_not(s, term_bytes(s, bound)));

    for (int i = 0; i < 4; i++) {
        bool negative = i & 1;
        double nearest = (negative ? -1 : 1) * ends[i / 2][above == negative];
        if (above ? nearest > value : nearest < value)
            t = term_or(s, t, signed_as(s, negative, syntax_term(c, SYNTAX_TINY + i / 2)));
    }
    return t;
}

/* Their syntax is not checked. */
static term multiples(compiler *c, word operand)
{
    term_store *s = c->s;
    ls_slice text = c->words.at[operand].text;
    const char *point = strchr(text.data, '.');
    size_t size = text.size;
    while (!point && text.data[size - 1] == '0')
        size--;
    int32_t modulus = 0;
    for (size_t i = 0; i < size; i++)
        if (text.data[i] != '.' && (modulus = modulus * 10 + text.data[i] - '0') > MODULUS_MAX)
            place_fail(c, c->words.at[operand].place,
                       "a multipleOf of more than 5 significant digits cannot be enforced; round "
                       "it, or list the values in enum");
    term t = term_multiple(s, modulus, point ? text.data + size - point - 1 : 0);
    if (size == text.size)
        return t;
    /* A search among all the remainders of 1000000 would be slow. */
    term zero = term_range(s, '0', '0'), zeros = term_repeat(s, zero, 1, TERM_UNBOUNDED);
    t = term_cat(s, t, term_bytes(s, ls_slice_part(text, size, text.size)));
    t = term_or(s, term_and(s, t, syntax_term(c, SYNTAX_INTEGER)),
                term_or(s, zero, signed_as(s, true, zero)));
    return term_cat(s, t, term_repeat(s, term_cat(s, term_range(s, '.', '.'), zeros), 0, 1));
}

term number_test(compiler *c, test_kind kind, word operand, bool holds)
{
    term_store *s = c->s;
    if (kind == TEST_MINIMUM || kind == TEST_MAXIMUM)
        return beyond(c, c->words.at[operand].text, (kind == TEST_MINIMUM) == holds, !holds);
    if (kind == TEST_INTEGER && holds)
        return syntax_term(c, SYNTAX_INTEGER);
    term t = kind == TEST_INTEGER ? term_multiple(s, 1, 0) : multiples(c, operand);
    return term_and(s, holds ? t : term_not(s, t), syntax_term(c, SYNTAX_SHORT));
}
