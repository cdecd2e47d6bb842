/* From a schema to a formula. Keywords that no draft defines are annotations, as the drafts say. */
#include <math.h>
#include <string.h>

#include "coordinator/grammar/schema/keywords.h"

enum {
    COUNT_MAX = 1 << 30 /* No output is this long. */
};

void keyword_expect(compiler *c, const place *at, bool is_so, const char *what)
{
    if (!is_so)
        place_fail(c, at, run_format(c->run, "its value is malformed; make it %s", what));
}

int32_t keyword_count(compiler *c, const place *at)
{
    double count = json_number_value(at->json);
    keyword_expect(c, at, json_is_number(at->json) && count >= 0 && count == floor(count),
                   "a whole number, 0 or more");
    return LS_MIN(count, COUNT_MAX);
}

static word placed(compiler *c, const place *at, word w)
{
    if (!c->words.at[w].place)
        c->words.at[w].place = at;
    return w;
}

word keyword_word(compiler *c, const place *at, ls_slice text)
{
    return placed(c, at, word_of(c, text));
}

place_list keyword_members(compiler *c, const place *at)
{
    keyword_expect(c, at, json_is_object(at->json), "an object");
    place_list members = {0};
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)at->json, key, value)
    {
        const place *one = place_member(c, at, key);
        if (!one || one->json != value)
            run_fail(c->run, "a name at %s holds a NUL; remove it", place_path(c, at));
        RUN_PUSH(c->run, &members, one);
    }
    return members;
}

static formula read_type_name(compiler *c, const place *at, const json_t *name)
{
    static const char *const names[] = {"null",   "number",  "string", "array",
                                        "object", "boolean", "integer"};
    size_t i = 0;
    while (i < LS_COUNT(names) &&
           !(json_is_string(name) && strcmp(json_string_value(name), names[i]) == 0))
        i++;
    keyword_expect(c, at, i < LS_COUNT(names),
                   "null, boolean, integer, number, string, array or object, or a list of those");
    if (i > TYPE_CONSTANT && i < TYPE_COUNT)
        return formula_only(c, i, FORMULA_TRUE);
    if (names[i][0] == 'i')
        return formula_only(c, TYPE_NUMBER, FORMULA_MAKE(c, FORM_TEST, true, TEST_INTEGER, 0));
    formula null = formula_among(c, (id_list){(word[]){word_of(c, LS_SLICE("null"))}, 1});
    return formula_only(c, TYPE_CONSTANT, i == TYPE_CONSTANT ? null : formula_not(c, null));
}

static formula read_type(compiler *c, const place *at)
{
    if (!json_is_array(at->json))
        return read_type_name(c, at, at->json);
    id_list types = {0};
    for (size_t i = 0; i < json_array_size(at->json); i++)
        RUN_PUSH(c->run, &types, read_type_name(c, at, json_array_get(at->json, i)));
    return formula_join(c, FORM_ANY, types);
}

/* The value is one of these. */
static formula read_values(compiler *c, place_list values)
{
    id_list ways = {0}, words[TYPE_ARRAY] = {0};
    run_enter(c->run);
    for (size_t i = 0; i < values.count; i++) {
        const json_t *value = values.at[i]->json;
        const char *name = json_is_null(value) ? "null" : json_is_true(value) ? "true" : "false";
        if (json_is_object(value) || json_is_array(value))
            RUN_PUSH(c->run, &ways, read_equal_parts(c, values.at[i]));
        else if (json_is_string(value))
            RUN_PUSH(c->run, &words[TYPE_STRING], word_of(c, json_slice(value)));
        else if (json_is_number(value))
            RUN_PUSH(c->run, &words[TYPE_NUMBER], number_word(c, value));
        else
            RUN_PUSH(c->run, &words[TYPE_CONSTANT], word_of(c, (ls_slice){name, strlen(name)}));
    }
    for (value_type type = 0; type < TYPE_ARRAY; type++)
        RUN_PUSH(c->run, &ways, formula_only(c, type, formula_among(c, words[type])));
    run_leave(c->run);
    return formula_join(c, FORM_ANY, ways);
}

formula read_const(compiler *c, const place *at)
{
    return read_values(c, (place_list){&at, 1});
}

