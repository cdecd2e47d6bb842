#include "checkpoint/hub/snapshot.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/adapter/adapter.h"
#include "checkpoint/gguf/names.h"
#include "checkpoint/hub/hub.h"
#include "checkpoint/hub/listing.h"
#include "common/memory.h"

#define WEIGHTS "model.safetensors"
#define INDEX "model.safetensors.index.json"

/* Beside the anchor. Any of them may be absent. */
static const struct {
    unsigned part;
    const char *name;
} small_files[] = {
    {LS_HUB_CONFIG, "generation_config.json"},
    {LS_HUB_CONFIG, "quantize_config.json"},
    {LS_HUB_CONFIG, "quant_config.json"},
    {LS_HUB_TOKENIZER, "tokenizer_config.json"},
    {LS_HUB_TOKENIZER, "special_tokens_map.json"},
    {LS_HUB_TOKENIZER, "chat_template.jinja"},
    {LS_HUB_TOKENIZER, "chat_template.json"},
    {LS_HUB_TOKENIZER, "additional_chat_templates/tool_use.jinja"},
};

typedef struct snapshot {
    ls_hub_source *source;
    ls_hub_http *http;
    bool hurry, had_gguf;
    ls_hub_file *queue; /* To download. */
    size_t queued;
    ls_buffer names; /* Of all files, if they have been listed. */
} snapshot;

/* A file that only the hub has is PRESENT too, and described in *entry. */
static ls_status look_up(snapshot *self, const char *name, ls_hub_presence *presence,
                         ls_hub_entry *entry, ls_error *err)
{
    const ls_hub_source *source = self->source;
    *entry = (ls_hub_entry){0};
    *presence = ls_hub_cache_find(&source->cache, source->commit, name);
    if (*presence != LS_HUB_UNKNOWN || !self->http)
        return LS_OK;

    LS_TRY(ls_hub_http_describe(self->http, source->commit, name, self->hurry, entry, err));
    *presence = entry->exists ? LS_HUB_PRESENT : LS_HUB_ABSENT;
    /* A 404 that names no commit may be a mirror's, which has the file tomorrow. */
    if (!entry->exists && *entry->commit)
        ls_hub_cache_mark_absent(&source->cache, source->commit, name);
    if (entry->exists && (!ls_hub_is_relative_path(entry->etag) || strchr(entry->etag, '/')))
        return ls_fail(err, LS_ERR_IO,
                       "%s gives no usable ETag for %s; check HF_ENDPOINT and the proxy",
                       source->settings.endpoint, name);
    return LS_OK;
}

/* Queues the file if only the hub has it. Borrows the name until the next flush. */
static ls_status want(snapshot *self, const char *name, ls_hub_presence *presence, ls_error *err)
{
    ls_hub_file file = {.name = name};
    LS_TRY(look_up(self, name, presence, &file.entry, err));
    if (file.entry.exists) {
        self->queue = ls_resize(self->queue, self->queued + 1, sizeof file);
        self->queue[self->queued++] = file;
    }
    return LS_OK;
}

static ls_status flush(snapshot *self, ls_error *err)
{
    size_t count = self->queued;
    self->queued = 0;
    return ls_hub_download(self->source, self->queue, count, err);
}

static ls_status lacks(const char *name, ls_error *err)
{
    return ls_fail(err, LS_ERR_IO, "%s", name);
}

static ls_status require(snapshot *self, const char *name, ls_error *err)
{
    ls_hub_presence presence;
    LS_TRY(want(self, name, &presence, err));
    if (presence == LS_HUB_ABSENT)
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "%s has no %s at commit %s; check the model's name and revision",
                       self->source->repository, name, self->source->commit);
    return presence == LS_HUB_UNKNOWN ? lacks(name, err) : LS_OK;
}

