/* coordinator/adapters/settings.h: the options that say which adapters are served. */
#pragma once
#include "checkpoint/adapter/adapter.h"

#define LS_ADAPTER_NAME_MAX 256 /* Bytes. */

/* One of --lora-modules. */
typedef struct ls_adapter_module {
    char *name, *folder;
    char *source; /* The path or the id on the hub, as it was given. */
    char *parent; /* Its base_model_name, or NULL. */
} ls_adapter_module;

typedef struct ls_adapter_settings {
    bool enabled;
    ls_adapter_limits limits;
    const char *model;   /* --model */
    const char *root;    /* --lora-folder, or NULL. */
    bool keeps_template; /* --chat-template was given, and holds for adapters too. */
    ls_adapter_module *modules;
    int module_count;
    int random_count;      /* --lora-random */
    ls_progress *progress; /* Optional. Its work grows while the modules are read. */
} ls_adapter_settings;
