/* coordinator/text/stages/bpe.h: byte-pair encoding of one word. To build a model, start from {0},
 * fill in the vocabulary and the settings, then call ls_bpe_prepare. */
#pragma once
#include "coordinator/text/stages/vocabulary.h"
#include "coordinator/text/tokenizer.h"

enum {
    LS_MERGES_MAX = 1 << 22,
    LS_BPE_COMMON_CODES = 324, /* Covers the alphabet of byte-level vocabularies. */
};

typedef struct ls_bpe {
    ls_vocabulary vocabulary;
    char *unknown;      /* Owned. The piece for a character without one; NULL drops those. */
    bool fuse_unknown;  /* A run of such characters makes one token. */
    bool byte_fallback; /* Such a character becomes tokens like "<0xE2>" if it can. */
    bool ignore_merges; /* A word that is in the vocabulary is one token, whatever the merges. */

    /* The rest belongs to ls_bpe_prepare. */
    struct ls_bpe_merge *merges;
    size_t merge_slots;
    int32_t unknown_id, byte_ids[256], common_ids[LS_BPE_COMMON_CODES];
    uint32_t longest[256];       /* The size of the longest merge that starts with this byte. */
    uint8_t joins[256][256 / 8]; /* Whether any merge puts the second byte after the first. */
} ls_bpe;

/* merges holds the left and right piece of each merge, best first. ranks is NULL, or gives each
 * merge a rank from 1, so that some may be equally good. Neither is kept. */
ls_status ls_bpe_prepare(ls_bpe *self, const ls_strings *merges, const uint32_t *ranks,
                         ls_error *err);

void ls_bpe_free(ls_bpe *self);

/* The state of one call to encode a text. Start with the first three fields set. */
typedef struct ls_encoding {
    ls_tokens *out;
    size_t count_before, tokens_max;
    struct ls_bpe_symbol *symbols;
    uint64_t *heap;
    size_t symbol_count, symbol_capacity, heap_count;
    uint32_t longest;  /* No token made of the symbols is longer. */
    uint8_t last_byte; /* Of the last symbol. */
} ls_encoding;

/* Both fail once the text has more than tokens_max ids. */
ls_status ls_encoding_emit(ls_encoding *self, int32_t id, ls_error *err);
ls_status ls_bpe_encode(const ls_bpe *self, ls_slice word, ls_encoding *encoding, ls_error *err);

/* Leaves out alone. */
void ls_encoding_free(ls_encoding *self);
