/* From formulas about strings, numbers and constants to terms. */
#include <string.h>

#include "coordinator/grammar/schema/formula.h"
#include "coordinator/grammar/syntax/regex.h"

static term word_term(compiler *c, word w)
{
    int32_t asked = ask(c, ASK_WORD_TERM, w, 0, 0);
    return ANSWER(c, asked) != UNANSWERED
               ? ANSWER(c, asked)
               : keep_answer(c, asked, characters_literal(c->s, c->words.at[w].text, SPELL_JSON));
}

static term words_term(compiler *c, id_list words)
{
    size_t base = c->s->stack.count;
    for (size_t i = 0; i < words.count; i++)
        vector_push(&c->s->stack, word_term(c, words.at[i]));
    return term_gather(c->s, KIND_OR, base);
}

static id_list words_of(compiler *c, formula among)
{
    id_list words = {.count = formula_arity(c, among) - 1};
    run_spend(c->run, words.count / 4);
    words.at = RUN_NEW(c->run, word, words.count);
    memcpy(words.at, pool_key(&c->tables->formulas, among) + 2, words.count * sizeof(word));
    return words;
}

static term pattern_term(compiler *c, word pattern, bool loose)
{
    word_facts facts = c->words.at[pattern];
    const char *what = run_format(c->run, "the pattern at %s", place_path(c, facts.place));
    return regex_read(c->s, facts.text,
                      (regex_options){.what = what, .in_schema = true, .loose = loose});
}

/* A string's negative test gives a complement, which holds more than strings. */
static term test_term(compiler *c, bool holds, test_kind kind, word operand)
{
    int32_t asked = ask(c, ASK_TEST_TERM, holds, kind, operand);
    if (ANSWER(c, asked) != UNANSWERED)
        return ANSWER(c, asked);
    term t = TERM_NOTHING; /* A validator need not check formats, so none is surely broken. */
    if (kind == TEST_PATTERN) {
        t = pattern_term(c, operand, !holds);
        t = holds ? t : term_not(c->s, t);
    } else if (kind != TEST_FORMAT) {
        t = number_test(c, kind, operand, holds);
    } else if (holds) {
        const char *whole =
            run_format(c->run, "^(%s)$", format_pattern(c->words.at[operand].text.data));
        t = regex_read(c->s, (ls_slice){whole, strlen(whole)}, (regex_options){.in_schema = true});
    }
    return keep_answer(c, asked, t);
}

static term literal_test_term(compiler *c, formula f)
{
    return test_term(c, formula_argument(c, f, 0), formula_argument(c, f, 1),
                     formula_argument(c, f, 2));
}

static bool matches(compiler *c, term t, ls_slice text)
{
    run_spend(c->run, text.size);
    for (size_t i = 0; i < text.size && t; i++) {
        uint8_t byte = text.data[i];
        const char *escape = byte == '"' || byte == '\\' ? run_format(c->run, "\\%c", byte)
                             : byte < ' '                ? run_format(c->run, "\\u%04x", byte)
                                                         : "";
        if (!*escape)
            t = term_step(c->s, t, byte);
        for (; *escape; escape++)
            t = term_step(c->s, t, *escape);
    }
    return term_nullable(c->s, t);
}

static bool is_among(const compiler *c, formula among, word value)
{
    int32_t low = 1, high = formula_arity(c, among) - 1;
    while (low < high) {
        int32_t middle = (low + high) / 2;
        if (formula_argument(c, among, middle) < value)
            low = middle + 1;
        else
            high = middle;
    }
    return formula_argument(c, among, low) == value;
}

bool scalar_holds(compiler *c, formula f, word value)
{
    ls_slice text = c->words.at[value].text;
    counting n = formula_counting(c, f);
    run_spend(c->run, 1);
    if (n.kind == FORM_AMONG)
        return is_among(c, f, value) == formula_argument(c, f, 0);
    if (n.kind == FORM_TEST)
        return matches(c, literal_test_term(c, f), text);
    if (n.kind >= FORM_SOME) {
        int32_t length = 0;
        run_spend(c->run, text.size / 8);
        for (size_t at = 0; at < text.size; at += ls_utf8_size(text.data[at]))
            length++;
        return n.kind == FORM_SOME ? length >= n.count : length <= n.count;
    }
    bool needs_all = n.kind == FORM_ALL, result = needs_all;
    run_enter(c->run);
    for (int32_t i = 0; i < formula_arity(c, f) && result == needs_all; i++)
        result = scalar_holds(c, formula_argument(c, f, i), value);
    run_leave(c->run);
    return result;
}

