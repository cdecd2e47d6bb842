/* checkpoint/weights/safetensors.h: the two texts of the safetensors format, checked. No I/O. */
#pragma once
#include "common/buffer.h"
#include "common/status.h"

#define LS_SAFETENSORS_PREFIX 8 /* The header's length comes first, little-endian. */
#define LS_SAFETENSORS_HEADER_MAX 100000000
#define LS_DIMENSIONS_MAX 8

typedef struct ls_tensor {
    char *name;
    const char *type; /* Static, as the format spells it: "BF16". */
    int dimensions;
    int64_t shape[LS_DIMENSIONS_MAX];
    int file;             /* Whatever the caller passed. */
    int64_t offset, size; /* Bytes, from the start of the file. */
    bool used;
} ls_tensor;

typedef struct ls_tensor_list {
    ls_tensor *items;
    size_t count;
} ls_tensor_list;

/* Appends the header's tensors, some of them even on failure. On success they fill the rest of the
 * file exactly, and each has the size that its shape needs. path is for messages. */
ls_status ls_safetensors_parse_header(const char *header, size_t size, const char *path, int file,
                                      int64_t file_size, ls_tensor_list *list, ls_error *err);

void ls_tensor_list_free(ls_tensor_list *self);

/* Appends the name of each file that an index mentions, once, with a NUL after it. No name leads
 * out of the index's folder. */
ls_status ls_safetensors_parse_index(const char *text, size_t size, const char *path,
                                     ls_buffer *names, ls_error *err);
