#include <stdlib.h>

#include "coordinator/grammar/schema/formula.h"

void schema_tables_free(schema_tables *self)
{
    pool_free(&self->formulas);
    pool_free(&self->words);
    pool_free(&self->questions);
    free(self->answers.at);
    free(self->marks.at);
    free(self->results.at);
    free(self->slots.at);
    *self = (schema_tables){0};
}

static compiler start(term_store *s, schema_tables *tables, term space)
{
    schema_tables_free(tables);
    compiler c = {.s = s, .run = &s->run, .tables = tables, .space = space};
    c.character = characters_any(s, SPELL_JSON);
    formulas_start(&c);
    return c;
}

static term finish(compiler *c, formula f)
{
    term t = value_term(c, f);
    containers_finish(c);
    return t;
}

term schema_any_object(term_store *s, schema_tables *tables, term space)
{
    compiler c = start(s, tables, space);
    return finish(&c, formula_only(&c, TYPE_OBJECT, FORMULA_TRUE));
}

term schema_compile(term_store *s, schema_tables *tables, const json_t *schema, term space)
{
    compiler c = start(s, tables, space);
    const char *excess = s->run.excess;
    s->run.excess = "the schema is too large, or too many of its oneOf, anyOf, not, if or pattern "
                    "keywords overlap; split it, or tell its choices apart by a required const";
    term t = finish(&c, schema_read(&c, place_root(&c, schema)));
    s->run.excess = excess;
    return t;
}
