/* cli/commands/doctor.c: checks this host or, under a launcher, the whole job. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands/commands.h"
#include "cli/doctor/checks.h"
#include "cli/job/launcher.h"
#include "common/log.h"
#include "common/memory.h"

typedef struct doctor {
    const ls_options *options;
    bool reports; /* This is rank 0. */
    json_t *mine; /* This process's findings. */
    bool sound;   /* It may touch the driver. */
    /* {"host", "rank", "findings"}: all of a host's first rank, and what is worse for the others.
     */
    json_t *hosts;
    json_t *job; /* Findings. */
} doctor;

static void print_section(const char *title, const json_t *findings)
{
    ls_buffer text = {0};
    ls_findings_print(findings, &text);
    printf("%s\n%s", title, ls_buffer_text(&text));
    fflush(stdout);
    ls_buffer_free(&text);
}

/* As text it is shown at once, since a job that hangs later on ends in an abort. */
static void add_host(doctor *self, const char *host, int rank, json_t *findings)
{
    json_array_append_new(self->hosts, json_pack("{s:s, s:i, s:O}", "host", host, "rank", rank,
                                                 "findings", findings));
    char title[128];
    snprintf(title, sizeof title, "%s, as rank %d sees it", host, rank);
    if (self->reports && !self->options->json)
        print_section(title, findings);
}

/* Collective. Sets *out to every rank's findings, in order. */
static ls_status exchange(const doctor *self, ls_world *world, json_t *out, ls_error *err)
{
    const ls_collectives *host = &world->collectives;
    uint64_t mine = json_dumpb(self->mine, NULL, 0, 0) + 1, room = 0;
    uint64_t *sizes = LS_NEW(uint64_t, world->size);
    ls_status status = host->all_gather(host->context, &mine, sizes, sizeof mine, err);
    for (int rank = 0; rank < world->size; rank++)
        room = LS_MAX(room, sizes[rank]);
    free(sizes);
    LS_TRY(status);

    char *text = LS_NEW(char, room), *texts = ls_alloc(world->size, room);
    json_dumpb(self->mine, text, room, 0);
    status = host->all_gather(host->context, text, texts, room, err);
    for (int rank = 0; status == LS_OK && rank < world->size; rank++)
        json_array_append_new(out, json_loads(texts + rank * room, 0, NULL));
    free(text);
    free(texts);
    return status;
}

static ls_status gather_hosts(doctor *self, ls_world *world, ls_error *err)
{
    json_t *all = json_array();
    ls_status status = exchange(self, world, all, err);
    for (int rank = 0; status == LS_OK && rank < world->size; rank++) {
        const ls_member *member = &world->members[rank];
        json_t *findings = json_array_get(all, rank);
        if (rank != member->leader)
            ls_findings_keep_news(findings, json_array_get(all, member->leader));
        if (json_array_size(findings) > 0)
            add_host(self, member->host, rank, findings);
    }
    json_decref(all);
    return status;
}

static ls_status check_job(doctor *self, ls_session *session, ls_error *err)
{
    LS_TRY(gather_hosts(self, session->world, err));
    int differing;
    LS_TRY(ls_session_compare(session, self->sound, &differing, err));
    if (self->sound && !differing)
        return ls_doctor_check_job(self->job, session, err);
    ls_findings_add(
        self->job,
        (ls_finding){"job", LS_FINDING_NOTE, "pass --device cpu to check MPI alone", NULL},
        "not started, since a driver or a plugin hangs or crashes");
    return LS_OK;
}

static int count(const doctor *self, ls_finding_level level)
{
    int total = ls_findings_count(self->job, level);
    for (size_t i = 0; i < json_array_size(self->hosts); i++)
        total +=
            ls_findings_count(json_object_get(json_array_get(self->hosts, i), "findings"), level);
    return total;
}

static ls_status conclude(const doctor *self, ls_error *err)
{
    int problems = count(self, LS_FINDING_PROBLEM), warnings = count(self, LS_FINDING_WARNING);
    if (self->options->json) {
        json_t *report = json_pack("{s:i, s:i, s:O, s:O}", "problems", problems, "warnings",
                                   warnings, "hosts", self->hosts, "job", self->job);
        json_dumpf(report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
        json_decref(report);
    } else {
        print_section("the job", self->job);
        printf("%d problem%s, %d warning%s", problems, problems == 1 ? "" : "s", warnings,
               warnings == 1 ? "" : "s");
    }
    if (putchar('\n') == EOF || fflush(stdout) != 0 || ferror(stdout))
        return ls_fail(err, LS_ERR_OUTPUT,
                       "cannot write to standard output: %s; check what it is redirected to",
                       strerror(errno));
    if (problems > 0)
        return ls_fail(err, LS_ERR_OPTION, "the doctor found problems; the report has their cures");
    return LS_OK;
}

ls_status ls_command_doctor(const ls_options *options, ls_error *err)
{
    /* The report says all that the log would. */
    if (options->log_level == LS_LOG_INFO)
        ls_log_set_level(LS_LOG_WARNING);
    ls_launcher_unbind(); /* As a job does. */
    doctor self = {
        .options = options,
        .reports = ls_launcher_detect().rank == 0,
        .mine = json_array(),
        .hosts = json_array(),
        .job = json_array(),
    };
    ls_doctor_check_software(self.mine);
    ls_doctor_check_host(self.mine);
    self.sound = ls_doctor_check_hardware(self.mine, options);

    ls_session session;
    ls_status status = ls_session_open(options, NULL, &session, err);
    if (status == LS_OK) {
        status = check_job(&self, &session, err);
    } else {
        char host[72] = "";
        gethostname(host, sizeof host - 1);
        add_host(&self, host, 0, self.mine);
        ls_findings_add_message(self.job, "launch", LS_FINDING_PROBLEM, err->message);
    }
    /* Before the others may leave: a launcher kills the rest when one exits with a failure. */
    ls_error verdict = {0};
    if (self.reports && conclude(&self, &verdict) != LS_OK && status == LS_OK)
        status = ls_fail(err, verdict.status, "%s", verdict.message);
    json_decref(self.mine);
    json_decref(self.hosts);
    json_decref(self.job);
    return ls_session_close(&session, status, err);
}
