/* The input is a template. It must be refused, or render to UTF-8. */
#include <stdlib.h>
#include <utf8proc.h>

#include "coordinator/jinja/render/render.h"
#include "coordinator/jinja/syntax/parser.h"
#include "coordinator/jinja/syntax/scopes.h"
#include "coordinator/jinja/values/json.h"

/* All but this much of each limit is used up beforehand, so that reaching one is quick. */
enum {
    STEPS_LEFT = 200000,
    MEMORY_LEFT = 2 << 20
};

static const char variables_text[] =
    "{\"s\": \"É a,ß\\n\\u03a3😀 <b>\", \"n\": -3, \"f\": 2.5, \"tools\": null, \"messages\": ["
    "{\"role\": \"user\", \"content\": \"Hi\"}, {\"role\": \"assistant\", \"content\": \"\","
    "\"tool_calls\": [{\"function\": {\"name\": \"f\", \"arguments\": {\"a\": [1, true]}}}]}]}";

static void require_utf8(jinja_text text)
{
    for (size_t at = 0; at < text.size;) {
        int32_t character;
        ptrdiff_t size =
            utf8proc_iterate((const uint8_t *)text.data + at, text.size - at, &character);
        if (size < 0)
            abort();
        at += size;
    }
}

static void compile_and_render(jinja_run *run, void *source)
{
    static json_t *variables;
    if (!variables)
        variables = json_loads(variables_text, 0, NULL);
    jinja_spend(run, LS_JINJA_STEPS_MAX - STEPS_LEFT);
    jinja_node *root = jinja_parse(run, *(jinja_text *)source);
    jinja_bind_names(run, root);
    require_utf8(jinja_render(run, root, jinja_from_json(run, variables)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    jinja_arena arena = {.total_size = LS_JINJA_MEMORY_MAX - MEMORY_LEFT};
    ls_error err;
    if (jinja_attempt(&arena, compile_and_render, &(jinja_text){(const char *)data, size}, &err) !=
        LS_OK)
        require_utf8(jinja_text_of(err.message));
    jinja_arena_free(&arena);
    return 0;
}
