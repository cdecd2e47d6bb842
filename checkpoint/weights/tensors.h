/* checkpoint/weights/tensors.h: the tensors in a model's folder, whichever files hold them. */
#pragma once
#include "checkpoint/weights/safetensors.h"
#include "common/dtype.h"

typedef struct ls_tensors ls_tensors;

/* Reads and checks every header, and no data. The caller owns *out, which is NULL on failure. */
ls_status ls_tensors_open(const char *folder, ls_tensors **out, ls_error *err);

/* Sorted by name. */
const ls_tensor_list *ls_tensors_list(const ls_tensors *self);

bool ls_tensors_has(const ls_tensors *self, const char *name);

/* Marks the tensor as used. Fails unless it is [rows, columns], or [rows] if columns is 0, of one
 * of our floating-point types. *out lasts as long as self. */
ls_status ls_tensors_claim(ls_tensors *self, const char *name, int32_t rows, int32_t columns,
                           const ls_tensor **out, ls_dtype *dtype, ls_error *err);

/* Fails if a tensor was never claimed, unless it is a buffer that transformers ignores too. */
ls_status ls_tensors_check_all_used(const ls_tensors *self, ls_error *err);

/* Bytes from within a tensor. Several threads may read at once. */
ls_status ls_tensors_read(const ls_tensors *self, const ls_tensor *tensor, int64_t offset,
                          size_t size, void *to, ls_error *err);

/* Frees and clears *self, which may already be NULL. */
void ls_tensors_close(ls_tensors **self);
