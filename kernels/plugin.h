/* kernels/plugin.h: the CUDA plugins of this install, and which of them suits a host.
 * There is one for each major version of CUDA: liblockstep-cuda13.so, liblockstep-cuda12.so. */
#pragma once
#include <limits.h>

#include "kernels/backend.h"
#include "kernels/probe/probe.h"

/* A plugin holds this text and then, say, "13.0 90 75/80/90": its toolkit, the capability of its
 * PTX, and those of its machine code. So it can be asked where it cannot be loaded. */
#define LS_PLUGIN_LABEL "lockstep CUDA plugin: "

#define LS_PLUGINS_MAX 4
#define LS_PLUGIN_CARDS_MAX 24

typedef struct ls_plugin {
    char path[PATH_MAX];
    char title[192];  /* "CUDA 13.0 for 7.5, 8.0, 9.0" */
    int cuda_version; /* 13000 for 13.0. 0 without a label; the rest is then unknown. */
    int ptx, cards[LS_PLUGIN_CARDS_MAX], card_count;
} ls_plugin;

typedef struct ls_plugins {
    ls_plugin at[LS_PLUGINS_MAX]; /* The newest first. */
    int count;
} ls_plugins;

/* Those beside the program, in ../lib/lockstep, or in the build's kernels/cuda. Loads nothing. */
void ls_plugins_find(ls_plugins *out);

/* Fails, with cause and cure, if none of them can run on this card under this driver. */
ls_status ls_plugins_check(const ls_plugins *self, const ls_probe_driver *driver,
                           const ls_probe_card *card, ls_error *err);

/* Opens the one that best suits the driver and the visible cards, or the next if that lacks a
 * library. It stays loaded. `which`, unless NULL, gets its description. */
ls_status ls_plugin_load(const ls_backend_ops **out, ls_plugin *which, ls_error *err);
