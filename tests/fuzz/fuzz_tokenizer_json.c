/* A tokenizer.json, then after a form feed a tokenizer_config.json. */
#include <string.h>

#include "checkpoint/config/fields.h"
#include "common/memory.h"
#include "coordinator/text/load/load.h"
#include "tests/fuzz/tokenizer_use.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *divider = memchr(data, '\f', size);
    ls_slice file = {(const char *)data, divider ? (size_t)(divider - data) : size};
    ls_error err;
    json_t *config = NULL;
    if (divider)
        ls_json_parse(file.data + file.size + 1, size - file.size - 1, "config", &config, &err);

    ls_tokenizer *tokenizer = LS_NEW(ls_tokenizer, 1);
    finish_and_use(tokenizer, ls_tokenizer_read_json(tokenizer, file, &err), config);
    return 0;
}
