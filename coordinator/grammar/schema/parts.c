/* The keywords about the members of objects and the items of arrays. */
#include <string.h>

#include "coordinator/grammar/schema/keywords.h"

static formula every(compiler *c, selector how, int32_t which, formula claim)
{
    return formula_count(c, (counting){FORM_MOST, how, which, claim, 0});
}

static formula has(compiler *c, word name)
{
    return formula_count(c, (counting){FORM_SOME, SELECT_NAME, name, FORMULA_TRUE, 1});
}

static word name_of(compiler *c, const place *at)
{
    return word_of(c, (ls_slice){at->key, strlen(at->key)});
}

/* Strings that the member's name matches, as a pattern. */
static formula pattern_of(compiler *c, const place *at)
{
    word pattern = keyword_word(c, at, (ls_slice){at->key, strlen(at->key)});
    return FORMULA_MAKE(c, FORM_TEST, true, TEST_PATTERN, pattern);
}

formula read_properties(compiler *c, const place *at)
{
    place_list members = keyword_members(c, at);
    id_list parts = {0};
    for (size_t i = 0; i < members.count; i++) {
        word name = name_of(c, members.at[i]);
        RUN_PUSH(c->run, &parts, every(c, SELECT_NAME, name, schema_read(c, members.at[i])));
    }
    return formula_join(c, FORM_ALL, parts);
}

formula read_pattern_properties(compiler *c, const place *at)
{
    place_list members = keyword_members(c, at);
    id_list parts = {0};
    for (size_t i = 0; i < members.count; i++) {
        formula keys = pattern_of(c, members.at[i]);
        RUN_PUSH(c->run, &parts, every(c, SELECT_KEYS, keys, schema_read(c, members.at[i])));
    }
    return formula_join(c, FORM_ALL, parts);
}

/* The names that a schema's properties and patternProperties cover. */
static formula declared_keys(compiler *c, const place *schema)
{
    const place *named = place_member(c, schema, "properties");
    const place *patterned = place_member(c, schema, "patternProperties");
    place_list members = named ? keyword_members(c, named) : (place_list){0};
    id_list names = {0}, parts = {0};
    for (size_t i = 0; i < members.count; i++)
        RUN_PUSH(c->run, &names, name_of(c, members.at[i]));
    RUN_PUSH(c->run, &parts, formula_among(c, names));
    members = patterned ? keyword_members(c, patterned) : (place_list){0};
    for (size_t i = 0; i < members.count; i++)
        RUN_PUSH(c->run, &parts, pattern_of(c, members.at[i]));
    return formula_join(c, FORM_ANY, parts);
}

formula read_additional_properties(compiler *c, const place *at)
{
    formula keys = formula_not(c, declared_keys(c, at->parent));
    return every(c, SELECT_KEYS, keys, schema_read(c, at));
}

/* Lists the schema and those that always apply with it. Fails where that depends on the value. */
static void list_applied(compiler *c, const place *keyword, const place *schema, place_list *out)
{
    static const char *const conditional[] = {"anyOf", "oneOf", "if", "dependentSchemas",
                                              "contains"};
    run_enter(c->run);
    for (size_t i = 0; i < LS_COUNT(conditional); i++)
        if (json_object_get(schema->json, conditional[i]))
            place_fail(c, keyword,
                       run_format(c->run,
                                  "it cannot be enforced together with %s; close each choice "
                                  "with additionalProperties or items instead",
                                  conditional[i]));
    RUN_PUSH(c->run, out, schema);
    const place *reference = place_member(c, schema, "$ref");
    const place *all = place_member(c, schema, "allOf");
    if (reference) {
        int32_t target = place_resolve(c, reference);
        list_applied(c, keyword, c->targets.at[target], out);
    }
    for (size_t i = 0; all && i < json_array_size(all->json); i++)
        list_applied(c, keyword, place_item(c, all, i), out);
    run_leave(c->run);
}

formula read_unevaluated_properties(compiler *c, const place *at)
{
    formula claim = schema_read(c, at), keys = FORMULA_FALSE;
    place_list applied = {0};
    if (claim != FORMULA_TRUE)
        list_applied(c, at, at->parent, &applied);
    for (size_t i = 0; i < applied.count; i++) {
        const json_t *schema = applied.at[i]->json;
        if (json_object_get(schema, "additionalProperties") ||
            (i > 0 && json_object_get(schema, at->key)))
            return FORMULA_TRUE;
        keys = formula_or(c, keys, declared_keys(c, applied.at[i]));
    }
    return every(c, SELECT_KEYS, formula_not(c, keys), claim);
}

formula read_property_names(compiler *c, const place *at)
{
    return every(c, SELECT_KEYS, formula_not(c, schema_read(c, at)), FORMULA_FALSE);
}

