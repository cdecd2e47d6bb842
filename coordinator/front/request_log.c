#include "coordinator/front/request_log.h"

#include <string.h>

#include "common/buffer.h"
#include "common/log.h"

/* Together they fit a line of the log. */
#define SETTINGS_BYTES_MAX 600
#define PROMPT_BYTES_MAX 1200

typedef struct excerpt {
    ls_buffer text;
    int characters_left;
} excerpt;

/* Stops between characters, and then fails, so that jansson writes no more. */
static int extend(const char *bytes, size_t size, void *context)
{
    excerpt *self = context;
    for (size_t i = 0; i < size; i++) {
        bool begins = (bytes[i] & 0xC0) != 0x80;
        if (begins && (self->characters_left-- <= 0 || self->text.size >= PROMPT_BYTES_MAX))
            return -1;
        ls_buffer_append(&self->text, bytes[i] ? bytes + i : " ", 1);
    }
    return 0;
}

/* Numbers and flags only: a text may be private, as a cache_salt is. */
static void append_settings(const json_t *body, ls_buffer *out)
{
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)body, name, value)
    {
        if (out->size > SETTINGS_BYTES_MAX || json_is_null(value) || strcmp(name, "prompt") == 0 ||
            strcmp(name, "messages") == 0)
            continue;
        ls_buffer_append_format(out, " %.64s=", name);
        if (json_is_integer(value))
            ls_buffer_append_format(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
        else if (json_is_real(value))
            ls_buffer_append_format(out, "%g", json_real_value(value));
        else
            ls_buffer_append_text(out, json_is_true(value)    ? "true"
                                       : json_is_false(value) ? "false"
                                                              : "...");
    }
}

void ls_request_log(ls_request_logging logging, const json_t *body)
{
    if (!logging.enabled)
        return;
    const json_t *messages = json_object_get(body, "messages");
    const json_t *prompt = messages ? messages : json_object_get(body, "prompt");
    excerpt start = {.characters_left = logging.prompt_length};
    int cut = json_is_string(prompt)
                  ? extend(json_string_value(prompt), json_string_length(prompt), &start)
                  : json_dump_callback(prompt, extend, &start, JSON_COMPACT | JSON_ENCODE_ANY);
    ls_buffer settings = {0};
    append_settings(body, &settings);
    ls_log(LS_LOG_INFO, "request: %s%s; prompt: %s%s", messages ? "chat" : "completion",
           ls_buffer_text(&settings), ls_buffer_text(&start.text), cut ? "..." : "");
    ls_buffer_free(&settings);
    ls_buffer_free(&start.text);
}
