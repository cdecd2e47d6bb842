#include "kernels/probe/probe.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

/* The driver's ABI fixes these numbers and the signatures below. */
enum {
    COMPUTE_MODE = 20,
    CAPABILITY_MAJOR = 75,
    CAPABILITY_MINOR = 76
};

typedef struct driver {
    int (*cuInit)(unsigned flags);
    int (*cuDriverGetVersion)(int *version);
    int (*cuGetErrorName)(int code, const char **name);
    int (*cuDeviceGetCount)(int *count);
    int (*cuDeviceGet)(int *device, int ordinal);
    int (*cuDeviceGetName)(char *name, int size, int device);
    int (*cuDeviceGetUuid_v2)(unsigned char (*uuid)[16], int device);
    int (*cuDeviceGetPCIBusId)(char *bus, int size, int device);
    int (*cuDeviceGetAttribute)(int *value, int attribute, int device);
    int (*cuDeviceTotalMem_v2)(size_t *bytes, int device);
    int (*cuDeviceCanAccessPeer)(int *can, int device, int peer);
} driver;

typedef struct nvml_memory {
    unsigned long long total, free, used;
} nvml_memory;

typedef struct nvml {
    int (*nvmlInit_v2)(void);
    int (*nvmlSystemGetDriverVersion)(char *version, unsigned size);
    int (*nvmlDeviceGetHandleByUUID)(const char *uuid, void **device);
    int (*nvmlDeviceGetMemoryInfo)(void *device, nvml_memory *memory);
} nvml;

#define FIND(library, table, name) ((table).name = dlsym(library, #name))

#define INSTALL "install the NVIDIA driver; in a container, pass --gpus all or --nv"
#define NO_DEVICE 100

static const struct {
    int code;
    ls_probe_state state;
    const char *meaning, *cure;
} known_faults[] = {
    {34, LS_PROBE_NO_DRIVER, "libcuda.so.1 is the toolkit's stub, not a driver",
     "take the stubs folder out of LD_LIBRARY_PATH"},
    {NO_DEVICE, LS_PROBE_NO_CARD, "the driver sees no card",
     "ask the scheduler for cards (--gres=gpu:N), and check CUDA_VISIBLE_DEVICES"},
    {101, LS_PROBE_BROKEN, "the list of visible cards is wrong",
     "name each card once in CUDA_VISIBLE_DEVICES"},
    {802, LS_PROBE_BROKEN, "the NVSwitch fabric is not ready",
     "start nvidia-fabricmanager, of the driver's version"},
    {803, LS_PROBE_BROKEN, "libcuda.so.1 does not match the kernel's driver",
     "reboot if the driver was upgraded; take other copies of libcuda out of LD_LIBRARY_PATH"},
    {804, LS_PROBE_BROKEN, "these cards do not support CUDA's forward compatibility package",
     "take its compat folder out of LD_LIBRARY_PATH, and upgrade the driver"},
};

static void explain(const driver *api, int code, ls_probe_driver *out)
{
    const char *name = NULL, *meaning = "the driver does not start";
    out->state = LS_PROBE_BROKEN;
    out->cure = "look for Xid errors in dmesg, check that you may open /dev/nvidia*, and reload "
                "nvidia_uvm or reboot";
    for (size_t i = 0; i < LS_COUNT(known_faults); i++) {
        if (known_faults[i].code == code) {
            out->state = known_faults[i].state;
            meaning = known_faults[i].meaning;
            out->cure = known_faults[i].cure;
        }
    }
    if (api->cuGetErrorName(code, &name) != 0 || !name)
        name = "error";
    snprintf(out->fault, sizeof out->fault, "%s (%s, %d)", meaning, name, code);
}

static int read_card(const driver *api, int ordinal, int count, ls_probe_card *out)
{
    int device = 0, major = 0, minor = 0;
    unsigned char uuid[16] = {0};
    size_t memory = 0;
    int code = api->cuDeviceGet(&device, ordinal);
    code = code ? code : api->cuDeviceGetName(out->name, sizeof out->name - 1, device);
    code = code ? code : api->cuDeviceGetUuid_v2(&uuid, device);
    code = code ? code : api->cuDeviceGetPCIBusId(out->bus, sizeof out->bus - 1, device);
    code = code ? code : api->cuDeviceGetAttribute(&major, CAPABILITY_MAJOR, device);
    code = code ? code : api->cuDeviceGetAttribute(&minor, CAPABILITY_MINOR, device);
    code = code ? code : api->cuDeviceGetAttribute(&out->compute_mode, COMPUTE_MODE, device);
    code = code ? code : api->cuDeviceTotalMem_v2(&memory, device);
    out->capability = 10 * major + minor;
    out->memory_total = memory;
    out->memory_free = -1;

    char *at = stpcpy(out->uuid, "GPU");
    for (int i = 0; i < 16; i++)
        at += sprintf(at, "%s%02x", i % 2 == 0 && i != 2 && i <= 10 ? "-" : "", uuid[i]);
    for (int other = 0, peer, can; other < count; other++)
        if (other != ordinal && api->cuDeviceGet(&peer, other) == 0 &&
            api->cuDeviceCanAccessPeer(&can, device, peer) == 0 && can)
            out->peers |= (uint64_t)1 << other;
    return code;
}

