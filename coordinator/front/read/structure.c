#include "coordinator/front/read/structure.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "coordinator/tools/call_grammar.h"

/* What the answer's text must be. */
typedef struct format {
    const char *param; /* The field that asks for it; NULL if none does. */
    ls_grammar_spec spec;
} format;

static bool has_type(const json_t *response_format, const char *name)
{
    const json_t *type = json_object_get(response_format, "type");
    return json_string_length(type) == strlen(name) && strcmp(json_string_value(type), name) == 0;
}

static bool asks_format(const ls_body_fields *fields)
{
    const ls_field_values *given = &fields->given;
    /* Front ends send an empty grammar for none. */
    return given->json || given->regex || given->choice || json_string_length(given->grammar) > 0 ||
           fields->json_object ||
           (given->response_format && !has_type(given->response_format, "text"));
}

bool ls_structure_is_asked(const ls_request *request)
{
    const ls_toolset *tools = &request->tools;
    return asks_format(&request->fields) || tools->choice > LS_TOOLS_AUTO || tools->strict;
}

static ls_status choose(format *self, const char *param, ls_grammar_spec spec, ls_refusal *refusal)
{
    if (self->param)
        return ls_refuse_value(refusal, param, "%s asks for a second format, after %s; keep one",
                               param, self->param);
    *self = (format){param, spec};
    return LS_OK;
}

static ls_grammar_spec text_of(ls_grammar_kind kind, const json_t *text)
{
    return (ls_grammar_spec){
        .kind = kind, .text = json_string_value(text), .size = json_string_length(text)};
}

static ls_status choose_schema(format *self, ls_specs *specs, const char *param,
                               const json_t *schema, ls_refusal *refusal)
{
    json_error_t fault;
    if (json_is_string(schema)) {
        schema =
            ls_specs_keep(specs, json_loadb(json_string_value(schema), json_string_length(schema),
                                            JSON_DECODE_ANY | JSON_ALLOW_NUL, &fault));
        if (!schema)
            return ls_refuse_value(refusal, param,
                                   "the schema in %s is not JSON, at byte %d; correct it", param,
                                   fault.position);
    }
    if (!json_is_object(schema) && !json_is_boolean(schema))
        return ls_refuse_value(refusal, param,
                               "the schema in %s must be an object, or a string with one", param);
    return choose(self, param, ls_spec_json(specs, schema), refusal);
}

static ls_status choose_among(format *self, ls_specs *specs, const char *param,
                              const json_t *choices, ls_refusal *refusal)
{
    size_t count = json_array_size(choices);
    ls_grammar_spec *parts = LS_NEW(ls_grammar_spec, count);
    bool valid = count > 0;
    for (size_t i = 0; i < count; i++) {
        valid &= json_is_string(json_array_get(choices, i));
        parts[i] = text_of(LS_GRAMMAR_TEXT, json_array_get(choices, i));
    }
    ls_grammar_spec any = ls_spec_group(specs, LS_GRAMMAR_ONE_OF, parts, count);
    free(parts);
    if (!valid)
        return ls_refuse_value(refusal, param, "the choices in %s must be one or more strings",
                               param);
    return choose(self, param, any, refusal);
}

static ls_status read_response_format(format *self, ls_specs *specs, const json_t *given,
                                      ls_refusal *refusal)
{
    const char *param = "response_format";
    if (!given || has_type(given, "text"))
        return LS_OK;
    const json_t *holder = has_type(given, "json_object")   ? given
                           : has_type(given, "json_schema") ? json_object_get(given, "json_schema")
                                                            : NULL;
    if (!json_is_object(holder))
        return ls_refuse_value(refusal, param,
                               "response_format must have the type text or json_object, or be "
                               "{\"type\": \"json_schema\", \"json_schema\": {\"schema\": ...}}");
    const json_t *schema = json_object_get(holder, "schema");
    if (schema && !json_is_null(schema))
        return choose_schema(self, specs, param, schema, refusal);
    if (json_object_get(holder, "properties") ||
        (holder != given && json_object_get(holder, "type")))
        return ls_refuse_value(refusal, param,
                               "response_format has its schema's keywords where they would have no "
                               "effect; move them under \"schema\"");
    if (self->param && self->spec.kind <= LS_GRAMMAR_JSON_OBJECT) /* JSON is asked for already. */
        return LS_OK;
    return choose(self, param, ls_spec_json(specs, NULL), refusal);
}

/* The field of the body that holds this value. */
static const char *spelling(const json_t *body, const json_t *value, const char *old)
{
    return json_object_get(body, old) == value         ? old
           : json_object_get(body, "grammar") == value ? "grammar"
                                                       : "structured_outputs";
}

