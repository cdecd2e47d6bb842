#include "cli/job/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/job/fault_hook.h"
#include "cli/job/probe.h"
#include "cli/job/proof.h"
#include "common/log.h"
#include "common/memory.h"
#include "kernels/plugin.h"

#define SPIN_SECONDS 0.002 /* For a rank that has a core to itself. */

ls_status ls_device_choose(ls_device *self, ls_session *session, ls_error *err)
{
    self->backend.ops = &ls_backend_cpu;
    if (session->options->device == LS_DEVICE_CPU)
        return LS_OK;

    const ls_backend_ops *cuda;
    ls_error mine = {0};
    if (ls_plugin_load(&cuda, NULL, &mine) == LS_OK)
        cuda->count_devices(&self->card_count, &mine);
    ls_world *world = session->world;
    ls_error *all = LS_NEW(ls_error, world->size);
    ls_status status = world->collectives.all_gather(world, &mine, all, sizeof mine, err);
    int lacking = 0;
    while (lacking < world->size && all[lacking].status == LS_OK)
        lacking++;

    if (status == LS_OK && lacking == world->size) {
        self->is_gpu = true;
        self->backend.ops = cuda;
    } else if (status == LS_OK && session->options->device == LS_DEVICE_CUDA) {
        status = ls_fail(err, LS_ERR_OPTION, "--device cuda, but rank %d on %s has no GPU: %s",
                         lacking, world->members[lacking].host, all[lacking].message);
    } else if (status == LS_OK && world->rank == 0) {
        ls_log(mine.status == LS_OK ? LS_LOG_WARNING : LS_LOG_INFO,
               "running on the CPU, since rank %d on %s has no GPU: %s", lacking,
               world->members[lacking].host, all[lacking].message);
    }
    free(all);
    return status;
}

static ls_status place(ls_device *self, ls_session *session, ls_error *err)
{
    char bus[32];
    if (self->is_gpu)
        ls_probe_card_bus(self->options.device, bus, sizeof bus);
    LS_TRY(ls_placement_bind(session, self->is_gpu ? bus : NULL, &self->placement, err));
    double cores = self->placement.cores;
    self->options.thread_count = session->options->threads ?: LS_MAX((int)cores, 1);
    if (self->options.thread_count <= cores)
        session->world->spin = SPIN_SECONDS;
    return LS_OK;
}

/* NCCL refuses two ranks on one card, unless it takes them for two hosts. */
static void pose_as_own_host(const ls_world *world)
{
    char id[128];
    snprintf(id, sizeof id, "%s-rank-%d", world->members[world->rank].host, world->rank);
    setenv("NCCL_HOSTID", id, 1);
    if (world->local_size == world->size) {
        setenv("NCCL_SOCKET_IFNAME", "lo", 0);
        setenv("NCCL_IB_DISABLE", "1", 0);
    }
}

static ls_status check_cards(ls_device *self, ls_session *session, ls_error *err)
{
    ls_world *world = session->world;
    ls_device_info *all = LS_NEW(ls_device_info, world->size);
    ls_status status = world->collectives.all_gather(world, &self->info, all, sizeof *all, err);
    int other = -1;
    self->sharers = 0;
    for (int rank = 0; rank < world->size; rank++) {
        if (world->members[rank].leader == world->members[world->rank].leader &&
            strcmp(all[rank].id, self->info.id) == 0) {
            self->sharers++;
            other = rank != world->rank ? rank : other;
        }
    }
    free(all);
    if (status != LS_OK || other < 0)
        return status;
    if (!session->options->share_gpu)
        return ls_fail(err, LS_ERR_OPTION,
                       "ranks %d and %d would share %s: this host runs %d ranks, and rank %d sees "
                       "%d of its GPUs; start one rank for each GPU (mpirun -np, or srun "
                       "--gpus-per-task=1), widen CUDA_VISIBLE_DEVICES, or pass --device cpu or, "
                       "for a test, --share-gpu",
                       world->rank, other, self->info.id, world->local_size, world->rank,
                       self->card_count);
    pose_as_own_host(world);
    return LS_OK;
}

static ls_status gather_cards(ls_device *self, const ls_collectives *replica, ls_error *err)
{
    int64_t mine = (int64_t)self->info.memory_total / LS_MAX(self->sharers, 1);
    self->cards = LS_NEW(int64_t, replica->rank_count);
    return replica->all_gather(replica->context, &mine, self->cards, sizeof mine, err);
}

static void log_map(const ls_world *world)
{
    for (int rank = 0; rank < world->size; rank++) {
        char *text = ls_placement_describe(world, rank);
        ls_log(LS_LOG_INFO, "rank %d: %s", rank, text);
        free(text);
    }
    int straddler = ls_placement_straddler(world);
    if (straddler >= 0)
        ls_log(LS_LOG_WARNING,
               "the tensor group of rank %d spans hosts, so each layer waits for the network; give "
               "every host a multiple of %d ranks, or lower --tensor-parallel-size",
               straddler, world->grid.tensor_ranks);
}

