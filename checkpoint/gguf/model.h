/* checkpoint/gguf/model.h: a GGUF file as the transformers checkpoint that it was converted from.
 */
#pragma once
#include "checkpoint/config.h"
#include "checkpoint/gguf/gguf.h"
#include "checkpoint/weights/tensors.h"

/* What ls_config_load and ls_tensors_open do for a GGUF file. */
ls_status ls_gguf_config_load(const char *path, const char *overrides, ls_config *out,
                              ls_error *err);
ls_status ls_gguf_tensors_open(const char *path, ls_tensors **out, ls_error *err);

/* Their steps, for a file that is open. */

/* Refuses an architecture, or a type of tensor, that is not supported. */
ls_status ls_gguf_architecture(const ls_gguf *gguf, const ls_architecture **out, ls_error *err);

ls_status ls_gguf_config(const ls_gguf *gguf, const char *overrides, ls_config *out, ls_error *err);

/* The weights under the architecture's names, with a tensor for each expert. One that has no place
 * there keeps its name. The caller frees the list. */
ls_tensor_list ls_gguf_rename(const ls_gguf *gguf, const ls_architecture *architecture);
