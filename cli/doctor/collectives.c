/* cli/doctor/collectives.c: the ranks' devices, and how fast they can talk. */
#include <stdlib.h>

#include "cli/doctor/checks.h"
#include "cli/job/device.h"
#include "cli/job/probe.h"
#include "common/clock.h"
#include "common/memory.h"

/* One token of a model 4,096 wide: every layer of a decoding step. */
#define SMALL_BYTES (8 << 10)
#define LARGE_BYTES (16 << 20) /* A prompt of 2,048 such tokens. */
#define TIMING_SECONDS 0.1
#define ROUNDS_MAX 1024

typedef struct trial {
    ls_session *session;
    ls_backend backend;
    ls_dtype dtype;
    void *host_memory, *device_memory; /* LARGE_BYTES of zeros, which no sum changes. */
} trial;

/* Returns when all rounds are done. */
typedef ls_status collective(const trial *self, size_t bytes, int rounds, ls_error *err);

static ls_status broadcast(const trial *self, size_t bytes, int rounds, ls_error *err)
{
    const ls_collectives *host = &self->session->world->collectives;
    for (int round = 0; round < rounds; round++)
        LS_TRY(host->broadcast(host->context, self->host_memory, bytes, err));
    return ls_session_check(self->session, err); /* The sender is done before the receivers. */
}

static ls_status all_reduce(const trial *self, size_t bytes, int rounds, ls_error *err)
{
    const ls_backend *backend = &self->backend;
    for (int round = 0; round < rounds; round++)
        LS_TRY(backend->ops->all_reduce(backend->context, self->device_memory,
                                        bytes / ls_dtype_size(self->dtype), err));
    return backend->ops->download(backend->context, self->host_memory, self->device_memory,
                                  sizeof(float), err);
}

/* Down the whole pipeline, with all its links at work, so the slowest one decides. */
static ls_status pass_on(const trial *self, size_t bytes, int rounds, ls_error *err)
{
    const ls_backend *backend = &self->backend;
    const ls_collectives *stages = &self->session->world->stages;
    size_t count = bytes / ls_dtype_size(self->dtype);
    for (int round = 0; round < rounds; round++) {
        if (stages->rank > 0)
            LS_TRY(backend->ops->receive(backend->context, self->device_memory, count, err));
        if (stages->rank < stages->rank_count - 1)
            LS_TRY(backend->ops->send(backend->context, self->device_memory, count, err));
    }
    LS_TRY(backend->ops->download(backend->context, self->host_memory, self->device_memory,
                                  sizeof(float), err));
    return ls_session_check(self->session, err);
}

/* Seconds a round. All ranks go by rank 0's clock, so that they agree when to stop. */
static ls_status measure(const trial *self, collective *run, size_t bytes, double *out,
                         ls_error *err)
{
    const ls_collectives *host = &self->session->world->collectives;
    LS_TRY(run(self, bytes, 1, err));
    for (int rounds = 1;; rounds *= 4) {
        ls_progress_add(&self->session->progress->work, 1);
        LS_TRY(ls_session_check(self->session, err));
        double start = ls_clock_now();
        LS_TRY(run(self, bytes, rounds, err));
        double seconds = ls_clock_now() - start;
        LS_TRY(ls_session_check(self->session, err));
        LS_TRY(host->broadcast(host->context, &seconds, sizeof seconds, err));
        *out = seconds / rounds;
        if (seconds >= TIMING_SECONDS || rounds >= ROUNDS_MAX)
            return LS_OK;
    }
}

static ls_status check_speed(json_t *list, const trial *self, const char *name, const char *means,
                             collective *run, ls_error *err)
{
    double small, large;
    LS_TRY(measure(self, run, SMALL_BYTES, &small, err));
    LS_TRY(measure(self, run, LARGE_BYTES, &large, err));
    json_t *data = json_pack("{s:i, s:f, s:i, s:f}", "small_bytes", SMALL_BYTES, "small_seconds",
                             small, "large_bytes", LARGE_BYTES, "large_seconds", large);
    ls_findings_add(list, (ls_finding){.check = name, .data = data},
                    "%s: %d KiB in %.1f us, %d MiB in %.2f ms (%.2f GB/s)", means,
                    SMALL_BYTES >> 10, 1e6 * small, LARGE_BYTES >> 20, 1e3 * large,
                    LARGE_BYTES / large / 1e9);
    return LS_OK;
}

