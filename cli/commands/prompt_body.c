#include "cli/commands/prompt_body.h"

static ls_status check_text(const char *option, const char *text, ls_error *err)
{
    json_t *string = json_string(text ? text : "");
    if (!string)
        return ls_fail(err, LS_ERR_OPTION, "--%s is not valid UTF-8; convert it with iconv",
                       option);
    json_decref(string);
    return LS_OK;
}

static json_t *messages_of(const ls_options *options)
{
    json_t *messages = json_array();
    if (options->system)
        json_array_append_new(messages,
                              json_pack("{ssss}", "role", "system", "content", options->system));
    json_array_append_new(messages,
                          json_pack("{ssss}", "role", "user", "content", options->prompt));
    return messages;
}

static void add_settings(json_t *body, const ls_options *options)
{
    json_t *stops = json_array();
    for (int i = 0; i < options->stops.count; i++)
        json_array_append_new(stops, json_string(options->stops.items[i]));

    const struct {
        const char *option, *field;
        json_t *value;
    } settings[] = {
        {"max-tokens", "max_tokens", json_integer(options->max_tokens)},
        {"temperature", "temperature", json_real(options->temperature)},
        {"top-p", "top_p", json_real(options->top_p)},
        {"top-k", "top_k", json_integer(options->top_k)},
        {"min-p", "min_p", json_real(options->min_p)},
        {"repetition-penalty", "repetition_penalty", json_real(options->repetition_penalty)},
        {"presence-penalty", "presence_penalty", json_real(options->presence_penalty)},
        {"frequency-penalty", "frequency_penalty", json_real(options->frequency_penalty)},
        {"seed", "seed", json_integer(options->seed)},
        {"stop", "stop", stops},
        {"adapter", "model", json_string(options->adapter)},
        {"ignore-eos", "ignore_eos", json_boolean(options->ignore_eos)},
    };
    for (size_t i = 0; i < LS_COUNT(settings); i++) {
        if (ls_options_given(options, settings[i].option))
            json_object_set(body, settings[i].field, settings[i].value);
        json_decref(settings[i].value);
    }
}

ls_status ls_prompt_body(const ls_options *options, json_t **out, ls_error *err)
{
    *out = NULL;
    if (options->system && !options->chat)
        return ls_fail(err, LS_ERR_OPTION, "--system is a message of a chat; add --chat");
    LS_TRY(check_text("prompt", options->prompt, err));
    LS_TRY(check_text("system", options->system, err));
    LS_TRY(check_text("adapter", options->adapter, err));
    for (int i = 0; i < options->stops.count; i++)
        LS_TRY(check_text("stop", options->stops.items[i], err));

    *out = options->chat ? json_pack("{so}", "messages", messages_of(options))
                         : json_pack("{ss}", "prompt", options->prompt);
    add_settings(*out, options);
    return LS_OK;
}

const json_t *ls_prompt_answer(const json_t *body)
{
    const json_t *choice = json_array_get(json_object_get(body, "choices"), 0);
    const json_t *message = json_object_get(choice, "delta");
    message = message ? message : json_object_get(choice, "message");
    const json_t *text =
        message ? json_object_get(message, "content") : json_object_get(choice, "text");
    return json_is_string(text) ? text : NULL;
}
