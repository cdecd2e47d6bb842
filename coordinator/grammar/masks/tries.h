/* coordinator/grammar/masks/tries.h: a vocabulary, arranged for masks. It never changes. */
#pragma once
#include "coordinator/text/tokenizer.h"
#include "coordinator/text/unicode/unicode.h"

enum {
    TRIES_SLICES = 33,
    TRIES_NAME_SIZE = 5,
    TRIES_TOKEN_MAX = 1024, /* Bytes. A longer token is never allowed. */
};

/* In depth-first order. A token with the bytes of another has a node of its own beside it. */
typedef struct trie_node {
    int32_t token; /* Or -1. */
    int32_t next;  /* The first node that is not below this one. */
    uint16_t depth;
    uint8_t byte;
    uint8_t longest; /* The most characters of any token from here down, up to 255. */
} trie_node;

typedef struct token_trie {
    trie_node *nodes;
    int32_t count;
} token_trie;

typedef struct token_tries {
    const ls_tokenizer *tokenizer;
    size_t words;          /* Of a mask. */
    int32_t longest;       /* The most bytes of any token. */
    token_trie plain;      /* Tokens of plain characters only. */
    token_trie other;      /* The rest, and the names of added tokens. */
    uint32_t *slices;      /* Masks of the plain tokens of up to 0, 1, ... characters, then all. */
    ls_tokens added;       /* Special or not. */
    ls_tokens item_enders; /* Those with a quote and then a comma. */
    ls_tokens item_judges; /* Of those, the ones that may go on to close or escape in a string. */
} token_tries;

void tries_build(token_tries *self, const ls_tokenizer *tokenizer);
void tries_free(token_tries *self);

/* What the token adds to a text; empty if it is never text. */
ls_slice tries_text(const token_tries *self, int32_t id);

/* The bytes by which a term asks for an added token itself. No text holds them. */
ls_slice tries_name(int32_t id, char name[TRIES_NAME_SIZE]);