static formula read_enum(compiler *c, const place *at)
{
    keyword_expect(c, at, json_is_array(at->json), "a list of values");
    place_list values = {0};
    for (size_t i = 0; i < json_array_size(at->json); i++)
        RUN_PUSH(c->run, &values, place_item(c, at, i));
    return read_values(c, values);
}

static formula read_junction(compiler *c, const place *at)
{
    keyword_expect(c, at, json_is_array(at->json), "a list of schemas");
    id_list key = {0};
    RUN_PUSH(c->run, &key, at->key[0] == 'o' ? FORM_ONE : at->key[1] == 'n' ? FORM_ANY : FORM_ALL);
    for (size_t i = 0; i < json_array_size(at->json); i++)
        RUN_PUSH(c->run, &key, schema_read(c, place_item(c, at, i)));
    if (key.at[0] == FORM_ONE && key.count > 2)
        return formula_intern(c, key.at, key.count);
    return formula_join(c, key.at[0] == FORM_ALL ? FORM_ALL : FORM_ANY,
                        (id_list){key.at + 1, key.count - 1});
}

static formula read_not(compiler *c, const place *at)
{
    return formula_not(c, schema_read(c, at));
}

static formula read_if(compiler *c, const place *at)
{
    const place *yes = place_member(c, at->parent, "then");
    const place *no = place_member(c, at->parent, "else");
    formula condition = schema_read(c, at);
    formula then = yes ? schema_read(c, yes) : FORMULA_TRUE;
    formula otherwise = no ? schema_read(c, no) : FORMULA_TRUE;
    return formula_and(c, formula_or(c, formula_not(c, condition), then),
                       formula_or(c, condition, otherwise));
}

static formula read_reference(compiler *c, const place *at)
{
    return FORMULA_MAKE(c, FORM_REF, place_resolve(c, at));
}

static formula refuse_dynamic(compiler *c, const place *at)
{
    place_fail(c, at, "it cannot be enforced; use $ref");
}

static formula read_size(compiler *c, const place *at)
{
    int32_t count = keyword_count(c, at);
    if (at->key[1] == 'i')
        return formula_count(c, (counting){FORM_SOME, SELECT_FROM, 0, FORMULA_TRUE, count});
    return count == COUNT_MAX
               ? FORMULA_TRUE
               : formula_count(c, (counting){FORM_MOST, SELECT_FROM, 0, FORMULA_FALSE, count});
}

static formula read_pattern(compiler *c, const place *at)
{
    keyword_expect(c, at, json_is_string(at->json), "a string");
    return FORMULA_MAKE(c, FORM_TEST, true, TEST_PATTERN,
                        keyword_word(c, at, json_slice(at->json)));
}

static formula read_format(compiler *c, const place *at)
{
    keyword_expect(c, at, json_is_string(at->json), "a string");
    if (!format_pattern(json_string_value(at->json)))
        return FORMULA_TRUE;
    return FORMULA_MAKE(c, FORM_TEST, true, TEST_FORMAT, word_of(c, json_slice(at->json)));
}

/* To be above a number is not to be at most that. */
static formula bound(compiler *c, const place *at, bool lower, bool exclusive)
{
    keyword_expect(c, at, json_is_number(at->json), "a number");
    return FORMULA_MAKE(c, FORM_TEST, !exclusive, lower != exclusive ? TEST_MINIMUM : TEST_MAXIMUM,
                        number_word(c, at->json));
}

static formula read_bound(compiler *c, const place *at)
{
    bool lower = at->key[1] == 'i';
    const char *flag = lower ? "exclusiveMinimum" : "exclusiveMaximum"; /* As in draft 4. */
    return bound(c, at, lower, json_is_true(json_object_get(at->parent->json, flag)));
}

static formula read_exclusive_bound(compiler *c, const place *at)
{
    return json_is_boolean(at->json) ? FORMULA_TRUE : bound(c, at, strstr(at->key, "Min"), true);
}

static formula read_multiple(compiler *c, const place *at)
{
    keyword_expect(c, at, json_number_value(at->json) > 0, "a number above 0");
    return FORMULA_MAKE(c, FORM_TEST, true, TEST_MULTIPLE, placed(c, at, number_word(c, at->json)));
}

