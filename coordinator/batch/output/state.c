#include "coordinator/batch/output/state.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/file.h"
#include "common/memory.h"
#include "coordinator/batch/output/new_file.h"
#include "coordinator/digests.h"

#define FORMAT "lockstep batch state"
#define STATE_BYTES_MAX (16 << 20)

ls_status ls_shard_choice_parse(const char *text, ls_shard_choice *out, ls_error *err)
{
    char *slash, *end = NULL;
    long index = strtol(text, &slash, 10);
    long count = slash != text && *slash == '/' ? strtol(slash + 1, &end, 10) : 0;
    if (count < 1 || count > LS_SHARDS_MAX || *end)
        return ls_fail(
            err, LS_ERR_OPTION,
            "--shard takes I/N, with N from 1 to %d, not \"%s\"; write 0/8 for the first "
            "of eight",
            LS_SHARDS_MAX, text);
    if (index < 0 || index >= count)
        return ls_fail(err, LS_ERR_OPTION,
                       "--shard %s is out of range; shards count from 0, so give 0/%ld to %ld/%ld",
                       text, count, count - 1, count);
    *out = (ls_shard_choice){(int)index, (int)count};
    return LS_OK;
}

int ls_shard_of(int64_t place, int shard_count)
{
    return (int)((place - 1) % shard_count);
}

static bool read_version_1(json_t *root, ls_batch_state *out)
{
    json_t *name, *location, *files, *settings;
    json_int_t requests;
    const char *seed, *digest, *shard;
    if (json_unpack(root, "{s:{s:o, s:o, s:o}, s:o, s:s, s:s, s:{s:I, s:s}}", "model", "name",
                    &name, "location", &location, "files", &files, "settings", &settings, "seed",
                    &seed, "shard", &shard, "input", "requests", &requests, "digest", &digest) != 0)
        return false;
    char *end;
    errno = 0;
    out->seed = strtoll(seed, &end, 10);
    if (errno || end == seed || *end || !json_is_string(name) || !json_is_string(location) ||
        !json_is_object(files) || !json_is_object(settings) || requests < 0 ||
        strlen(digest) != sizeof out->input.digest - 1 ||
        ls_shard_choice_parse(shard, &out->shard, &(ls_error){0}) != LS_OK)
        return false;
    out->name = json_incref(name);
    out->location = json_incref(location);
    out->files = json_incref(files);
    out->settings = json_incref(settings);
    out->input.requests = requests;
    memcpy(out->input.digest, digest, sizeof out->input.digest);
    return true;
}

ls_status ls_batch_state_parse(ls_json_span text, const char *path, ls_batch_state *out,
                               ls_error *err)
{
    *out = (ls_batch_state){0};
    json_t *root = json_loadb(text.text, text.size, 0, NULL);
    const char *format = json_string_value(json_object_get(root, "format"));
    const char *writer = json_string_value(json_object_get(root, "written_by"));
    json_int_t version = json_integer_value(json_object_get(root, "version"));
    bool ours = format && strcmp(format, FORMAT) == 0;
    ls_status status = LS_OK;
    if (ours && version > LS_STATE_VERSION)
        status =
            ls_fail(err, LS_ERR_OPTION,
                    "%s is of version %jd, and this lockstep reads up to %d; use %.100s, which "
                    "wrote it, or a later one",
                    path, (intmax_t)version, LS_STATE_VERSION, writer ? writer : "the release");
    else if (!ours || version != 1 || !read_version_1(root, out))
        status = ls_fail(err, LS_ERR_OPTION,
                         "%s is damaged, or is not a batch's state; restore it, or give another "
                         "output",
                         path);
    json_decref(root);
    return status;
}

ls_status ls_batch_state_load(const char *output, ls_batch_state *out, ls_error *err)
{
    *out = (ls_batch_state){0};
    char *path = ls_string_format("%s" LS_STATE_SUFFIX, output);
    ls_buffer text = {0};
    ls_status status = LS_OK;
    if (access(path, F_OK) == 0 || errno != ENOENT) {
        status = ls_file_read(path, STATE_BYTES_MAX, &text, err);
        if (status == LS_OK)
            status = ls_batch_state_parse((ls_json_span){ls_buffer_text(&text), text.size}, path,
                                          out, err);
    }
    ls_buffer_free(&text);
    free(path);
    return status;
}

static ls_status replace(const char *path, const char *text, ls_error *err)
{
    /* So that a job that is complete says so on a full disk too. */
    ls_buffer old = {0};
    bool same = ls_file_read(path, STATE_BYTES_MAX, &old, &(ls_error){0}) == LS_OK &&
                strcmp(ls_buffer_text(&old), text) == 0;
    ls_buffer_free(&old);
    if (same)
        return LS_OK;
    ls_new_file draft;
    ls_status status = ls_new_file_open(path, &draft, err);
    if (status == LS_OK)
        status = ls_new_file_add(&draft, text, strlen(text), err);
    if (status == LS_OK)
        status = ls_new_file_commit(&draft, err);
    ls_new_file_free(&draft);
    return status;
}

