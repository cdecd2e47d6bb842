/* coordinator/text/load/load.h: the readers behind ls_tokenizer_load. Each fills in parts of a
 * tokenizer and keeps no pointer to its input. A failure gives only its cause. */
#pragma once
#include <jansson.h>

#include "checkpoint/gguf/gguf.h"
#include "coordinator/text/parts.h"

#define LS_GPT2_WORDS                                                                              \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

/* In the reference, Digits goes by Unicode 17. */
#define LS_DIGIT "[\\p{N}\\x{11DE0}-\\x{11DE9}\\x{16FF4}-\\x{16FF6}]"

/* All of tokenizer.json. */
ls_status ls_tokenizer_read_json(ls_tokenizer *self, ls_slice file, ls_error *err);

/* Adds the vocabulary to the model and the merges' pieces to merges. *rest, which the caller owns
 * even on failure, is the remainder of tokenizer.json. */
ls_status ls_tokenizer_read_bulk(ls_slice file, ls_bpe *model, ls_strings *merges, json_t **rest,
                                 ls_error *err);

/* All of tokenizer.model. Of config, which is tokenizer_config.json, it reads where a space is
 * prefixed; and it adds to config the names of special tokens that are missing there. */
ls_status ls_tokenizer_read_sentencepiece(ls_tokenizer *self, ls_slice file, json_t *config,
                                          ls_error *err);

/* Unlike the others, this finishes the tokenizer, and a failure names the file and a cure. */
ls_status ls_tokenizer_from_gguf(ls_tokenizer *self, const ls_gguf *gguf, ls_error *err);

/* An object with "content" and the flags of an added token. special overrides its own. */
ls_status ls_tokenizer_read_added(ls_tokenizer *self, const json_t *entry, bool special,
                                  ls_error *err);

/* tokenizer_config.json and special_tokens_map.json, either of which may be NULL. */
ls_status ls_tokenizer_read_config(ls_tokenizer *self, json_t *config, json_t *special_map,
                                   ls_error *err);

/* data is NULL for anything but a string. */
LS_PORTABLE ls_slice ls_json_slice(const json_t *string)
{
    return (ls_slice){json_string_value(string), json_string_length(string)};
}
