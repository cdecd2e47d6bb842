#include "cli/job/placement/placement.h"

#include <hwloc/glibc-sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/job/placement/cpus.h"
#include "cli/job/placement/topology.h"
#include "common/buffer.h"
#include "common/log.h"
#include "common/memory.h"

/* A rank is not squeezed below so many cores to be near its card. */
#define CORES_MIN 4

typedef struct placing {
    ls_session *session;
    hwloc_topology_t topology; /* NULL: nothing is bound. */
    hwloc_cpuset_t allowed, near;
    cpu_set_t *masks; /* Of this host's ranks, as last shared. */
} placing;

static cpu_set_t own_mask(void)
{
    cpu_set_t mask;
    /* It fails on a host with more CPUs than a mask holds. */
    if (sched_getaffinity(0, sizeof mask, &mask) != 0)
        memset(&mask, 0xFF, sizeof mask);
    return mask;
}

/* Collective. The cores that this rank gets if each has the mask that it gives here. */
static ls_status share(placing *self, cpu_set_t mine, double *cores, ls_error *err)
{
    ls_world *world = self->session->world;
    LS_TRY(world->collectives.all_gather(world, &mine, self->masks, sizeof mine, err));
    for (int rank = 0, local = 0; rank < world->size; rank++) {
        if (world->members[rank].leader == world->members[world->rank].leader)
            self->masks[local++] = self->masks[rank];
    }
    *cores = ls_cpus_share(self->masks, world->local_size, world->local_rank, ls_cpus_quota(""));
    return LS_OK;
}

/* Fills `near`, or leaves it empty. */
static void find_near(placing *self, const char *bus)
{
    const ls_world *world = self->session->world;
    if (bus) {
        hwloc_obj_t part = ls_topology_near_card(self->topology, bus);
        if (part)
            hwloc_bitmap_copy(self->near, part->cpuset);
        return;
    }
    /* Ranks whose masks differ have been placed by their launcher. */
    bool alike = true;
    for (int i = 1; i < world->local_size; i++)
        alike &= CPU_EQUAL(&self->masks[0], &self->masks[i]);
    if (alike && world->local_size > 1)
        ls_topology_share_nodes(self->topology, self->allowed, world->local_rank, world->local_size,
                                self->near);
}

static void append_list(ls_buffer *out, const char *name, hwloc_const_bitmap_t members)
{
    char *list;
    hwloc_bitmap_list_asprintf(&list, members);
    /* Some hosts number their CPUs by turns, which makes a long list. */
    int count = hwloc_bitmap_weight(members);
    if (strlen(list) <= 24)
        ls_buffer_append_format(out, "%s%s %s", name, count > 1 ? "s" : "", list);
    else
        ls_buffer_append_format(out, "%d %ss from %d to %d", count, name,
                                hwloc_bitmap_first(members), hwloc_bitmap_last(members));
    free(list);
}

/* A preference, so that a full node fails no allocation. A policy from the launcher is kept. */
static void bind_memory(const placing *self, ls_buffer *text)
{
    hwloc_topology_t topology = self->topology;
    hwloc_nodeset_t nodes = hwloc_bitmap_alloc();
    hwloc_const_nodeset_t allowed = hwloc_topology_get_allowed_nodeset(topology);
    const int flags = HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET;
    hwloc_membind_policy_t policy;
    bool chosen = hwloc_get_membind(topology, nodes, &policy, flags) == 0 &&
                  policy != HWLOC_MEMBIND_DEFAULT && policy != HWLOC_MEMBIND_FIRSTTOUCH;
    hwloc_cpuset_to_nodeset(topology, self->near, nodes);
    hwloc_bitmap_and(nodes, nodes, allowed);
    if (chosen)
        ls_buffer_append_text(text, ", memory as launched");
    else if (!hwloc_bitmap_iszero(nodes) && !hwloc_bitmap_isequal(nodes, allowed) &&
             hwloc_set_membind(topology, nodes, HWLOC_MEMBIND_BIND, flags) == 0)
        append_list(text, ", memory of NUMA node", nodes);
    hwloc_bitmap_free(nodes);
}