ls_status ls_batch_state_save(const ls_batch_state *self, const char *output, ls_error *err)
{
    /* The seed is a string, since many tools round a number of 64 bits. */
    json_t *root =
        json_pack("{s:s, s:i, s:s, s:{s:O, s:O, s:O}, s:O, s:o, s:o, s:{s:I, s:s}}", "format",
                  FORMAT, "version", LS_STATE_VERSION, "written_by", "lockstep " LS_VERSION,
                  "model", "name", self->name, "location", self->location, "files", self->files,
                  "settings", self->settings, "seed", json_sprintf("%jd", (intmax_t)self->seed),
                  "shard", json_sprintf("%d/%d", self->shard.index, self->shard.count), "input",
                  "requests", (json_int_t)self->input.requests, "digest", self->input.digest);
    char *dump = json_dumps(root, JSON_INDENT(2));
    json_decref(root);
    if (!dump)
        return ls_fail(err, LS_ERR_OUTPUT, "the state is not valid JSON; report this as a bug");
    char *path = ls_string_format("%s" LS_STATE_SUFFIX, output);
    char *text = ls_string_format("%s\n", dump);
    ls_status status = replace(path, text, err);
    free(text);
    free(path);
    free(dump);
    return status;
}

/* The first of one's keys that is not excused and whose value in the other differs, or NULL. */
static const char *first_change(json_t *one, const json_t *other,
                                bool (*excused)(const char *key, const json_t *other))
{
    const char *key;
    json_t *value;
    json_object_foreach(one, key, value)
    {
        if (!json_equal(value, json_object_get(other, key)) && !(excused && excused(key, other)))
            return key;
    }
    return NULL;
}

static bool cures_errors(const char *option)
{
    return strcmp(option, "max-model-len") == 0 || strcmp(option, "served-model-name") == 0;
}

static bool may_be_retried(const char *option, const json_t *other)
{
    (void)other;
    return cures_errors(option);
}

static char *describe(const json_t *value)
{
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    return text ? text : ls_string_copy("its default");
}

ls_status ls_batch_state_check_settings(const ls_batch_state *self, const ls_batch_state *now,
                                        bool lenient, const char *output, ls_error *err)
{
    const char *option =
        first_change(self->settings, now->settings, lenient ? may_be_retried : NULL);
    if (!option)
        option = first_change(now->settings, self->settings, lenient ? may_be_retried : NULL);
    if (!option)
        return LS_OK;
    char *before = describe(json_object_get(self->settings, option));
    char *after = describe(json_object_get(now->settings, option));
    ls_error_record(err, LS_ERR_OPTION,
                    "%s was made with another setting: --%s was %.200s, not %.200s; set it as it "
                    "was, %sor give another output",
                    output, option, before, after,
                    cures_errors(option) ? "add --retry-errors to accept the change, " : "");
    free(before);
    free(after);
    return err->status;
}

/* A folder may gain a second copy of its weights, in a form that is not read. A job may gain an
 * adapter, since none of its results can be that one's. */
static bool may_be_new(const char *file, const json_t *known)
{
    const char *adapter = strstr(file, LS_OF_ADAPTER);
    if (!adapter)
        return fnmatch("consolidated*.safetensors", file, 0) == 0;
    char *settings = ls_string_format("adapter_config.json%s", adapter);
    bool is_known = json_object_get(known, settings);
    free(settings);
    return !is_known;
}

ls_status ls_batch_state_check_files(const ls_batch_state *self, const ls_batch_state *now,
                                     const char *output, ls_error *err)
{
    const char *file = first_change(self->files, now->files, NULL);
    if (!file)
        file = first_change(now->files, self->files, may_be_new);
    if (!file)
        return LS_OK;
    const char *change = !json_object_get(now->files, file)    ? "is missing"
                         : !json_object_get(self->files, file) ? "is new"
                                                               : "differs";
    if (strstr(file, LS_OF_ADAPTER))
        return ls_fail(err, LS_ERR_OPTION,
                       "%s was made with another adapter: %s %s; give --lora-modules the same "
                       "files under that name, or give another output",
                       output, file, change);
    const char *location = json_string_value(self->location);
    return ls_fail(err, LS_ERR_OPTION,
                   "%s was made with another model or tokenizer: %s %s; use the files that were in "
                   "%s%s, or give another output",
                   output, file, change, location,
                   strstr(location, "/snapshots/") ? " (give that commit as --revision)" : "");
}

void ls_batch_state_free(ls_batch_state *self)
{
    json_decref(self->name);
    json_decref(self->location);
    json_decref(self->files);
    json_decref(self->settings);
    *self = (ls_batch_state){0};
}
