/* Any bytes as a text to encode, and as ids to stream through a stop string. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "coordinator/text/detokenizer.h"
#include "coordinator/text/stop.h"
#include "tests/unit/text/json_tokenizer.h"

/* A tokenizer.json up to the entries for single bytes, whose ids start at FIRST_BYTE_ID. */
enum {
    FIRST_BYTE_ID = 8
};
#define MODEL                                                                                      \
    "'model': {'type': 'BPE', 'byte_fallback': true, 'merges': ['e e', 'ee e', 'ee ee', '_ e'],"   \
    "          'vocab': {'ee': 0, 'eee': 1, 'eeee': 2, '_e': 3"
static const struct recipe {
    const char *start;
    bool byte_level, lossless;
} recipes[] = {
    {"{'pre_tokenizer': {'type': 'ByteLevel', 'add_prefix_space': false},"
     " 'decoder': {'type': 'ByteLevel'}, " MODEL,
     true, true},
    {"{'pre_tokenizer': {'type': 'Punctuation', 'behavior': 'MergedWithNext'},"
     " 'decoder': {'type': 'ByteFallback'}, " MODEL ", 'e': 4, '_': 5",
     false, true},
    {"{'added_tokens': [{'content': '<a', 'lstrip': true, 'special': true},"
     "   {'content': 'b>', 'rstrip': true}, {'content': 'of', 'single_word': true},"
     "   {'content': '  ', 'lstrip': true, 'rstrip': true}],"
     " 'normalizer': {'type': 'NFKC'},"
     " 'pre_tokenizer': {'type': 'Metaspace', 'replacement': '_', 'prepend_scheme': 'first'},"
     " 'decoder': {'type': 'Sequence', 'decoders': [{'type': 'Metaspace', 'replacement': '_'},"
     "   {'type': 'ByteFallback'}, {'type': 'Fuse'},"
     "   {'type': 'Strip', 'content': ' ', 'start': 2, 'stop': 0}]}, " MODEL
     ", 'e': 4, '_': 5, 'x': 6, 'y': 7",
     false, false},
};

static ls_tokenizer *build(const struct recipe *recipe)
{
    ls_buffer file = {0};
    for (const char *at = recipe->start; *at; at++)
        ls_buffer_append(&file, *at == '\'' ? "\"" : at, 1);
    for (int byte = 0; byte < 256; byte++) {
        ls_buffer_append_text(&file, ", \"");
        if (!recipe->byte_level)
            ls_buffer_append_format(&file, "<0x%02X>", byte);
        else if (byte == '"' || byte == '\\')
            ls_buffer_append_format(&file, "\\%c", byte);
        else
            ls_byte_level_spell((ls_slice){&(char){byte}, 1}, &file);
        ls_buffer_append_format(&file, "\": %d", FIRST_BYTE_ID + byte);
    }
    ls_buffer_append_text(&file, "}}}");
    return json_tokenizer(&file);
}

static void check_encoding(const ls_tokenizer *tokenizer, bool lossless, ls_slice text)
{
    ls_error err;
    ls_tokens tokens = {0};
    ls_status status =
        ls_tokenizer_encode(tokenizer, text.data, text.size, false, SIZE_MAX, &tokens, &err);
    assert((status == LS_OK) == (ls_utf8_valid_size(text) == text.size));
    if (status == LS_OK && tokens.count > 0) {
        ls_buffer out = {0};
        size_t count = tokens.count;
        ls_tokenizer_decode(tokenizer, tokens.ids, count, false, &out);
        assert(!lossless || (out.size == text.size && memcmp(out.data, text.data, out.size) == 0));
        ls_buffer_free(&out);
        status = ls_tokenizer_encode(tokenizer, text.data, text.size, false, count, &tokens, &err);
        assert(status == LS_OK);
        status =
            ls_tokenizer_encode(tokenizer, text.data, text.size, false, count - 1, &tokens, &err);
        assert(status == LS_ERR_INPUT);
    }
    free(tokens.ids);
}

/* What a stream shows is the whole text up to the first stop string. */
static void check_stream(const ls_tokenizer *tokenizer, const uint8_t *data, size_t count)
{
    static const char stop_text[] = "é\né";
    int32_t *ids = LS_NEW(int32_t, count);
    for (size_t i = 0; i < count; i++)
        ids[i] = data[i] >= 0xF6 ? data[i] - 0xF6 : FIRST_BYTE_ID + data[i];
    ls_buffer whole = {0}, chunk = {0}, shown = {0};
    ls_tokenizer_decode(tokenizer, ids, count, true, &whole);

    ls_detokenizer *stream = ls_detokenizer_create(tokenizer, NULL, 0, true);
    ls_stop *stop = ls_stop_create((const char *[]){stop_text}, 1, false);
    for (size_t i = 0, stopped = false; i <= count && !stopped; i++) {
        ls_buffer_truncate(&chunk, 0);
        if (i < count)
            ls_detokenizer_push(stream, ids[i], &chunk);
        else
            ls_detokenizer_flush(stream, &chunk);
        size_t before = shown.size;
        stopped = ls_stop_push(stop, chunk.data, chunk.size, true, &shown) >= 0;
        ls_slice added = ls_slice_part(ls_slice_of(&shown), before, shown.size);
        assert(ls_utf8_valid_size(added) == added.size);
    }
    ls_stop_flush(stop, &shown);

    const char *text = ls_buffer_text(&whole);
    const char *match = memmem(text, whole.size, stop_text, strlen(stop_text));
    assert(shown.size == (match ? (size_t)(match - text) : whole.size));
    assert(memcmp(shown.data, text, shown.size) == 0);

    ls_stop_destroy(&stop);
    ls_detokenizer_destroy(&stream);
    ls_buffer_free(&whole);
    ls_buffer_free(&chunk);
    ls_buffer_free(&shown);
    free(ids);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static ls_tokenizer *tokenizers[LS_COUNT(recipes)];
    for (size_t i = 0; i < LS_COUNT(recipes); i++) {
        if (!tokenizers[i])
            tokenizers[i] = build(&recipes[i]);
        check_encoding(tokenizers[i], recipes[i].lossless, (ls_slice){(const char *)data, size});
        check_stream(tokenizers[i], data, size);
    }
    return 0;
}