formula read_required(compiler *c, const place *at)
{
    const char *form = "a list of names, beside properties";
    keyword_expect(c, at, json_is_array(at->json), form);
    id_list parts = {0};
    for (size_t i = 0; i < json_array_size(at->json); i++) {
        const json_t *name = json_array_get(at->json, i);
        keyword_expect(c, at, json_is_string(name), form);
        RUN_PUSH(c->run, &parts, has(c, word_of(c, json_slice(name))));
    }
    return formula_join(c, FORM_ALL, parts);
}

formula read_dependencies(compiler *c, const place *at)
{
    place_list members = keyword_members(c, at);
    id_list parts = {0};
    for (size_t i = 0; i < members.count; i++) {
        const place *one = members.at[i];
        formula then = json_is_array(one->json) ? read_required(c, one) : schema_read(c, one);
        RUN_PUSH(c->run, &parts, formula_or(c, formula_not(c, has(c, name_of(c, one))), then));
    }
    return formula_join(c, FORM_ALL, parts);
}

/* How many items a schema gives a schema each. */
static int32_t count_positional(const json_t *schema)
{
    return LS_MAX(json_array_size(json_object_get(schema, "prefixItems")),
                  json_array_size(json_object_get(schema, "items")));
}

formula read_items(compiler *c, const place *at)
{
    keyword_expect(c, at, at->key[0] == 'i' || json_is_array(at->json), "a list of schemas");
    if (!json_is_array(at->json)) /* Older drafts have no prefixItems. */
        return every(c, SELECT_FROM, c->draft == 2020 ? count_positional(at->parent->json) : 0,
                     schema_read(c, at));
    id_list parts = {0};
    for (size_t i = 0; i < json_array_size(at->json); i++)
        RUN_PUSH(c->run, &parts, every(c, SELECT_INDEX, i, schema_read(c, place_item(c, at, i))));
    return formula_join(c, FORM_ALL, parts);
}

formula read_additional_items(compiler *c, const place *at)
{
    const json_t *items = json_object_get(at->parent->json, "items");
    return json_is_array(items) ? every(c, SELECT_FROM, json_array_size(items), schema_read(c, at))
                                : FORMULA_TRUE;
}

formula read_unevaluated_items(compiler *c, const place *at)
{
    formula claim = schema_read(c, at);
    place_list applied = {0};
    if (claim != FORMULA_TRUE)
        list_applied(c, at, at->parent, &applied);
    int32_t from = 0;
    for (size_t i = 0; i < applied.count; i++) {
        const json_t *schema = applied.at[i]->json, *items = json_object_get(schema, "items");
        if ((json_is_array(items) ? json_object_get(schema, "additionalItems") : items) ||
            (i > 0 && json_object_get(schema, at->key)))
            return FORMULA_TRUE;
        from = LS_MAX(from, count_positional(schema));
    }
    return every(c, SELECT_FROM, from, claim);
}

formula read_contains(compiler *c, const place *at)
{
    const place *min = place_member(c, at->parent, "minContains");
    const place *max = place_member(c, at->parent, "maxContains");
    counting n = {FORM_SOME, SELECT_FROM, 0, schema_read(c, at), min ? keyword_count(c, min) : 1};
    formula enough = formula_count(c, n);
    if (!max)
        return enough;
    n.count = keyword_count(c, max) + 1;
    return formula_and(c, enough, formula_not(c, formula_count(c, n)));
}

formula read_unique(compiler *c, const place *at)
{
    keyword_expect(c, at, json_is_boolean(at->json), "true or false");
    if (json_is_false(at->json))
        return FORMULA_TRUE;
    const char *path = place_path(c, at->parent);
    return FORMULA_MAKE(c, FORM_UNIQUE, word_of(c, (ls_slice){path, strlen(path)}));
}

formula read_equal_parts(compiler *c, const place *at)
{
    bool is_object = json_is_object(at->json);
    place_list members = is_object ? keyword_members(c, at) : (place_list){0};
    int32_t count = is_object ? members.count : json_array_size(at->json);
    id_list parts = {0}, names = {0};
    for (int32_t i = 0; i < count; i++) {
        formula claim = read_const(c, is_object ? members.at[i] : place_item(c, at, i));
        counting n = {FORM_SOME, SELECT_INDEX, i, FORMULA_TRUE, 1};
        if (is_object) {
            n = (counting){FORM_SOME, SELECT_NAME, name_of(c, members.at[i]), FORMULA_TRUE, 1};
            RUN_PUSH(c->run, &names, n.which);
        }
        RUN_PUSH(c->run, &parts, every(c, n.selector, n.which, claim));
        RUN_PUSH(c->run, &parts, formula_count(c, n));
    }
    formula others = formula_not(c, formula_among(c, names));
    RUN_PUSH(c->run, &parts,
             is_object ? every(c, SELECT_KEYS, others, FORMULA_FALSE)
                       : every(c, SELECT_FROM, count, FORMULA_FALSE));
    return formula_only(c, is_object ? TYPE_OBJECT : TYPE_ARRAY, formula_join(c, FORM_ALL, parts));
}
