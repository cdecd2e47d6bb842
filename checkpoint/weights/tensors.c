#include "checkpoint/weights/tensors.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/gguf/model.h"
#include "common/file.h"
#include "common/memory.h"

#define SINGLE_NAME "model.safetensors"
#define INDEX_NAME "model.safetensors.index.json"
#define LFS_POINTER "version https://git-lfs"

typedef struct weight_file {
    char *path;
    int descriptor;
} weight_file;

struct ls_tensors {
    char *folder;
    weight_file *files;
    int file_count;
    ls_tensor_list list;
};

static ls_status read_at(const weight_file *file, int64_t offset, size_t size, void *to,
                         ls_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(file->descriptor, (char *)to + done, size - done, offset + done);
        if (count == 0)
            return ls_fail(err, LS_ERR_IO,
                           "%s shrank while it was read; let whatever is writing it finish",
                           file->path);
        if (count < 0 && errno != EINTR)
            return ls_fail(err, LS_ERR_IO, "cannot read %s: %s; check its disk or mount",
                           file->path, strerror(errno));
        done += LS_MAX(count, 0);
    }
    return LS_OK;
}

static ls_status read_header(ls_tensors *self, int index, int64_t file_size, ls_error *err)
{
    const weight_file *file = &self->files[index];
    char start[sizeof LFS_POINTER] = "";
    LS_TRY(read_at(file, 0, LS_MIN(file_size, (int64_t)sizeof start - 1), start, err));
    if (strcmp(start, LFS_POINTER) == 0)
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "%s is a Git LFS pointer, not the weights; run `git lfs pull` in %s",
                       file->path, self->folder);
    uint64_t size;
    memcpy(&size, start, sizeof size);
    if (size > LS_SAFETENSORS_HEADER_MAX)
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "%s is not a safetensors file; download the file again", file->path);
    if (LS_SAFETENSORS_PREFIX + (int64_t)size > file_size)
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "%s is truncated: its %jd bytes end within the header; download the file "
                       "again",
                       file->path, (intmax_t)file_size);

    char *header = LS_NEW(char, size);
    ls_status status = read_at(file, LS_SAFETENSORS_PREFIX, size, header, err);
    if (status == LS_OK)
        status = ls_safetensors_parse_header(header, size, file->path, index, file_size,
                                             &self->list, err);
    free(header);
    return status;
}

/* Also true of a broken link, which deserves its own message. */
static bool is_listed(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0;
}

/* Takes the path. */
static ls_status open_file(ls_tensors *self, char *path, int64_t *size, ls_error *err)
{
    self->files = ls_resize(self->files, self->file_count + 1, sizeof *self->files);
    weight_file *file = &self->files[self->file_count++];
    file->path = path;
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A pipe would wait. */
    if (file->descriptor < 0 && errno == ENOENT)
        return ls_fail(err, LS_ERR_CHECKPOINT, "%s is %s; download the file again", path,
                       is_listed(path) ? "a link to a missing file"
                                       : "missing, though " INDEX_NAME " lists it");
    struct stat info;
    if (file->descriptor < 0 || fstat(file->descriptor, &info) != 0)
        return ls_fail(err, LS_ERR_IO, "cannot open %s: %s; make it readable on every node", path,
                       strerror(errno));
    if (!S_ISREG(info.st_mode))
        return ls_fail(err, LS_ERR_CHECKPOINT, "%s is not a plain file; download the file again",
                       path);
    *size = info.st_size;
    return LS_OK;
}

static ls_status add_file(ls_tensors *self, const char *name, ls_error *err)
{
    int64_t size;
    LS_TRY(open_file(self, ls_string_format("%s/%s", self->folder, name), &size, err));
    return read_header(self, self->file_count - 1, size, err);
}

static ls_status add_files(ls_tensors *self, const ls_buffer *names, ls_error *err)
{
    for (size_t at = 0; at < names->size; at += strlen(names->data + at) + 1)
        LS_TRY(add_file(self, names->data + at, err));
    return LS_OK;
}

static ls_status add_indexed_files(ls_tensors *self, const char *index_path, ls_error *err)
{
    ls_buffer text = {0}, names = {0};
    ls_status status = ls_file_read(index_path, LS_SAFETENSORS_HEADER_MAX, &text, err);
    if (status == LS_OK)
        status =
            ls_safetensors_parse_index(ls_buffer_text(&text), text.size, index_path, &names, err);
    if (status == LS_OK)
        status = add_files(self, &names, err);
    ls_buffer_free(&text);
    ls_buffer_free(&names);
    return status;
}

/* Counts the files that match. Unless names is NULL, appends each with a NUL after it. */
static int list_folder(const char *folder, const char *pattern, ls_buffer *names)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return 0;
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (fnmatch(pattern, entry->d_name, FNM_PERIOD) != 0)
            continue;
        count++;
        if (names)
            ls_buffer_append(names, entry->d_name, strlen(entry->d_name) + 1);
    }
    closedir(listing);
    return count;
}

static bool folder_holds(const char *folder, const char *pattern)
{
    return list_folder(folder, pattern, NULL) > 0;
}

