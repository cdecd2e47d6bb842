/* tests/unit/text/json_tokenizer.h: a tokenizer from text that a test or a fuzz target wrote. */
#pragma once
#include <stdlib.h>

#include "common/memory.h"
#include "coordinator/text/load/load.h"

/* The file is a valid tokenizer.json, and is freed. */
static inline ls_tokenizer *json_tokenizer(ls_buffer *file)
{
    ls_error err;
    ls_tokenizer *tokenizer = LS_NEW(ls_tokenizer, 1);
    if (ls_tokenizer_read_json(tokenizer, ls_slice_of(file), &err) != LS_OK ||
        ls_tokenizer_finish(tokenizer, &err) != LS_OK)
        abort();
    ls_buffer_free(file);
    return tokenizer;
}
