/* lockstep serve: the coordinator and the gateway do the serving; this tells clients where. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands/commands.h"
#include "cli/job.h"
#include "cli/job/ending.h"
#include "common/log.h"
#include "common/memory.h"

static ls_status fail_to_write(const char *path, ls_error *err)
{
    return ls_fail(err, LS_ERR_OUTPUT,
                   "cannot write the endpoint file %s: %s; name one in a folder that you can write",
                   path, strerror(errno));
}

/* With mode 0600, and whole or not at all. Without content it only tries whether it could. */
static ls_status publish(const char *path, const json_t *content, ls_error *err)
{
    char *draft = ls_string_format("%s.XXXXXX", path);
    int file = mkstemp(draft);
    ls_status status = file < 0 ? fail_to_write(path, err) : LS_OK;
    if (file >= 0) {
        if (content && (json_dumpfd(content, file, 0) != 0 || write(file, "\n", 1) != 1 ||
                        fsync(file) != 0 || rename(draft, path) != 0))
            status = fail_to_write(path, err);
        close(file);
        unlink(draft);
    }
    free(draft);
    return status;
}

/* The process of rank 0 that an endpoint file names: 0 if that is on another host, and -1 if this
 * is no endpoint file. */
static int owner_of(const char *path)
{
    json_t *content = json_load_file(path, 0, NULL);
    const char *host;
    char here[sizeof((ls_member){0}).host] = "";
    int pid = -1;
    gethostname(here, sizeof here - 1);
    if (json_unpack(content, "{s:[{s:s,s:i}]}", "ranks", "host", &host, "pid", &pid) == 0 &&
        strcmp(host, here) != 0)
        pid = 0;
    json_decref(content);
    return pid;
}

static ls_status prepare(void *context, ls_error *err)
{
    const char *path = context;
    struct stat info;
    if (!path)
        return LS_OK;
    if (stat(path, &info) == 0) {
        int owner = !S_ISREG(info.st_mode) ? -1 : info.st_size == 0 ? 0 : owner_of(path);
        if (owner < 0)
            return ls_fail(err, LS_ERR_OPTION,
                           "%s exists and is not an endpoint file; name another, or remove it",
                           path);
        /* A server that was killed left it, and clients would take it for a sign of readiness. */
        if (owner == 0 || owner == getpid() || (kill(owner, 0) != 0 && errno == ESRCH))
            unlink(path);
    }
    return publish(path, NULL, err);
}

static json_t *describe(const ls_job_view *job)
{
    json_t *ranks = json_array();
    for (int rank = 0; rank < job->rank_count; rank++) {
        const ls_member *it = &job->members[rank];
        json_array_append_new(ranks, json_pack("{s:i,s:s,s:i,s:s,s:i,s:i,s:i}", "rank", rank,
                                               "host", it->host, "pid", it->pid, "device",
                                               it->device, "replica", it->place.replica, "stage",
                                               it->place.stage, "tensor_rank", it->place.tensor));
    }
    return json_pack("{s:s,s:s,s:s*,s:o}", "zmq", job->endpoint, "http", job->http_url,
                     "curve_server_key", job->curve_key, "ranks", ranks);
}

static ls_status run(void *context, const ls_job_view *job, ls_error *err)
{
    const char *path = context;
    if (path) {
        json_t *content = describe(job);
        ls_status status = publish(path, content, err);
        json_decref(content);
        LS_TRY(status);
    }
    ls_log(LS_LOG_INFO, "serving %s on %s and %s", job->options->model, job->endpoint,
           job->http_url);
    ls_job_await_ending();
    /* A later server may have taken the file over. */
    if (path && owner_of(path) == getpid())
        unlink(path);
    return LS_OK;
}

ls_status ls_command_serve(const ls_options *options, ls_error *err)
{
    ls_job_command command = {(void *)options->endpoint_file, prepare, run};
    return ls_job_run(options, &command, err);
}
