/* coordinator/text/load/pieces.h: what tokenizer.model and GGUF have in common: a list of tokens,
 * each with a kind and perhaps a score, and SentencePiece's way of using it. */
#pragma once
#include "coordinator/text/parts.h"

/* As both formats number them. */
typedef enum ls_piece_kind {
    LS_PIECE_NORMAL = 1,
    LS_PIECE_UNKNOWN,
    LS_PIECE_CONTROL,
    LS_PIECE_USER_DEFINED,
    LS_PIECE_UNUSED,
    LS_PIECE_BYTE,
} ls_piece_kind;

typedef struct ls_listed_piece {
    ls_slice text; /* Empty for an id without a token. */
    float score;
    ls_piece_kind kind;
} ls_listed_piece;

typedef struct ls_piece_list {
    ls_listed_piece *items; /* By id. */
    size_t count;
} ls_piece_list;

/* Where a text gets the space that makes its first word like any other. */
typedef enum ls_space_prefix {
    LS_PREFIX_NEVER,
    LS_PREFIX_FIRST,  /* At its start, unless it has one there. */
    LS_PREFIX_ALWAYS, /* At its start, and after each special token. */
} ls_space_prefix;

/* Fills the model's vocabulary. Control and unknown tokens become special ones, and user-defined
 * ones are found as `defined` says. */
ls_status ls_pieces_add(ls_tokenizer *self, ls_piece_list list, ls_added_token defined,
                        ls_error *err);

/* After that, sets up all other parts as SentencePiece's BPE has them. */
ls_status ls_pieces_use_scores(ls_tokenizer *self, ls_piece_list list, ls_space_prefix prefix,
                               ls_error *err);

/* Has add_special put the tokens named bos_token and eos_token, if any, around a text. */
void ls_tokenizer_surround(ls_tokenizer *self, bool add_bos, bool add_eos);
