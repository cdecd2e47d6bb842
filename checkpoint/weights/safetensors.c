#include "checkpoint/weights/safetensors.h"

#include <stdlib.h>
#include <string.h>

#include "checkpoint/config/fields.h"
#include "common/memory.h"

#define AGAIN "; download the file again"

static const struct {
    const char *name;
    int bits;
} types[] = {
    {"BF16", 16},   {"F16", 16},    {"F32", 32},    {"F64", 64},    {"C64", 64},
    {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F6_E2M3", 6}, {"F6_E3M2", 6},
    {"F4", 4},      {"BOOL", 8},    {"I8", 8},      {"U8", 8},      {"I16", 16},
    {"U16", 16},    {"I32", 32},    {"U32", 32},    {"I64", 64},    {"U64", 64},
};

/* -1 unless it is a size that can be added to another. */
static int64_t size_at(const json_t *list, size_t index)
{
    const json_t *item = json_array_get(list, index);
    int64_t size = json_is_integer(item) ? json_integer_value(item) : -1;
    return size >= 0 && size <= INT64_MAX / 16 ? size : -1;
}

/* What is wrong with the entry, or NULL. */
static const char *read_entry(const json_t *entry, int64_t data_offset, ls_tensor *out)
{
    const char *type = json_string_value(json_object_get(entry, "dtype"));
    int64_t bits = 0;
    for (size_t i = 0; type && i < LS_COUNT(types); i++) {
        if (strcmp(type, types[i].name) == 0) {
            out->type = types[i].name;
            bits = types[i].bits;
        }
    }
    if (bits == 0)
        return "an unknown dtype";

    const json_t *shape = json_object_get(entry, "shape");
    if (!json_is_array(shape) || json_array_size(shape) > LS_DIMENSIONS_MAX)
        return "a bad shape";
    out->dimensions = (int)json_array_size(shape);
    for (int i = 0; i < out->dimensions; i++) {
        out->shape[i] = size_at(shape, i);
        if (out->shape[i] < 0 || __builtin_mul_overflow(bits, out->shape[i], &bits))
            return "a bad shape";
    }

    const json_t *offsets = json_object_get(entry, "data_offsets");
    int64_t begin = size_at(offsets, 0), end = size_at(offsets, 1);
    if (json_array_size(offsets) != 2 || begin < 0 || end < begin)
        return "bad data_offsets";
    out->offset = data_offset + begin;
    out->size = end - begin;
    return out->size * 8 == bits ? NULL : "data_offsets that do not match its shape";
}

static int compare_places(const void *left, const void *right)
{
    const ls_tensor *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->size > b->size) - (a->size < b->size);
}

static ls_status check_tiling(ls_tensor *tensors, size_t count, int64_t data_offset,
                              const char *path, int64_t file_size, ls_error *err)
{
    qsort(tensors, count, sizeof *tensors, compare_places);
    int64_t end = data_offset;
    for (size_t i = 0; i < count; i++) {
        if (tensors[i].offset != end)
            return ls_fail(err, LS_ERR_CHECKPOINT,
                           "%s is damaged: the tensor %s overlaps another or follows a gap" AGAIN,
                           path, tensors[i].name);
        end += tensors[i].size;
    }
    if (end != file_size)
        return ls_fail(
            err, LS_ERR_CHECKPOINT, "%s is %s: it has %jd bytes, and should have %jd" AGAIN, path,
            file_size < end ? "truncated" : "too long", (intmax_t)file_size, (intmax_t)end);
    return LS_OK;
}

static ls_status read_entries(json_t *header, int64_t data_offset, const char *path, int file,
                              ls_tensor_list *list, ls_error *err)
{
    list->items =
        ls_resize(list->items, list->count + json_object_size(header) + 1, sizeof *list->items);
    const char *name;
    json_t *entry;
    json_object_foreach(header, name, entry)
    {
        if (strcmp(name, "__metadata__") == 0)
            continue;
        ls_tensor tensor = {.file = file};
        const char *flaw = read_entry(entry, data_offset, &tensor);
        if (flaw)
            return ls_fail(err, LS_ERR_CHECKPOINT, "%s is damaged: the tensor %s has %s" AGAIN,
                           path, name, flaw);
        tensor.name = ls_string_copy(name);
        list->items[list->count++] = tensor;
    }
    return LS_OK;
}

ls_status ls_safetensors_parse_header(const char *header, size_t size, const char *path, int file,
                                      int64_t file_size, ls_tensor_list *list, ls_error *err)
{
    json_error_t flaw;
    json_t *root = json_loadb(header, size, JSON_REJECT_DUPLICATES, &flaw);
    size_t first = list->count;
    int64_t data_offset = LS_SAFETENSORS_PREFIX + (int64_t)size;
    ls_status status = json_is_object(root)
                           ? read_entries(root, data_offset, path, file, list, err)
                           : ls_fail(err, LS_ERR_CHECKPOINT, "%s has a damaged header (%s)" AGAIN,
                                     path, root ? "not an object" : flaw.text);
    json_decref(root);
    LS_TRY(status);
    return check_tiling(list->items + first, list->count - first, data_offset, path, file_size,
                        err);
}

void ls_tensor_list_free(ls_tensor_list *self)
{
    for (size_t i = 0; i < self->count; i++)
        free(self->items[i].name);
    free(self->items);
    *self = (ls_tensor_list){0};
}

static ls_status list_files(json_t *map, json_t *seen, const char *path, ls_buffer *names,
                            ls_error *err)
{
    if (json_object_size(map) == 0)
        return ls_fail(err, LS_ERR_CHECKPOINT, "%s has no weight_map" AGAIN, path);
    const char *tensor;
    json_t *value;
    json_object_foreach(map, tensor, value)
    {
        const char *name = json_string_value(value);
        if (!name || name[0] == '\0' || name[0] == '/' || strstr(name, "../"))
            return ls_fail(err, LS_ERR_CHECKPOINT,
                           "%s does not map %s to a file in the model's folder" AGAIN, path,
                           tensor);
        if (!json_object_get(seen, name))
            ls_buffer_append(names, name, strlen(name) + 1);
        json_object_set_new(seen, name, json_true());
    }
    return LS_OK;
}

ls_status ls_safetensors_parse_index(const char *text, size_t size, const char *path,
                                     ls_buffer *names, ls_error *err)
{
    json_t *index;
    LS_TRY(ls_json_parse(text, size, path, &index, err));
    json_t *seen = json_object();
    ls_status status = list_files(json_object_get(index, "weight_map"), seen, path, names, err);
    json_decref(seen);
    json_decref(index);
    return status;
}
