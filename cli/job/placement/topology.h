/* cli/job/placement/topology.h: which of a host's CPUs and memory a rank should use. It binds
 * nothing, so it works on any topology that hwloc can describe. */
#pragma once
#include <hwloc.h>

#include "common/base.h"

/* With its PCI devices, and without a call to any GPU's driver. NULL if it cannot be read. */
hwloc_topology_t ls_topology_load(void);

/* The part of the host that a card, as in "0000:1b:00.0", is attached to. NULL if none is known. */
hwloc_obj_t ls_topology_near_card(hwloc_topology_t topology, const char *bus);

/* Divides the NUMA nodes that `allowed` touches among `count` ranks without a card, and sets *cpus
 * to those of the share of rank `index`. False unless all shares can be equal. */
bool ls_topology_share_nodes(hwloc_topology_t topology, hwloc_const_cpuset_t allowed, int index,
                             int count, hwloc_cpuset_t cpus);
