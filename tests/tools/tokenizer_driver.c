/* Answers each line of JSON on standard input with one line, for tests/support/tokenizer.py:
 *   {"load": FOLDER}                              {"count", "named", "special", "seconds"}
 *   {"encode": TEXT, "add_special", "limit"}      {"ids", "seconds"}
 *   {"decode": IDS, "prompt", "skip_special"}     {"whole", "chunks"}
 * or with {"error": MESSAGE}. Text that is not UTF-8 comes back as null. */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "common/memory.h"
#include "coordinator/text/detokenizer.h"

static double cpu_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

static json_t *load(ls_tokenizer **tokenizer, const char *folder, ls_error *err)
{
    ls_tokenizer_destroy(tokenizer);
    double start = cpu_seconds();
    if (ls_tokenizer_load(folder, tokenizer, err) != LS_OK)
        return NULL;
    double seconds = cpu_seconds() - start;

    json_t *named = json_object(), *special = json_array();
    size_t count;
    const ls_named_token *tokens = ls_tokenizer_named_tokens(*tokenizer, &count);
    for (size_t i = 0; i < count; i++)
        json_object_set_new(named, tokens[i].name, json_pack("[si]", tokens[i].text, tokens[i].id));
    for (int32_t id = 0; id < ls_tokenizer_count(*tokenizer); id++)
        if (ls_tokenizer_is_special(*tokenizer, id))
            json_array_append_new(special, json_integer(id));
    return json_pack("{si so so sf}", "count", ls_tokenizer_count(*tokenizer), "named", named,
                     "special", special, "seconds", seconds);
}

static json_t *encode(const ls_tokenizer *tokenizer, const json_t *request, ls_error *err)
{
    const json_t *text = json_object_get(request, "encode");
    const json_t *limit = json_object_get(request, "limit");
    ls_tokens tokens = {0};
    double start = cpu_seconds();
    ls_status status = ls_tokenizer_encode(
        tokenizer, json_string_value(text), json_string_length(text),
        json_is_true(json_object_get(request, "add_special")),
        json_is_integer(limit) ? (size_t)json_integer_value(limit) : SIZE_MAX, &tokens, err);
    double seconds = cpu_seconds() - start;

    json_t *answer = NULL;
    if (status == LS_OK) {
        json_t *ids = json_array();
        for (size_t i = 0; i < tokens.count; i++)
            json_array_append_new(ids, json_integer(tokens.ids[i]));
        answer = json_pack("{so sf}", "ids", ids, "seconds", seconds);
    }
    free(tokens.ids);
    return answer;
}

static ls_tokens read_ids(const json_t *list)
{
    ls_tokens tokens = {.ids = LS_NEW(int32_t, json_array_size(list))};
    for (; tokens.count < json_array_size(list); tokens.count++)
        tokens.ids[tokens.count] = json_integer_value(json_array_get(list, tokens.count));
    return tokens;
}

static json_t *take_text(ls_buffer *text)
{
    json_t *string = json_stringn(ls_buffer_text(text), text->size);
    ls_buffer_free(text);
    return string ? string : json_null();
}

static json_t *decode(const ls_tokenizer *tokenizer, const json_t *request)
{
    ls_tokens tokens = read_ids(json_object_get(request, "decode"));
    ls_tokens prompt = read_ids(json_object_get(request, "prompt"));
    bool skip_special = json_is_true(json_object_get(request, "skip_special"));

    ls_buffer text = {0};
    json_t *chunks = json_array();
    ls_detokenizer *stream =
        ls_detokenizer_create(tokenizer, prompt.ids, prompt.count, skip_special);
    for (size_t i = 0; i < tokens.count; i++) {
        ls_detokenizer_push(stream, tokens.ids[i], &text);
        json_array_append_new(chunks, take_text(&text));
    }
    ls_detokenizer_flush(stream, &text);
    json_array_append_new(chunks, take_text(&text));
    ls_detokenizer_destroy(&stream);

    ls_tokenizer_decode(tokenizer, tokens.ids, tokens.count, skip_special, &text);
    free(tokens.ids);
    free(prompt.ids);
    return json_pack("{so so}", "whole", take_text(&text), "chunks", chunks);
}

int main(void)
{
    ls_tokenizer *tokenizer = NULL;
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        ls_error err = {.message = "no tokenizer is loaded"};
        json_t *request = json_loads(line, JSON_ALLOW_NUL, NULL), *answer = NULL;
        const char *folder = json_string_value(json_object_get(request, "load"));
        if (folder)
            answer = load(&tokenizer, folder, &err);
        else if (tokenizer && json_object_get(request, "encode"))
            answer = encode(tokenizer, request, &err);
        else if (tokenizer)
            answer = decode(tokenizer, request);
        if (!answer)
            answer = json_pack("{ss}", "error", err.message);
        json_dumpf(answer, stdout, JSON_COMPACT);
        putchar('\n');
        json_decref(answer);
        json_decref(request);
    }
    free(line);
    ls_tokenizer_destroy(&tokenizer);
    return 0;
}
