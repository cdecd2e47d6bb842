/* checkpoint/gguf/gguf.h: the checked headers of a GGUF file, or of all parts of a split one. */
#pragma once
#include <stdio.h>

#include "checkpoint/config/fields.h"
#include "checkpoint/weights/safetensors.h"

/* An array in the metadata. */
typedef struct ls_gguf_list {
    char *key;
    uint32_t type;
    size_t count;
    ls_buffer bytes; /* As stored. */
} ls_gguf_list;

/* {0} is empty. */
typedef struct ls_gguf {
    char **paths; /* Of the parts, in order. */
    int path_count;
    json_t *metadata; /* The first part's. A list stands there as {"items": COUNT}. */
    ls_gguf_list *lists;
    size_t list_count;
    /* Under GGUF's names, with the outermost dimension first. One of a type that is not supported
     * has a size of 0. */
    ls_tensor_list tensors;
} ls_gguf;

/* Whether the path is a file that has GGUF's extension or starts as one. */
bool ls_gguf_is_file(const char *path);

/* Reads no tensor's data. path may be any part of a split model. Free *out even after a failure. */
ls_status ls_gguf_open(const char *path, ls_gguf *out, ls_error *err);

/* Reads the header of one file of this size into an empty *out. A failure gives only its cause. */
ls_status ls_gguf_read_header(FILE *file, int64_t size, ls_gguf *out, ls_error *err);

void ls_gguf_free(ls_gguf *self);

/* For typed reads of the metadata. Clears err's status. */
ls_fields ls_gguf_fields(const ls_gguf *self, ls_error *err);

/* NULL if there is none. */
const ls_tensor *ls_gguf_tensor(const ls_gguf *self, const char *name);

/* Each is NULL unless the key has a list of that kind. */
const ls_gguf_list *ls_gguf_numbers(const ls_gguf *self, const char *key);
const ls_gguf_list *ls_gguf_strings(const ls_gguf *self, const char *key);

double ls_gguf_number(const ls_gguf_list *list, size_t index);

/* The string at *at, which starts as 0 and moves on to the next. No NUL follows it. */
const char *ls_gguf_next_string(const ls_gguf_list *list, size_t *at, size_t *size);
