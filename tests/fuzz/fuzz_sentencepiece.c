/* A tokenizer.model. */
#include "common/memory.h"
#include "coordinator/text/load/load.h"
#include "tests/fuzz/tokenizer_use.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ls_error err;
    json_t *config = json_object();
    ls_tokenizer *tokenizer = LS_NEW(ls_tokenizer, 1);
    ls_slice file = {(const char *)data, size};
    finish_and_use(tokenizer, ls_tokenizer_read_sentencepiece(tokenizer, file, config, &err),
                   config);
    return 0;
}