static const struct keyword {
    const char *name;
    value_type type; /* TYPE_COUNT for all. */
    keyword_reader *read;
    bool late; /* The properties that it mentions come after those that others declare. */
} keywords[] = {
    {"type", TYPE_COUNT, read_type, false},
    {"enum", TYPE_COUNT, read_enum, false},
    {"const", TYPE_COUNT, read_const, false},
    {"allOf", TYPE_COUNT, read_junction, false},
    {"anyOf", TYPE_COUNT, read_junction, false},
    {"oneOf", TYPE_COUNT, read_junction, false},
    {"not", TYPE_COUNT, read_not, true},
    {"if", TYPE_COUNT, read_if, true},
    {"$ref", TYPE_COUNT, read_reference, false},
    {"$dynamicRef", TYPE_COUNT, refuse_dynamic, false},
    {"$recursiveRef", TYPE_COUNT, refuse_dynamic, false},
    {"minimum", TYPE_NUMBER, read_bound, false},
    {"maximum", TYPE_NUMBER, read_bound, false},
    {"exclusiveMinimum", TYPE_NUMBER, read_exclusive_bound, false},
    {"exclusiveMaximum", TYPE_NUMBER, read_exclusive_bound, false},
    {"multipleOf", TYPE_NUMBER, read_multiple, false},
    {"minLength", TYPE_STRING, read_size, false},
    {"maxLength", TYPE_STRING, read_size, false},
    {"pattern", TYPE_STRING, read_pattern, false},
    {"format", TYPE_STRING, read_format, false},
    {"items", TYPE_ARRAY, read_items, false},
    {"prefixItems", TYPE_ARRAY, read_items, false},
    {"additionalItems", TYPE_ARRAY, read_additional_items, false},
    {"unevaluatedItems", TYPE_ARRAY, read_unevaluated_items, false},
    {"contains", TYPE_ARRAY, read_contains, false},
    {"uniqueItems", TYPE_ARRAY, read_unique, false},
    {"minItems", TYPE_ARRAY, read_size, false},
    {"maxItems", TYPE_ARRAY, read_size, false},
    {"properties", TYPE_OBJECT, read_properties, false},
    {"patternProperties", TYPE_OBJECT, read_pattern_properties, false},
    {"additionalProperties", TYPE_OBJECT, read_additional_properties, false},
    {"unevaluatedProperties", TYPE_OBJECT, read_unevaluated_properties, false},
    {"propertyNames", TYPE_OBJECT, read_property_names, false},
    {"required", TYPE_OBJECT, read_required, false},
    {"dependencies", TYPE_OBJECT, read_dependencies, true},
    {"dependentRequired", TYPE_OBJECT, read_dependencies, true},
    {"dependentSchemas", TYPE_OBJECT, read_dependencies, true},
    {"minProperties", TYPE_OBJECT, read_size, false},
    {"maxProperties", TYPE_OBJECT, read_size, false},
};

formula schema_read(compiler *c, const place *at)
{
    if (json_is_boolean(at->json))
        return json_is_true(at->json);
    if (!json_is_object(at->json))
        run_fail(c->run, "%s is not a schema; make it an object, true or false", place_path(c, at));
    const place *reference = place_member(c, at, "$ref");
    if (reference && c->draft <= 7) /* There it overrides what is beside it. */
        return read_reference(c, reference);

    run_enter(c->run);
    id_list parts[2] = {0};
    place_list members = keyword_members(c, at);
    for (size_t i = 0; i < members.count; i++) {
        for (const struct keyword *k = keywords; k < keywords + LS_COUNT(keywords); k++) {
            if (k->name[0] != members.at[i]->key[0] || strcmp(k->name, members.at[i]->key) != 0)
                continue;
            formula f = k->read(c, members.at[i]);
            RUN_PUSH(c->run, &parts[k->late],
                     k->type == TYPE_COUNT ? f : formula_when(c, k->type, f));
        }
    }
    run_leave(c->run);
    return formula_and(c, formula_join(c, FORM_ALL, parts[0]), formula_join(c, FORM_ALL, parts[1]));
}
