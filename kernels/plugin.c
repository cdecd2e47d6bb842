/* kernels/plugin.c: finds and opens the CUDA backend, so that the program runs without CUDA. */
#include "kernels/plugin.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/file.h"
#include "common/memory.h"
#include "kernels/capability.h"

enum {
    CUDA_OLDEST = 12,
    CUDA_NEWEST = CUDA_OLDEST + LS_PLUGINS_MAX - 1
};

/* Relative to the program. The last is for test programs in a build folder. */
static const char *const folders[] = {".", "../lib/lockstep", "kernels/cuda", "../../kernels/cuda"};

static void parse_label(char *at, ls_plugin *out)
{
    const int major = (int)strtol(at, &at, 10), minor = (int)strtol(at + !!*at, &at, 10);
    out->cuda_version = 1000 * major + 10 * minor;
    out->ptx = (int)strtol(at, &at, 10);
    ls_buffer title = {0};
    ls_buffer_append_format(&title, "CUDA %d.%d for", major, minor);
    while (*at && out->card_count < LS_PLUGIN_CARDS_MAX) {
        const int card = (int)strtol(at + 1, &at, 10);
        ls_buffer_append_format(&title, "%s %d.%d", out->card_count ? "," : "", card / 10,
                                card % 10);
        out->cards[out->card_count++] = card;
    }
    snprintf(out->title, sizeof out->title, "%s", title.data);
    ls_buffer_free(&title);
}

static void read_label(ls_plugin *self)
{
    int fd = open(self->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    const size_t size = (size_t)lseek(fd, 0, SEEK_END), skipped = strlen(LS_PLUGIN_LABEL);
    char *file = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (file == MAP_FAILED)
        return;
    const char *found = memmem(file, size, LS_PLUGIN_LABEL, skipped);
    if (found) {
        char text[128] = "";
        found += skipped;
        memcpy(text, found, LS_MIN(sizeof text - 1, (size_t)(file + size - found)));
        parse_label(text, self);
    }
    munmap(file, size);
}

void ls_plugins_find(ls_plugins *out)
{
    out->count = 0;
    char home[PATH_MAX - 64] = "";
    if (readlink("/proc/self/exe", home, sizeof home - 1) < 0 || !strrchr(home, '/'))
        return;
    *strrchr(home, '/') = '\0';
    for (size_t i = 0; i < LS_COUNT(folders) && out->count == 0; i++) {
        for (int major = CUDA_NEWEST; major >= CUDA_OLDEST; major--) {
            ls_plugin it = {.title = "CUDA of an unknown version"};
            snprintf(it.path, sizeof it.path, "%s/%.20s/liblockstep-cuda%d.so", home, folders[i],
                     major);
            if (!ls_file_exists(it.path))
                continue;
            read_label(&it);
            out->at[out->count++] = it;
        }
    }
}

/* From the worst to the best. */
typedef enum fit {
    NO_CODE,
    DRIVER_TOO_OLD,
    THROUGH_PTX, /* The driver compiles it first, which takes a while. */
    AS_BUILT,
} fit;

/* Machine code runs within its card's major version, on any driver of its toolkit's major version.
 * PTX runs on any later card, but needs a driver as new as its toolkit. */
static fit fit_of(const ls_plugin *self, int driver, int capability)
{
    if (self->cuda_version == 0)
        return THROUGH_PTX; /* Loading it will tell what is wrong. */
    for (int i = 0; i < self->card_count; i++)
        if (self->cards[i] / 10 == capability / 10 && self->cards[i] <= capability)
            return driver / 1000 >= self->cuda_version / 1000 ? AS_BUILT : DRIVER_TOO_OLD;
    return self->ptx <= capability && driver >= self->cuda_version ? THROUGH_PTX : NO_CODE;
}

static void append_cure(ls_buffer *out, fit best, int driver, int capability)
{
    const bool needs_12 = capability < LS_CAPABILITY_CUDA_13 || driver < 13000;
    if (capability < LS_CAPABILITY_MIN)
        ls_buffer_append_text(out, "6.0 is needed, so leave it out of CUDA_VISIBLE_DEVICES");
    else if (driver < 1000 * CUDA_OLDEST)
        ls_buffer_append_text(out, "upgrade the driver to 525 or later");
    else
        ls_buffer_append_format(out, "%sbuild a plugin with %s-Dgpu_architectures=%d",
                                best == DRIVER_TOO_OLD ? "upgrade the driver to 580 or later, or "
                                                       : "",
                                needs_12 ? "-Dgpu_toolkits=FOLDER_OF_CUDA_12 " : "", capability);
}

ls_status ls_plugins_check(const ls_plugins *self, const ls_probe_driver *driver,
                           const ls_probe_card *card, ls_error *err)
{
    const int version = driver->cuda_version, capability = card->capability;
    fit best = NO_CODE;
    for (int i = 0; i < self->count; i++)
        best = LS_MAX(best, fit_of(&self->at[i], version, capability));
    if (best >= THROUGH_PTX)
        return LS_OK;
    ls_buffer text = {0};
    for (int i = 0; i < self->count; i++)
        ls_buffer_append_format(&text, "%s%s", i ? " and " : "", self->at[i].title);
    ls_buffer_append_text(&text, "; ");
    append_cure(&text, best, version, capability);
    ls_status status =
        ls_fail(err, LS_ERR_DEVICE,
                "no CUDA plugin suits %s (compute capability %d.%d) under a driver for CUDA %d.%d: "
                "this install has %s",
                card->name, capability / 10, capability % 10, version / 1000, version % 1000 / 10,
                text.data);
    ls_buffer_free(&text);
    return status;
}

/* 0 if it runs on no card. Without cards all are alike, and the plugin will tell why. */
static int merit_of(const ls_plugin *self, const ls_probe_driver *driver)
{
    int merit = driver->card_count == 0;
    for (int i = 0; i < driver->card_count; i++) {
        const fit it = fit_of(self, driver->cuda_version, driver->cards[i].capability);
        merit += it >= THROUGH_PTX ? LS_PROBE_CARDS_MAX + (it == AS_BUILT) : 0;
    }
    return merit;
}

static ls_status open_plugin(const char *path, const ls_backend_ops **out, ls_error *err)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return ls_fail(err, LS_ERR_DEVICE,
                       "cannot load the CUDA plugin: %s; install the NVIDIA driver and put the "
                       "CUDA and NCCL libraries on LD_LIBRARY_PATH, or use --device cpu",
                       dlerror());
    const ls_backend_ops *ops = dlsym(library, "ls_backend_cuda");
    if (!ops || ops->version != LS_BACKEND_VERSION) {
        dlclose(library);
        return ls_fail(err, LS_ERR_DEVICE,
                       "%s is not a CUDA plugin of version %d; install the program and its plugin "
                       "from one build",
                       path, LS_BACKEND_VERSION);
    }
    *out = ops;
    return LS_OK;
}

