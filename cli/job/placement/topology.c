#include "cli/job/placement/topology.h"

#include <stdlib.h>

#include "common/memory.h"

hwloc_topology_t ls_topology_load(void)
{
    /* Plugins that call drivers, or that only add names to what /sys tells. */
    static const char *const plugins[] = {"cuda", "nvml",      "opencl", "gl",
                                          "rsmi", "levelzero", "pci"};
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0)
        return NULL;
    for (size_t i = 0; i < LS_COUNT(plugins); i++)
        hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                      plugins[i]);
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    if (hwloc_topology_load(topology) == 0)
        return topology;
    hwloc_topology_destroy(topology);
    return NULL;
}

hwloc_obj_t ls_topology_near_card(hwloc_topology_t topology, const char *bus)
{
    hwloc_obj_t card = hwloc_get_pcidev_by_busidstring(topology, bus);
    return card ? hwloc_get_non_io_ancestor_obj(topology, card) : NULL;
}

bool ls_topology_share_nodes(hwloc_topology_t topology, hwloc_const_cpuset_t allowed, int index,
                             int count, hwloc_cpuset_t cpus)
{
    /* Nodes of another kind of memory repeat the CPUs of the first. */
    hwloc_cpuset_t left = hwloc_bitmap_dup(allowed), part = hwloc_bitmap_alloc();
    hwloc_obj_t *nodes =
        LS_NEW(hwloc_obj_t, hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_NUMANODE));
    int found = 0, width = 0;
    bool even = true;
    for (hwloc_obj_t node = NULL;
         (node = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, node));) {
        hwloc_bitmap_and(part, left, node->cpuset);
        if (hwloc_bitmap_iszero(part))
            continue;
        hwloc_bitmap_andnot(left, left, part);
        even &= found == 0 || hwloc_bitmap_weight(part) == width;
        width = hwloc_bitmap_weight(part);
        nodes[found++] = node;
    }
    even &= found > 0 && (count % found == 0 || found % count == 0);
    hwloc_bitmap_zero(cpus);
    for (int i = 0; even && i < LS_MAX(found / count, 1); i++)
        hwloc_bitmap_or(cpus, cpus, nodes[index * found / count + i]->cpuset);
    hwloc_bitmap_free(left);
    hwloc_bitmap_free(part);
    free(nodes);
    return even;
}
