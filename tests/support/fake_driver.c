/* Stands in for libcuda.so.1 and libnvidia-ml.so.1, with three cards: an idle H100, a busy one that
 * is its peer, and an old T4. FAKE_CARDS shows only the first so many. FAKE_INIT is what cuInit
 * does: return this code, "hang" or "crash". FAKE_CUDA is the newest CUDA that it runs, as 12080,
 * and FAKE_CAPABILITY that of the first card, as 61. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define GIBIBYTE (1ull << 30)

static struct card {
    const char *name;
    int capability;
    unsigned long long total, free;
} cards[] = {
    {"Fake H100", 90, 80 * GIBIBYTE, 79 * GIBIBYTE},
    {"Fake H100", 90, 80 * GIBIBYTE, 10 * GIBIBYTE},
    {"Fake T4", 75, 16 * GIBIBYTE, 16 * GIBIBYTE},
};

static const char *setting(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value ? value : otherwise;
}

int cuInit(unsigned flags)
{
    const char *outcome = setting("FAKE_INIT", "0");
    while (strcmp(outcome, "hang") == 0)
        pause();
    if (strcmp(outcome, "crash") == 0)
        raise(SIGKILL);
    return flags ? 1 : (int)strtol(outcome, NULL, 10);
}

int cuDriverGetVersion(int *version)
{
    *version = (int)strtol(setting("FAKE_CUDA", "12080"), NULL, 10);
    return 0;
}

int cuGetErrorName(int code, const char **name)
{
    *name = code ? "CUDA_ERROR_FAKE" : "CUDA_SUCCESS";
    return 0;
}

int cuDeviceGetCount(int *count)
{
    *count = (int)strtol(setting("FAKE_CARDS", "3"), NULL, 10);
    return 0;
}

int cuDeviceGet(int *device, int ordinal)
{
    *device = ordinal;
    return 0;
}

int cuDeviceGetName(char *name, int size, int device)
{
    snprintf(name, size, "%s", cards[device].name);
    return 0;
}

int cuDeviceGetUuid_v2(char *uuid, int device)
{
    for (int i = 0; i < 16; i++)
        uuid[i] = (char)(16 * i + device);
    return 0;
}

int cuDeviceGetPCIBusId(char *bus, int size, int device)
{
    snprintf(bus, size, "ffff:%02x:00.0", device);
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    int capability = cards[device].capability;
    if (device == 0 && getenv("FAKE_CAPABILITY"))
        capability = (int)strtol(setting("FAKE_CAPABILITY", ""), NULL, 10);
    *value = attribute == 75 ? capability / 10 : attribute == 76 ? capability % 10 : 0;
    return 0;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device)
{
    *bytes = cards[device].total;
    return 0;
}

int cuDeviceCanAccessPeer(int *can, int device, int peer)
{
    *can = device + peer == 1;
    return 0;
}

int nvmlInit_v2(void)
{
    return 0;
}

int nvmlSystemGetDriverVersion(char *version, unsigned size)
{
    snprintf(version, size, "570.12.34");
    return 0;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, struct card **card)
{
    *card = &cards[uuid[strlen(uuid) - 1] - '0'];
    return 0;
}

int nvmlDeviceGetMemoryInfo(const struct card *card, unsigned long long *memory)
{
    memory[0] = card->total;
    memory[1] = card->free;
    memory[2] = card->total - card->free;
    return 0;
}
