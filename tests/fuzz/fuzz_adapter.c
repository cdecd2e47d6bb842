/* A model's config, an adapter's, and then tensors as "NAME ROWS [COLUMNS]", one on each line.
 * Every slice of an adapter that is accepted lies within its tensor, and has its site's size. */
#include <assert.h>
#include <stdlib.h>

#include "checkpoint/adapter/names.h"
#include "common/memory.h"

static ls_tensor_list read_tensors(char *text)
{
    ls_buffer list = {0};
    for (char *line; (line = strsep(&text, "\n"));) {
        ls_tensor tensor = {.name = ls_string_copy(strsep(&line, " ")), .type = "F32"};
        for (const char *size; tensor.dimensions < 3 && (size = strsep(&line, " "));)
            tensor.shape[tensor.dimensions++] = (int64_t)(strtoul(size, NULL, 10) % (1 << 20));
        if (*tensor.name)
            ls_buffer_append(&list, &tensor, sizeof tensor);
        else
            free(tensor.name);
    }
    return (ls_tensor_list){(ls_tensor *)list.data, list.size / sizeof(ls_tensor)};
}

static void check_slice(const ls_submatrix *it, int32_t rows, int32_t columns)
{
    if (!it->tensor)
        return;
    assert(it->rows == rows && it->columns == columns && it->start >= 0 && it->row_stride > 0);
    assert(it->start + (rows - 1) * it->row_stride + (columns - 1) * it->column_stride <
           ls_tensor_elements(it->tensor));
}

static void check_change(const ls_adapter *adapter, const ls_config *config, const ls_change *it)
{
    assert(ls_adapter_find(adapter, it->site, it->layer, it->expert) == it);
    assert(it->layer < config->layers && it->expert < LS_MAX(config->experts.count, 1));
    assert(it->rank <= adapter->rank && (it->rank > 0) == (it->a.tensor && it->b.tensor));
    ls_extent size = ls_site_extent(config, it->site, ls_layer_is_sparse(config, it->layer));
    size.outputs = it->site == LS_SITE_HEAD ? adapter->vocabulary : size.outputs;
    size.inputs = it->site == LS_SITE_EMBEDDING ? adapter->vocabulary : size.inputs;
    check_slice(&it->a, it->rank, size.inputs);
    check_slice(&it->b, size.outputs, it->rank);
    check_slice(&it->magnitude, size.outputs, 1);
    check_slice(&it->bias, size.outputs, 1);
    if (it->site == LS_SITE_EMBEDDING || it->site == LS_SITE_POSITIONS)
        check_slice(&it->weight, size.inputs, size.outputs);
    else
        check_slice(&it->weight, size.outputs, size.inputs);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static ls_config config;
    static const char *const any_file = "/proc/self/exe"; /* No data is read. */
    char *text = memcpy(LS_NEW(char, size + 1), data, size), *rest = text;
    const char *model = strsep(&rest, "\n"), *settings = strsep(&rest, "\n");
    ls_tensor_list list = read_tensors(rest);
    ls_adapter adapter = {.settings = ls_string_copy(settings ? settings : "")};
    ls_error err;
    if (list.count > 0 && ls_config_parse(model, NULL, NULL, &config, &err) == LS_OK &&
        ls_tensors_adopt("adapter", &any_file, 1, &list, &adapter.tensors, &err) == LS_OK &&
        ls_adapter_describe(&adapter, &config, (ls_adapter_limits){64, 16}, &err) == LS_OK) {
        assert(adapter.change_count > 0 && adapter.rank <= 64);
        for (int32_t i = 0; i < adapter.change_count; i++)
            check_change(&adapter, &config, &adapter.changes[i]);
    }
    ls_adapter_close(&adapter);
    ls_tensor_list_free(&list);
    free(text);
    return 0;
}