static ls_status read_format(format *self, ls_specs *specs, const json_t *body,
                             const ls_body_fields *fields, ls_refusal *refusal)
{
    const ls_field_values *given = &fields->given;
    if (given->json)
        LS_TRY(choose_schema(self, specs, spelling(body, given->json, "guided_json"), given->json,
                             refusal));
    if (given->regex)
        LS_TRY(choose(self, spelling(body, given->regex, "guided_regex"),
                      text_of(LS_GRAMMAR_REGEX, given->regex), refusal));
    if (given->choice)
        LS_TRY(choose_among(self, specs, spelling(body, given->choice, "guided_choice"),
                            given->choice, refusal));
    if (json_string_length(given->grammar) > 0)
        LS_TRY(choose(self, spelling(body, given->grammar, "guided_grammar"),
                      text_of(LS_GRAMMAR_RULES, given->grammar), refusal));
    if (fields->json_object)
        LS_TRY(choose(self, "structured_outputs", ls_spec_json(specs, NULL), refusal));
    return read_response_format(self, specs, given->response_format, refusal);
}

static ls_grammar_spec with_tools(ls_specs *specs, const format *text, ls_toolset *set,
                                  const json_t *tools)
{
    if (set->choice == LS_TOOLS_NONE)
        return text->spec;
    if (set->choice == LS_TOOLS_AUTO && !text->param)
        return ls_spec_text_and_calls(specs, set, tools);
    set->at_start = true;
    ls_grammar_spec calls = ls_spec_calls(specs, set, tools);
    return set->choice == LS_TOOLS_AUTO ? LS_SPEC_ONE_OF(specs, calls, text->spec) : calls;
}

static ls_grammar_spec after_reasoning(ls_specs *specs, const ls_reasoning_style *style,
                                       ls_thought start, ls_grammar_spec answer)
{
    if (start == LS_THOUGHT_PAST)
        return answer;
    ls_grammar_spec thought = LS_SPEC_SEQUENCE(specs, ls_spec_text(LS_GRAMMAR_UNTIL, style->close),
                                               ls_spec_text(LS_GRAMMAR_REGEX, "\\n{0,2}"));
    if (start == LS_THOUGHT_AHEAD) {
        thought = LS_SPEC_SEQUENCE(specs, ls_spec_text(LS_GRAMMAR_LITERAL, style->open), thought);
        thought = ls_spec_repeat(specs, thought, 0, 1);
    }
    return LS_SPEC_SEQUENCE(specs, thought, answer);
}

static bool compiles(const ls_served *served, ls_grammar_spec spec, ls_error *err)
{
    ls_grammar *grammar;
    ls_status status = ls_grammar_compile(served->grammars, &spec, &grammar, err);
    ls_grammar_release(&grammar);
    return status == LS_OK;
}

/* The whole has failed, as refusal->error says. Names the part that fails alone, if one does. */
static ls_status blame(const ls_served *served, ls_specs *specs, const json_t *body,
                       const ls_request *request, const format *text, ls_refusal *refusal)
{
    const ls_toolset *set = &request->tools;
    const json_t *tools = json_object_get(body, "tools");
    const json_t *whitespace = request->fields.given.whitespace_pattern;
    const char *param = text->param ? text->param : "tools";
    ls_error fault;
    if (whitespace && !compiles(served, ls_spec_json(specs, NULL), &fault))
        return ls_refuse_value(refusal, spelling(body, whitespace, "guided_whitespace_pattern"),
                               "the white space pattern cannot be enforced: %s", fault.message);
    for (size_t i = 0; set->choice != LS_TOOLS_NONE && i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        const char *name = json_string_value(json_object_get(ls_tool_function(tool), "name"));
        if (json_object_get(set->functions, name) &&
            !compiles(served, ls_spec_arguments(specs, set, tool), &fault))
            return ls_refuse_value(refusal, "tools",
                                   "the parameters of %s, in tools, cannot be enforced: %s", name,
                                   fault.message);
    }
    return ls_refuse_value(refusal, param, "%s cannot be enforced: %s", param,
                           refusal->error.message);
}

static ls_status compile(const ls_served *served, ls_specs *specs, const json_t *body,
                         ls_request *request, ls_refusal *refusal)
{
    format text = {0};
    LS_TRY(read_format(&text, specs, body, &request->fields, refusal));
    const char *param = text.param ? text.param : "tool_choice";
    LS_TRY(ls_require_tokenizer(served, param, refusal));
    ls_grammar_spec spec =
        with_tools(specs, &text, &request->tools, json_object_get(body, "tools"));
    spec = after_reasoning(specs, served->reasoning, request->prompts[0].thought, spec);
    if (ls_grammar_compile(served->grammars, &spec, &request->grammar, &refusal->error) != LS_OK)
        return blame(served, specs, body, request, &text, refusal);
    request->grammar_param = param;
    return LS_OK;
}

ls_status ls_structure_compile(const ls_served *served, const json_t *body, ls_request *request,
                               ls_refusal *refusal)
{
    const ls_body_fields *fields = &request->fields;
    ls_specs specs = {.whitespace = json_string_value(fields->given.whitespace_pattern)};
    if (!specs.whitespace && fields->disable_any_whitespace)
        specs.whitespace = "";
    ls_status status = compile(served, &specs, body, request, refusal);
    ls_specs_free(&specs);
    return status;
}
