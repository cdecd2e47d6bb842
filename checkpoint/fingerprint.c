#include "checkpoint/fingerprint.h"

#include <stdlib.h>

#include "checkpoint/weights/tensors.h"
#include "common/file.h"
#include "common/memory.h"
#include "common/random.h"

#define CONFIG_SIZE_MAX (16 << 20)
#define SAMPLE_SIZE 256
#define SAMPLE_COUNT 32 /* Each may be a round trip to a file server. */

/* FNV-1a: this guards against accidents, not against forgery. */
static void mix(uint64_t *hash, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        *hash = (*hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001B3u;
}

static ls_status mix_file(uint64_t *hash, const char *folder, const char *name, ls_error *err)
{
    char *path = ls_string_format("%s/%s", folder, name);
    ls_buffer text = {0};
    ls_status status =
        ls_file_exists(path) ? ls_file_read(path, CONFIG_SIZE_MAX, &text, err) : LS_OK;
    mix(hash, ls_buffer_text(&text), text.size + 1);
    ls_buffer_free(&text);
    free(path);
    return status;
}

static ls_status mix_tensors(uint64_t *hash, const ls_tensors *tensors, ls_error *err)
{
    const ls_tensor_list *list = ls_tensors_list(tensors);
    for (size_t i = 0; i < list->count; i++) {
        const ls_tensor *tensor = &list->items[i];
        mix(hash, tensor->name, strlen(tensor->name) + 1);
        mix(hash, tensor->type, strlen(tensor->type) + 1);
        mix(hash, tensor->shape, tensor->dimensions * sizeof *tensor->shape);
        char sample[SAMPLE_SIZE];
        /* At random, since any stride could keep step with the tensors of a layer. */
        bool sampled = ls_random(0, i) % list->count < SAMPLE_COUNT;
        size_t size = sampled ? LS_MIN(tensor->size, SAMPLE_SIZE) : 0;
        LS_TRY(ls_tensors_read(tensors, tensor, 0, size, sample, err));
        mix(hash, sample, size);
    }
    return LS_OK;
}

ls_status ls_checkpoint_fingerprint(const char *folder, bool with_weights, uint64_t *out,
                                    ls_error *err)
{
    *out = 0xCBF29CE484222325u;
    LS_TRY(mix_file(out, folder, "config.json", err));
    LS_TRY(mix_file(out, folder, "generation_config.json", err));
    if (!with_weights)
        return LS_OK;
    ls_tensors *tensors;
    LS_TRY(ls_tensors_open(folder, &tensors, err));
    ls_status status = mix_tensors(out, tensors, err);
    ls_tensors_close(&tensors);
    return status;
}
