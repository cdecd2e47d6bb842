/* checkpoint/hub/snapshot.h: which files of a commit a model needs. */
#pragma once
#include "checkpoint/hub/download.h"

/* The file that these LS_HUB_* parts are most likely to have. */
const char *ls_hub_snapshot_anchor(unsigned parts);

/* Makes sure that the cache holds these parts of the source's commit, downloading what it lacks.
 * A repository without safetensors may have GGUF files, one of which is then all the parts.
 * With no connection, it fails with LS_ERR_IO and a message that is only the name of the first file
 * that the cache lacks. `hurry` is as for ls_hub_http_describe. */
ls_status ls_hub_snapshot_complete(ls_hub_source *source, unsigned parts, ls_hub_http *http,
                                   bool hurry, ls_error *err);
