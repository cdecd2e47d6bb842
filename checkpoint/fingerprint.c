#include "checkpoint/fingerprint.h"

#include <stdlib.h>

#include "checkpoint/gguf/gguf.h"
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

static ls_status mix_configs(uint64_t *hash, const char *folder, ls_error *err)
{
    static const char *const names[] = {"config.json", "generation_config.json",
                                        "quantize_config.json", "quant_config.json"};
    for (size_t i = 0; i < LS_COUNT(names); i++)
        LS_TRY(mix_file(hash, folder, names[i], err));
    return LS_OK;
}

static ls_status mix_metadata(uint64_t *hash, const char *path, ls_error *err)
{
    ls_gguf gguf;
    ls_status status = ls_gguf_open(path, &gguf, err);
    const char *key;
    json_t *value;
    json_object_foreach(gguf.metadata, key, value)
    {
        double number = json_is_true(value) ? 1 : json_number_value(value);
        mix(hash, key, strlen(key) + 1);
        mix(hash, &number, sizeof number);
        mix(hash, json_string_value(value), json_string_length(value));
    }
    ls_gguf_free(&gguf);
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
    LS_TRY((ls_gguf_is_file(folder) ? mix_metadata : mix_configs)(out, folder, err));
    if (!with_weights)
        return LS_OK;
    ls_tensors *tensors;
    LS_TRY(ls_tensors_open(folder, &tensors, err));
    ls_status status = mix_tensors(out, tensors, err);
    ls_tensors_close(&tensors);
    return status;
}
