#include "coordinator/grammar/syntax/rules.h"

#include <ctype.h>
#include <string.h>

#include "coordinator/grammar/syntax/regex.h"
#include "coordinator/grammar/syntax/scanner.h"

typedef struct rule {
    term self;
    ls_slice name;
    size_t used_at;
    bool defined;
    bool announced; /* Some line starts with it and a colon. */
} rule;

typedef struct parser {
    scanner in;
    term_store *s;
    key_pool *names;
    struct {
        rule *at;
        size_t count;
    } rules;
    bool lark;
    bool in_terminal; /* Nothing is ignored inside one of Lark's terminals. */
    term skipped;     /* A rule for what Lark ignores before each terminal; else TERM_EMPTY. */
} parser;

#define DECIMAL "(\\d+\\.\\d*|\\.\\d+)"
#define FLOAT "(\\d+[eE][+-]?\\d+|" DECIMAL "([eE][+-]?\\d+)?)"
static const char *const common_terminals[][2] = {
    {"DIGIT", "\\d"},
    {"HEXDIGIT", "[0-9a-fA-F]"},
    {"INT", "\\d+"},
    {"SIGNED_INT", "[+-]?\\d+"},
    {"DECIMAL", DECIMAL},
    {"FLOAT", FLOAT},
    {"SIGNED_FLOAT", "[+-]?" FLOAT},
    {"NUMBER", FLOAT "|\\d+"},
    {"SIGNED_NUMBER", "[+-]?(" FLOAT "|\\d+)"},
    {"ESCAPED_STRING", "\"([^\"\\\\\n]|\\\\.)*\""},
    {"LCASE_LETTER", "[a-z]"},
    {"UCASE_LETTER", "[A-Z]"},
    {"LETTER", "[a-zA-Z]"},
    {"WORD", "[a-zA-Z]+"},
    {"CNAME", "[a-zA-Z_]\\w*"},
    {"WS_INLINE", "[ \t]+"},
    {"WS", "[ \t\f\r\n]+"},
    {"CR", "\r"},
    {"LF", "\n"},
    {"NEWLINE", "(\r?\n)+"},
};

static term parse_choice(parser *self);

static bool is_among(int32_t code, const char *set)
{
    return code > 0 && code < 0x80 && strchr(set, code);
}

static void skip_line(scanner *in)
{
    while (scan_peek(in) >= 0 && scan_peek(in) != '\n')
        scan_next(in);
}

static void skip_space(scanner *in)
{
    for (;;) {
        if (scan_take(in, "#") || scan_take(in, "//"))
            skip_line(in);
        if (!is_among(scan_peek(in), " \t\r\n"))
            return;
        scan_next(in);
    }
}

static bool take(parser *self, const char *sign)
{
    skip_space(&self->in);
    return scan_take(&self->in, sign);
}

static void expect(parser *self, const char *sign)
{
    if (!take(self, sign))
        scan_fail(&self->in, "%s is missing; add it", sign);
}

/* Empty if none comes next. */
static ls_slice scan_name(parser *self)
{
    scanner *in = &self->in;
    size_t start = in->at;
    for (int32_t code; (code = scan_peek(in)) > 0 && code < 0x80; scan_next(in))
        if (!isalnum(code) && code != '_' && (self->lark || (code != '-' && code != '.')))
            break;
    return ls_slice_part(in->text, start, in->at);
}

/* Valid until the next call. */
static rule *find_rule(parser *self, ls_slice name)
{
    int32_t *key = RUN_NEW(self->in.run, int32_t, name.size / 4 + 1);
    memcpy(key, name.data, name.size);
    size_t index = pool_intern(self->names, key, name.size / 4 + 1);
    if (index == self->rules.count)
        RUN_PUSH(self->in.run, &self->rules, (rule){.self = term_rule(self->s), .name = name});
    return &self->rules.at[index];
}

