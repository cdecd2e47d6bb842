/* Any bytes as a schema, or else as a regex and as rules. Then a walk through the grammar: every
 * mask must agree with the matcher, there must be no dead end, and JSON must parse. */
#include <assert.h>

#include "common/random.h"
#include "coordinator/grammar/grammar.h"
#include "tests/unit/grammar/vocabulary.h"

static ls_tokenizer *tokenizer;

/* False if a limit was passed. */
static bool check_mask(ls_matcher *matcher, uint32_t *mask)
{
    ls_error err;
    if (ls_matcher_fill(matcher, mask, MASK_WORDS, &err) != LS_OK) {
        assert(strstr(err.message, "limit"));
        return false;
    }
    for (int32_t token = 0; token < TOKEN_COUNT; token++) {
        bool accepted = ls_matcher_accept(matcher, token);
        if (accepted != mask_has(mask, token)) {
            assert(accepted && ls_matcher_fill(matcher, mask, MASK_WORDS, &err) != LS_OK);
            return false;
        }
        ls_matcher_undo(matcher, accepted);
    }
    return true;
}

static void walk(ls_grammar *grammar, bool is_json, uint64_t seed)
{
    static const int32_t closers[] = {TOKEN_END, '"', '}', ']'};
    ls_matcher *matcher = ls_matcher_create(grammar, closers, 1);
    ls_buffer text = {0};
    uint32_t mask[MASK_WORDS];
    int32_t token = 0;
    for (int step = 0; step < 24 && token != TOKEN_END && check_mask(matcher, mask); step++) {
        uint64_t bits = ls_random(seed, step);
        token = closers[bits % LS_COUNT(closers)];
        if (!mask_has(mask, token))
            token = (bits >> 8) % TOKEN_COUNT;
        while (!mask_has(mask, token))
            token = (token + 1) % TOKEN_COUNT;
        ls_matcher_accept(matcher, token);
        size_t size;
        const char *bytes = ls_tokenizer_bytes(tokenizer, token, &size);
        ls_buffer_append(&text, bytes, token == TOKEN_END ? 0 : size);
    }
    assert(token != TOKEN_END || ls_utf8_valid_size(ls_slice_of(&text)) == text.size);
    if (token == TOKEN_END && is_json) {
        json_error_t fault;
        json_t *value =
            json_loadb(text.data, text.size,
                       JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &fault);
        assert(value || json_error_code(&fault) == json_error_null_byte_in_key);
        json_decref(value);
    }
    ls_buffer_free(&text);
    ls_matcher_destroy(&matcher);
}

static void try_spec(ls_grammars *grammars, ls_grammar_spec spec, uint64_t seed)
{
    ls_error err;
    ls_grammar *grammar;
    if (ls_grammar_compile(grammars, &spec, &grammar, &err) == LS_OK)
        walk(grammar, spec.schema, seed);
    else
        assert(strchr(err.message, ';'));
    ls_grammar_release(&grammar);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!tokenizer)
        tokenizer = small_tokenizer();
    ls_grammars *grammars = ls_grammars_create(tokenizer);
    const char *text = (const char *)data;
    json_t *schema = json_loadb(text, size, JSON_ALLOW_NUL, NULL);
    if (schema) {
        try_spec(grammars, (ls_grammar_spec){LS_GRAMMAR_JSON_SCHEMA, .schema = schema}, size);
    } else {
        try_spec(grammars, (ls_grammar_spec){LS_GRAMMAR_REGEX, .text = text, .size = size}, size);
        try_spec(grammars, (ls_grammar_spec){LS_GRAMMAR_RULES, .text = text, .size = size}, size);
    }
    json_decref(schema);
    ls_grammars_destroy(&grammars);
    return 0;
}
