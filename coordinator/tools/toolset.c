#include "coordinator/tools/toolset.h"

#include <string.h>

#include "common/json.h"

#define MEMBER_BYTES 128 /* About what a member of a JSON object takes beside its key. */

json_t *ls_tool_function(const json_t *tool)
{
    return ls_json_member(tool, "function");
}

bool ls_is_name_byte(int byte)
{
    return byte >= ' ' && !strchr("\"\\<>[]{}", byte);
}

/* NULL if the tool has none that a call could spell. */
static const char *name_of(const json_t *tool)
{
    const json_t *name = ls_json_member(ls_tool_function(tool), "name"),
                 *type = ls_json_member(tool, "type");
    const char *text = json_string_value(name);
    size_t size = json_string_length(name);
    bool valid =
        size > 0 && size <= LS_TOOL_NAME_BYTES_MAX && (!type || ls_json_is_text(type, "function"));
    for (size_t i = 0; valid && i < size; i++)
        valid = ls_is_name_byte((unsigned char)text[i]);
    return valid && text[0] != ' ' && text[size - 1] != ' ' ? text : NULL;
}

static json_t *string_parameters(ls_toolset *self, const json_t *parameters)
{
    json_t *strings = json_object(), *schema;
    const char *name;
    json_object_foreach(ls_json_member(parameters, "properties"), name, schema)
    {
        if (ls_json_is_text(ls_json_member(schema, "type"), "string")) {
            json_object_set_new(strings, name, json_true());
            self->weight += strlen(name) + MEMBER_BYTES;
        }
    }
    return strings;
}

static ls_status read_tools(ls_toolset *self, const json_t *tools, ls_refusal *refusal)
{
    if (!json_is_array(tools) || json_array_size(tools) > LS_TOOLS_MAX)
        return ls_refuse_value(refusal, "tools", "tools must be an array of at most %d functions",
                               LS_TOOLS_MAX);
    self->functions = json_object();
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i), *function = ls_tool_function(tool);
        const json_t *parameters = ls_json_member(function, "parameters");
        const char *name = name_of(tool);
        if (!name)
            return ls_refuse_value(
                refusal, "tools",
                "tools[%zu] must be {\"type\": \"function\", \"function\": {\"name\", "
                "...}}, with a name of up to %d bytes that has no quote or bracket",
                i, LS_TOOL_NAME_BYTES_MAX);
        if (parameters && !json_is_object(parameters))
            return ls_refuse_value(refusal, "tools",
                                   "the parameters of tools[%zu] must be a JSON schema", i);
        if (json_object_get(self->functions, name))
            return ls_refuse_value(refusal, "tools",
                                   "two tools are named %s; give each its own name", name);
        json_object_set_new(self->functions, name, string_parameters(self, parameters));
        self->weight += strlen(name) + 3 * MEMBER_BYTES;
        self->strict |= json_is_true(ls_json_member(function, "strict"));
    }
    return LS_OK;
}

/* Keeps the functions that the array names. */
static ls_status narrow(ls_toolset *self, const json_t *chosen, ls_refusal *refusal)
{
    json_t *all = self->functions;
    self->functions = json_object();
    ls_status status = LS_OK;
    for (size_t i = 0; status == LS_OK && i < json_array_size(chosen); i++) {
        const char *name = name_of(json_array_get(chosen, i));
        if (!name)
            status = ls_refuse_value(refusal, "tool_choice",
                                     "tool_choice must name a function as {\"type\": "
                                     "\"function\", \"function\": {\"name\": ...}}");
        else if (json_object_set(self->functions, name, json_object_get(all, name)) != 0)
            status = ls_refuse_value(
                refusal, "tool_choice",
                "tool_choice names %s, which is not among the tools; add it there", name);
    }
    json_decref(all);
    return status;
}

static ls_status read_choice(ls_toolset *self, const json_t *choice, ls_refusal *refusal)
{
    const json_t *allowed = ls_json_member(choice, "allowed_tools");
    const json_t *mode = allowed ? ls_json_member(allowed, "mode") : choice;
    if (!choice || ls_json_is_text(mode, "auto") || ls_json_is_text(mode, "required")) {
        self->choice = ls_json_is_text(mode, "required") ? LS_TOOLS_REQUIRED : LS_TOOLS_AUTO;
        self->strict |= allowed != NULL;
        return allowed ? narrow(self, ls_json_member(allowed, "tools"), refusal) : LS_OK;
    }
    if (!ls_tool_function(choice))
        return ls_refuse_value(
            refusal, "tool_choice",
            "tool_choice must be \"none\", \"auto\", \"required\", a function or "
            "allowed_tools");
    self->choice = LS_TOOLS_NAMED;
    json_t *one = json_pack("[O]", choice);
    ls_status status = narrow(self, one, refusal);
    json_decref(one);
    return status;
}

bool ls_tool_is_enforced(const ls_toolset *self, const json_t *tool)
{
    return json_object_get(self->functions, name_of(tool)) &&
           (self->choice > LS_TOOLS_AUTO ||
            json_is_true(ls_json_member(ls_tool_function(tool), "strict")));
}

/* Arguments of any other type would not be read as a call. */
static ls_status check_enforced(const ls_toolset *self, const json_t *tools, ls_refusal *refusal)
{
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        const json_t *type =
            ls_json_member(ls_json_member(ls_tool_function(tool), "parameters"), "type");
        if (type && !ls_json_is_text(type, "object") && ls_tool_is_enforced(self, tool))
            return ls_refuse_value(
                refusal, "tools",
                "the parameters of tools[%zu] must describe an object; give them the "
                "type \"object\"",
                i);
    }
    return LS_OK;
}

ls_status ls_toolset_read(const json_t *body, const ls_tool_style *style, bool allow_auto,
                          ls_toolset *out, ls_refusal *refusal)
{
    const json_t *tools = ls_json_member(body, "tools"),
                 *choice = ls_json_member(body, "tool_choice");
    if (ls_json_is_text(choice, "none") || (!tools && !choice))
        return LS_OK;
    if (tools)
        LS_TRY(read_tools(out, tools, refusal));
    LS_TRY(read_choice(out, choice, refusal));

    if (json_object_size(out->functions) == 0 && out->choice != LS_TOOLS_AUTO)
        return ls_refuse_value(refusal, "tool_choice",
                               "tool_choice asks for a call, but there are no tools to "
                               "call; add some, or leave it out");
    if (json_object_size(out->functions) == 0) {
        ls_toolset_free(out);
        return LS_OK;
    }
    if (out->choice == LS_TOOLS_AUTO && !(style && allow_auto))
        return ls_refuse(refusal, LS_ERROR_INVALID, "unsupported_parameter", "tool_choice",
                         "tool_choice \"auto\", the default with tools, %s, or give \"required\", "
                         "a function or \"none\"",
                         allow_auto ? "needs a style of calls, and the chat template shows none "
                                      "that is known; start the server with --tool-call-parser"
                                    : "is off; start the server with --enable-auto-tool-choice");
    out->style = style ? style : &ls_tool_style_plain;
    out->single =
        out->choice == LS_TOOLS_NAMED || json_is_false(ls_json_member(body, "parallel_tool_calls"));
    return check_enforced(out, tools, refusal);
}

void ls_toolset_free(ls_toolset *self)
{
    json_decref(self->functions);
    *self = (ls_toolset){0};
}
