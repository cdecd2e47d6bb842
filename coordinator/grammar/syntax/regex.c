#include "coordinator/grammar/syntax/regex.h"

#include <string.h>

#include "coordinator/grammar/syntax/scanner.h"

enum {
    UNROLLED_MAX = 64
};

/* Only anchors and lookaheads need a tree. Whatever holds neither is a term at once. */
typedef struct node {
    enum {
        NODE_TERM,
        NODE_START,
        NODE_END,
        NODE_END_OF_LINE, /* Python's $, which also matches before a final newline. */
        NODE_AHEAD,
        NODE_NOT_AHEAD,
        NODE_SEQUENCE,
        NODE_CHOICE,
        NODE_REPEAT,
    } kind;
    term inner; /* What it matches where no anchor holds. */
    bool looks_ahead;
    int32_t min, max;
    size_t end; /* Of a repetition in the pattern, for messages. */
    struct node *at;
    size_t count;
} node;

typedef struct parser {
    scanner in;
    term_store *s;
    regex_options options;
    spelling how;
    term anything; /* Any characters. */
} parser;

static node parse_choice(parser *self);

static node class_node(parser *self, character_class class)
{
    character_set set = class_resolve(self->in.run, class, self->options.loose);
    return (node){.inner = characters_term(self->s, set, self->how)};
}

static node character_node(parser *self, int32_t code)
{
    if (!self->options.any_case && code < 0x80 && character_is_plain(code))
        return (node){.inner = term_range(self->s, code, code)};
    character_set set = {0};
    characters_add(self->in.run, &set, code, code);
    if (self->options.any_case)
        characters_fold(self->in.run, &set);
    return (node){.inner = characters_term(self->s, set, self->how)};
}

static node dot_node(parser *self)
{
    /* ECMAScript's dot also stops at \r, U+2028 and U+2029. Those two are let through, since
     * validators differ and they would put the dot off the quick path of masks. */
    character_set ends = {0};
    if (!self->options.dot_all)
        characters_add(self->in.run, &ends, '\n', '\n');
    if (!self->options.dot_all && self->options.in_schema && !self->options.loose)
        characters_add(self->in.run, &ends, '\r', '\r');
    character_set set = characters_complement(self->in.run, ends);
    return (node){.inner = characters_term(self->s, set, self->how)};
}

static node wrap(parser *self, node outer, node part)
{
    outer.looks_ahead |= part.looks_ahead;
    RUN_PUSH(self->in.run, &outer, part);
    return outer;
}

/* After "(?". True if a group follows the flags. */
static bool parse_flags(parser *self)
{
    for (bool on = true;;) {
        int32_t flag = scan_next(&self->in);
        if (flag == ')' || flag == ':')
            return flag == ':';
        if (flag == 'i')
            self->options.any_case = on;
        else if (flag == 's')
            self->options.dot_all = on;
        else if (flag == '-')
            on = false;
        else if (flag != 'u' && flag != 'a')
            scan_fail(&self->in, "this kind of group or flag is not supported; use (...), (?:...), "
                                 "a named group, a lookahead, or the flags i and s");
    }
}

static void skip_past(scanner *in, int32_t end)
{
    for (int32_t code; (code = scan_next(in)) != end;)
        if (code < 0)
            scan_fail(in, "a group is not closed; add %c", end);
}

static node parse_group(parser *self)
{
    scanner *in = &self->in;
    regex_options outer = self->options;
    node group = {0};
    if (scan_take(in, "?<=") || scan_take(in, "?<!"))
        scan_fail(in, "a lookbehind cannot be enforced; say what comes before in the pattern");
    if (scan_take(in, "?P="))
        scan_fail(in, "a backreference cannot be enforced; write out what it repeats");
    if (scan_take(in, "?#")) {
        skip_past(in, ')');
        return (node){.inner = TERM_EMPTY};
    }
    if (scan_take(in, "?P<") || scan_take(in, "?<")) {
        skip_past(in, '>');
    } else if (scan_take(in, "?=")) {
        group.kind = NODE_AHEAD;
    } else if (scan_take(in, "?!")) {
        group.kind = NODE_NOT_AHEAD;
        self->options.loose = !outer.loose;
    } else if (scan_take(in, "?") && !parse_flags(self)) {
        return (node){.inner = TERM_EMPTY};
    }
    node inside = parse_choice(self);
    if (!scan_take(in, ")"))
        scan_fail(in, "a group is not closed; add )");
    self->options = outer;
    group.looks_ahead = true;
    return group.kind == NODE_TERM ? inside : wrap(self, group, inside);
}

