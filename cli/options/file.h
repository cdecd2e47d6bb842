/* cli/options/file.h: --config FILE, a YAML map from the names of options to their values. */
#pragma once
#include "cli/options/settings.h"

/* Reads the file that the options' `config` names, and sets their `config_text`. */
ls_status ls_option_file_read(ls_settings *settings, ls_error *err);
