/* KoboldAI's routes, as Aphrodite serves them. A generation is always streamed from the
 * coordinator, so that its text so far can be asked for. Its notes are "genkey", "ignored" and
 * "texts": for each choice, the pieces of its text. */
#include <string.h>

#include "common/log.h"
#include "transport/http/private.h"
#include "transport/http/routes/kobold_fields.h"
#include "transport/http/routes/routes.h"

#define WARNINGS_MAX 64

static ls_status stream_chunk(ls_call *call, json_t *chunk);

static void add_ignored_header(ls_call *call, const json_t *ignored)
{
    ls_buffer names = {0};
    for (size_t i = 0; i < json_array_size(ignored); i++)
        ls_buffer_append_format(&names, "%s%s", i ? ", " : "",
                                json_string_value(json_array_get(ignored, i)));
    if (names.size > 0)
        ls_call_add_header(call, "Lockstep-Ignored", names.data);
    ls_buffer_free(&names);
}

static ls_status read_generation(ls_call *call, json_t **body)
{
    json_t *ignored = json_array(), *texts = json_array(), *completion;
    json_object_set_new(call->notes, "ignored", ignored);
    json_object_set_new(call->notes, "texts", texts);
    LS_TRY(ls_kobold_translate(*body, call->gateway->options.kobold_max_length, &completion,
                               ignored, &call->refusal));
    add_ignored_header(call, ignored);
    if (json_is_string(json_object_get(*body, "genkey")))
        json_object_set(call->notes, "genkey", json_object_get(*body, "genkey"));
    json_decref(*body);
    *body = completion;

    int choices = LS_MAX((int)json_number_value(json_object_get(completion, "n")), 1);
    if (choices > 1 && call->route->chunk == stream_chunk)
        return ls_refuse(&call->refusal, LS_ERROR_INVALID, "invalid_value", "n",
                         "a stream has room for one text; leave n out, or use /api/v1/generate");
    for (int i = 0; i < choices; i++)
        json_array_append_new(texts, json_array());
    return LS_OK;
}

/* Once for each name. */
static void warn_of_ignored(ls_call *call)
{
    json_t *ignored = json_object_get(call->notes, "ignored"), *logged = call->gateway->logged;
    for (size_t i = 0; i < json_array_size(ignored); i++) {
        const char *name = json_string_value(json_array_get(ignored, i));
        if (json_object_get(logged, name) || json_object_size(logged) >= WARNINGS_MAX)
            continue;
        json_object_set_new(logged, name, json_true());
        ls_log(LS_LOG_WARNING, "a KoboldAI client has set %s, which has no effect here", name);
    }
    json_array_clear(ignored);
}

static json_t *text_of(const json_t *chunk)
{
    return json_object_get(json_array_get(json_object_get(chunk, "choices"), 0), "text");
}

static ls_status keep_chunk(ls_call *call, json_t *chunk)
{
    warn_of_ignored(call);
    const json_t *choice = json_array_get(json_object_get(chunk, "choices"), 0);
    json_int_t index = json_integer_value(json_object_get(choice, "index"));
    json_array_append(json_array_get(json_object_get(call->notes, "texts"), index), text_of(chunk));
    return LS_OK;
}

static ls_status stream_chunk(ls_call *call, json_t *chunk)
{
    LS_TRY(keep_chunk(call, chunk));
    ls_buffer_append_text(&call->out, "event: message\ndata: ");
    ls_call_write(call, json_pack("{s:O}", "token", text_of(chunk)));
    ls_buffer_append_text(&call->out, "\n\n");
    ls_call_stream(call, false);
    return LS_OK;
}

/* Without a generation, there is one empty text. */
static void write_results(ls_call *call, const ls_call *generation)
{
    const json_t *texts = generation ? json_object_get(generation->notes, "texts") : NULL;
    json_t *results = json_array();
    for (size_t choice = 0; choice < LS_MAX(json_array_size(texts), 1); choice++) {
        ls_buffer text = {0};
        const json_t *pieces = json_array_get(texts, choice);
        for (size_t i = 0; i < json_array_size(pieces); i++) {
            const json_t *piece = json_array_get(pieces, i);
            ls_buffer_append(&text, json_string_value(piece), json_string_length(piece));
        }
        json_array_append_new(results,
                              json_pack("{s:s%}", "text", ls_buffer_text(&text), text.size));
        ls_buffer_free(&text);
    }
    ls_call_write(call, json_pack("{s:o}", "results", results));
}

static ls_status show_results(ls_call *call, json_t *usage)
{
    (void)usage;
    write_results(call, call);
    return LS_OK;
}

