/* A header is "GGUF", a version, two counts, that many pairs of key and value, and that many
 * descriptions of tensors. Their data follows at the next multiple of the alignment. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "checkpoint/gguf/gguf.h"
#include "checkpoint/gguf/types.h"
#include "common/memory.h"

#define HEADER_MAX (256 << 20)
#define COUNT_MAX (1 << 16) /* Of keys, and of tensors. */
#define DIMENSIONS_MAX 4
#define ALIGNMENT 32

typedef enum value_type {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    F32,
    BOOL,
    STRING,
    ARRAY,
    U64,
    I64,
    F64,
    VALUE_TYPES,
} value_type;

/* A string's is that of its length. */
static const uint8_t value_sizes[VALUE_TYPES] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 0, 8, 8, 8};

typedef struct reader {
    FILE *file;
    int64_t size, at;
    ls_buffer key, value;
    ls_error *err;
} reader;

static ls_status check_room(const reader *self, uint64_t count, size_t size)
{
    if (count > (uint64_t)(self->size - self->at) / size)
        return ls_fail(self->err, LS_ERR_CHECKPOINT,
                       "it is truncated: its %jd bytes end within the header",
                       (intmax_t)self->size);
    if (count > (uint64_t)(HEADER_MAX - self->at) / size)
        return ls_fail(self->err, LS_ERR_CHECKPOINT, "its header is over %d MiB", HEADER_MAX >> 20);
    return LS_OK;
}

static ls_status take(reader *self, void *to, size_t size)
{
    LS_TRY(check_room(self, size, 1));
    if (fread_unlocked(to, 1, size, self->file) != size)
        return ls_fail(self->err, LS_ERR_IO, "it cannot be read: %s",
                       ferror(self->file) ? strerror(errno) : "it shrank");
    self->at += (int64_t)size;
    return LS_OK;
}

static ls_status append(reader *self, uint64_t count, size_t size, ls_buffer *out)
{
    LS_TRY(check_room(self, count, size));
    return take(self, ls_buffer_extend(out, count * size), count * size);
}

static ls_status read_string(reader *self, ls_buffer *out)
{
    uint64_t size;
    LS_TRY(take(self, &size, sizeof size));
    ls_buffer_truncate(out, 0);
    return append(self, size, 1, out);
}

static double number_at(const char *bytes, value_type type)
{
    union {
        int8_t i8;
        int16_t i16;
        int32_t i32;
        int64_t i64;
        uint64_t u64;
        float f32;
        double f64;
    } value = {.u64 = 0};
    memcpy(&value, bytes, value_sizes[type]);
    switch (type) {
    case I8:
        return value.i8;
    case I16:
        return value.i16;
    case I32:
        return value.i32;
    case I64:
        return (double)value.i64;
    case F32:
        return value.f32;
    case F64:
        return value.f64;
    default:
        return (double)value.u64;
    }
}

static ls_status read_type(reader *self, uint32_t *out)
{
    LS_TRY(take(self, out, sizeof *out));
    if (*out >= VALUE_TYPES)
        return ls_fail(self->err, LS_ERR_CHECKPOINT, "%.80s has a value of the unknown type %u",
                       self->key.data, *out);
    return LS_OK;
}

static ls_status read_list(reader *self, ls_gguf *gguf, json_t **out)
{
    uint32_t type;
    uint64_t count;
    LS_TRY(read_type(self, &type));
    LS_TRY(take(self, &count, sizeof count));
    if (type == ARRAY)
        return ls_fail(self->err, LS_ERR_CHECKPOINT,
                       "%.80s is a list of lists, which is not supported", self->key.data);
    gguf->lists = ls_resize(gguf->lists, gguf->list_count + 1, sizeof *gguf->lists);
    ls_gguf_list *list = &gguf->lists[gguf->list_count++];
    *list = (ls_gguf_list){.key = ls_string_copy(self->key.data), .type = type, .count = count};

    if (type != STRING)
        LS_TRY(append(self, count, value_sizes[type], &list->bytes));
    for (uint64_t i = 0, size; type == STRING && i < count; i++) {
        LS_TRY(take(self, &size, sizeof size));
        ls_buffer_append(&list->bytes, &size, sizeof size);
        LS_TRY(append(self, size, 1, &list->bytes));
    }
    *out = json_pack("{sI}", "items", (json_int_t)count);
    return LS_OK;
}