/* Moves past the name and the sign that start a rule, if they come next. */
static ls_slice scan_heading(parser *self)
{
    scanner *in = &self->in;
    size_t start = in->at;
    while (self->lark && is_among(scan_peek(in), "?!"))
        scan_next(in);
    ls_slice name = scan_name(self);
    if (self->lark && scan_take(in, ".")) { /* A priority, which only settles ambiguity. */
        scan_take(in, "-");
        scan_number(in);
    }
    if (name.size > 0 && take(self, self->lark ? ":" : "::="))
        return name;
    in->at = start;
    return (ls_slice){0};
}

static bool at_heading(parser *self)
{
    size_t start = self->in.at;
    bool found = scan_heading(self).size > 0;
    self->in.at = start;
    return found;
}

static bool is_terminal(ls_slice name)
{
    size_t at = name.size > 1 && name.data[0] == '_';
    return isupper(name.data[at]);
}

static term as_terminal(parser *self, term t)
{
    return self->in_terminal ? t : term_cat(self->s, self->skipped, t);
}

static id_list scan_string(parser *self)
{
    scanner *in = &self->in;
    id_list codes = {0};
    for (int32_t quote = scan_next(in), code; (code = scan_next(in)) != quote;) {
        if (code < 0)
            scan_fail(in, "a string is not closed; add %c", quote);
        RUN_PUSH(in->run, &codes, code == '\\' ? scan_escape(in) : code);
    }
    return codes;
}

static term parse_string(parser *self)
{
    scanner *in = &self->in;
    id_list codes = scan_string(self);
    character_set set = {0};
    if (self->lark && scan_take(in, "..")) {
        id_list last = is_among(scan_peek(in), "\"'") ? scan_string(self) : (id_list){0};
        if (codes.count != 1 || last.count != 1)
            scan_fail(in, "a range joins two characters; write it as \"a\"..\"z\"");
        characters_add(in->run, &set, codes.at[0], last.at[0]);
        return characters_term(self->s, set, SPELL_UTF8);
    }
    size_t end = in->at;
    ls_slice flag = scan_name(self);
    bool any_case = self->lark && flag.size == 1 && flag.data[0] == 'i';
    in->at = end + any_case;
    for (size_t i = 0; i < codes.count; i++) {
        if (!any_case && codes.at[i] < 0x80) {
            codes.at[i] = term_range(self->s, codes.at[i], codes.at[i]);
            continue;
        }
        set = (character_set){0};
        characters_add(in->run, &set, codes.at[i], codes.at[i]);
        if (any_case)
            characters_fold(in->run, &set);
        codes.at[i] = characters_term(self->s, set, SPELL_UTF8);
    }
    return term_sequence(self->s, codes.at, codes.count);
}

static term parse_regex(parser *self)
{
    scanner *in = &self->in;
    size_t start = in->at;
    for (int32_t code; (code = scan_next(in)) != '/';)
        if (code < 0 || (code == '\\' && scan_next(in) < 0))
            scan_fail(in, "a regex is not closed; add /");
    ls_slice pattern = ls_slice_part(in->text, start, in->at - 1);
    regex_options options = {.what = run_format(in->run, "the regex /%.*s/",
                                                (int)LS_MIN(pattern.size, 100), pattern.data)};
    while (is_among(scan_peek(in), "imslux")) {
        int32_t flag = scan_next(in);
        options.any_case |= flag == 'i';
        options.dot_all |= flag == 's';
        if (!is_among(flag, "isu"))
            scan_fail(in, "the flag %c is not supported; use i or s", flag);
    }
    term t = regex_read(self->s, pattern, options);
    return term_settle(self->s, t);
}

/* After a `[`. In Lark it makes a part optional, but vLLM hands it on as a class, so both are in
 * use. It is a class unless a string or a rule's name comes first in it. */