/* The coordinator names a field as a completion has it, which the client has never seen. */
static void rename_culprit(json_t *error)
{
    const char *ours = json_string_value(json_object_get(error, "param"));
    const char *theirs = ours ? ls_kobold_name(ours) : NULL;
    if (!ours || strcmp(ours, theirs) == 0)
        return;
    const char *message = json_string_value(json_object_get(error, "message"));
    json_object_set_new(error, "message",
                        json_sprintf("%s (%s is this route's %s)", message, ours, theirs));
    json_object_set_new(error, "param", json_string(theirs));
}

/* The running generation that has this body's genkey, and was started with this call's API key. */
static ls_call *find_generation(const ls_call *call, const json_t *body)
{
    const ls_gateway *gateway = call->gateway;
    const json_t *genkey = json_object_get(body, "genkey");
    for (int descriptor = 0; descriptor < gateway->link_capacity; descriptor++) {
        ls_call *other = gateway->links[descriptor].call;
        if (other && other->forwarded &&
            json_equal(json_object_get(other->notes, "genkey"), genkey) &&
            strcmp(other->key ? other->key : "", call->key ? call->key : "") == 0)
            return other;
    }
    return NULL;
}

static ls_status check_generation(ls_call *call, json_t **body)
{
    write_results(call, find_generation(call, *body));
    return LS_OK;
}

/* The generation ends well, with the text that it has. */
static ls_status abort_generation(ls_call *call, json_t **body)
{
    ls_call *generation = find_generation(call, *body);
    if (generation && generation->route->chunk == stream_chunk) {
        ls_call_stream(generation, true);
    } else if (generation) {
        write_results(generation, generation);
        ls_call_answer(generation);
    }
    ls_call_write(call, json_pack("{s:b}", "success", generation != NULL));
    return LS_OK;
}

static const json_t *model_field(const json_t *models, const char *name)
{
    return json_object_get(json_array_get(json_object_get(models, "data"), 0), name);
}

static ls_status show_model(ls_call *call, json_t *models)
{
    LS_TRY(ls_route_check_loaded(call, models));
    const char *name = json_string_value(model_field(models, "id"));
    ls_call_write(call, json_pack("{s:s+}", "result", "lockstep/", name));
    return LS_OK;
}

static ls_status show_context(ls_call *call, json_t *models)
{
    LS_TRY(ls_route_check_loaded(call, models));
    ls_call_write(call, json_pack("{s:O}", "value", model_field(models, "max_model_len")));
    return LS_OK;
}

static ls_status show_length(ls_call *call, json_t **body)
{
    (void)body;
    ls_call_write(call, json_pack("{s:i}", "value", call->gateway->options.kobold_max_length));
    return LS_OK;
}

static ls_status set_soft_prompt(ls_call *call, json_t **body)
{
    if (json_string_length(json_object_get(*body, "value")) > 0)
        return ls_refuse(&call->refusal, LS_ERROR_INVALID, "unsupported_parameter", "value",
                         "soft prompts are not supported; give \"\"");
    ls_call_write(call, json_object());
    return LS_OK;
}

#define CONSTANT(text) .request = ls_route_constant, .constant = #text

// clang-format off
const ls_route ls_kobold_routes[] = {
    {"POST", "/api/v1/generate", "completion", read_generation, show_results, keep_chunk,
     rename_culprit, .large = true},
    {"POST", "/api/extra/generate/stream", "completion", read_generation, NULL, stream_chunk,
     rename_culprit, .large = true},
    {"GET", "/api/extra/generate/check", .request = check_generation},
    {"POST", "/api/extra/generate/check", .request = check_generation},
    {"POST", "/api/extra/abort", .request = abort_generation},
    {"POST", "/api/extra/tokencount", "tokenize", .reply = ls_route_count_tokens, .large = true},
    {"GET", "/api/v1/model", "models", .reply = show_model},
    {"GET", "/api/v1/config/max_length", .request = show_length},
    {"GET", "/api/v1/config/max_context_length", "models", .reply = show_context},
    {"GET", "/api/extra/true_max_context_length", "models", .reply = show_context},
    {"PUT", "/api/v1/config/soft_prompt", .request = set_soft_prompt},
    {"GET", "/api/v1/config/soft_prompt", CONSTANT({"value":""})},
    {"GET", "/api/v1/config/soft_prompts_list", CONSTANT({"values":[]})},
    {"GET", "/api/extra/preloadstory", CONSTANT({})},
    /* Clients choose which features to use by these versions. */
    {"GET", "/api/v1/info/version", CONSTANT({"result":"1.2.4"})},
    {"GET", "/api/extra/version", .request = ls_route_constant,
     .constant = "{\"result\":\"KoboldCpp\",\"version\":\"1.63\"}"},
    {0},
};
// clang-format on
