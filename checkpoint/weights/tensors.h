/* checkpoint/weights/tensors.h: the tensors of a model, whichever files hold them. */
#pragma once
#include "checkpoint/weights/safetensors.h"
#include "common/dtype.h"

#define LS_FLOATS "BF16 F16 F32"

typedef struct ls_tensors ls_tensors;

typedef struct ls_shape {
    int dimensions; /* 0: any shape will do. */
    int64_t sizes[4];
} ls_shape;

#define LS_SHAPE(...)                                                                              \
    ((ls_shape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})
#define LS_ANY_SHAPE ((ls_shape){0})

/* Reads and checks every header, and no data. The folder may also be a GGUF file. The caller owns
 * *out, which is NULL on failure. */
ls_status ls_tensors_open(const char *folder, ls_tensors **out, ls_error *err);

/* The same for one safetensors file of a folder. */
ls_status ls_tensors_open_file(const char *folder, const char *name, ls_tensors **out,
                               ls_error *err);

/* The same for files of another kind, whose headers the caller has checked. Each tensor's `file`
 * indexes paths. Takes the list, and leaves it empty. origin names the model in messages. */
ls_status ls_tensors_adopt(const char *origin, const char *const *paths, int path_count,
                           ls_tensor_list *list, ls_tensors **out, ls_error *err);

/* Replaces each tensor A.B of shape [count, rows, columns] whose name matches the shell pattern by
 * its matrices, A.0.B.weight and so on. Call it before keeping a pointer to any tensor. */
ls_status ls_tensors_unstack(ls_tensors *self, const char *pattern, int32_t count, ls_error *err);

/* Sorted by name. */
const ls_tensor_list *ls_tensors_list(const ls_tensors *self);

/* NULL if there is none. Tensors last as long as self. */
const ls_tensor *ls_tensors_find(const ls_tensors *self, const char *name);

/* Marks the tensor as used. Fails unless it has this shape and one of these types, which are
 * separated by spaces; NULL allows any. */
ls_status ls_tensors_claim(ls_tensors *self, const char *name, const char *types, ls_shape shape,
                           const ls_tensor **out, ls_error *err);

/* Fails if a tensor was never claimed, unless it is a buffer that transformers ignores too. */
ls_status ls_tensors_check_all_used(const ls_tensors *self, ls_error *err);

/* Bytes from within a tensor. Several threads may read at once. */
ls_status ls_tensors_read(const ls_tensors *self, const ls_tensor *tensor, int64_t offset,
                          size_t size, void *to, ls_error *err);

/* Frees and clears *self, which may already be NULL. */
void ls_tensors_close(ls_tensors **self);

bool ls_tensor_is(const ls_tensor *tensor, const char *types);

/* Of a tensor that is one of LS_FLOATS. */
ls_dtype ls_tensor_dtype(const ls_tensor *tensor);

int64_t ls_tensor_elements(const ls_tensor *tensor);
