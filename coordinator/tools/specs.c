#include "coordinator/tools/specs.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

ls_grammar_spec ls_spec_text(ls_grammar_kind kind, const char *text)
{
    return (ls_grammar_spec){.kind = kind, .text = text, .size = strlen(text)};
}

ls_grammar_spec ls_spec_json(const ls_specs *self, const json_t *schema)
{
    return (ls_grammar_spec){.kind = schema ? LS_GRAMMAR_JSON_SCHEMA : LS_GRAMMAR_JSON_OBJECT,
                             .schema = schema,
                             .whitespace = self->whitespace};
}

ls_grammar_spec ls_spec_group(ls_specs *self, ls_grammar_kind kind, const ls_grammar_spec *parts,
                              size_t count)
{
    void *copy = memcpy(LS_NEW(ls_grammar_spec, count), parts, count * sizeof *parts);
    ls_buffer_append(&self->blocks, &copy, sizeof copy);
    return (ls_grammar_spec){.kind = kind, .parts = copy, .count = count};
}

ls_grammar_spec ls_spec_repeat(ls_specs *self, ls_grammar_spec part, int32_t min, int32_t max)
{
    ls_grammar_spec repeat = ls_spec_group(self, LS_GRAMMAR_REPEAT, &part, 1);
    repeat.min = min;
    repeat.max = max;
    return repeat;
}

json_t *ls_specs_keep(ls_specs *self, json_t *value)
{
    if (!self->values)
        self->values = json_array();
    json_array_append_new(self->values, value);
    return value;
}

void ls_specs_free(ls_specs *self)
{
    for (size_t i = 0; i < self->blocks.size / sizeof(void *); i++)
        free(((void **)self->blocks.data)[i]);
    ls_buffer_free(&self->blocks);
    json_decref(self->values);
    self->values = NULL;
}