static ls_status read_value(reader *self, ls_gguf *gguf, json_t **out)
{
    uint32_t type;
    LS_TRY(read_type(self, &type));
    if (type == ARRAY)
        return read_list(self, gguf, out);
    if (type == STRING) {
        LS_TRY(read_string(self, &self->value));
        *out = json_stringn_nocheck(self->value.data, self->value.size);
        return LS_OK;
    }
    char bytes[sizeof(uint64_t)];
    LS_TRY(take(self, bytes, value_sizes[type]));
    double number = number_at(bytes, type);
    *out = type == BOOL       ? json_boolean(number != 0)
           : isfinite(number) ? json_real(number)
                              : json_string("not finite");
    return LS_OK;
}

static ls_status read_pair(reader *self, ls_gguf *gguf)
{
    LS_TRY(read_string(self, &self->key));
    if (json_object_get(gguf->metadata, self->key.data))
        return ls_fail(self->err, LS_ERR_CHECKPOINT, "it has the key %.80s twice", self->key.data);
    json_t *value = NULL;
    LS_TRY(read_value(self, gguf, &value));
    json_object_set_new_nocheck(gguf->metadata, self->key.data, value);
    return LS_OK;
}

static ls_status bad_tensor(const reader *self, const ls_tensor *tensor, const char *fault)
{
    return ls_fail(self->err, LS_ERR_CHECKPOINT, "the tensor %.80s %s", tensor->name, fault);
}

static ls_status read_shape(reader *self, ls_tensor *out, int64_t *elements)
{
    uint32_t dimensions;
    LS_TRY(take(self, &dimensions, sizeof dimensions));
    if (dimensions < 1 || dimensions > DIMENSIONS_MAX)
        return bad_tensor(self, out, "does not have one to four dimensions");
    out->dimensions = (int)dimensions;
    *elements = 1;
    for (int i = out->dimensions - 1; i >= 0; i--) {
        LS_TRY(take(self, &out->shape[i], sizeof *out->shape));
        if (out->shape[i] < 1 || out->shape[i] > INT64_MAX / (int64_t)sizeof(float) / *elements)
            return bad_tensor(self, out, "has an impossible shape");
        *elements *= out->shape[i];
    }
    return LS_OK;
}

/* Leaves the offset as it is stored: from the start of the data. */
static ls_status read_tensor(reader *self, ls_tensor *out)
{
    LS_TRY(read_string(self, &self->key));
    out->name = ls_string_copy(self->key.data);
    int64_t elements;
    uint32_t id;
    LS_TRY(read_shape(self, out, &elements));
    LS_TRY(take(self, &id, sizeof id));
    LS_TRY(take(self, &out->offset, sizeof out->offset));

    const ls_gguf_type *type = ls_gguf_type_of(id);
    if (!type)
        return ls_fail(self->err, LS_ERR_CHECKPOINT, "the tensor %.80s has the unknown type %u",
                       out->name, id);
    out->type = type->name;
    if (type->block_values == 0)
        return LS_OK;
    if (out->shape[out->dimensions - 1] % type->block_values != 0)
        return bad_tensor(self, out, "has rows that are not whole blocks of its type");
    out->size = elements / type->block_values * type->block_bytes;
    return LS_OK;
}

