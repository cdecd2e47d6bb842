#include "cli/job/model_files.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "checkpoint/fingerprint.h"
#include "checkpoint/gguf/gguf.h"
#include "checkpoint/hub/hub.h"
#include "common/file.h"
#include "common/log.h"
#include "common/memory.h"

typedef struct place {
    char folder[PATH_MAX];
    bool on_hub;
} place;

static bool holds(const char *folder, const char *name)
{
    char *path = ls_string_format("%s/%s", folder, name);
    bool found = ls_file_exists(path);
    free(path);
    return found;
}

static bool has_config(const char *folder)
{
    return ls_gguf_is_file(folder) || holds(folder, "config.json");
}

static bool has_tokenizer(const char *folder)
{
    return ls_gguf_is_file(folder) || holds(folder, "tokenizer.json") ||
           holds(folder, "tokenizer.model");
}

static ls_status check_format(int format, const char *folder, ls_error *err)
{
    bool gguf = ls_gguf_is_file(folder);
    if (format != (gguf ? LS_LOAD_SAFETENSORS : LS_LOAD_GGUF))
        return LS_OK;
    return ls_fail(err, LS_ERR_OPTION,
                   "--load-format is %s, but %s is %s GGUF file; leave the option out, or give "
                   "another --model",
                   gguf ? "safetensors" : "gguf", folder, gguf ? "a" : "no");
}

static bool is_whole(const char *folder, unsigned parts)
{
    uint64_t unused;
    return has_config(folder) && ls_checkpoint_fingerprint(folder, parts & LS_HUB_WEIGHTS, &unused,
                                                           &(ls_error){0}) == LS_OK;
}

static ls_status resolve(ls_session *session, const ls_options *options, unsigned parts, place *out,
                         ls_error *err)
{
    ls_hub_request request = {options->model, options->revision, options->download_dir, parts,
                              session->progress};
    char *folder;
    LS_TRY(ls_hub_resolve(&request, &folder, err));
    snprintf(out->folder, sizeof out->folder, "%s", folder);
    out->on_hub = !ls_file_exists(options->model);
    free(folder);
    return check_format(options->load_format, out->folder, err);
}

static ls_status find(ls_session *session, const ls_options *options, unsigned parts, place *out,
                      ls_error *err)
{
    ls_world *world = session->world;
    if (world->rank == 0)
        LS_TRY(resolve(session, options, parts, out, err));
    LS_TRY(ls_session_check(session, err));
    LS_TRY(world->collectives.broadcast(world, out, sizeof *out, err));
    if (!out->on_hub || world->local_size == world->size)
        return LS_OK;

    int leader = world->members[world->rank].leader;
    if (world->rank == leader && leader != 0 && !is_whole(out->folder, parts))
        LS_TRY(resolve(session, options, parts, out, err));
    LS_TRY(ls_session_check(session, err));
    place *all = LS_NEW(place, world->size);
    ls_status status = world->collectives.all_gather(world, out, all, sizeof *out, err);
    *out = all[leader];
    free(all);
    return status;
}

ls_status ls_model_files_fetch(ls_session *session, const ls_options *options, unsigned parts,
                               char **folder, ls_error *err)
{
    place found = {0};
    LS_TRY(find(session, options, parts, &found, err));
    free(*folder);
    *folder = ls_string_copy(found.folder);
    if (session->world->size == 1)
        return LS_OK;

    uint64_t fingerprint;
    int other;
    LS_TRY(ls_checkpoint_fingerprint(*folder, parts & LS_HUB_WEIGHTS, &fingerprint, err));
    LS_TRY(ls_session_check(session, err));
    LS_TRY(ls_session_compare(session, fingerprint, &other, err));
    if (other != 0 && other == session->world->rank)
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "in %s, this rank sees %s; copy the same model to every host, or keep it on "
                       "shared storage",
                       *folder,
                       has_config(*folder) ? "other files than rank 0"
                                           : "no config.json or GGUF file");
    return ls_session_check(session, err);
}

bool ls_model_files_await_weights(const ls_options *options, const char *folder)
{
    return !ls_file_exists(options->model) && !is_whole(folder, LS_HUB_WEIGHTS);
}

ls_status ls_model_files_tokenizer(ls_session *session, char **folder, ls_error *err)
{
    const ls_options *options = session->options;
    *folder = NULL;
    if (options->skip_tokenizer_init)
        return LS_OK;
    ls_hub_request request = {options->tokenizer ? options->tokenizer : options->model,
                              options->tokenizer_revision, options->download_dir, LS_HUB_TOKENIZER,
                              session->progress};
    if (!options->tokenizer && !request.revision)
        request.revision = options->revision;
    LS_TRY(ls_hub_resolve(&request, folder, err));

    if (options->load_format == LS_LOAD_DUMMY && !options->tokenizer && !options->chat_template &&
        !has_tokenizer(*folder)) {
        ls_log(LS_LOG_INFO, "the dummy model has no tokenizer, so prompts must be ids");
        free(*folder);
        *folder = NULL;
    }
    return LS_OK;
}
