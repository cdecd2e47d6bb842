/* coordinator/text/tokenizer.h: text to ids and back, exactly as the `tokenizers` library does it.
 * A loaded tokenizer never changes, so any number of threads may share it. */
#pragma once
#include "common/buffer.h"
#include "common/status.h"

typedef struct ls_tokenizer ls_tokenizer;

/* Growing ids. {0} is empty; the owner frees ids with free(). */
typedef struct ls_tokens {
    int32_t *ids;
    size_t count, capacity;
} ls_tokens;

/* A special token that the configuration names, as "bos_token" or "eos_token". */
typedef struct ls_named_token {
    const char *name, *text;
    int32_t id;
} ls_named_token;

/* Reads a GGUF file's tokenizer; or a folder's tokenizer.json, else its tokenizer.model, and the
 * settings beside it. A component that is not supported is refused by name.
 * The caller owns *out, which is NULL on failure. */
ls_status ls_tokenizer_load(const char *path, ls_tokenizer **out, ls_error *err);

/* Frees and clears *self, which may already be NULL. */
void ls_tokenizer_destroy(ls_tokenizer **self);

/* Appends the ids of the text, which may hold NULs. add_special adds what the model expects around
 * a text, such as BOS; leave it off for a rendered chat template, which writes its own.
 * LS_ERR_INPUT, with out as it was: the text is not UTF-8, or it makes more than tokens_max ids
 * (SIZE_MAX for no limit), which is found without encoding all of a long text. */
ls_status ls_tokenizer_encode(const ls_tokenizer *self, const char *text, size_t size,
                              bool add_special, size_t tokens_max, ls_tokens *out, ls_error *err);

/* Appends the text of the ids, always as valid UTF-8. An id without a token adds nothing. */
void ls_tokenizer_decode(const ls_tokenizer *self, const int32_t *ids, size_t count,
                         bool skip_special, ls_buffer *out);

/* One more than the highest id with a token. A model's embedding may have more rows. */
int32_t ls_tokenizer_count(const ls_tokenizer *self);

/* The token as the vocabulary spells it ("Ġthe", "▁the", "<0xE2>"): valid UTF-8 with a NUL after
 * it, borrowed. "" for an id without a token. size may be NULL. */
const char *ls_tokenizer_piece(const ls_tokenizer *self, int32_t id, size_t *size);

/* The bytes that the token adds in the middle of a text (" the", "\xE2"), which may be part of a
 * character. Borrowed, with a NUL after them. "" for an id without a token. size may be NULL. */
const char *ls_tokenizer_bytes(const ls_tokenizer *self, int32_t id, size_t *size);

/* The id of a piece or an added token, or -1. */
int32_t ls_tokenizer_find(const ls_tokenizer *self, const char *piece, size_t size);

/* Whether decoding with skip_special drops it. */
bool ls_tokenizer_is_special(const ls_tokenizer *self, int32_t id);

/* Whether encoding finds it whole in a text, before any splitting. Every special token is. */
bool ls_tokenizer_is_added(const ls_tokenizer *self, int32_t id);

/* Every named token, borrowed: the variables that transformers gives a chat template. */
const ls_named_token *ls_tokenizer_named_tokens(const ls_tokenizer *self, size_t *count);

/* The id of the token with this name, or -1. */
int32_t ls_tokenizer_named_id(const ls_tokenizer *self, const char *name);
