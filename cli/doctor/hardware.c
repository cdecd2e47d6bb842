/* cli/doctor/hardware.c: the topology, the driver, the cards and the plugin. Whatever asks a driver
 * runs in a child process, since a broken one hangs or crashes its caller. */
#include <string.h>

#include "cli/doctor/checks.h"
#include "cli/job/placement/topology.h"
#include "kernels/capability.h"
#include "kernels/plugin.h"

#define GIBIBYTE 0x1p30
#define NVIDIA 0x10DE
#define DISPLAY_CLASS 0x03
#define FREE_SHARE_MIN 0.9 /* The default of --gpu-memory-utilization. */

typedef struct hardware {
    hwloc_topology_t topology; /* NULL if it cannot be read. */
    ls_plugins plugins;
    ls_finding_level
        absence; /* How bad it is to lack the driver, a card, the plugin or a library. */
} hardware;

static void check_network(json_t *list, hwloc_topology_t topology)
{
    ls_buffer names = {0};
    for (hwloc_obj_t device = NULL; (device = hwloc_get_next_osdev(topology, device));)
        if (device->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS)
            ls_buffer_append_format(&names, "%s%s", names.size ? ", " : "", device->name);
    ls_findings_add(list, (ls_finding){.check = "RDMA"}, "%s",
                    names.size ? names.data : "no adapter; between hosts, ranks use TCP");
    ls_buffer_free(&names);
}

/* Returns how many NVIDIA cards are on the bus, with or without a driver. */
static int check_topology(json_t *list, hwloc_topology_t topology)
{
    if (!topology) {
        ls_findings_add(list,
                        (ls_finding){"topology", LS_FINDING_WARNING,
                                     "mount /sys, and unset any HWLOC_ variable", NULL},
                        "hwloc cannot read it");
        return 0;
    }
    int cards = 0;
    for (hwloc_obj_t device = NULL; (device = hwloc_get_next_pcidev(topology, device));)
        cards += device->attr->pcidev.vendor_id == NVIDIA &&
                 device->attr->pcidev.class_id >> 8 == DISPLAY_CLASS;

    hwloc_obj_t package = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PACKAGE, 0);
    const char *model = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL;
    int packages = hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PACKAGE);
    int nodes = hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_NUMANODE);
    int cores = hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_CORE);
    int threads = hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PU);
    json_int_t memory = (json_int_t)hwloc_get_root_obj(topology)->total_memory;
    json_t *data = json_pack("{s:i, s:i, s:i, s:i, s:I, s:i}", "packages", packages, "numa_nodes",
                             nodes, "cores", cores, "threads", threads, "memory_bytes", memory,
                             "nvidia_cards", cards);
    ls_findings_add(
        list, (ls_finding){.check = "topology", .data = data},
        "%d x %s; NUMA nodes %d, cores %d, threads %d, memory %.1f GiB, NVIDIA cards %d", packages,
        model ? model : "CPU", nodes, cores, threads, memory / GIBIBYTE, cards);
    check_network(list, topology);
    return cards;
}

static void append_place(ls_buffer *out, hwloc_topology_t topology, const char *bus)
{
    hwloc_obj_t near = topology ? ls_topology_near_card(topology, bus) : NULL;
    if (!near)
        return;
    char cpus[128];
    hwloc_bitmap_list_snprintf(cpus, sizeof cpus, near->cpuset);
    ls_buffer_append_format(out, ", near CPUs %s", cpus);
}

static void check_card(json_t *list, const hardware *self, const ls_probe_driver *driver, int index)
{
    const ls_probe_card *card = &driver->cards[index];
    char name[32];
    snprintf(name, sizeof name, "GPU %d", index);
    ls_finding finding = {.check = name};
    ls_buffer text = {0};
    ls_buffer_append_format(&text, "%s, compute capability %d.%d, %.1f GiB", card->name,
                            card->capability / 10, card->capability % 10,
                            card->memory_total / GIBIBYTE);
    if (card->memory_free >= 0)
        ls_buffer_append_format(&text, " (%.1f free)", card->memory_free / GIBIBYTE);
    ls_buffer_append_format(&text, ", %s, bus %s", card->uuid, card->bus);
    append_place(&text, self->topology, card->bus);

    const char *lacks = ls_capability_note(card->capability);
    if (lacks && card->capability >= LS_CAPABILITY_MIN)
        ls_buffer_append_format(&text, "; it %s", lacks);

    ls_error unserved;
    if (card->capability < LS_CAPABILITY_MIN) {
        finding.level = LS_FINDING_PROBLEM;
        finding.cure = "6.0 is needed; leave this card out of CUDA_VISIBLE_DEVICES";
    } else if (self->plugins.count > 0 &&
               ls_plugins_check(&self->plugins, driver, card, &unserved) != LS_OK) {
        finding.level = LS_FINDING_PROBLEM;
        finding.cure = unserved.message;
    } else if (card->compute_mode == LS_PROBE_PROHIBITED) {
        finding.level = LS_FINDING_PROBLEM;
        finding.cure = "its compute mode is Prohibited; have root run nvidia-smi -c DEFAULT";
    } else if (card->memory_free >= 0 && card->memory_free < FREE_SHARE_MIN * card->memory_total) {
        finding.level = LS_FINDING_WARNING;
        finding.cure =
            "it is in use; see nvidia-smi for by whom, or lower --gpu-memory-utilization";
    } else if (card->compute_mode == LS_PROBE_EXCLUSIVE) {
        finding.level = LS_FINDING_NOTE;
        finding.cure = "its compute mode admits one process at a time, so --share-gpu cannot work";
    }
    finding.data =
        json_pack("{s:s, s:s, s:i, s:I, s:o?}", "name", card->name, "uuid", card->uuid,
                  "capability", card->capability, "memory_bytes", (json_int_t)card->memory_total,
                  "free_bytes", card->memory_free >= 0 ? json_integer(card->memory_free) : NULL);
    ls_findings_add(list, finding, "%s", text.data);
    ls_buffer_free(&text);
}

