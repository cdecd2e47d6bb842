#include <stdlib.h>

#include "checkpoint/config/fields.h"
#include "common/file.h"
#include "common/memory.h"
#include "coordinator/text/load/load.h"
#include "coordinator/text/load/pieces.h"

enum {
    FILE_BYTES_MAX = 256 << 20
};

typedef struct folder_files {
    const char *folder;
    char *path; /* Of tokenizer.json or, */
    bool proto; /* if this is set, of tokenizer.model. */
    ls_buffer content;
    json_t *config, *special_map, *added;
} folder_files;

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

/* added_tokens.json is the older form of added_tokens_decoder, with the ids as values. */
static void list_added(json_t *config, json_t *special_map, json_t *added)
{
    if (!added || json_object_get(config, "added_tokens_decoder"))
        return;
    json_object_update(config, special_map); /* The new list would supersede it. */
    json_t *by_id = json_object(), *id;
    const char *content;
    json_object_foreach(added, content, id)
    {
        char *key = ls_string_format("%.0f", json_number_value(id));
        json_object_set_new(by_id, key, json_pack("{ss sb}", "content", content, "normalized", 0));
        free(key);
    }
    json_object_set_new(config, "added_tokens_decoder", by_id);
}

static ls_status read_files(folder_files *files, ls_error *err)
{
    files->path = ls_string_format("%s/tokenizer.json", files->folder);
    files->proto = !ls_file_exists(files->path);
    if (files->proto) {
        free(files->path);
        files->path = ls_string_format("%s/tokenizer.model", files->folder);
    }
    if (!ls_file_exists(files->path))
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "there is no %s/tokenizer.json or tokenizer.model; name a folder that has "
                       "one with --tokenizer, or convert a vocab.json with transformers: "
                       "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)",
                       files->folder);
    LS_TRY(ls_file_read(files->path, FILE_BYTES_MAX, &files->content, err));
    LS_TRY(read_optional(files->folder, "tokenizer_config.json", &files->config, err));
    LS_TRY(read_optional(files->folder, "special_tokens_map.json", &files->special_map, err));
    if (!files->proto)
        return LS_OK;

    LS_TRY(read_optional(files->folder, "added_tokens.json", &files->added, err));
    if (!files->config)
        files->config = json_object();
    list_added(files->config, files->special_map, files->added);
    return LS_OK;
}

static ls_status blame_file(const folder_files *files, ls_error *err)
{
    return ls_fail(err, LS_ERR_CHECKPOINT,
                   "%s: %s; download the file again if it is damaged, or name another tokenizer "
                   "with --tokenizer",
                   files->path, err->message);
}

static ls_status build(ls_tokenizer *self, folder_files *files, ls_error *err)
{
    LS_TRY(read_files(files, err));
    ls_slice content = ls_slice_of(&files->content);
    json_t *config = files->config;
    if ((files->proto ? ls_tokenizer_read_sentencepiece(self, content, config, err)
                      : ls_tokenizer_read_json(self, content, err)) != LS_OK)
        return blame_file(files, err);
    if (ls_tokenizer_read_config(self, config, files->special_map, err) != LS_OK)
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "%s/tokenizer_config.json%s: %s; correct or remove that setting",
                       files->folder, files->special_map ? " or special_tokens_map.json" : "",
                       err->message);
    if (files->proto)
        ls_tokenizer_surround(self, !json_is_false(json_object_get(config, "add_bos_token")),
                              json_is_true(json_object_get(config, "add_eos_token")));
    return ls_tokenizer_finish(self, err) == LS_OK ? LS_OK : blame_file(files, err);
}

static ls_status load_folder(ls_tokenizer *self, const char *folder, ls_error *err)
{
    folder_files files = {.folder = folder};
    ls_status status = build(self, &files, err);
    free(files.path);
    ls_buffer_free(&files.content);
    json_decref(files.config);
    json_decref(files.special_map);
    json_decref(files.added);
    return status;
}

static ls_status load_gguf(ls_tokenizer *self, const char *path, ls_error *err)
{
    ls_gguf gguf;
    ls_status status = ls_gguf_open(path, &gguf, err);
    if (status == LS_OK)
        status = ls_tokenizer_from_gguf(self, &gguf, err);
    ls_gguf_free(&gguf);
    return status;
}

ls_status ls_tokenizer_load(const char *path, ls_tokenizer **out, ls_error *err)
{
    *out = LS_NEW(ls_tokenizer, 1);
    ls_status status = (ls_gguf_is_file(path) ? load_gguf : load_folder)(*out, path, err);
    if (status != LS_OK)
        ls_tokenizer_destroy(out);
    return status;
}
