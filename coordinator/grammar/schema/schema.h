/* coordinator/grammar/schema/schema.h: the JSON texts that a schema allows.
 *
 * read.c turns the schema into a formula. For each type, the formula then becomes a term: directly
 * for strings and numbers (scalars.c), and through an automaton over members for objects and arrays
 * (containers.c). Where validators could disagree about a text, the text is left out. */
#pragma once
#include <jansson.h>

#include "coordinator/grammar/terms/terms.h"

/* Working memory, which the caller frees after the run. {0} is empty. */
typedef struct schema_tables {
    key_pool formulas, words, questions;
    int_vector answers;        /* By question. */
    int_vector marks, results; /* By formula, for whichever pass is running. */
    int_vector slots;          /* By formula: where it last was on the stack. */
} schema_tables;

void schema_tables_free(schema_tables *self);

/* `space` may stand between any two of JSON's tokens. The results need linking. */
term schema_compile(term_store *s, schema_tables *tables, const json_t *schema, term space);
term schema_any_object(term_store *s, schema_tables *tables, term space);