static ls_status introduce(const ls_device *self, ls_session *session, ls_error *err)
{
    ls_world *world = session->world;
    char label[sizeof self->info.name + sizeof self->info.id + 32];
    if (self->is_gpu && self->options.deterministic && world->rank == 0)
        ls_log(LS_LOG_INFO, "deterministic: a request's results do not depend on its batch");
    if (self->is_gpu)
        snprintf(label, sizeof label, "cuda:%d %s, %s", self->options.device, self->info.name,
                 self->info.id);
    else
        snprintf(label, sizeof label, "%s", self->info.name);
    LS_TRY(ls_world_introduce(world, label, self->placement.text, err));
    ls_watchdog_note_members(session->watchdog);
    if (world->rank == 0)
        log_map(world);
    return LS_OK;
}

static ls_status open_backend(ls_device *self, ls_error *err)
{
    void *context;
    LS_TRY(self->backend.ops->open(&self->options, &context, err));
    self->backend.context = context;
    self->backend.ops->describe(context, &self->info);
    return LS_OK;
}

ls_status ls_device_open(ls_device *self, ls_session *session, ls_dtype dtype, ls_error *err)
{
    ls_world *world = session->world;
    const char *asked = session->options->dtype;
    self->options = (ls_backend_options){
        .dtype = dtype,
        .cache_dtype = ls_options_limits(session->options).kv_cache_dtype,
        /* Right whether a rank sees all the host's cards or only its own. */
        .device = self->is_gpu ? world->local_rank % self->card_count : 0,
        .general_only = session->options->general_kernels,
        .deterministic = session->options->deterministic,
        .collectives =
            world->tensor.rank_count > 1 ? ls_fault_hook_collectives(&world->tensor) : NULL,
        .stages = world->grid.stages > 1 ? &world->stages : NULL,
        .progress = session->progress,
        /* auto is float32 too, but only for the KV cache. */
        .integer_products = dtype != LS_F32 || !asked || strcmp(asked, "auto") == 0,
        .direct_sums = !session->options->disable_custom_all_reduce,
    };
    LS_TRY(ls_session_check(session, err));
    LS_TRY(place(self, session, err));
    self->backend.ops = ls_fault_hook_backend(self->backend.ops);
    LS_TRY(open_backend(self, err));
    LS_TRY(ls_session_check(session, err));

    self->sharers = world->local_size;
    if (self->is_gpu)
        LS_TRY(check_cards(self, session, err));
    LS_TRY(ls_session_check(session, err));
    if (self->is_gpu)
        LS_TRY(gather_cards(self, &world->replica, err));
    return introduce(self, session, err);
}

bool ls_device_tell_sums(const ls_device *self, char *text, size_t size)
{
    const ls_direct_sums *found = &self->info.direct_sums;
    int used =
        found->bytes > 0
            ? snprintf(text, size, "sums of up to %zu KiB go through CUDA IPC", found->bytes >> 10)
            : snprintf(text, size, "all sums go through NCCL, since %s", found->obstacle);
    if (found->seconds > 0 && (size_t)used < size)
        snprintf(text + used, size - used, " (%d KiB in %.1f us, and in %.1f us through NCCL)",
                 LS_DIRECT_TIMED_BYTES >> 10, 1e6 * found->seconds, 1e6 * found->nccl_seconds);
    return found->bytes > 0 || *found->obstacle;
}

static void note_sums(ls_device *self, const ls_world *world)
{
    char text[256];
    self->backend.ops->describe(self->backend.context, &self->info);
    if (world->tensor.rank == 0 && ls_device_tell_sums(self, text, sizeof text))
        ls_log(LS_LOG_INFO, "tensor group of rank %d: %s", world->rank, text);
}

ls_status ls_device_connect(ls_device *self, ls_session *session, ls_error *err)
{
    ls_world *world = session->world;
    if (world->size == 1)
        return LS_OK;
    ls_session_set_phase(session, LS_PHASE_CONNECTING);
    LS_TRY(ls_proof_of_host(&world->collectives, err));
    LS_TRY(ls_session_check(session, err));
    if (world->replica.rank_count == 1)
        return LS_OK;
    if (self->is_gpu || ls_fault_hook_wants_probe())
        LS_TRY(ls_probe_run(session, self->is_gpu, &self->options, err));

    if (self->backend.ops->connect) {
        ls_world_enter(world);
        ls_status status = self->backend.ops->connect(self->backend.context, err);
        ls_world_leave(world);
        LS_TRY(status);
        note_sums(self, world);
        LS_TRY(ls_session_check(session, err));
    }
    if (world->grid.stages > 1) {
        LS_TRY(ls_proof_of_stages(self->backend, world->place.stage, world->grid.stages, err));
        LS_TRY(ls_session_check(session, err));
    }
    if (world->tensor.rank_count > 1)
        LS_TRY(
            ls_proof_of_device(self->backend, world->tensor.rank, world->tensor.rank_count, err));
    return ls_session_check(session, err);
}

void ls_device_close(ls_device *self)
{
    if (self->backend.context)
        self->backend.ops->close(self->backend.context);
    self->backend.context = NULL;
    free(self->cards);
    self->cards = NULL;
}