static void check_peers(json_t *list, const ls_probe_driver *driver)
{
    json_t *matrix = json_array();
    ls_buffer lacking = {0};
    for (int from = 0; from < driver->card_count; from++) {
        json_t *row = json_array();
        json_array_append_new(matrix, row);
        for (int to = 0; to < driver->card_count; to++) {
            bool there = driver->cards[from].peers >> to & 1;
            bool back = driver->cards[to].peers >> from & 1;
            json_array_append_new(row, json_boolean(there));
            if (from < to && !(there && back))
                ls_buffer_append_format(&lacking, " %d-%d", from, to);
        }
    }
    ls_finding finding = {"peer access", lacking.size ? LS_FINDING_NOTE : LS_FINDING_OK,
                          "those pairs go through host memory, which is slower; nvidia-smi topo -m "
                          "shows which cards to keep together",
                          json_pack("{s:o}", "matrix", matrix)};
    if (lacking.size)
        ls_findings_add(list, finding, "not between%s", lacking.data);
    else
        ls_findings_add(list, finding,
                        "advertised between all cards; run under a launcher to test it");
    ls_buffer_free(&lacking);
}

static void check_driver(json_t *list, void *context)
{
    const hardware *self = context;
    static ls_probe_driver driver;
    ls_probe_read_driver(&driver);
    if (driver.state != LS_PROBE_READY) {
        bool broken = driver.state == LS_PROBE_BROKEN;
        ls_findings_add(
            list,
            (ls_finding){"driver", broken ? LS_FINDING_PROBLEM : self->absence, driver.cure, NULL},
            "%s", driver.fault);
        return;
    }
    json_t *data = json_pack("{s:s?, s:i}", "version", *driver.version ? driver.version : NULL,
                             "cuda_version", driver.cuda_version);
    ls_findings_add(list, (ls_finding){.check = "driver", .data = data}, "%s, for CUDA up to %d.%d",
                    *driver.version ? driver.version : "of unknown version (no NVML)",
                    driver.cuda_version / 1000, driver.cuda_version % 1000 / 10);
    for (int i = 0; i < driver.card_count; i++)
        check_card(list, self, &driver, i);
    if (driver.card_count > 1)
        check_peers(list, &driver);
}

static void check_library(json_t *list, const hardware *self, const char *name,
                          bool (*find_version)(char *out, size_t size))
{
    char version[32];
    bool found = find_version(version, sizeof version);
    ls_findings_add(list,
                    (ls_finding){name, found ? LS_FINDING_OK : self->absence,
                                 "install it or load its module, so that it is on LD_LIBRARY_PATH",
                                 NULL},
                    "%s", found ? version : "not found");
}

static void check_plugin(json_t *list, void *context)
{
    const hardware *self = context;
    const ls_backend_ops *ops;
    ls_error err = {0};
    int count = 0;
    ls_plugin loaded;
    if (ls_plugin_load(&ops, &loaded, &err) == LS_OK && ops->count_devices(&count, &err) == LS_OK)
        ls_findings_add(list, (ls_finding){.check = "CUDA plugin"},
                        "%s; it loads, and sees %d card%s", loaded.title, count,
                        count == 1 ? "" : "s");
    else
        ls_findings_add_message(list, "CUDA plugin", self->absence, err.message);
    check_library(list, self, "NCCL", ls_probe_nccl_version);
    check_library(list, self, "cuBLASLt", ls_probe_cublas_version);
}

static bool check_gpus(json_t *list, hardware *self, double seconds)
{
    ls_finding failure = {"driver", LS_FINDING_PROBLEM,
                          "look for Xid errors in dmesg; the driver may need reinstalling, or the "
                          "host a reboot",
                          NULL};
    if (!ls_findings_isolate(list, check_driver, self, seconds, failure))
        return false;
    if (ls_findings_is_ok(list, "driver"))
        self->absence = LS_FINDING_PROBLEM;
    failure.check = "CUDA plugin";
    failure.cure = "install the program and its plugin from one build, for this host's CUDA";
    return ls_findings_isolate(list, check_plugin, self, seconds, failure);
}

bool ls_doctor_check_hardware(json_t *list, const ls_options *options)
{
    hardware self = {.topology = ls_topology_load()};
    ls_plugins_find(&self.plugins);
    /* Only a warning: a login node, or a job that asked for no GPU, has cards that it cannot use.
     */
    bool has_cards = check_topology(list, self.topology) > 0;
    self.absence = options->device == LS_DEVICE_CUDA ? LS_FINDING_PROBLEM
                   : has_cards                       ? LS_FINDING_WARNING
                                                     : LS_FINDING_NOTE;
    bool sound =
        options->device == LS_DEVICE_CPU || check_gpus(list, &self, options->watchdog_timeout);
    if (self.topology)
        hwloc_topology_destroy(self.topology);
    return sound;
}