static ls_status place_tensors(const reader *self, ls_gguf *gguf)
{
    const json_t *stated = json_object_get(gguf->metadata, "general.alignment");
    double number = stated ? json_number_value(stated) : ALIGNMENT;
    if (number < 1 || number > INT32_MAX || number != floor(number))
        return ls_fail(self->err, LS_ERR_CHECKPOINT, "general.alignment is not a count of bytes");

    const int64_t alignment = (int64_t)number, start = LS_ROUND_UP(self->at, alignment);
    int64_t end = 0;
    for (size_t i = 0; i < gguf->tensors.count; i++) {
        ls_tensor *tensor = &gguf->tensors.items[i];
        if (tensor->offset < end || tensor->offset % alignment != 0)
            return bad_tensor(self, tensor, "is not aligned, or starts before the last one's end");
        if (tensor->offset > self->size || tensor->size > self->size - start - tensor->offset)
            return ls_fail(self->err, LS_ERR_CHECKPOINT,
                           "it is truncated: its %jd bytes end before the tensor %.80s does",
                           (intmax_t)self->size, tensor->name);
        end = tensor->offset + tensor->size;
        tensor->offset += start;
    }
    return LS_OK;
}

static ls_status read_version(reader *self)
{
    char magic[4];
    uint32_t version;
    LS_TRY(take(self, magic, sizeof magic));
    if (memcmp(magic, "GGUF", sizeof magic) != 0)
        return ls_fail(self->err, LS_ERR_CHECKPOINT, "it is %s",
                       memcmp(magic, "vers", sizeof magic) == 0
                           ? "a Git LFS pointer, which `git lfs pull` replaces with the weights"
                           : "not a GGUF file");
    LS_TRY(take(self, &version, sizeof version));
    if (version == 2 || version == 3)
        return LS_OK;
    if (__builtin_bswap32(version) == 3)
        return ls_fail(self->err, LS_ERR_CHECKPOINT, "it is big-endian, which is not supported");
    return ls_fail(self->err, LS_ERR_CHECKPOINT,
                   "it is of GGUF version %u, and only 2 and 3 are supported", version);
}

static ls_status read_header(reader *self, ls_gguf *out)
{
    struct {
        uint64_t tensors, keys;
    } counts;
    LS_TRY(read_version(self));
    LS_TRY(take(self, &counts, sizeof counts));
    if (counts.tensors > COUNT_MAX || counts.keys > COUNT_MAX)
        return ls_fail(self->err, LS_ERR_CHECKPOINT, "it has over %d tensors or keys", COUNT_MAX);
    for (uint64_t i = 0; i < counts.keys; i++)
        LS_TRY(read_pair(self, out));
    out->tensors.items = LS_NEW(ls_tensor, counts.tensors);
    while (out->tensors.count < counts.tensors)
        LS_TRY(read_tensor(self, &out->tensors.items[out->tensors.count++]));
    return place_tensors(self, out);
}

ls_status ls_gguf_read_header(FILE *file, int64_t size, ls_gguf *out, ls_error *err)
{
    reader self = {.file = file, .size = size, .err = err};
    out->metadata = json_object();
    ls_status status = read_header(&self, out);
    ls_buffer_free(&self.key);
    ls_buffer_free(&self.value);
    return status;
}

static const ls_gguf_list *find_list(const ls_gguf *self, const char *key, bool of_strings)
{
    for (size_t i = 0; i < self->list_count; i++) {
        const ls_gguf_list *list = &self->lists[i];
        if (strcmp(list->key, key) == 0 && (list->type == STRING) == of_strings)
            return list;
    }
    return NULL;
}

const ls_gguf_list *ls_gguf_numbers(const ls_gguf *self, const char *key)
{
    return find_list(self, key, false);
}

const ls_gguf_list *ls_gguf_strings(const ls_gguf *self, const char *key)
{
    return find_list(self, key, true);
}

double ls_gguf_number(const ls_gguf_list *list, size_t index)
{
    return number_at(list->bytes.data + index * value_sizes[list->type], list->type);
}

const char *ls_gguf_next_string(const ls_gguf_list *list, size_t *at, size_t *size)
{
    uint64_t stored;
    memcpy(&stored, list->bytes.data + *at, sizeof stored);
    *size = stored;
    *at += sizeof stored + stored;
    return list->bytes.data + *at - stored;
}
