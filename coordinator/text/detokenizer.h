/* coordinator/text/detokenizer.h: ids to text as they are generated, with constant work a token.
 * Every chunk is valid UTF-8, and the chunks joined equal ls_tokenizer_decode of the ids.
 * One thread at a time. */
#pragma once
#include "coordinator/text/tokenizer.h"

typedef struct ls_detokenizer ls_detokenizer;

/* The text continues that of the prompt, which may be empty and is not kept: a decoder that drops
 * the space at the start of a text keeps it after a prompt. The tokenizer must outlive the result,
 * which the caller owns. */
ls_detokenizer *ls_detokenizer_create(const ls_tokenizer *tokenizer, const int32_t *prompt,
                                      size_t prompt_count, bool skip_special);

/* Appends the text that this token settles: none while a character is incomplete. */
void ls_detokenizer_push(ls_detokenizer *self, int32_t id, ls_buffer *out);

/* SentencePiece spells newlines and rare characters in byte tokens, and one bad byte turns its
 * whole run into U+FFFD, so a run is held back until it ends. This is that run, borrowed, if it is
 * whole characters so far; else it is empty. Flush when ls_stop_completes says that it ends the
 * text, or a stop string such as a newline is found a token late. */
const char *ls_detokenizer_pending(const ls_detokenizer *self, size_t *size);

/* Ends the text: appends what was held back, with U+FFFD for a character cut short. */
void ls_detokenizer_flush(ls_detokenizer *self, ls_buffer *out);

/* Frees and clears *self, which may already be NULL. */
void ls_detokenizer_destroy(ls_detokenizer **self);