/* NVML tells the free memory without making a context on the card. */
static void read_nvml(ls_probe_driver *out)
{
    nvml api;
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library || !FIND(library, api, nvmlInit_v2) ||
        !FIND(library, api, nvmlSystemGetDriverVersion) ||
        !FIND(library, api, nvmlDeviceGetHandleByUUID) ||
        !FIND(library, api, nvmlDeviceGetMemoryInfo) || api.nvmlInit_v2() != 0)
        return;
    api.nvmlSystemGetDriverVersion(out->version, sizeof out->version - 1);
    for (int i = 0; i < out->card_count; i++) {
        void *device;
        nvml_memory memory;
        if (api.nvmlDeviceGetHandleByUUID(out->cards[i].uuid, &device) == 0 &&
            api.nvmlDeviceGetMemoryInfo(device, &memory) == 0)
            out->cards[i].memory_free = (int64_t)memory.free;
    }
}

void ls_probe_read_cards(ls_probe_driver *out)
{
    *out = (ls_probe_driver){.state = LS_PROBE_READY};
    driver api;
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library || !FIND(library, api, cuInit) || !FIND(library, api, cuDriverGetVersion) ||
        !FIND(library, api, cuGetErrorName) || !FIND(library, api, cuDeviceGetCount) ||
        !FIND(library, api, cuDeviceGet) || !FIND(library, api, cuDeviceGetName) ||
        !FIND(library, api, cuDeviceGetUuid_v2) || !FIND(library, api, cuDeviceGetPCIBusId) ||
        !FIND(library, api, cuDeviceGetAttribute) || !FIND(library, api, cuDeviceTotalMem_v2) ||
        !FIND(library, api, cuDeviceCanAccessPeer)) {
        out->state = library ? LS_PROBE_BROKEN : LS_PROBE_NO_DRIVER;
        out->cure = library ? "upgrade the NVIDIA driver" : INSTALL;
        snprintf(out->fault, sizeof out->fault, "%s", dlerror());
        return;
    }

    int count = 0, code = api.cuInit(0);
    api.cuDriverGetVersion(&out->cuda_version);
    code = code ? code : api.cuDeviceGetCount(&count);
    count = LS_MIN(count, LS_PROBE_CARDS_MAX);
    for (int i = 0; i < count && code == 0; i++)
        code = read_card(&api, i, count, &out->cards[i]);
    if (code == 0 && count > 0)
        out->card_count = count;
    else
        explain(&api, code ? code : NO_DEVICE, out);
}

void ls_probe_read_driver(ls_probe_driver *out)
{
    ls_probe_read_cards(out);
    read_nvml(out);
}

/* Both libraries count as major * 10000 + minor * 100 + patch. */
static bool format_version(size_t version, char *out, size_t size)
{
    snprintf(out, size, "%zu.%zu.%zu", version / 10000, version / 100 % 100, version % 100);
    return version > 0;
}

bool ls_probe_nccl_version(char *out, size_t size)
{
    void *library = dlopen("libnccl.so.2", RTLD_LAZY | RTLD_LOCAL);
    int (*get)(int *) = library ? dlsym(library, "ncclGetVersion") : NULL;
    int version = 0;
    return get && get(&version) == 0 && format_version(version, out, size);
}

bool ls_probe_cublas_version(char *out, size_t size)
{
    static const char *const names[] = {"libcublasLt.so.13", "libcublasLt.so.12"};
    void *library = NULL;
    for (size_t i = 0; i < 2 * LS_COUNT(names) && !library; i++)
        library = dlopen(names[i % LS_COUNT(names)],
                         RTLD_LAZY | RTLD_LOCAL | (i < LS_COUNT(names) ? RTLD_NOLOAD : 0));
    size_t (*get)(void) = library ? dlsym(library, "cublasLtGetVersion") : NULL;
    return get && format_version(get(), out, size);
}

void ls_probe_card_bus(int ordinal, char *out, size_t size)
{
    driver api;
    int device;
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library || !FIND(library, api, cuDeviceGet) || !FIND(library, api, cuDeviceGetPCIBusId) ||
        api.cuDeviceGet(&device, ordinal) != 0 ||
        api.cuDeviceGetPCIBusId(out, (int)size, device) != 0)
        *out = '\0';
}