/* The set of shards that the index names, as an object's keys. */
static ls_status read_index(const ls_hub_source *source, json_t *shards, ls_error *err)
{
    char *path = ls_hub_cache_path(&source->cache, source->commit, INDEX);
    json_t *index = json_load_file(path, 0, NULL);
    json_t *map = json_object_get(index, "weight_map");
    ls_status status = LS_OK;
    if (json_object_size(map) == 0)
        status = ls_fail(err, LS_ERR_CHECKPOINT,
                         "%s is not JSON with a \"weight_map\"; use another revision", path);
    for (void *at = json_object_iter(map); at && status == LS_OK;
         at = json_object_iter_next(map, at)) {
        json_t *shard = json_object_iter_value(at);
        const char *name = json_is_string(shard) ? json_string_value(shard) : "";
        const char *extension = strrchr(name, '.');
        if (ls_hub_is_relative_path(name) && extension && strcmp(extension, ".safetensors") == 0)
            json_object_set_new(shards, name, json_true());
        else
            status = ls_fail(err, LS_ERR_CHECKPOINT,
                             "%s puts %s in \"%s\", which is not a safetensors file of the "
                             "repository; use another revision",
                             path, json_object_iter_key(at), name);
    }
    json_decref(index);
    free(path);
    return status;
}

static ls_status complete_shards(snapshot *self, ls_error *err)
{
    LS_TRY(flush(self, err));
    json_t *shards = json_object();
    ls_status status = read_index(self->source, shards, err);
    for (void *at = json_object_iter(shards); at && status == LS_OK;
         at = json_object_iter_next(shards, at))
        status = require(self, json_object_iter_key(at), err);
    if (status == LS_OK)
        status = flush(self, err);
    json_decref(shards);
    return status;
}

static ls_status refuse_other_weights(snapshot *self, ls_error *err)
{
    static const char *const pickles[] = {"pytorch_model.bin", "pytorch_model.bin.index.json"};
    const char *repository = self->source->repository;
    for (size_t i = 0; i < LS_COUNT(pickles); i++) {
        ls_hub_presence presence;
        LS_TRY(look_up(self, pickles[i], &presence, &(ls_hub_entry){0}, err));
        if (presence == LS_HUB_PRESENT)
            return ls_fail(err, LS_ERR_CHECKPOINT,
                           "%s has only pickled weights (%s), which can run code when loaded; if "
                           "you trust them, convert them to safetensors with: python -c \"from "
                           "transformers import AutoModelForCausalLM as M, AutoTokenizer as T; "
                           "[c.from_pretrained('%s').save_pretrained('converted') for c in (M, "
                           "T)]\"",
                           repository, pickles[i], repository);
    }
    if (!self->http)
        return lacks(WEIGHTS, err);
    return ls_fail(err, LS_ERR_CHECKPOINT,
                   "%s has neither " WEIGHTS " nor " INDEX "; use a repository with safetensors "
                   "weights as transformers saves them",
                   repository);
}

/* A mirror may serve no lists. It then seems to have only files with the usual names. */
static ls_status list(snapshot *self, ls_error *err)
{
    if (self->names.size > 0)
        return LS_OK;
    ls_status status = ls_hub_list_commit(self->source, self->http, self->hurry, &self->names, err);
    return self->source->tag ? status : LS_OK;
}

static ls_status require_matches(snapshot *self, const char *pattern, ls_error *err)
{
    for (const char *name = NULL; (name = ls_hub_next_match(&self->names, name, pattern));)
        LS_TRY(require(self, name, err));
    return flush(self, err);
}

static ls_status complete_weights(snapshot *self, ls_error *err)
{
    static const char exl2[] = "output*.safetensors", any[] = "*.safetensors";
    ls_hub_presence presence;
    LS_TRY(want(self, WEIGHTS, &presence, err));
    if (presence == LS_HUB_PRESENT)
        return flush(self, err);
    /* ExLlamaV2 leaves its source's index behind, and early GPTQ files have any name. */
    LS_TRY(list(self, err));
    if (ls_hub_next_match(&self->names, NULL, exl2))
        return require_matches(self, exl2, err);
    LS_TRY(want(self, INDEX, &presence, err));
    if (presence == LS_HUB_PRESENT)
        return complete_shards(self, err);
    const char *first = ls_hub_next_match(&self->names, NULL, any);
    if (first && !ls_hub_next_match(&self->names, first, any))
        return require_matches(self, any, err);
    return refuse_other_weights(self, err);
}

