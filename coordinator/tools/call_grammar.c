#include "coordinator/tools/call_grammar.h"

#include <string.h>

#define LITERAL(text) ls_spec_text(LS_GRAMMAR_LITERAL, text)

/* Whether the schema lists its parameters, and says nothing about others. */
static bool is_plain_list(const json_t *schema)
{
    static const char *const plain[] = {"type",        "properties", "required", "title",
                                        "description", "$schema",    "$defs",    "definitions"};
    size_t known = 0;
    for (size_t i = 0; i < LS_COUNT(plain); i++)
        known += json_object_get(schema, plain[i]) != NULL;
    const json_t *properties = json_object_get(schema, "properties");
    const json_t *required = json_object_get(schema, "required");
    for (size_t i = 0; i < json_array_size(required); i++) {
        if (!json_object_get(properties, json_string_value(json_array_get(required, i))))
            return false;
    }
    return properties && known == json_object_size(schema);
}

ls_grammar_spec ls_spec_arguments(ls_specs *specs, const ls_toolset *set, const json_t *tool)
{
    json_t *schema = json_object_get(ls_tool_function(tool), "parameters");
    if (!ls_tool_is_enforced(set, tool))
        return ls_spec_json(specs, NULL);
    if (json_object_size(schema) == 0)
        return LITERAL("{}");
    schema = ls_specs_keep(specs, json_copy(schema));
    json_object_set_new(schema, "type", json_string("object"));
    /* The schema would allow an argument that the model invents, but the function would not. */
    if (is_plain_list(schema))
        json_object_set_new(schema, "additionalProperties", json_false());
    return ls_spec_json(specs, schema);
}

/* All of a call but its head. */
static ls_grammar_spec any_call(ls_specs *specs, const ls_toolset *set, const json_t *tools)
{
    ls_buffer each = {0};
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        const char *name = json_string_value(json_object_get(ls_tool_function(tool), "name"));
        if (!json_object_get(set->functions, name))
            continue;
        ls_grammar_spec arguments = ls_spec_arguments(specs, set, tool);
        ls_grammar_spec call = LS_SPEC_SEQUENCE(specs, ls_spec_text(LS_GRAMMAR_TEXT, name),
                                                LITERAL(set->style->middle), arguments);
        ls_buffer_append(&each, &call, sizeof call);
    }
    ls_grammar_spec any = ls_spec_group(specs, LS_GRAMMAR_ONE_OF, (ls_grammar_spec *)each.data,
                                        each.size / sizeof any);
    ls_buffer_free(&each);
    return LS_SPEC_SEQUENCE(specs, any, LITERAL(set->style->tail));
}

static ls_grammar_spec calls_after(ls_specs *specs, const ls_toolset *set, const json_t *tools,
                                   const char *first)
{
    const ls_tool_style *style = set->style;
    ls_grammar_spec call = any_call(specs, set, tools), more = LITERAL("");
    if (style->between && !set->single) {
        more = LS_SPEC_SEQUENCE(specs, LITERAL(style->between), LITERAL(style->head), call);
        more = ls_spec_repeat(specs, more, 0, -1);
    }
    return LS_SPEC_SEQUENCE(specs, LITERAL(first), LITERAL(style->head), call, more,
                            LITERAL(style->last));
}

/* A list of calls, after its marker. Some tokenizers' models put a space between the two. */
static ls_grammar_spec list_of_calls(ls_specs *specs, const ls_toolset *set, const json_t *tools)
{
    const char *rest = set->style->first + strlen(set->style->open);
    return LS_SPEC_SEQUENCE(specs, ls_spec_text(LS_GRAMMAR_REGEX, " ?"),
                            calls_after(specs, set, tools, rest));
}

ls_grammar_spec ls_spec_calls(ls_specs *specs, const ls_toolset *set, const json_t *tools)
{
    const ls_tool_style *style = set->style;
    if (*style->first)
        return LS_SPEC_SEQUENCE(specs, LITERAL(style->open), list_of_calls(specs, set, tools));
    ls_grammar_spec calls = calls_after(specs, set, tools, "");
    if (!style->bare || !style->open)
        return calls;
    ls_grammar_spec marker = ls_spec_repeat(specs, LITERAL(style->open), 0, 1);
    return LS_SPEC_SEQUENCE(specs, marker, calls);
}

/* For a marker <ab, whose first character does not come again: [^<]*(<([^<a][^<]*|a(...)?)?)* */
static ls_grammar_spec text_without(ls_specs *specs, const char *marker)
{
    ls_buffer pattern = {0};
    int first = (unsigned char)marker[0];
    ls_buffer_append_format(&pattern, "[^\\x%02x]*(\\x%02x", first, first);
    for (const char *next = marker + 1; *next; next++) {
        ls_buffer_append_format(&pattern, "([^\\x%02x\\x%02x][^\\x%02x]*", first, *next, first);
        if (next[1])
            ls_buffer_append_format(&pattern, "|\\x%02x", *next);
    }
    for (const char *next = marker + 1; *next; next++)
        ls_buffer_append_text(&pattern, ")?");
    ls_buffer_append_text(&pattern, ")*");
    const json_t *kept = ls_specs_keep(specs, json_string(pattern.data));
    ls_buffer_free(&pattern);
    return ls_spec_text(LS_GRAMMAR_REGEX, json_string_value(kept));
}

ls_grammar_spec ls_spec_text_and_calls(ls_specs *specs, const ls_toolset *set, const json_t *tools)
{
    const ls_tool_style *style = set->style;
    if (style->bare) {
        ls_grammar_spec calls = ls_spec_calls(specs, set, tools);
        return LS_SPEC_ONE_OF(specs, calls,
                              ls_spec_text(LS_GRAMMAR_REGEX, "\\s*([^{\\s][\\s\\S]*)?"));
    }
    size_t marker = strlen(style->open);
    ls_grammar_spec until = ls_spec_text(LS_GRAMMAR_UNTIL, style->open), marked;
    if (*style->first) {
        marked = list_of_calls(specs, set, tools);
    } else {
        marked = any_call(specs, set, tools);
        marked = LS_SPEC_SEQUENCE(specs, LITERAL(style->head + marker), marked);
    }
    marked = ls_spec_repeat(specs, LS_SPEC_SEQUENCE(specs, until, marked), 0, -1);
    return LS_SPEC_SEQUENCE(specs, marked, text_without(specs, style->open));
}