static bool opens_option(parser *self)
{
    scanner *in = &self->in;
    size_t start = in->at;
    while (is_among(scan_peek(in), " (["))
        scan_next(in);
    ls_slice name = scan_name(self);
    bool option = name.size > 0 && scan_peek(in) != '-' && find_rule(self, name)->announced;
    if (name.size == 0 && is_among(scan_peek(in), "\"'/")) {
        int32_t quote = scan_next(in), code;
        bool bracket_first = scan_peek(in) == ']';
        while ((code = scan_next(in)) >= 0 && code != quote && code != '\n' &&
               (code != ']' || bracket_first)) {
            if (code == '\\')
                scan_next(in);
            bracket_first = false;
        }
        option = code == quote;
    }
    in->at = start;
    return option;
}

static term parse_atom(parser *self)
{
    scanner *in = &self->in;
    term_store *s = self->s;
    if (is_among(scan_peek(in), "\"'"))
        return as_terminal(self, parse_string(self));
    if (self->lark && scan_take(in, "/"))
        return as_terminal(self, parse_regex(self));
    if (scan_take(in, "."))
        return as_terminal(self, characters_any(s, SPELL_UTF8));
    if (scan_take(in, "(")) {
        /* xgrammar's (= ...) tells its optimizer what follows the rule, and matches nothing. */
        bool hint = !self->lark && scan_take(in, "=");
        term group = parse_choice(self);
        expect(self, ")");
        return hint ? TERM_EMPTY : group;
    }
    if (scan_take(in, "[")) {
        if (!self->lark || !opens_option(self)) {
            character_set set = class_resolve(in->run, scan_class(in, false), false);
            return as_terminal(self, characters_term(s, set, SPELL_UTF8));
        }
        term option = parse_choice(self);
        expect(self, "]");
        return term_repeat(s, option, 0, 1);
    }
    ls_slice name = scan_name(self);
    if (name.size == 0)
        scan_fail(in, "this character starts nothing; write a \"string\", a [class], a (group) or "
                      "a rule's name");
    rule *used = find_rule(self, name);
    used->used_at = in->at;
    return is_terminal(name) ? as_terminal(self, used->self) : used->self;
}

static bool parse_count(parser *self, int32_t *min, int32_t *max)
{
    skip_space(&self->in);
    bool starts_line = self->in.text.data[self->in.at - 1] <= ' ';
    if (starts_line && at_heading(self))
        return false;
    if (!self->lark || !scan_take(&self->in, "~"))
        return scan_quantifier(&self->in, true, min, max);
    skip_space(&self->in);
    *min = *max = scan_number(&self->in);
    if (take(self, "..")) {
        skip_space(&self->in);
        *max = scan_number(&self->in);
    }
    if (*min < 0 || *max < *min)
        scan_fail(&self->in, "the count is wrong; write it as ~3 or ~3..5");
    return true;
}

static term parse_sequence(parser *self)
{
    scanner *in = &self->in;
    id_list parts = {0};
    for (;;) {
        if (self->lark && take(self, "->")) { /* An alias, which only names a tree's node. */
            skip_space(in);
            scan_name(self);
        }
        skip_space(in);
        if (scan_peek(in) < 0 || is_among(scan_peek(in), "|)]%") || at_heading(self))
            return term_sequence(self->s, parts.at, parts.count);
        term part = parse_atom(self);
        for (int32_t min, max; parse_count(self, &min, &max);)
            part = term_repeat(self->s, part, min, max);
        RUN_PUSH(in->run, &parts, part);
    }
}

static term parse_choice(parser *self)
{
    run_enter(self->in.run);
    id_list parts = {0};
    do
        RUN_PUSH(self->in.run, &parts, parse_sequence(self));
    while (take(self, "|"));
    run_leave(self->in.run);
    return term_any_of(self->s, parts.at, parts.count);
}

static term define(parser *self, ls_slice name, term body)
{
    rule *defined = find_rule(self, name);
    if (defined->defined)
        scan_fail(&self->in, "%.*s is defined twice; join the two with |",
                  (int)LS_MIN(name.size, 100), name.data);
    defined->defined = true;
    term_define(self->s, defined->self, body);
    return defined->self;
}

