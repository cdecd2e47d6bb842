#include <stdlib.h>

#include "checkpoint/config/fields.h"
#include "common/file.h"
#include "common/memory.h"
#include "coordinator/text/load/load.h"

enum {
    FILE_BYTES_MAX = 256 << 20
};

/* *out stays NULL if there is no such file. */
static ls_status read_optional(const char *folder, const char *name, json_t **out, ls_error *err)
{
    char *path = ls_string_format("%s/%s", folder, name);
    ls_buffer file = {0};
    bool exists = ls_file_exists(path);
    ls_status status = exists ? ls_file_read(path, FILE_BYTES_MAX, &file, err) : LS_OK;
    if (exists && status == LS_OK)
        status = ls_json_parse(ls_buffer_text(&file), file.size, path, out, err);
    ls_buffer_free(&file);
    free(path);
    return status;
}

static ls_status read_settings(ls_tokenizer *self, const char *folder, ls_error *err)
{
    json_t *config = NULL, *special_map = NULL;
    ls_status status = read_optional(folder, "tokenizer_config.json", &config, err);
    if (status == LS_OK)
        status = read_optional(folder, "special_tokens_map.json", &special_map, err);
    if (status == LS_OK && ls_tokenizer_read_config(self, config, special_map, err) != LS_OK)
        status = ls_fail(err, LS_ERR_CHECKPOINT,
                         "%s/tokenizer_config.json%s: %s; correct or remove that setting", folder,
                         special_map ? " or special_tokens_map.json" : "", err->message);
    json_decref(config);
    json_decref(special_map);
    return status;
}

static ls_status load(ls_tokenizer *self, const char *folder, const char *path, ls_buffer *file,
                      ls_error *err)
{
    if (!ls_file_exists(path))
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "there is no %s; name a folder that has one with --tokenizer, or convert a "
                       "tokenizer.model or vocab.json with transformers: "
                       "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)",
                       path);
    LS_TRY(ls_file_read(path, FILE_BYTES_MAX, file, err));
    if (ls_tokenizer_read_json(self, ls_slice_of(file), err) == LS_OK) {
        LS_TRY(read_settings(self, folder, err));
        if (ls_tokenizer_finish(self, err) == LS_OK)
            return LS_OK;
    }
    return ls_fail(err, LS_ERR_CHECKPOINT,
                   "%s: %s; download the file again if it is damaged, or name another tokenizer "
                   "with --tokenizer",
                   path, err->message);
}

ls_status ls_tokenizer_load(const char *folder, ls_tokenizer **out, ls_error *err)
{
    char *path = ls_string_format("%s/tokenizer.json", folder);
    ls_buffer file = {0};
    *out = LS_NEW(ls_tokenizer, 1);
    ls_status status = load(*out, folder, path, &file, err);
    if (status != LS_OK)
        ls_tokenizer_destroy(out);
    ls_buffer_free(&file);
    free(path);
    return status;
}
