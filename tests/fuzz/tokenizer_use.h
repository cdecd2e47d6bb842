/* tests/fuzz/tokenizer_use.h: whatever loads as a tokenizer must also work. */
#pragma once
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "coordinator/text/load/load.h"

static inline void use_tokenizer(const ls_tokenizer *tokenizer)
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

/* `status` is that of reading its file. Takes over the tokenizer and the config. */
static inline void finish_and_use(ls_tokenizer *tokenizer, ls_status status, json_t *config)
{
    ls_error err;
    if (status == LS_OK && ls_tokenizer_read_config(tokenizer, config, NULL, &err) == LS_OK &&
        ls_tokenizer_finish(tokenizer, &err) == LS_OK)
        use_tokenizer(tokenizer);
    ls_tokenizer_destroy(&tokenizer);
    json_decref(config);
}