static void parse_import(parser *self)
{
    bool known = take(self, "common"), listed = known && take(self, "(");
    known = known && (listed || take(self, "."));
    do {
        skip_space(&self->in);
        ls_slice name = scan_name(self);
        const char *pattern = NULL;
        for (size_t i = 0; known && i < LS_COUNT(common_terminals); i++)
            if (strlen(common_terminals[i][0]) == name.size &&
                memcmp(common_terminals[i][0], name.data, name.size) == 0)
                pattern = common_terminals[i][1];
        if (!pattern)
            scan_fail(&self->in, "this import is not supported; define the terminal here");
        if (take(self, "->")) {
            skip_space(&self->in);
            name = scan_name(self);
        }
        define(self, name,
               regex_read(self->s, (ls_slice){pattern, strlen(pattern)}, (regex_options){0}));
    } while (listed && take(self, ","));
    if (listed)
        expect(self, ")");
}

/* Marks the names that Lark's lines define, for opens_option. */
static void announce(parser *self)
{
    scanner *in = &self->in;
    for (skip_space(in); scan_peek(in) >= 0; skip_space(in)) {
        ls_slice name = scan_heading(self);
        if (name.size > 0)
            find_rule(self, name)->announced = true;
        bool imports = scan_take(in, "%import");
        while (imports && scan_peek(in) >= 0 && scan_peek(in) != '\n') {
            if ((name = scan_name(self)).size > 0)
                find_rule(self, name)->announced = true;
            else
                scan_next(in);
        }
        skip_line(in);
    }
    in->at = 0;
}

term rules_read(term_store *s, key_pool *names, ls_slice text)
{
    pool_free(names);
    if (text.size >= 3 && memcmp(text.data, "\xEF\xBB\xBF", 3) == 0) /* A byte order mark. */
        text = ls_slice_part(text, 3, text.size);
    parser self = {.in = {.run = &s->run, .text = text, .what = "the grammar"},
                   .s = s,
                   .names = names,
                   .skipped = TERM_EMPTY};
    scanner *in = &self.in;
    skip_space(in);
    self.lark = !at_heading(&self);
    if (self.lark)
        announce(&self);
    if (self.lark && memmem(text.data, text.size, "%ignore", strlen("%ignore")))
        self.skipped = term_rule(s);

    term first = TERM_NOTHING, ignored = TERM_NOTHING;
    for (skip_space(in); scan_peek(in) >= 0; skip_space(in)) {
        ls_slice name = scan_heading(&self);
        self.in_terminal = name.size == 0 || is_terminal(name);
        if (name.size > 0) {
            term defined = define(&self, name, parse_choice(&self));
            first = first ? first : defined;
        } else if (self.lark && scan_take(in, "%import")) {
            parse_import(&self);
        } else if (self.lark && scan_take(in, "%ignore")) {
            ignored = term_or(s, ignored, parse_choice(&self));
        } else {
            scan_fail(in, "a rule must start here; write name ::= ... for GBNF, or name: ..., "
                          "%%import or %%ignore for Lark");
        }
    }
    for (size_t i = 0; i < self.rules.count; i++) {
        const rule *used = &self.rules.at[i];
        in->at = used->used_at;
        if (used->used_at && !used->defined)
            scan_fail(in, "%.*s is not defined; add a rule for it",
                      (int)LS_MIN(used->name.size, 100), used->name.data);
    }

    const rule *start = find_rule(&self, self.lark ? LS_SLICE("start") : LS_SLICE("root"));
    if (!start->defined && (!self.lark || !first))
        run_fail(&s->run, "the grammar has no rule to start from; add root ::= ... in GBNF, or "
                          "start: ... in Lark");
    if (self.skipped != TERM_EMPTY)
        term_define(s, self.skipped, term_repeat(s, ignored, 0, TERM_UNBOUNDED));
    return term_cat(s, start->defined ? start->self : first, self.skipped);
}
