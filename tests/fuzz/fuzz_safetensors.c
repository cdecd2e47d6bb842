/* The input is read as an index, and as a header that is followed by a NUL and its data. */
#include <assert.h>
#include <string.h>

#include "checkpoint/weights/safetensors.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *text = (const char *)data;
    size_t text_size = strnlen(text, size);
    int64_t file_size = LS_SAFETENSORS_PREFIX + (int64_t)size;
    ls_error err;

    ls_tensor_list list = {0};
    if (ls_safetensors_parse_header(text, text_size, "file", 0, file_size, &list, &err) == LS_OK) {
        for (const ls_tensor *it = list.items; it < list.items + list.count; it++)
            assert(it->offset >= (int64_t)text_size && it->offset + it->size <= file_size);
    }
    ls_tensor_list_free(&list);

    ls_buffer names = {0};
    if (ls_safetensors_parse_index(text, text_size, "index", &names, &err) == LS_OK)
        assert(names.size > 1 && !memmem(names.data, names.size, "../", 3));
    ls_buffer_free(&names);
    return 0;
}
