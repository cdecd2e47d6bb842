#include "coordinator/grammar/schema/schema.h"

#include "coordinator/grammar/syntax/regex.h"

void schema_tables_free(schema_tables *self)
{
    pool_free(&self->keys);
}

static term enclose(term_store *s, char open, term item, term space)
{
    term comma = TERM_SEQUENCE(s, space, term_range(s, ',', ','), space, item);
    term items = TERM_SEQUENCE(s, item, term_repeat(s, comma, 0, TERM_UNBOUNDED), space);
    return TERM_SEQUENCE(s, term_range(s, open, open), space, term_or(s, items, TERM_EMPTY),
                         term_range(s, open + 2, open + 2));
}

term schema_any_object(term_store *s, schema_tables *tables, term space)
{
    (void)tables;
    term value = term_rule(s);
    term string =
        characters_quoted(s, term_repeat(s, characters_any(s, SPELL_JSON), 0, TERM_UNBOUNDED));
    term object = enclose(
        s, '{', TERM_SEQUENCE(s, string, space, term_range(s, ':', ':'), space, value), space);
    term word = regex_read(s, LS_SLICE("null|true|false|-?(0|[1-9][0-9]{0,17})(\\.[0-9]+)?"),
                           (regex_options){0});
    term kinds[] = {word, string, object, enclose(s, '[', value, space)};
    term_define(s, value, term_any_of(s, kinds, LS_COUNT(kinds)));
    return object;
}

term schema_compile(term_store *s, schema_tables *tables, const json_t *schema, term space)
{
    (void)tables, (void)schema, (void)space;
    run_fail(&s->run, "JSON schemas are not supported; ask for any JSON object, or give a grammar");
}