/* If none opens, the fault is that of the best. */
static ls_status open_best(const ls_plugins *found, const ls_probe_driver *driver,
                           const ls_backend_ops **out, ls_plugin *which, ls_error *err)
{
    int merits[LS_PLUGINS_MAX] = {0};
    for (int i = 0; i < found->count; i++)
        merits[i] = merit_of(&found->at[i], driver);
    ls_error first = {0}, later;
    for (;;) {
        int best = 0;
        for (int i = 1; i < found->count; i++)
            best = merits[i] > merits[best] ? i : best;
        if (merits[best] == 0)
            break;
        merits[best] = 0;
        if (open_plugin(found->at[best].path, out, first.status ? &later : &first) != LS_OK)
            continue;
        if (which)
            *which = found->at[best];
        return LS_OK;
    }
    if (first.status == LS_OK)
        return ls_plugins_check(found, driver, &driver->cards[0], err);
    *err = first;
    return first.status;
}

ls_status ls_plugin_load(const ls_backend_ops **out, ls_plugin *which, ls_error *err)
{
    *out = NULL;
    ls_plugins found;
    ls_plugins_find(&found);
    if (found.count == 0 && !ls_file_exists("/proc/self/exe"))
        return ls_fail(err, LS_ERR_DEVICE,
                       "cannot look for the CUDA plugin without /proc/self/exe; mount /proc");
    if (found.count == 0)
        return ls_fail(err, LS_ERR_DEVICE,
                       "this build has no CUDA plugin (no liblockstep-cuda13.so or 12 is beside "
                       "the program or in ../lib/lockstep); build it with nvcc on PATH, or use "
                       "--device cpu");
    ls_probe_driver *driver = LS_NEW(ls_probe_driver, 1);
    ls_probe_read_cards(driver);
    ls_status status = open_best(&found, driver, out, which, err);
    free(driver);
    return status;
}