static ls_status check_speeds(json_t *list, ls_session *session, const ls_device *device,
                              ls_error *err)
{
    trial self = {session, device->backend, device->info.activations, NULL, NULL};
    const ls_backend_ops *ops = self.backend.ops;
    const char *means = device->info.direct_sums.bytes > 0 ? "CUDA IPC, then NCCL"
                        : device->is_gpu                   ? "NCCL"
                                                           : "MPI";
    LS_TRY(ops->allocate(self.backend.context, LARGE_BYTES, &self.device_memory, err));
    self.host_memory = LS_NEW(char, LARGE_BYTES);
    ls_status status =
        ops->upload(self.backend.context, self.device_memory, self.host_memory, LARGE_BYTES, err);
    if (status == LS_OK)
        status = ls_session_check(session, err);
    if (status == LS_OK)
        status = check_speed(list, &self, "broadcast", "MPI", broadcast, err);
    if (status == LS_OK && session->world->grid.tensor_ranks > 1)
        status = check_speed(list, &self, "all-reduce", means, all_reduce, err);
    if (status == LS_OK && session->world->grid.stages > 1)
        status = check_speed(list, &self, "stage to stage", device->is_gpu ? "NCCL" : "MPI",
                             pass_on, err);
    /* After a device's failure, to release memory might wait for ever. */
    if (status == LS_OK)
        ops->release(self.backend.context, self.device_memory);
    free(self.host_memory);
    return status;
}

static void check_direct_sums(json_t *list, const ls_device *device)
{
    const ls_direct_sums *found = &device->info.direct_sums;
    char text[256];
    if (!ls_device_tell_sums(device, text, sizeof text))
        return;
    json_t *data = json_pack("{s:I, s:f, s:f}", "bytes_max", (json_int_t)found->bytes, "seconds",
                             found->seconds, "nccl_seconds", found->nccl_seconds);
    ls_findings_add(list, (ls_finding){.check = "direct all-reduce", .data = data}, "%s", text);
}

static ls_status check_devices(json_t *list, ls_session *session, ls_device *device, ls_error *err)
{
    const ls_world *world = session->world;
    LS_TRY(ls_device_choose(device, session, err));
    LS_TRY(ls_device_open(device, session, device->is_gpu ? LS_BF16 : LS_F32, err));
    for (int rank = 0; rank < world->size; rank++) {
        char name[32], *text = ls_placement_describe(world, rank);
        snprintf(name, sizeof name, "rank %d", rank);
        ls_findings_add(list, (ls_finding){.check = name}, "%s", text);
        free(text);
    }
    if (world->size == 1)
        return LS_OK;

    bool had_peers = ls_probe_p2p_is_on();
    LS_TRY(ls_device_connect(device, session, err));
    if (had_peers && !ls_probe_p2p_is_on())
        ls_findings_add(list,
                        (ls_finding){"peer access", LS_FINDING_WARNING,
                                     "check the IOMMU and PCIe ACS settings, and the driver; "
                                     "NCCL_P2P_DISABLE=1 skips the trial",
                                     NULL},
                        "it hangs or corrupts data, so jobs go on without it");
    ls_findings_add(list, (ls_finding){.check = "collectives"},
                    "a broadcast and an all-reduce deliver the right data");
    check_direct_sums(list, device);
    return check_speeds(list, session, device, err);
}

ls_status ls_doctor_check_job(json_t *list, ls_session *session, ls_error *err)
{
    ls_device device = {0};
    ls_status status = check_devices(list, session, &device, err);
    ls_error cause = *err;
    status = ls_session_settle(session, status, err);
    if (status != LS_OK)
        ls_findings_add_message(list, "job", LS_FINDING_PROBLEM,
                                *cause.message ? cause.message
                                               : "another rank failed; see its message in the log");
    ls_device_close(&device);
    return status;
}
