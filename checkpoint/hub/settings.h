/* checkpoint/hub/settings.h: what the environment says about the hub, read as huggingface_hub
 * reads it. */
#pragma once
#include "common/status.h"

typedef struct ls_hub_settings {
    char *cache;              /* The folder that holds every repository. */
    char *endpoint;           /* With no final slash. */
    char *token;              /* May be NULL. */
    char *token_origin;       /* The variable or file that gave the token, for messages. */
    const char *offline;      /* The variable that forbids the network, or NULL. */
    const char *certificates; /* A file of trusted authorities; NULL: libcurl's own. */
    const char *certificate_folder;
    double answer_timeout; /* Seconds for a file's description to arrive. */
    double stall_timeout;  /* Seconds for which a download may stand still. */
    bool quiet;            /* No reports of progress. */
} ls_hub_settings;

/* download_dir may be NULL. Free *out even after a failure. */
ls_status ls_hub_settings_read(const char *download_dir, ls_hub_settings *out, ls_error *err);
void ls_hub_settings_free(ls_hub_settings *self);
