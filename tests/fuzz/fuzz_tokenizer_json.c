/* A tokenizer.json, then after a form feed a tokenizer_config.json. Whatever loads must also work.
 */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/config/fields.h"
#include "common/memory.h"
#include "coordinator/text/load/load.h"

static void use(const ls_tokenizer *tokenizer)
{
    static const char text[] = "<s>ab  a's\n12 e\u0301\U0001FAE8 <t> ab";
    ls_error err;
    ls_tokens tokens = {0};
    ls_buffer out = {0};
    if (ls_tokenizer_encode(tokenizer, text, strlen(text), true, 1000, &tokens, &err) == LS_OK)
        ls_tokenizer_decode(tokenizer, tokens.ids, tokens.count, true, &out);
    for (size_t i = 0; i < tokens.count; i++)
        assert(tokens.ids[i] >= 0 && tokens.ids[i] < ls_tokenizer_count(tokenizer));
    const int32_t ids[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
    ls_tokenizer_decode(tokenizer, ids, LS_COUNT(ids), false, &out);
    assert(ls_utf8_valid_size(ls_slice_of(&out)) == out.size);
    ls_buffer_free(&out);
    free(tokens.ids);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *divider = memchr(data, '\f', size);
    ls_slice file = {(const char *)data, divider ? (size_t)(divider - data) : size};
    ls_error err;
    json_t *config = NULL;
    if (divider)
        ls_json_parse(file.data + file.size + 1, size - file.size - 1, "config", &config, &err);

    ls_tokenizer *tokenizer = LS_NEW(ls_tokenizer, 1);
    if (ls_tokenizer_read_json(tokenizer, file, &err) == LS_OK &&
        ls_tokenizer_read_config(tokenizer, config, NULL, &err) == LS_OK &&
        ls_tokenizer_finish(tokenizer, &err) == LS_OK)
        use(tokenizer);
    ls_tokenizer_destroy(&tokenizer);
    json_decref(config);
    return 0;
}
