/* coordinator/text/parts.h: what a tokenizer is made of, for the readers of its file formats.
 * A reader starts from LS_NEW(ls_tokenizer, 1), fills in the first group of fields, adds tokens and
 * names, and calls ls_tokenizer_finish. Failures here give a cause; the reader adds the file and
 * the cure. */
#pragma once
#include "coordinator/text/stages/added.h"
#include "coordinator/text/stages/bpe.h"
#include "coordinator/text/stages/steps.h"
#include "coordinator/text/tokenizer.h"

/* How pieces turn back into text, in the order of the fields. */
typedef struct ls_decoder {
    bool spaced;           /* A space goes between tokens. */
    ls_steps replacements; /* Rewrite each piece. */
    int32_t dropped_first; /* If not zero, the first token loses this character instead. */
    bool byte_level;       /* Pieces spell bytes. */
    bool byte_fallback;    /* Pieces like "<0xE2>" are bytes. */
    int32_t strip;         /* The text loses this character at its start, */
    int64_t strip_count;   /* up to so many times. */
} ls_decoder;

typedef enum ls_token_trait {
    LS_TOKEN_SPECIAL = 1,
    LS_TOKEN_FALLBACK_BYTE = 2,
    LS_TOKEN_ADDED = 4,
} ls_token_trait;

struct ls_tokenizer {
    ls_steps normalizer, pre_tokenizer;
    ls_bpe model;
    ls_buffer before, after; /* The int32_t ids that add_special puts around a text. */
    ls_decoder decoder;

    /* Filled by ls_tokenizer_add and ls_tokenizer_name. */
    ls_vocabulary added;
    ls_added_token *added_by_id;
    int32_t added_capacity;
    ls_named_token *named;
    size_t named_count;

    /* Derived by ls_tokenizer_finish. */
    ls_added_set raw_tokens, normalized_tokens;
    ls_strings bytes;
    uint8_t *traits;
};

/* Adds a token once the model is prepared, or changes how an added one is found. token.id is not
 * read: as in the reference, a token keeps the id that it has or takes the next. */
ls_status ls_tokenizer_add(ls_tokenizer *self, ls_slice content, ls_added_token token,
                           ls_error *err);

/* Gives a name, which is copied, to an added token. */
void ls_tokenizer_name(ls_tokenizer *self, const char *name, int32_t id);

ls_status ls_tokenizer_finish(ls_tokenizer *self, ls_error *err);
