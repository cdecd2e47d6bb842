/* A config, a NUL and a safetensors file. Its module m, if that is accepted, is cut and packed. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "checkpoint/weights/packer.h"
#include "common/memory.h"

#define OUTPUTS 8
#define INPUTS 64

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char folder[] = "/tmp/lockstep-fuzz-XXXXXX";
static char *path;

static void remove_files(void)
{
    unlink(path);
    rmdir(folder);
}

static void write_weights(const uint8_t *data, size_t size)
{
    if (!path && mkdtemp(folder)) {
        path = ls_string_format("%s/model.safetensors", folder);
        atexit(remove_files);
    }
    FILE *file = path ? fopen(path, "w") : NULL;
    if (!file || fwrite(data, 1, size, file) != size || fclose(file) != 0)
        abort();
}

static void pack(const ls_weight_source *source, ls_range inputs)
{
    const ls_segment segment = {"m", OUTPUTS, INPUTS, {1, OUTPUTS - 1}, inputs, .role = 0};
    const ls_range outputs = {0, segment.output_part.count};
    ls_module module;
    ls_error err;
    if (ls_module_describe(source, &segment, &module, &err) != LS_OK)
        return;
    ls_part part = ls_part_cut(&module, &segment, false, LS_F32);
    ls_packer packer = {.tensors = source->tensors};
    int32_t *map = LS_NEW(int32_t, part.matrix.inputs);
    part.matrix.data = LS_NEW(char, ls_matrix_bytes(&part.matrix));
    ls_part_map(&part, map);
    if ((source->tensors || module.format) &&
        (ls_packer_open(&packer, &part, outputs, &err) != LS_OK ||
         ls_packer_pack(&packer, outputs, part.matrix.data, &err) != LS_OK))
        abort();
    ls_packer_free(&packer);
    free(part.matrix.data);
    free(map);
    free(module.order);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *end = memchr(data, 0, size);
    json_t *config;
    ls_error err = {0};
    if (!end || ls_json_parse((const char *)data, end - data, "config", &config, &err) != LS_OK)
        return 0;
    ls_weight_source source = {0};
    ls_quantization_read(&(ls_fields){config, "config", &err}, &source.quantization);
    json_decref(config);
    if (err.status != LS_OK)
        return 0;
    write_weights(end + 1, data + size - (end + 1));
    ls_tensors_open(folder, &source.tensors, &err); /* Without them, the weights are made up. */
    pack(&source, (ls_range){0, INPUTS});
    pack(&source, (ls_range){37, 20});
    ls_tensors_close(&source.tensors);
    return 0;
}
