/* coordinator/grammar/grammar.h: structured output. A spec compiles into a grammar, which any
 * number of sequences and threads share; a matcher follows one sequence through it and says which
 * tokens may come next. No clock, socket or device. docs/structured-output.md has the limits. */
#pragma once
#include <jansson.h>

#include "common/status.h"
#include "coordinator/text/tokenizer.h"

typedef struct ls_grammars ls_grammars; /* The compiler for one tokenizer, and its cache. */
typedef struct ls_grammar ls_grammar;
typedef struct ls_matcher ls_matcher;

typedef enum ls_grammar_kind {
    LS_GRAMMAR_JSON_SCHEMA, /* schema: an object or a boolean. */
    LS_GRAMMAR_JSON_OBJECT, /* Any JSON object. */
    LS_GRAMMAR_REGEX,       /* text: a pattern that the whole output matches. */
    LS_GRAMMAR_RULES,       /* text: GBNF or Lark, told apart by its first rule. */
    /* text: itself. An added token that it spells, as "<tool_call>", is written as that token. */
    LS_GRAMMAR_LITERAL,
    LS_GRAMMAR_TEXT, /* text: itself, never as a special token. A client's choice is one. */
    /* text: a marker, as "</think>". Any text up to and including the first marker. A marker that
     * is a special token is written as that token. */
    LS_GRAMMAR_UNTIL,
    LS_GRAMMAR_SEQUENCE, /* parts: each in turn. */
    LS_GRAMMAR_ONE_OF,   /* parts: any one. */
    LS_GRAMMAR_REPEAT,   /* parts: all in turn, from min to max times; a max of -1 is no limit. */
} ls_grammar_kind;

/* A tree, borrowed during the compilation. Fields that the kind does not name stay zero. */
typedef struct ls_grammar_spec {
    ls_grammar_kind kind;
    const char *text; /* UTF-8, which may hold NULs. */
    size_t size;
    const json_t *schema;
    const struct ls_grammar_spec *parts;
    size_t count;
    int32_t min, max;
    /* For the JSON kinds, optional: a regex for the space between JSON's tokens. "" allows none. */
    const char *whitespace;
} ls_grammar_spec;

/* Cheap: the first compilation indexes the vocabulary. Borrows the tokenizer, which must outlive
 * every grammar and matcher. */
ls_grammars *ls_grammars_create(const ls_tokenizer *tokenizer);

/* Frees and clears *self, which may already be NULL. Grammars still held stay valid. */
void ls_grammars_destroy(ls_grammars **self);

/* From any thread; may take a while, so not from the engine's. An equal spec comes from the cache.
 * The caller holds one reference to *out, which is NULL on failure.
 * LS_ERR_INPUT: the spec is malformed, matches nothing, passes a limit, or has a keyword that
 * cannot be enforced. The message does not name the request's field. */
ls_status ls_grammar_compile(ls_grammars *self, const ls_grammar_spec *spec, ls_grammar **out,
                             ls_error *err);

/* Both from any thread, and both take NULL. Releasing clears *self. */
ls_grammar *ls_grammar_retain(ls_grammar *self);
void ls_grammar_release(ls_grammar **self);

/* At the start of the output. Holds its own reference to the grammar, and copies the ids of the
 * tokens that end the sequence: those are allowed exactly when the text is complete, and never as
 * text. Cheap. One thread at a time may use a matcher. */
ls_matcher *ls_matcher_create(ls_grammar *grammar, const int32_t *end_ids, size_t end_count);

/* Frees and clears *self, which may already be NULL. */
void ls_matcher_destroy(ls_matcher **self);

/* Writes all the words: bit t % 32 of word t / 32 is set if token t may come next. Ids without a
 * token are clear. Some bit is set, unless the text is complete and there are no end tokens.
 * LS_ERR_INPUT: the grammar is too ambiguous to follow within the limits, or the vocabulary cannot
 * spell what must come next. The mask then holds the end tokens; fail the request. */
ls_status ls_matcher_fill(ls_matcher *self, uint32_t *mask, size_t words, ls_error *err);

/* Moves past the token. False, with nothing changed, if it is not allowed. After an end token only
 * end tokens are allowed. */
bool ls_matcher_accept(ls_matcher *self, int32_t token);

/* Takes back the last `count` accepted tokens, at most LS_MATCHER_UNDO_MAX: for drafts. */
enum {
    LS_MATCHER_UNDO_MAX = 64
};
void ls_matcher_undo(ls_matcher *self, size_t count);

/* Whether the text so far is a whole match. It may still be able to go on. */
bool ls_matcher_is_complete(const ls_matcher *self);
