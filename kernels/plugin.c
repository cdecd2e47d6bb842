/* kernels/plugin.c: finds and opens the CUDA backend, so that the program runs without CUDA. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "common/file.h"
#include "kernels/backend.h"

#define PLUGIN "liblockstep-cuda.so"

/* Relative to the program. The last is for test programs in a build folder. */
static const char *const folders[] = {".", "../lib/lockstep", "kernels/cuda", "../../kernels/cuda"};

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

ls_status ls_backend_load_cuda(const ls_backend_ops **out, ls_error *err)
{
    *out = NULL;
    char home[PATH_MAX] = "";
    if (readlink("/proc/self/exe", home, sizeof home - 1) < 0)
        return ls_fail(err, LS_ERR_DEVICE,
                       "cannot look for the CUDA plugin: /proc/self/exe: %s; mount /proc",
                       strerror(errno));
    char *slash = strrchr(home, '/');
    if (slash)
        *slash = '\0';

    for (size_t i = 0; i < LS_COUNT(folders); i++) {
        char path[PATH_MAX + 64];
        snprintf(path, sizeof path, "%s/%s/" PLUGIN, home, folders[i]);
        if (ls_file_exists(path))
            return open_plugin(path, out, err);
    }
    return ls_fail(err, LS_ERR_DEVICE,
                   "this build has no CUDA plugin (" PLUGIN " is not in %s or ../lib/lockstep); "
                   "build it with nvcc on PATH, or use --device cpu",
                   home);
}
