#include "cli/job/probe.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/job/fault_hook.h"
#include "cli/job/proof.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/memory.h"
#include "kernels/plugin.h"

#define PROOF_SECONDS 15 /* Leaves time for the retry within 20. */
#define GAP_MAX 0.4      /* A longer pause, as of a suspended job, counts as this long. */
#define REAP_SECONDS 5

/* From parent to child, first. */
typedef struct brief {
    int32_t rank, rank_count, on_gpu, dtype, device;
    ls_injection injection;
} brief;

typedef enum stage {
    OPENING,
    CONNECTING,
    PROVING,
    PASSED,
    FAILED,
    UNABLE, /* It could not open the device, and so says nothing about the links. */
} stage;

/* From child to parent, and among the parents. */
typedef struct news {
    stage stage;
    uint64_t gather_size; /* If not 0, so many bytes follow, and every child's are the answer. */
    char cause[400];
} news;

static bool put(int socket, const void *bytes, size_t size)
{
    return send(socket, bytes, size, MSG_NOSIGNAL) == (ssize_t)size;
}

static bool get(int socket, void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = recv(socket, (char *)bytes + done, size - done, 0);
        if (count == 0 || (count < 0 && errno != EINTR))
            return false;
        done += LS_MAX(count, 0);
    }
    return true;
}

bool ls_probe_p2p_is_on(void)
{
    const char *disabled = getenv("NCCL_P2P_DISABLE");
    return !disabled || strcmp(disabled, "1") != 0;
}

/* The child. */

typedef struct child {
    brief brief;
    news news;
} child;

static void tell(child *self, stage now)
{
    self->news.stage = now;
    put(STDIN_FILENO, &self->news, sizeof self->news);
}

static ls_status relay_gather(void *context, const void *mine, void *all, size_t size,
                              ls_error *err)
{
    const child *self = context;
    news request = {.stage = self->news.stage, .gather_size = size};
    if (size == 0 ||
        (put(STDIN_FILENO, &request, sizeof request) && put(STDIN_FILENO, mine, size) &&
         get(STDIN_FILENO, all, size * self->brief.rank_count)))
        return LS_OK;
    return ls_fail(err, LS_ERR_RANK, "the probe lost its rank");
}

static ls_status relay_broadcast(void *context, void *bytes, size_t size, ls_error *err)
{
    void *all = ls_alloc(((const child *)context)->brief.rank_count, size);
    ls_status status = relay_gather(context, bytes, all, size, err);
    memcpy(bytes, all, size);
    free(all);
    return status;
}

static ls_status relay_reduce(void *context, float *values, size_t count, ls_error *err)
{
    int rank_count = ((const child *)context)->brief.rank_count;
    float *all = LS_NEW(float, rank_count *count);
    ls_status status = relay_gather(context, values, all, count * sizeof(float), err);
    memset(values, 0, count * sizeof(float));
    for (size_t i = 0; i < rank_count * count; i++)
        values[i % count] += all[i];
    free(all);
    return status;
}

static ls_status try_links(child *self, ls_error *err)
{
    static ls_progress progress = {.phase = LS_PHASE_CONNECTING};
    static ls_collectives relayed;
    const brief *task = &self->brief;
    relayed = (ls_collectives){.context = self,
                               .rank = task->rank,
                               .rank_count = task->rank_count,
                               .broadcast = relay_broadcast,
                               .all_gather = relay_gather,
                               .all_reduce = relay_reduce};
    ls_fault_hook_arm_probe(task->injection, &progress);

    ls_backend backend = {.ops = &ls_backend_cpu};
    if (task->on_gpu)
        LS_TRY(ls_plugin_load(&backend.ops, NULL, err));
    backend.ops = ls_fault_hook_backend(backend.ops);
    ls_backend_options options = {.dtype = (ls_dtype)task->dtype,
                                  .device = task->device,
                                  .thread_count = 1,
                                  .collectives = &relayed,
                                  .progress = &progress};
    LS_TRY(backend.ops->open(&options, &backend.context, err));
    tell(self, CONNECTING);
    if (backend.ops->connect)
        LS_TRY(backend.ops->connect(backend.context, err));
    tell(self, PROVING);
    return ls_proof_of_device(backend, task->rank, task->rank_count, err);
}

ls_status ls_probe_main(ls_error *err)
{
    static child self;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (!get(STDIN_FILENO, &self.brief, sizeof self.brief))
        return ls_fail(err, LS_ERR_OPTION, "%s is lockstep's own; see lockstep --help",
                       LS_PROBE_ARGUMENT);
    if (try_links(&self, err) == LS_OK) {
        tell(&self, PASSED);
    } else {
        /* The cause, without its cure. */
        memcpy(self.news.cause, err->message,
               LS_MIN(strcspn(err->message, ";"), sizeof self.news.cause - 1));
        tell(&self, self.news.stage == OPENING ? UNABLE : FAILED);
    }
    /* Other children may still need this one. Its parent kills it. */
    get(STDIN_FILENO, &(char){0}, 1);
    _exit(0);
}

/* The parent. */

