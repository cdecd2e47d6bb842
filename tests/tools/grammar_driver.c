/* grammar_driver TOKENIZER: answers each line of JSON on standard input with one line, for
 * tests/support/grammar.py and benchmarks/grammar.py.
 *   {"compile": SPEC}                 {"micros"}
 *   {"follow": TEXT}                  {"matches", "bytes", "micros": [for each mask]}
 *   {"write": SEED, "limit", "check"} {"text", "finished", "checked"}
 * or with {"error": MESSAGE}. A SPEC has ls_grammar_spec's fields, with the kind's name as "kind".
 * It aborts if a mask disagrees with what the matcher accepts. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/memory.h"
#include "coordinator/grammar/grammar.h"

typedef struct driver {
    ls_tokenizer *tokenizer;
    ls_grammars *grammars;
    ls_grammar *grammar;
    int32_t end; /* One past the vocabulary. */
    uint32_t *mask;
    size_t words;
    ls_tokens bytes, closers; /* Tokens of one byte, and those of them that close something. */
    ls_error err;
} driver;

static double micros(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static ls_grammar_spec read_spec(const json_t *from)
{
    static const char *const kinds[] = {"schema", "object", "regex",    "rules",  "literal",
                                        "text",   "until",  "sequence", "one_of", "repeat"};
    const json_t *parts = json_object_get(from, "parts"), *text = json_object_get(from, "text");
    ls_grammar_spec *read = LS_NEW(ls_grammar_spec, json_array_size(parts));
    ls_grammar_spec spec = {.text = json_string_value(text),
                            .size = json_string_length(text),
                            .schema = json_object_get(from, "schema"),
                            .parts = read,
                            .count = json_array_size(parts),
                            .min = json_integer_value(json_object_get(from, "min")),
                            .max = json_integer_value(json_object_get(from, "max")),
                            .whitespace = json_string_value(json_object_get(from, "whitespace"))};
    while (strcmp(kinds[spec.kind], json_string_value(json_object_get(from, "kind"))) != 0)
        spec.kind++;
    for (size_t i = 0; i < spec.count; i++)
        read[i] = read_spec(json_array_get(parts, i));
    return spec;
}

static void free_spec(const ls_grammar_spec *spec)
{
    for (size_t i = 0; i < spec->count; i++)
        free_spec(&spec->parts[i]);
    free((void *)spec->parts);
}

static json_t *compile(driver *self, const json_t *from)
{
    ls_grammar_spec spec = read_spec(from);
    ls_grammar_release(&self->grammar);
    double start = micros();
    ls_status status = ls_grammar_compile(self->grammars, &spec, &self->grammar, &self->err);
    double taken = micros() - start;
    free_spec(&spec);
    return status == LS_OK ? json_pack("{sf}", "micros", taken) : NULL;
}

static bool is_allowed(const driver *self, int32_t token)
{
    return self->mask[token / 32] >> token % 32 & 1;
}

static json_t *follow(driver *self, ls_matcher *matcher, const json_t *text)
{
    ls_tokens tokens = {0};
    ls_status status =
        ls_tokenizer_encode(self->tokenizer, json_string_value(text), json_string_length(text),
                            false, SIZE_MAX, &tokens, &self->err);
    json_t *times = json_array();
    size_t at = 0, bytes = 0;
    for (; at <= tokens.count && status == LS_OK; at++) {
        int32_t token = at < tokens.count ? tokens.ids[at] : self->end;
        double start = micros();
        status = ls_matcher_fill(matcher, self->mask, self->words, &self->err);
        bool accepted = ls_matcher_accept(matcher, token);
        json_array_append_new(times, json_real(micros() - start));
        assert(status != LS_OK || accepted == is_allowed(self, token));
        if (!accepted)
            break;
        bytes += strlen(ls_tokenizer_bytes(self->tokenizer, token, NULL));
    }
    free(tokens.ids);
    json_t *answer =
        json_pack("{sb si so}", "matches", at > tokens.count, "bytes", (int)bytes, "micros", times);
    if (status == LS_OK)
        return answer;
    json_decref(answer);
    return NULL;
}

/* -1 if none of them is allowed. */
static int32_t pick_among(const driver *self, ls_tokens tokens)
{
    int32_t picked = -1;
    for (size_t i = 0, seen = 0; i < tokens.count; i++)
        if (is_allowed(self, tokens.ids[i]) && lrand48() % ++seen == 0)
            picked = tokens.ids[i];
    return picked;
}

/* Tries any token at first, and is ever keener to close what is open. */
static int32_t pick(const driver *self, int step)
{
    int32_t token = -1;
    if (lrand48() % 100 < LS_MIN(20 + step / 2, 90))
        token = is_allowed(self, self->end) ? self->end : pick_among(self, self->closers);
    if (token < 0 && lrand48() % 3)
        token = pick_among(self, self->bytes);
    if (token >= 0)
        return token;
    size_t word = lrand48() % self->words;
    while (!self->mask[word])
        word = (word + 1) % self->words;
    do
        token = word * 32 + lrand48() % 32;
    while (!is_allowed(self, token));
    return token;
}

static void check_mask(const driver *self, ls_matcher *matcher)
{
    for (int32_t token = 0; token <= self->end; token++) {
        bool accepted = ls_matcher_accept(matcher, token);
        assert(accepted == is_allowed(self, token));
        ls_matcher_undo(matcher, accepted);
    }
}

static json_t *write_text(driver *self, ls_matcher *matcher, const json_t *request)
{
    srand48(json_integer_value(json_object_get(request, "write")));
    int limit = json_integer_value(json_object_get(request, "limit"));
    ls_buffer text = {0};
    ls_status status = LS_OK;
    int32_t token = -1, checked = 0;
    for (int step = 0; step < limit && token != self->end; step++) {
        if ((status = ls_matcher_fill(matcher, self->mask, self->words, &self->err)) != LS_OK)
            break;
        if (json_is_true(json_object_get(request, "check"))) {
            check_mask(self, matcher);
            checked++;
        }
        bool accepted = ls_matcher_accept(matcher, token = pick(self, step));
        assert(accepted);
        size_t size;
        const char *bytes = ls_tokenizer_bytes(self->tokenizer, token, &size);
        ls_buffer_append(&text, bytes, size);
    }
    /* The text is null if it stops inside a character. */
    json_t *answer =
        status != LS_OK
            ? NULL
            : json_pack("{so? sb si}", "text", json_stringn(ls_buffer_text(&text), text.size),
                        "finished", token == self->end, "checked", checked);
    ls_buffer_free(&text);
    return answer;
}

static json_t *serve(driver *self, const json_t *request)
{
    if (json_object_get(request, "compile"))
        return compile(self, json_object_get(request, "compile"));
    if (!self->grammar)
        return NULL;
    ls_matcher *matcher = ls_matcher_create(self->grammar, &self->end, 1);
    const json_t *text = json_object_get(request, "follow");
    json_t *answer = text ? follow(self, matcher, text) : write_text(self, matcher, request);
    ls_matcher_destroy(&matcher);
    return answer;
}

static void find_bytes(driver *self)
{
    self->bytes.ids = LS_NEW(int32_t, self->end);
    self->closers.ids = LS_NEW(int32_t, self->end);
    for (int32_t id = 0; id < self->end; id++) {
        size_t size;
        uint8_t byte = *ls_tokenizer_bytes(self->tokenizer, id, &size);
        if (size == 1 && byte < 0x80)
            self->bytes.ids[self->bytes.count++] = id;
        if (size == 1 && byte && strchr("\"]},", byte))
            self->closers.ids[self->closers.count++] = id;
    }
}

int main(int count, char **arguments)
{
    driver self = {0};
    if (count != 2 || ls_tokenizer_load(arguments[1], &self.tokenizer, &self.err) != LS_OK) {
        fprintf(stderr, "usage: grammar_driver TOKENIZER\n%s\n", self.err.message);
        return 2;
    }
    self.grammars = ls_grammars_create(self.tokenizer);
    self.end = ls_tokenizer_count(self.tokenizer);
    self.words = self.end / 32 + 1;
    self.mask = LS_NEW(uint32_t, self.words);
    find_bytes(&self);

    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        json_error_t problem;
        json_t *request = json_loads(line, JSON_ALLOW_NUL, &problem);
        json_t *answer =
            request ? serve(&self, request) : json_pack("{ss}", "unread", problem.text);
        if (!answer)
            answer = json_pack("{ss}", "error", self.err.message);
        json_dumpf(answer, stdout, JSON_COMPACT);
        putchar('\n');
        fflush(stdout);
        json_decref(answer);
        json_decref(request);
    }
    free(line);
    free(self.mask);
    free(self.bytes.ids);
    free(self.closers.ids);
    ls_grammar_release(&self.grammar);
    ls_grammars_destroy(&self.grammars);
    ls_tokenizer_destroy(&self.tokenizer);
    return 0;
}