static node parse_escape(parser *self)
{
    scanner *in = &self->in;
    character_class class = {0};
    if (scan_named_class(in, &class))
        return class_node(self, class);
    if (scan_take(in, "A"))
        return (node){.kind = NODE_START};
    if (scan_take(in, "Z") || scan_take(in, "z"))
        return (node){.kind = NODE_END};
    if (scan_take(in, "b") || scan_take(in, "B"))
        scan_fail(in, "a word boundary cannot be enforced; say what is beside the word");
    return character_node(self, scan_escape(in));
}

static node parse_atom(parser *self)
{
    int32_t min, max;
    if (scan_quantifier(&self->in, false, &min, &max))
        scan_fail(&self->in, "there is nothing to repeat; put a backslash before the sign");
    int32_t code = scan_next(&self->in);
    switch (code) {
    case '(':
        return parse_group(self);
    case '[':
        return class_node(self, scan_class(&self->in, self->options.any_case));
    case '\\':
        return parse_escape(self);
    case '.':
        return dot_node(self);
    case '^':
        return (node){.kind = NODE_START};
    case '$':
        return (node){.kind = self->options.loose ? NODE_END_OF_LINE : NODE_END};
    default:
        return character_node(self, code);
    }
}

static node parse_repeat(parser *self)
{
    node atom = parse_atom(self), repeat = {.kind = NODE_REPEAT};
    if (!scan_quantifier(&self->in, false, &repeat.min, &repeat.max))
        return atom;
    if (scan_peek(&self->in) == '+')
        scan_fail(&self->in, "a possessive quantifier is not supported; remove the +");
    scan_take(&self->in, "?"); /* Laziness does not change what matches. */
    repeat.end = self->in.at;
    repeat.inner = term_repeat(self->s, atom.inner, repeat.min, repeat.max);
    return atom.kind == NODE_TERM ? (node){.inner = repeat.inner} : wrap(self, repeat, atom);
}

/* Works out `inner`, and drops the tree if that says it all. */
static node join(parser *self, node whole)
{
    term *parts = RUN_NEW(self->in.run, term, whole.count);
    bool simple = true;
    for (size_t i = 0; i < whole.count; i++) {
        parts[i] = whole.at[i].inner;
        simple &= whole.at[i].kind == NODE_TERM;
    }
    whole.inner = whole.kind == NODE_CHOICE ? term_any_of(self->s, parts, whole.count)
                                            : term_sequence(self->s, parts, whole.count);
    return simple ? (node){.inner = whole.inner} : whole;
}

static node parse_choice(parser *self)
{
    run_enter(self->in.run);
    node choice = {.kind = NODE_CHOICE};
    do {
        node sequence = {.kind = NODE_SEQUENCE};
        for (int32_t code; (code = scan_peek(&self->in)) >= 0 && code != '|' && code != ')';)
            sequence = wrap(self, sequence, parse_repeat(self));
        choice = wrap(self, choice, join(self, sequence));
    } while (scan_take(&self->in, "|"));
    run_leave(self->in.run);
    return join(self, choice);
}

/* All the rest of the text, from a place that is not its start and from one that is. */
typedef struct rest {
    term later, at_start;
} rest;

static rest either(term_store *s, rest a, rest b)
{
    return (rest){term_or(s, a.later, b.later), term_or(s, a.at_start, b.at_start)};
}

static rest precede_term(term_store *s, term t, rest after)
{
    term later = term_cat(s, t, after.later);
    if (!term_nullable(s, t) || after.at_start == after.later)
        return (rest){later, later};
    term moved = t == TERM_EMPTY ? TERM_NOTHING : TERM_MAKE(s, KIND_NONEMPTY, t);
    return (rest){later, term_or(s, term_cat(s, moved, after.later), after.at_start)};
}

static term only_end(parser *self, const node *n, term after)
{
    term end = term_nullable(self->s, after) ? TERM_EMPTY : TERM_NOTHING;
    if (n->kind == NODE_END)
        return end;
    term newline = characters_literal(self->s, LS_SLICE("\n"), self->how);
    bool fits = term_is_alive(self->s, term_and(self->s, newline, after));
    return fits ? term_or(self->s, end, newline) : end;
}

static rest precede(parser *self, const node *n, rest after);

/* As in ((?!word).)*$: lookaheads and one character, repeated up to the end of the text. No place
 * in the text may then start anything but a round. */
