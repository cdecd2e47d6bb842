/* coordinator/grammar/schema/schema.h: the JSON texts that a schema allows. */
#pragma once
#include <jansson.h>

#include "coordinator/grammar/terms/terms.h"

/* Working memory, which the caller frees after the run. {0} is empty. */
typedef struct schema_tables {
    key_pool keys;
} schema_tables;

void schema_tables_free(schema_tables *self);

/* `space` may stand between any two of JSON's tokens. The results need linking. */
term schema_compile(term_store *s, schema_tables *tables, const json_t *schema, term space);
term schema_any_object(term_store *s, schema_tables *tables, term space);
