/* The start of a GGUF file: its header, and the config, tensors and tokenizer that it describes. */
#include "checkpoint/gguf/model.h"
#include "common/memory.h"
#include "coordinator/text/load/load.h"
#include "tests/fuzz/tokenizer_use.h"

#define FILE_SIZE (1 << 24) /* Room for tensors, whose data the input need not have. */

static void use_model(const ls_gguf *gguf)
{
    static ls_config config;
    ls_error err;
    if (ls_gguf_config(gguf, NULL, &config, &err) != LS_OK)
        return;
    ls_tensor_list list = ls_gguf_rename(gguf, config.architecture);
    for (const ls_tensor *it = list.items; it && it < list.items + list.count; it++)
        assert(it->offset > 0 && it->size > 0 && it->offset + it->size <= FILE_SIZE);
    ls_tensor_list_free(&list);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    FILE *file = size > 0 ? fmemopen((void *)data, size, "rb") : NULL;
    if (!file)
        return 0;
    ls_error err;
    ls_gguf gguf = {.paths = LS_NEW(char *, 1), .path_count = 1};
    gguf.paths[0] = ls_string_copy("/dev/zero"); /* Where RoPE's factors are read from. */
    if (ls_gguf_read_header(file, FILE_SIZE, &gguf, &err) == LS_OK) {
        use_model(&gguf);
        ls_tokenizer *tokenizer = LS_NEW(ls_tokenizer, 1);
        if (ls_tokenizer_from_gguf(tokenizer, &gguf, &err) == LS_OK)
            use_tokenizer(tokenizer);
        ls_tokenizer_destroy(&tokenizer);
    }
    ls_gguf_free(&gguf);
    fclose(file);
    return 0;
}