static bool is_list(const compiler *c, formula f, bool holds)
{
    return formula_kind_of(c, f) == FORM_AMONG && formula_argument(c, f, 0) == holds;
}

bool scalar_list(compiler *c, formula f, value_type type, id_list *out)
{
    int32_t at = 0, count = formula_part_count(c, f, FORM_ALL);
    while (at < count && !is_list(c, formula_part(c, f, FORM_ALL, at), true))
        at++;
    run_spend(c->run, at / 4);
    if (at < count) {
        *out = words_of(c, formula_part(c, f, FORM_ALL, at));
    } else if (type == TYPE_CONSTANT) {
        *out = (id_list){RUN_NEW(c->run, word, 3), 3};
        out->at[0] = word_of(c, LS_SLICE("null"));
        out->at[1] = word_of(c, LS_SLICE("true"));
        out->at[2] = word_of(c, LS_SLICE("false"));
    } else {
        return false;
    }
    size_t kept = 0;
    for (size_t i = 0; i < out->count; i++)
        if (scalar_holds(c, f, out->at[i]))
            out->at[kept++] = out->at[i];
    out->count = kept;
    return true;
}

static term unlisted_numbers(compiler *c, id_list words)
{
    size_t base = c->s->stack.count;
    for (size_t i = 0; i < words.count; i++) {
        term below = test_term(c, false, TEST_MINIMUM, words.at[i]);
        term above = test_term(c, false, TEST_MAXIMUM, words.at[i]);
        vector_push(&c->s->stack, term_or(c->s, below, above));
    }
    return term_gather(c->s, KIND_AND, base);
}

static term conjunction_term(compiler *c, formula f, value_type type)
{
    term_store *s = c->s;
    sized bounds = formula_sized(c, f);
    size_t base = s->stack.count;
    bool has_syntax = false; /* Some part allows only texts of the type. */
    for (int32_t i = 0; i < formula_part_count(c, bounds.rest, FORM_ALL); i++) {
        formula part = formula_part(c, bounds.rest, FORM_ALL, i);
        formula_kind kind = formula_kind_of(c, part);
        term t = kind == FORM_ANY      ? scalar_term(c, part, type)
                 : kind == FORM_TEST   ? literal_test_term(c, part)
                 : type == TYPE_NUMBER ? unlisted_numbers(c, words_of(c, part))
                                       : term_not(s, words_term(c, words_of(c, part)));
        has_syntax |= kind == FORM_ANY || type == TYPE_NUMBER || formula_argument(c, part, 0);
        vector_push(&s->stack, t);
    }
    if (type == TYPE_NUMBER && !has_syntax)
        vector_push(&s->stack, number_any(c));
    else if (!has_syntax || bounds.rest != f)
        vector_push(&s->stack, term_repeat(s, c->character, bounds.min, bounds.max));
    return term_gather(s, KIND_AND, base);
}

term scalar_term(compiler *c, formula f, value_type type)
{
    if (f == FORMULA_FALSE)
        return TERM_NOTHING;
    int32_t asked = ask(c, ASK_SCALAR_TERM, f, type, 0);
    if (ANSWER(c, asked) != UNANSWERED)
        return ANSWER(c, asked);
    run_enter(c->run);
    id_list words;
    term t;
    if (scalar_list(c, f, type, &words)) {
        t = words_term(c, words);
    } else if (formula_kind_of(c, f) == FORM_ANY) {
        size_t base = c->s->stack.count;
        for (int32_t i = 0; i < formula_arity(c, f); i++)
            vector_push(&c->s->stack, scalar_term(c, formula_argument(c, f, i), type));
        t = term_gather(c->s, KIND_OR, base);
    } else {
        t = conjunction_term(c, f, type);
    }
    run_leave(c->run);
    return keep_answer(c, asked, t);
}