/* Quantizers that name their files otherwise. ExLlamaV2 also leaves its source's index behind. */
static bool find_unindexed(const char *folder, bool indexed, ls_buffer *names)
{
    return list_folder(folder, "output*.safetensors", names) > 0 ||
           (!indexed && !folder_holds(folder, "*-of-*.safetensors") &&
            !folder_holds(folder, "adapter_*") && !folder_holds(folder, "consolidated*") &&
            list_folder(folder, "*.safetensors", names) == 1);
}

static ls_status explain_absence(const char *folder, ls_error *err)
{
    if (folder_holds(folder, "model-*-of-*.safetensors"))
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "%s has shards but no " INDEX_NAME "; download that file too", folder);
    if (folder_holds(folder, "pytorch_model*.bin*") || folder_holds(folder, "*.pt") ||
        folder_holds(folder, "*.pth"))
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "%s has only pickled weights, which can run code when they are read; "
                       "convert them to safetensors with: python -c \"from transformers import "
                       "AutoModelForCausalLM as M; M.from_pretrained('%s', dtype='auto')"
                       ".save_pretrained('converted')\", and copy the tokenizer's files there",
                       folder, folder);
    return ls_fail(err, LS_ERR_CHECKPOINT,
                   "%s has neither " SINGLE_NAME " nor " INDEX_NAME
                   "; download the weights, or pass --load-format dummy for random ones",
                   folder);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const ls_tensor *)left)->name, ((const ls_tensor *)right)->name);
}

static ls_status sort_by_name(ls_tensors *self, ls_error *err)
{
    ls_tensor *tensors = self->list.items;
    if (self->list.count > 0)
        qsort(tensors, self->list.count, sizeof *tensors, compare_names);
    for (size_t i = 1; i < self->list.count; i++) {
        if (compare_names(&tensors[i - 1], &tensors[i]) == 0)
            return ls_fail(err, LS_ERR_CHECKPOINT,
                           "the tensor %s is in both %s and %s; download the model again",
                           tensors[i].name, self->files[tensors[i - 1].file].path,
                           self->files[tensors[i].file].path);
    }
    return LS_OK;
}

/* Ends an opening that has come to this status. */
static ls_status finish_opening(ls_tensors **out, ls_status status, ls_error *err)
{
    if (status == LS_OK)
        status = sort_by_name(*out, err);
    if (status != LS_OK)
        ls_tensors_close(out);
    return status;
}

ls_status ls_tensors_open(const char *folder, ls_tensors **out, ls_error *err)
{
    if (ls_gguf_is_file(folder))
        return ls_gguf_tensors_open(folder, out, err);
    *out = LS_NEW(ls_tensors, 1);
    (*out)->folder = ls_string_copy(folder);
    char *single = ls_string_format("%s/" SINGLE_NAME, folder);
    char *index = ls_string_format("%s/" INDEX_NAME, folder);
    ls_buffer names = {0};
    ls_status status = is_listed(single) ? add_file(*out, SINGLE_NAME, err)
                       : find_unindexed(folder, is_listed(index), &names)
                           ? add_files(*out, &names, err)
                       : is_listed(index) ? add_indexed_files(*out, index, err)
                                          : explain_absence(folder, err);
    ls_buffer_free(&names);
    free(single);
    free(index);
    return finish_opening(out, status, err);
}

ls_status ls_tensors_open_file(const char *folder, const char *name, ls_tensors **out,
                               ls_error *err)
{
    *out = LS_NEW(ls_tensors, 1);
    (*out)->folder = ls_string_copy(folder);
    return finish_opening(out, add_file(*out, name, err), err);
}

ls_status ls_tensors_adopt(const char *origin, const char *const *paths, int path_count,
                           ls_tensor_list *list, ls_tensors **out, ls_error *err)
{
    *out = LS_NEW(ls_tensors, 1);
    (*out)->folder = ls_string_copy(origin);
    (*out)->list = *list;
    *list = (ls_tensor_list){0};
    ls_status status = LS_OK;
    int64_t size;
    for (int i = 0; status == LS_OK && i < path_count; i++)
        status = open_file(*out, ls_string_copy(paths[i]), &size, err);
    return finish_opening(out, status, err);
}

static void append_matrices(ls_buffer *list, const ls_tensor *stack)
{
    const char *last = strrchr(stack->name, '.');
    int stem = last ? (int)(last - stack->name) : 0;
    ls_tensor matrix = {.type = stack->type,
                        .dimensions = 2,
                        .shape = {stack->shape[1], stack->shape[2]},
                        .file = stack->file,
                        .size = stack->size / stack->shape[0]};
    for (int i = 0; i < stack->shape[0]; i++) {
        matrix.name =
            ls_string_format("%.*s.%d%s.weight", stem, stack->name, i, stack->name + stem);
        matrix.offset = stack->offset + i * matrix.size;
        ls_buffer_append(list, &matrix, sizeof matrix);
    }
}

