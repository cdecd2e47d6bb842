/* coordinator/text/load/load.h: the readers behind ls_tokenizer_load. Each fills in parts of a
 * tokenizer and keeps no pointer to its input. A failure gives only its cause. */
#pragma once
#include <jansson.h>

#include "coordinator/text/parts.h"

/* All of tokenizer.json. */
ls_status ls_tokenizer_read_json(ls_tokenizer *self, ls_slice file, ls_error *err);

/* Adds the vocabulary to the model and the merges' pieces to merges. *rest, which the caller owns
 * even on failure, is the remainder of tokenizer.json. */
ls_status ls_tokenizer_read_bulk(ls_slice file, ls_bpe *model, ls_strings *merges, json_t **rest,
                                 ls_error *err);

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
