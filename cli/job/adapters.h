/* cli/job/adapters.h: from --lora-modules and its fellows to folders on this host. */
#pragma once
#include "cli/options.h"
#include "coordinator/adapters/settings.h"

typedef struct ls_served ls_served;

/* Downloads those that are on the hub. progress may be NULL. Free *out even after a failure. */
ls_status ls_adapter_settings_find(const ls_options *options, ls_progress *progress,
                                   ls_adapter_settings *out, ls_error *err);
void ls_adapter_settings_free(ls_adapter_settings *self);

/* Outside a job: finds and reads the adapters, into the catalog of a model that has none yet. */
ls_status ls_adapters_read(const ls_options *options, const ls_config *config, ls_served *model,
                           ls_error *err);

/* For `plan`: reads them, and sets the room for tables if one needs it. */
ls_status ls_adapters_size(const ls_options *options, const ls_config *config,
                           ls_lora_limits *limits, ls_error *err);

/* The adapter that `generate` asks for: --adapter, or else the only module. The caller frees *name,
 * which is NULL for the model itself. */
ls_status ls_adapter_choose(const ls_options *options, char **name, ls_error *err);
