/* checkpoint/fingerprint.h: whether two ranks see the same model, without reading its weights. */
#pragma once
#include "common/status.h"

/* Hashes the configs or a GGUF file's metadata, every tensor's name, type and shape, and the first
 * bytes of a few dozen tensors; not paths or times, so copies agree. Pass with_weights false for
 * dummy weights. Fails as loading would on files that are missing or damaged. */
ls_status ls_checkpoint_fingerprint(const char *folder, bool with_weights, uint64_t *out,
                                    ls_error *err);