typedef struct parent {
    ls_session *session;
    pid_t child;
    int socket;
    news news;
    double waited; /* In the child's present stage. */
} parent;

static void give_up(parent *self, const char *cause)
{
    self->news = (news){.stage = self->news.stage == OPENING ? UNABLE : FAILED};
    strncpy(self->news.cause, cause, sizeof self->news.cause - 1);
}

static void spawn(parent *self, const brief *task)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        give_up(self, strerror(errno));
        return;
    }
    self->socket = ends[0];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    char *words[] = {self->session->options->argv[0], LS_PROBE_ARGUMENT, NULL};
    int problem = posix_spawn(&self->child, "/proc/self/exe", &actions, NULL, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (problem) {
        self->child = 0;
        give_up(self, strerror(problem));
    } else {
        put(self->socket, task, sizeof *task);
    }
}

/* Its memory on the card is free once it is reaped. */
static void reap(parent *self)
{
    if (self->socket >= 0)
        close(self->socket);
    if (self->child <= 0)
        return;
    kill(self->child, SIGKILL);
    double end = ls_clock_now() + REAP_SECONDS;
    while (waitpid(self->child, NULL, WNOHANG) == 0 && ls_clock_now() < end) {
        ls_progress_add(&self->session->progress->work, 1);
        ls_clock_sleep(0.002);
    }
}

/* Waits a moment for the child's next word, and keeps its deadline. */
static void listen_to_child(parent *self, double gap)
{
    if (self->news.stage >= PASSED || self->news.gather_size > 0) {
        ls_clock_sleep(0.001);
    } else if (poll(&(struct pollfd){.fd = self->socket, .events = POLLIN}, 1, 5) > 0) {
        self->waited = 0;
        if (!get(self->socket, &self->news, sizeof self->news))
            give_up(self, "the probe crashed");
    } else {
        double limit = self->session->options->watchdog_timeout;
        bool proving = self->news.stage == PROVING;
        self->waited += LS_MIN(gap, GAP_MAX);
        if (self->waited >= (proving ? LS_MIN(limit, PROOF_SECONDS) : limit))
            give_up(self, proving ? "the first collectives hung" : "the probe hung before them");
    }
}

static ls_status gather_for_child(parent *self, ls_error *err)
{
    const ls_collectives *group = &self->session->world->replica;
    size_t size = self->news.gather_size;
    char *mine = ls_alloc(1, size), *all = ls_alloc(group->rank_count, size);
    /* If the child has gone, the next round finds that. */
    get(self->socket, mine, size);
    ls_status status = group->all_gather(group->context, mine, all, size, err);
    put(self->socket, all, group->rank_count * size);
    self->news.gather_size = 0;
    free(mine);
    free(all);
    return status;
}

/* The parents compare news in rounds, and start a collective only once every child wants it, so
 * that a child which hangs leaves none of them inside one. Sets *worst to the rank that decides. */
static ls_status supervise(parent *self, news *all, int *worst, ls_error *err)
{
    ls_world *world = self->session->world;
    for (double before = ls_clock_now();;) {
        double now = ls_clock_now();
        listen_to_child(self, now - before);
        before = now;
        LS_TRY(world->collectives.all_gather(world, &self->news, all, sizeof *all, err));
        bool passed = true, gather = true;
        *worst = 0;
        for (int rank = 0; rank < world->size; rank++) {
            passed &= all[rank].stage == PASSED;
            gather &= all[rank].gather_size > 0 && all[rank].gather_size == all[0].gather_size;
            if (all[rank].stage > all[*worst].stage)
                *worst = rank;
        }
        if (passed || all[*worst].stage > PASSED)
            return LS_OK;
        if (gather)
            LS_TRY(gather_for_child(self, err));
    }
}

ls_status ls_probe_run(ls_session *session, bool on_gpu, const ls_backend_options *options,
                       ls_error *err)
{
    ls_world *world = session->world;
    bool on = ls_probe_p2p_is_on();
    LS_TRY(world->collectives.broadcast(world, &on, sizeof on, err));
    ls_status status = LS_OK;
    if (on) {
        parent self = {.session = session, .socket = -1};
        spawn(&self, &(brief){world->replica.rank, world->replica.rank_count, on_gpu,
                              options->dtype, options->device, ls_fault_hook_for_probe()});
        news *all = LS_NEW(news, world->size);
        int worst = 0;
        status = supervise(&self, all, &worst, err);
        reap(&self);
        on = all[worst].stage != FAILED;
        if (world->rank == 0 && all[worst].stage > PASSED)
            ls_log(
                LS_LOG_WARNING,
                on ? "peer-to-peer access goes untested, as rank %d on %s cannot open its device "
                     "twice: %s"
                   : "going on without peer-to-peer access, which is slower; with it, rank %d on "
                     "%s found that %s; turn off the IOMMU or PCIe ACS, or set "
                     "NCCL_P2P_DISABLE=1 to skip this test",
                worst, world->members[worst].host, all[worst].cause);
        free(all);
    }
    if (!on) {
        setenv("NCCL_P2P_DISABLE", "1", 1);
        unsetenv("NCCL_P2P_LEVEL");
    }
    return status;
}
