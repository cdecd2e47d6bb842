/* coordinator/tools/specs.h: builds the tree of a grammar's spec, and owns what it points to. */
#pragma once
#include "common/buffer.h"
#include "coordinator/grammar/grammar.h"

/* Starts as {0}, or with the white space for its JSON. */
typedef struct ls_specs {
    const char *whitespace;
    ls_buffer blocks; /* Of void *. */
    json_t *values;
} ls_specs;

/* Each borrows the text or the schema. A NULL schema stands for any object. */
ls_grammar_spec ls_spec_text(ls_grammar_kind kind, const char *text);
ls_grammar_spec ls_spec_json(const ls_specs *self, const json_t *schema);

/* Copies the parts. */
ls_grammar_spec ls_spec_group(ls_specs *self, ls_grammar_kind kind, const ls_grammar_spec *parts,
                              size_t count);
ls_grammar_spec ls_spec_repeat(ls_specs *self, ls_grammar_spec part, int32_t min, int32_t max);

#define LS_SPEC_GROUP(self, kind, ...)                                                             \
    ls_spec_group(self, kind, (ls_grammar_spec[]){__VA_ARGS__},                                    \
                  LS_COUNT(((ls_grammar_spec[]){__VA_ARGS__})))
#define LS_SPEC_SEQUENCE(self, ...) LS_SPEC_GROUP(self, LS_GRAMMAR_SEQUENCE, __VA_ARGS__)
#define LS_SPEC_ONE_OF(self, ...) LS_SPEC_GROUP(self, LS_GRAMMAR_ONE_OF, __VA_ARGS__)

/* Takes over the value, and returns it. */
json_t *ls_specs_keep(ls_specs *self, json_t *value);

void ls_specs_free(ls_specs *self);
