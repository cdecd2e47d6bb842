/* An adapter's files. changes.c makes sense of what is in them. */
#include "checkpoint/adapter/adapter.h"

#include <math.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "checkpoint/weights/excerpt.h"
#include "common/file.h"
#include "common/memory.h"

#define SETTINGS_BYTES_MAX (4 << 20)
#define CHUNK_BYTES (1 << 20)

static bool holds(const char *folder, const char *name)
{
    char *path = ls_string_format("%s/%s", folder, name);
    struct stat info;
    bool plain = stat(path, &info) == 0 && S_ISREG(info.st_mode);
    free(path);
    return plain;
}

static ls_status check_files(const char *folder, ls_error *err)
{
    if (!holds(folder, LS_ADAPTER_CONFIG))
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "it %s; name a folder that peft's save_pretrained wrote, and that every "
                       "host can read",
                       ls_file_exists(folder) ? "has no " LS_ADAPTER_CONFIG : "does not exist");
    if (holds(folder, "new_embeddings.safetensors"))
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "it keeps added tokens in new_embeddings.safetensors, which peft does not "
                       "read; save it with save_embedding_layers=True, and remove that file");
    if (holds(folder, LS_ADAPTER_WEIGHTS))
        return LS_OK;
    if (holds(folder, "adapter_model.bin"))
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "it has only pickled weights, which can run code when they are read; "
                       "convert them there with: python -c \"import torch, safetensors.torch as s; "
                       "s.save_file(torch.load('adapter_model.bin', 'cpu', weights_only=True), "
                       "'" LS_ADAPTER_WEIGHTS "')\"");
    return ls_fail(err, LS_ERR_CHECKPOINT, "it has no " LS_ADAPTER_WEIGHTS "; download that too");
}

static ls_status read_settings(ls_adapter *self, ls_error *err)
{
    char *path = ls_string_format("%s/" LS_ADAPTER_CONFIG, self->folder);
    ls_buffer text = {0};
    ls_status status = ls_file_read(path, SETTINGS_BYTES_MAX, &text, err);
    self->settings = ls_string_copy(ls_buffer_text(&text));
    if (status == LS_OK && strlen(self->settings) != text.size)
        status = ls_fail(err, LS_ERR_CHECKPOINT,
                         LS_ADAPTER_CONFIG " has NUL bytes, as UTF-16 does; save it as UTF-8");
    ls_buffer_free(&text);
    free(path);
    return status;
}

static ls_status open_files(ls_adapter *self, const ls_config *config, ls_adapter_limits limits,
                            ls_error *err)
{
    LS_TRY(check_files(self->folder, err));
    LS_TRY(read_settings(self, err));
    LS_TRY(ls_tensors_open_file(self->folder, LS_ADAPTER_WEIGHTS, &self->tensors, err));
    return ls_adapter_describe(self, config, limits, err);
}

ls_status ls_adapter_open(const char *folder, const ls_config *config, ls_adapter_limits limits,
                          ls_adapter *out, ls_error *err)
{
    *out = (ls_adapter){.folder = ls_string_copy(folder)};
    ls_status status = open_files(out, config, limits, err);
    if (status == LS_OK)
        return LS_OK;
    return ls_fail(err, status, "the adapter %s cannot be used: %s", folder, err->message);
}

/* Reads everything from the first value to the last of a few rows at a time, since a read for each
 * row would cost more than the bytes between them. */
ls_status ls_adapter_read(const ls_adapter *self, const ls_submatrix *slice, ls_range rows,
                          ls_range columns, float *to, ls_error *err)
{
    const ls_dtype dtype = ls_tensor_dtype(slice->tensor);
    const int64_t size = (int64_t)ls_dtype_size(dtype), down = slice->row_stride,
                  across = slice->column_stride;
    const int32_t most = (int32_t)LS_MAX(CHUNK_BYTES / size / down, 1);
    ls_buffer span = {0};
    ls_status status = LS_OK;
    bool finite = true;
    for (int32_t done = 0; status == LS_OK && done < rows.count && columns.count; done += most) {
        int32_t count = LS_MIN(most, rows.count - done);
        int64_t first = slice->start + (rows.first + done) * down + columns.first * across;
        size_t bytes = ((count - 1) * down + (columns.count - 1) * across + 1) * size;
        status = ls_tensors_read(self->tensors, slice->tensor, first * size, bytes,
                                 ls_buffer_reuse(&span, bytes), err);
        for (int32_t row = 0; status == LS_OK && row < count; row++) {
            for (int32_t column = 0; column < columns.count; column++) {
                *to = ls_dtype_read(span.data, dtype, row * down + column * across);
                finite &= isfinite(*to++) != 0;
            }
        }
    }
    ls_buffer_free(&span);
    if (status == LS_OK && !finite)
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "the tensor %s of the adapter %s has values that are not numbers; use a "
                       "checkpoint from before its training diverged",
                       slice->tensor->name, self->folder);
    return status;
}

static void mix(crypto_generichash_state *state, const void *bytes, size_t size)
{
    crypto_generichash_update(state, bytes, size);
}

static ls_status mix_tensor(crypto_generichash_state *state, const ls_adapter *self,
                            const ls_tensor *tensor, void *chunk, ls_error *err)
{
    mix(state, tensor->name, strlen(tensor->name) + 1);
    mix(state, tensor->type, strlen(tensor->type) + 1);
    mix(state, &tensor->dimensions, sizeof tensor->dimensions);
    mix(state, tensor->shape, tensor->dimensions * sizeof *tensor->shape);
    for (int64_t at = 0; at < tensor->size; at += CHUNK_BYTES) {
        size_t size = LS_MIN(tensor->size - at, CHUNK_BYTES);
        LS_TRY(ls_tensors_read(self->tensors, tensor, at, size, chunk, err));
        mix(state, chunk, size);
        if (self->progress)
            ls_progress_add(&self->progress->work, 1);
    }
    return LS_OK;
}

ls_status ls_adapter_hash(const ls_adapter *self, unsigned char out[LS_ADAPTER_HASH_BYTES],
                          ls_error *err)
{
    /* That picks the fastest code for this processor. */
    if (sodium_init() < 0)
        return ls_fail(err, LS_ERR_IO, "libsodium cannot start; make /dev/urandom readable");
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, LS_ADAPTER_HASH_BYTES);
    mix(&state, self->settings, strlen(self->settings) + 1);
    const ls_tensor_list *list = ls_tensors_list(self->tensors);
    char *chunk = LS_NEW(char, CHUNK_BYTES);
    ls_status status = LS_OK;
    for (size_t i = 0; status == LS_OK && i < list->count; i++)
        status = mix_tensor(&state, self, &list->items[i], chunk, err);
    free(chunk);
    crypto_generichash_final(&state, out, LS_ADAPTER_HASH_BYTES);
    return status;
}

void ls_adapter_close(ls_adapter *self)
{
    ls_tensors_close(&self->tensors);
    free(self->changes);
    free(self->folder);
    free(self->settings);
    free(self->base_model);
    *self = (ls_adapter){0};
}