static rest precede_guarded(parser *self, const node *n, rest after)
{
    term_store *s = self->s;
    term character = characters_any(s, self->how);
    const node *round = n->at->kind == NODE_CHOICE && n->at->count == 1 ? n->at->at : NULL;
    bool fits = round && after.later == TERM_EMPTY && after.at_start == TERM_EMPTY;
    for (size_t i = 0; fits && i < round->count; i++) {
        const node *part = &round->at[i];
        fits = i + 1 < round->count
                   ? part->kind == NODE_AHEAD || part->kind == NODE_NOT_AHEAD
                   : part->kind == NODE_TERM &&
                         !term_is_alive(s, term_and(s, part->inner, term_not(s, character)));
    }
    rest starts = precede(self, n->at, (rest){self->anything, self->anything});
    if (!fits || starts.later != starts.at_start) {
        self->in.at = n->end;
        scan_fail(&self->in,
                  "this lookahead repeats more than %d times, and cannot be enforced; move it out "
                  "of the group, as in ^(?!.*word)",
                  UNROLLED_MAX);
    }
    term other = term_and(s, term_cat(s, character, self->anything), term_not(s, starts.later));
    term t = term_and(s, term_repeat(s, round->at[round->count - 1].inner, n->min, n->max),
                      term_not(s, term_cat(s, self->anything, other)));
    return (rest){t, t};
}

static rest precede_repeat(parser *self, const node *n, rest after)
{
    term_store *s = self->s;
    rest all = n->min == 0 ? after : (rest){0};
    bool unrolled = n->max != TERM_UNBOUNDED && n->max <= UNROLLED_MAX;
    if (n->looks_ahead && !unrolled)
        return precede_guarded(self, n, after);
    for (int32_t count = 1; count <= (unrolled ? n->max : 1); count++) {
        after = precede(self, n->at, after);
        if (count >= n->min)
            all = either(s, all, after);
    }
    if (unrolled)
        return all;
    /* An anchor can hold only in the first round and the last. */
    term middle = term_repeat(s, n->at->inner, LS_MAX(n->min - 2, 0),
                              n->max == TERM_UNBOUNDED ? n->max : n->max - 2);
    return either(s, all, precede(self, n->at, precede_term(s, middle, after)));
}

static rest precede(parser *self, const node *n, rest after)
{
    term_store *s = self->s;
    run_enter(&s->run);
    rest result = {0};
    switch (n->kind) {
    case NODE_TERM:
        result = precede_term(s, n->inner, after);
        break;
    case NODE_START:
        result.at_start = after.at_start;
        break;
    case NODE_END:
    case NODE_END_OF_LINE:
        result = (rest){only_end(self, n, after.later), only_end(self, n, after.at_start)};
        break;
    case NODE_AHEAD:
    case NODE_NOT_AHEAD:
        result = precede(self, n->at, (rest){self->anything, self->anything});
        if (n->kind == NODE_NOT_AHEAD)
            result = (rest){term_not(s, result.later), term_not(s, result.at_start)};
        result = (rest){term_and(s, result.later, after.later),
                        term_and(s, result.at_start, after.at_start)};
        break;
    case NODE_SEQUENCE:
        result = after;
        for (size_t i = n->count; i-- > 0;)
            result = precede(self, &n->at[i], result);
        break;
    case NODE_CHOICE:
        for (size_t i = 0; i < n->count; i++)
            result = either(s, result, precede(self, &n->at[i], after));
        break;
    case NODE_REPEAT:
        result = precede_repeat(self, n, after);
        break;
    }
    run_leave(&s->run);
    return result;
}

term regex_read(term_store *s, ls_slice pattern, regex_options options)
{
    parser self = {.in = {.run = &s->run, .text = pattern, .what = options.what},
                   .s = s,
                   .options = options,
                   .how = options.in_schema ? SPELL_JSON : SPELL_UTF8};
    if (ls_utf8_valid_size(pattern) != pattern.size)
        run_fail(&s->run, "%s is not UTF-8; encode it so", options.what);
    node tree = parse_choice(&self);
    if (self.in.at < pattern.size)
        scan_fail(&self.in, "this ) closes no group; put a backslash before it");
    if (tree.kind == NODE_TERM && !options.in_schema)
        return tree.inner;

    self.anything = term_repeat(s, characters_any(s, self.how), 0, TERM_UNBOUNDED);
    term margin = options.in_schema ? self.anything : TERM_EMPTY;
    return precede_term(s, margin, precede(&self, &tree, (rest){margin, margin})).at_start;
}