/* Sets the source's GGUF file, if the model is one. */
static ls_status choose_gguf(snapshot *self, unsigned parts, ls_error *err)
{
    ls_hub_source *source = self->source;
    const char *const signs[] = {"tokenizer.json", WEIGHTS, INDEX}, *name;
    /* In a hurry the cache is whole, and unless that was by a GGUF file, none is needed. */
    if (self->hurry && !self->had_gguf)
        return LS_OK;
    for (size_t i = parts != LS_HUB_TOKENIZER; !source->tag && i < LS_COUNT(signs); i++) {
        ls_hub_presence presence;
        LS_TRY(look_up(self, signs[i], &presence, &(ls_hub_entry){0}, err));
        if (presence == LS_HUB_PRESENT)
            return LS_OK;
    }
    LS_TRY(list(self, err));
    if (!source->tag && ls_hub_next_match(&self->names, NULL, "*.safetensors"))
        return LS_OK;
    ls_gguf_shelf shelf = {source->repository, true, &self->names};
    ls_status status = ls_gguf_choose(shelf, source->tag, &name, err);
    if (status != LS_OK)
        return source->tag && !self->http ? lacks(source->tag, err) : status;
    source->gguf = name ? ls_string_copy(name) : NULL;
    return LS_OK;
}

static ls_status complete_gguf(snapshot *self, ls_error *err)
{
    const char *first = self->source->gguf;
    int count = ls_gguf_part_count(first);
    char **names = LS_NEW(char *, count);
    ls_status status = LS_OK;
    for (int i = 0; status == LS_OK && i < count; i++)
        status = require(self, names[i] = ls_gguf_part_name(first, i), err);
    if (status == LS_OK)
        status = flush(self, err);
    for (int i = 0; i < count; i++)
        free(names[i]);
    free(names);
    return status;
}

/* Unless it is all that is asked for, the model may do without, or take one from elsewhere. */
static ls_status want_tokenizer(snapshot *self, bool required, ls_error *err)
{
    ls_hub_presence json, model, added;
    LS_TRY(want(self, "tokenizer.json", &json, err));
    if (json != LS_HUB_ABSENT)
        return json == LS_HUB_PRESENT ? LS_OK : lacks("tokenizer.json", err);
    LS_TRY(want(self, "tokenizer.model", &model, err));
    if (model == LS_HUB_PRESENT)
        return want(self, "added_tokens.json", &added, err);
    if (model == LS_HUB_UNKNOWN)
        return lacks("tokenizer.model", err);
    return required ? require(self, "tokenizer.json", err) : LS_OK;
}

static ls_status complete(snapshot *self, unsigned parts, ls_error *err)
{
    const bool adapter = parts == LS_HUB_ADAPTER;
    if (!adapter)
        LS_TRY(choose_gguf(self, parts, err));
    if (self->source->gguf)
        return complete_gguf(self, err);
    if (parts != LS_HUB_TOKENIZER)
        LS_TRY(require(self, ls_hub_snapshot_anchor(parts), err));
    parts |= adapter ? LS_HUB_TOKENIZER : 0;
    /* Most adapters have none, and other clients' caches do not note that. */
    if (parts & LS_HUB_TOKENIZER && (!adapter || self->http))
        LS_TRY(want_tokenizer(self, parts == LS_HUB_TOKENIZER, err));
    ls_hub_presence presence;
    for (size_t i = 0; i < LS_COUNT(small_files); i++)
        if (parts & small_files[i].part)
            LS_TRY(want(self, small_files[i].name, &presence, err));
    /* Small files first, so that a snapshot which has its weights has everything. */
    LS_TRY(flush(self, err));
    if (adapter) {
        LS_TRY(require(self, LS_ADAPTER_WEIGHTS, err));
        return flush(self, err);
    }
    return parts & LS_HUB_WEIGHTS ? complete_weights(self, err) : LS_OK;
}

const char *ls_hub_snapshot_anchor(unsigned parts)
{
    return parts == LS_HUB_TOKENIZER ? "tokenizer.json"
           : parts == LS_HUB_ADAPTER ? LS_ADAPTER_CONFIG
                                     : "config.json";
}

ls_status ls_hub_snapshot_complete(ls_hub_source *source, unsigned parts, ls_hub_http *http,
                                   bool hurry, ls_error *err)
{
    snapshot self = {.source = source, .http = http, .hurry = hurry, .had_gguf = source->gguf};
    free(source->gguf);
    source->gguf = NULL;
    ls_status status = complete(&self, parts, err);
    free(self.queue);
    ls_buffer_free(&self.names);
    return status;
}