ls_status ls_tensors_unstack(ls_tensors *self, const char *pattern, int32_t count, ls_error *err)
{
    ls_buffer list = {0};
    for (size_t i = 0; i < self->list.count; i++) {
        ls_tensor *tensor = &self->list.items[i];
        if (tensor->dimensions == 3 && tensor->shape[0] == count &&
            fnmatch(pattern, tensor->name, 0) == 0) {
            append_matrices(&list, tensor);
            free(tensor->name);
        } else {
            ls_buffer_append(&list, tensor, sizeof *tensor);
        }
    }
    free(self->list.items);
    self->list = (ls_tensor_list){(ls_tensor *)list.data, list.size / sizeof(ls_tensor)};
    return sort_by_name(self, err);
}

const ls_tensor_list *ls_tensors_list(const ls_tensors *self)
{
    return &self->list;
}

static ls_tensor *find(const ls_tensors *self, const char *name)
{
    ls_tensor key = {.name = (char *)name};
    return bsearch(&key, self->list.items, self->list.count, sizeof key, compare_names);
}

const ls_tensor *ls_tensors_find(const ls_tensors *self, const char *name)
{
    return find(self, name);
}

bool ls_tensor_is(const ls_tensor *tensor, const char *types)
{
    for (const char *at = types; *at; at += strspn(at, " ")) {
        size_t length = strcspn(at, " ");
        if (strncmp(at, tensor->type, length) == 0 && tensor->type[length] == '\0')
            return true;
        at += length;
    }
    return false;
}

ls_dtype ls_tensor_dtype(const ls_tensor *tensor)
{
    return tensor->type[0] == 'B' ? LS_BF16 : tensor->type[1] == '1' ? LS_F16 : LS_F32;
}

int64_t ls_tensor_elements(const ls_tensor *tensor)
{
    int64_t count = 1;
    for (int i = 0; i < tensor->dimensions; i++)
        count *= tensor->shape[i];
    return count;
}

static void append_shape(ls_buffer *text, const int64_t *shape, int dimensions)
{
    for (int i = 0; i < dimensions; i++)
        ls_buffer_append_format(text, "%s%jd", i > 0 ? ", " : "", (intmax_t)shape[i]);
}

static ls_status check_shape(const ls_tensor *tensor, const char *path, ls_shape shape,
                             ls_error *err)
{
    if (shape.dimensions == 0 ||
        (tensor->dimensions == shape.dimensions &&
         memcmp(tensor->shape, shape.sizes, shape.dimensions * sizeof *shape.sizes) == 0))
        return LS_OK;
    ls_buffer found = {0}, wanted = {0};
    append_shape(&found, tensor->shape, tensor->dimensions);
    append_shape(&wanted, shape.sizes, shape.dimensions);
    ls_status status = ls_fail(err, LS_ERR_CHECKPOINT,
                               "the tensor %s in %s has the shape [%s], but config.json implies "
                               "[%s]; use the config that belongs to these weights",
                               tensor->name, path, ls_buffer_text(&found), ls_buffer_text(&wanted));
    ls_buffer_free(&found);
    ls_buffer_free(&wanted);
    return status;
}

ls_status ls_tensors_claim(ls_tensors *self, const char *name, const char *types, ls_shape shape,
                           const ls_tensor **out, ls_error *err)
{
    ls_tensor *tensor = find(self, name);
    if (!tensor)
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "%s lacks the tensor %s, which its config.json calls for; download the "
                       "model again, or correct the config",
                       self->folder, name);
    const char *path = self->files[tensor->file].path;
    if (types && !ls_tensor_is(tensor, types))
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "the tensor %s in %s has the type %s, which is not supported where "
                       "config.json implies one of: %s; use the config that belongs to these "
                       "weights, or another checkpoint",
                       name, path, tensor->type, types);
    LS_TRY(check_shape(tensor, path, shape, err));
    tensor->used = true;
    *out = tensor;
    return LS_OK;
}

ls_status ls_tensors_check_all_used(const ls_tensors *self, ls_error *err)
{
    const char *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < self->list.count; i++) {
        const ls_tensor *tensor = &self->list.items[i];
        /* Older releases of transformers saved their RoPE tables. */
        if (!tensor->used && !strstr(tensor->name, ".rotary_emb.") && count++ == 0)
            first = tensor->name;
    }
    if (count == 0)
        return LS_OK;
    return ls_fail(err, LS_ERR_CHECKPOINT,
                   "%s has the tensor %s (%zu such in all), for which the model in its config.json "
                   "has no place; use the config that belongs to these weights",
                   self->folder, first, count);
}

ls_status ls_tensors_read(const ls_tensors *self, const ls_tensor *tensor, int64_t offset,
                          size_t size, void *to, ls_error *err)
{
    return read_at(&self->files[tensor->file], tensor->offset + offset, size, to, err);
}

void ls_tensors_close(ls_tensors **self)
{
    ls_tensors *tensors = *self;
    if (!tensors)
        return;
    for (int i = 0; i < tensors->file_count; i++) {
        if (tensors->files[i].descriptor >= 0)
            close(tensors->files[i].descriptor);
        free(tensors->files[i].path);
    }
    ls_tensor_list_free(&tensors->list);
    free(tensors->files);
    free(tensors->folder);
    free(tensors);
    *self = NULL;
}
