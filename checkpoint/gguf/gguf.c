#include "checkpoint/gguf/gguf.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "checkpoint/gguf/names.h"
#include "common/memory.h"

#define PARTS_MAX 99999

bool ls_gguf_is_file(const char *path)
{
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode))
        return false;
    FILE *file = ls_gguf_has_extension(path) ? NULL : fopen(path, "rbe");
    if (!file)
        return ls_gguf_has_extension(path);
    char magic[4];
    bool found = fread(magic, sizeof magic, 1, file) == 1 && memcmp(magic, "GGUF", 4) == 0;
    fclose(file);
    return found;
}

static ls_status read_file(const char *path, ls_gguf *out, ls_error *err)
{
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode))
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "%s is missing or no plain file; put all of a model's parts in one folder, "
                       "on every node",
                       path);
    FILE *file = fopen(path, "rbe");
    if (!file)
        return ls_fail(err, LS_ERR_IO, "cannot open %s: %s; make it readable on every node", path,
                       strerror(errno));
    ls_status status = ls_gguf_read_header(file, info.st_size, out, err);
    fclose(file);
    if (status == LS_OK)
        return LS_OK;
    return ls_fail(err, status, "%s: %s; download the file again, or use another", path,
                   err->message);
}

static ls_status check_place(const ls_gguf *self, const ls_gguf *part, int index, ls_error *err)
{
    err->status = LS_OK;
    ls_fields fields = {part->metadata, self->paths[index], err};
    int32_t count = LS_MAX(ls_field_whole(&fields, "split.count", 1, 0, PARTS_MAX), 1);
    int32_t number = ls_field_whole(&fields, "split.no", 0, 0, PARTS_MAX);
    if (count != self->path_count || number != index)
        ls_fields_fail(&fields,
                       "it is part %d of %d; name the parts NAME-%05d-of-%05d.gguf and so on",
                       number + 1, count, 1, count);
    return err->status;
}

/* Moves the part's tensors. */
static void add_tensors(ls_tensor_list *all, ls_tensor_list *part, int index)
{
    all->items = ls_resize(all->items, all->count + part->count + 1, sizeof *all->items);
    for (size_t i = 0; i < part->count; i++) {
        part->items[i].file = index;
        all->items[all->count++] = part->items[i];
    }
    part->count = 0;
}

static ls_status add_part(ls_gguf *self, int index, ls_error *err)
{
    ls_gguf part = {0};
    ls_status status = read_file(self->paths[index], &part, err);
    if (status == LS_OK)
        status = check_place(self, &part, index, err);
    add_tensors(&self->tensors, &part.tensors, index);
    ls_gguf_free(&part);
    return status;
}

ls_status ls_gguf_open(const char *path, ls_gguf *out, ls_error *err)
{
    *out = (ls_gguf){.path_count = ls_gguf_part_count(path)};
    out->paths = LS_NEW(char *, out->path_count);
    for (int i = 0; i < out->path_count; i++)
        out->paths[i] = ls_gguf_part_name(path, i);
    LS_TRY(read_file(out->paths[0], out, err));
    LS_TRY(check_place(out, out, 0, err));
    if (out->path_count == 1)
        return LS_OK;

    for (int i = 1; i < out->path_count; i++)
        LS_TRY(add_part(out, i, err));
    ls_fields fields = ls_gguf_fields(out, err);
    int32_t count = ls_field_whole(&fields, "split.tensors.count", LS_REQUIRED, 0, INT32_MAX);
    if ((size_t)count != out->tensors.count)
        ls_fields_fail(&fields, "its parts hold %zu tensors, not %d; download them all again",
                       out->tensors.count, count);
    return err->status;
}

void ls_gguf_free(ls_gguf *self)
{
    for (int i = 0; i < self->path_count; i++)
        free(self->paths[i]);
    free(self->paths);
    json_decref(self->metadata);
    for (size_t i = 0; i < self->list_count; i++) {
        free(self->lists[i].key);
        ls_buffer_free(&self->lists[i].bytes);
    }
    free(self->lists);
    ls_tensor_list_free(&self->tensors);
    *self = (ls_gguf){0};
}

ls_fields ls_gguf_fields(const ls_gguf *self, ls_error *err)
{
    err->status = LS_OK;
    return (ls_fields){self->metadata, self->paths[0], err};
}

const ls_tensor *ls_gguf_tensor(const ls_gguf *self, const char *name)
{
    for (size_t i = 0; i < self->tensors.count; i++) {
        if (strcmp(self->tensors.items[i].name, name) == 0)
            return &self->tensors.items[i];
    }
    return NULL;
}
