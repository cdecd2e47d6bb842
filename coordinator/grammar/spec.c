/* From a spec to a term. */
#include <string.h>

#include "coordinator/grammar/compiled.h"
#include "coordinator/grammar/schema/schema.h"
#include "coordinator/grammar/syntax/regex.h"
#include "coordinator/grammar/syntax/rules.h"

typedef struct builder {
    ls_grammar *grammar;
    term_store *s;
    const token_tries *tries;
    const ls_grammar_spec *spec;
    schema_tables tables; /* Here, so that they are freed after a failure too. */
    key_pool rule_names;
    bool has_written_rules;
} builder;

/* The longest added token that the text starts with, or -1. Those that are only white space, as
 * some vocabularies have for indentation, are ordinary text. */
static int32_t find_added(const builder *self, ls_slice text, size_t *size)
{
    int32_t found = -1;
    *size = 0;
    run_spend(&self->s->run, 1 + self->tries->added.count / 16);
    for (size_t i = 0; i < self->tries->added.count; i++) {
        size_t length;
        int32_t id = self->tries->added.ids[i];
        const char *piece = ls_tokenizer_piece(self->tries->tokenizer, id, &length);
        if (length > *size && length <= text.size && piece[0] == text.data[0] &&
            memcmp(piece, text.data, length) == 0 && strspn(piece, " \t\r\n") < length) {
            found = id;
            *size = length;
        }
    }
    return found;
}

static term build_literal(builder *self, ls_slice text)
{
    id_list parts = {0};
    for (size_t at = 0, size; at < text.size; at += LS_MAX(size, 1)) {
        char name[TRIES_NAME_SIZE];
        int32_t id = find_added(self, ls_slice_part(text, at, text.size), &size);
        ls_slice bytes = id < 0 ? ls_slice_part(text, at, at + 1) : tries_name(id, name);
        RUN_PUSH(&self->s->run, &parts, term_bytes(self->s, bytes));
    }
    return term_sequence(self->s, parts.at, parts.count);
}

static term build_until(builder *self, ls_slice marker)
{
    term_store *s = self->s;
    if (marker.size == 0)
        return TERM_EMPTY;
    term text = term_repeat(s, characters_any(s, SPELL_UTF8), 0, TERM_UNBOUNDED);
    term spelled = term_cat(s, text, term_bytes(s, marker));
    term passed = TERM_SEQUENCE(s, spelled, term_range(s, 0, 255), TERM_ANYTHING);
    term until = term_and(s, spelled, term_not(s, passed));

    /* A model may also spell a special marker out, and a reader of the text cannot tell. */
    term token = build_literal(self, marker);
    if (token != term_bytes(s, marker)) {
        term before = term_and(s, text, term_not(s, term_cat(s, spelled, TERM_ANYTHING)));
        until = term_or(s, until, term_cat(s, before, token));
    }
    return term_settle(s, until);
}

static term build_json(builder *self, const ls_grammar_spec *spec)
{
    term_store *s = self->s;
    ls_slice pattern = LS_SLICE(" ?");
    if (spec->whitespace)
        pattern = (ls_slice){spec->whitespace, strlen(spec->whitespace)};
    term space = regex_read(s, pattern, (regex_options){.what = "the whitespace pattern"});
    term blanks = regex_read(s, LS_SLICE("[ \t\r\n]*"), (regex_options){0});
    if (term_is_alive(s, term_and(s, space, term_not(s, blanks))))
        space = term_and(s, space, blanks);
    if (!term_is_alive(s, space))
        run_fail(&s->run, "the whitespace pattern matches no white space that JSON allows; use "
                          "spaces, tabs and newlines, as in [ \\n]?");
    space = term_settle(s, space);
    if (spec->kind == LS_GRAMMAR_JSON_OBJECT)
        return schema_any_object(s, &self->tables, space);
    return schema_compile(s, &self->tables, spec->schema, space);
}

static term build(builder *self, const ls_grammar_spec *spec)
{
    term_store *s = self->s;
    ls_slice text = {spec->text ? spec->text : "", spec->size};
    if (ls_utf8_valid_size(text) != text.size)
        run_fail(&s->run, "it is not UTF-8; encode it so");
    id_list parts = {0};
    for (size_t i = 0; i < spec->count; i++)
        RUN_PUSH(&s->run, &parts, build(self, &spec->parts[i]));

    switch (spec->kind) {
    case LS_GRAMMAR_JSON_SCHEMA:
    case LS_GRAMMAR_JSON_OBJECT:
        return build_json(self, spec);
    case LS_GRAMMAR_REGEX:
        return term_settle(s, regex_read(s, text, (regex_options){.what = "the regex"}));
    case LS_GRAMMAR_RULES:
        self->has_written_rules = true;
        return rules_read(s, &self->rule_names, text);
    case LS_GRAMMAR_LITERAL:
        return build_literal(self, text);
    case LS_GRAMMAR_TEXT:
        return term_bytes(s, text);
    case LS_GRAMMAR_UNTIL:
        return build_until(self, text);
    case LS_GRAMMAR_SEQUENCE:
        return term_sequence(s, parts.at, parts.count);
    case LS_GRAMMAR_ONE_OF:
        return term_any_of(s, parts.at, parts.count);
    case LS_GRAMMAR_REPEAT:
        return term_repeat(s, term_sequence(s, parts.at, parts.count), LS_MAX(spec->min, 0),
                           LS_MAX(spec->max, TERM_UNBOUNDED));
    }
    return TERM_NOTHING;
}

static void build_all(void *context)
{
    builder *self = context;
    term_store *s = self->s;
    terms_start(s, GRAMMAR_COMPILE_BYTES);
    term start = self->grammar->start = build(self, self->spec);
    terms_link(s);
    if (self->has_written_rules)
        terms_remove_left_recursion(s);
    if (s->facts[start].shortest == TERM_NEVER)
        run_fail(&s->run, "no output can match it; look for constraints that contradict each "
                          "other, and for recursion that cannot end");
}

ls_status grammar_build(ls_grammar *self, const ls_grammar_spec *spec, ls_error *err)
{
    builder state = {
        .grammar = self, .s = &self->store, .tries = &self->shared->tries, .spec = spec};
    ls_status status = run_attempt(&self->store.run, GRAMMAR_COMPILE_STEPS,
                                   "it is too large or too intricate; split it or simplify it",
                                   build_all, &state, err);
    schema_tables_free(&state.tables);
    pool_free(&state.rule_names);
    LS_TRY(status);

    self->matches_empty = term_nullable(&self->store, self->start);
    self->compiled_terms = self->store.keys.starts.count;
    self->bytes = self->compiled_bytes = terms_bytes(&self->store);
    self->store.bytes_max = self->compiled_bytes + (size_t)3 * GRAMMAR_LEARNED_BYTES;
    return LS_OK;
}
