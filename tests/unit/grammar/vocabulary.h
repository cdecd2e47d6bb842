/* tests/unit/grammar/vocabulary.h: a small tokenizer whose tokens straddle the parts of JSON. */
#pragma once
#include <string.h>

#include "tests/unit/text/json_tokenizer.h"

/* A byte's token has the byte as its id. */
enum {
    TOKEN_AB = 256,
    TOKEN_END = 268,
    TOKEN_MARK,
    TOKEN_COUNT,
    MASK_WORDS = TOKEN_COUNT / 32 + 1,
};

static inline ls_tokenizer *small_tokenizer(void)
{
    static const char *const words[TOKEN_END - TOKEN_AB] = {
        "ab", "aaaa", "\",", "\",\"", "\",\"a\"", "\":", "\"}", "{\"", "]}", "10", "é", "a\xC3"};
    ls_buffer file = {0}, piece = {0};
    ls_buffer_append_text(&file, "{\"decoder\": {\"type\": \"ByteLevel\"}, \"added_tokens\": ["
                                 "{\"id\": 268, \"content\": \"<end>\", \"special\": true},"
                                 "{\"id\": 269, \"content\": \"<mark>\", \"special\": true}],"
                                 "\"model\": {\"type\": \"BPE\", \"merges\": [], \"vocab\": {");
    for (int id = 0; id < TOKEN_END; id++) {
        char byte = id;
        const char *word = id < TOKEN_AB ? &byte : words[id - TOKEN_AB];
        ls_buffer_truncate(&piece, 0);
        ls_byte_level_spell((ls_slice){word, id < TOKEN_AB ? 1 : strlen(word)}, &piece);
        ls_buffer_append_text(&file, id ? ",\"" : "\"");
        for (const char *at = piece.data; *at; at++)
            ls_buffer_append_format(&file, "%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
        ls_buffer_append_format(&file, "\": %d", id);
    }
    ls_buffer_append_text(&file, "}}}");
    ls_buffer_free(&piece);
    return json_tokenizer(&file);
}

static inline bool mask_has(const uint32_t *mask, int32_t token)
{
    return mask[token / 32] >> token % 32 & 1;
}