static void warn_of_distance(const placing *self, ls_buffer *text)
{
    ls_buffer near = {0};
    append_list(&near, "CPU", self->near);
    ls_log(LS_LOG_WARNING,
           "this rank's card is near %s, but the launcher allows it only %s; for faster loading "
           "and swapping, use srun --cpu-bind=none or mpirun --bind-to none",
           near.data, text->data);
    ls_buffer_append_text(text, ", far from its card");
    ls_buffer_free(&near);
}

static void read_mask(const cpu_set_t *mask, hwloc_cpuset_t out)
{
    hwloc_bitmap_zero(out);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, mask))
            hwloc_bitmap_set(out, cpu);
    }
}

static ls_status place(placing *self, const char *bus, ls_placement *out, ls_error *err)
{
    cpu_set_t mask = own_mask();
    double unbound, bound;
    read_mask(&mask, self->allowed);
    LS_TRY(share(self, mask, &unbound, err));
    if (self->topology)
        find_near(self, bus);

    hwloc_cpuset_t cpus = hwloc_bitmap_alloc();
    hwloc_bitmap_and(cpus, self->allowed, self->near);
    bool reachable = !hwloc_bitmap_iszero(cpus);
    if (reachable)
        hwloc_cpuset_to_glibc_sched_affinity(self->topology, cpus, &mask, sizeof mask);
    ls_status status = share(self, mask, &bound, err);
    if (status == LS_OK && reachable && bound + 1e-6 >= LS_MIN(unbound, CORES_MIN))
        hwloc_set_cpubind(self->topology, cpus, HWLOC_CPUBIND_PROCESS);
    hwloc_bitmap_free(cpus);
    LS_TRY(status);

    mask = own_mask();
    read_mask(&mask, self->allowed);
    ls_buffer text = {0};
    append_list(&text, "CPU", self->allowed);
    if (!hwloc_bitmap_iszero(self->near) && !reachable)
        warn_of_distance(self, &text);
    if (!hwloc_bitmap_iszero(self->near))
        bind_memory(self, &text);
    snprintf(out->text, sizeof out->text, "%s", text.data);
    ls_buffer_free(&text);
    return share(self, mask, &out->cores, err);
}

ls_status ls_placement_bind(ls_session *session, const char *bus, ls_placement *out, ls_error *err)
{
    bool wanted = session->options->numa_bind && (bus || session->world->local_size > 1);
    placing self = {.session = session,
                    .topology = wanted ? ls_topology_load() : NULL,
                    .allowed = hwloc_bitmap_alloc(),
                    .near = hwloc_bitmap_alloc(),
                    .masks = LS_NEW(cpu_set_t, session->world->size)};
    ls_status status = place(&self, bus, out, err);
    if (self.topology)
        hwloc_topology_destroy(self.topology);
    hwloc_bitmap_free(self.allowed);
    hwloc_bitmap_free(self.near);
    free(self.masks);
    return status;
}

char *ls_placement_describe(const ls_world *world, int rank)
{
    const ls_member *it = &world->members[rank];
    char tensor[32] = "";
    if (world->grid.tensor_ranks > 1 && world->grid.tensor_ranks < world->size)
        snprintf(tensor, sizeof tensor, "tensor rank %d, ", it->place.tensor);
    return ls_string_format("%s, process %d, %s%s%s; %s", it->host, it->pid,
                            ls_place_format(world->grid, it->place).text, tensor, it->device,
                            it->binding);
}

int ls_placement_straddler(const ls_world *world)
{
    for (int rank = 0; rank < world->size && world->grid.tensor_ranks < world->size; rank++) {
        ls_place first = world->members[rank].place;
        first.tensor = 0;
        if (world->members[ls_world_rank_at(world, first)].leader != world->members[rank].leader)
            return rank;
    }
    return -1;
}
