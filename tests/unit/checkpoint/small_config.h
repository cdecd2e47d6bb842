/* tests/unit/checkpoint/small_config.h: a small Llama's config, with changes. */
#pragma once
#include "checkpoint/config.h"

/* changes and generation are JSON objects, with ' for ". generation may be NULL. The model has
 * 4 layers, 4 heads of 128, an MLP of 96, 300 tokens and 4096 positions. */
ls_status small_config_parse(const char *changes, const char *generation, ls_config *out,
                             ls_error *err);

/* Fails the test if the config is refused. */
ls_config small_config(const char *changes);

/* Turns each ' into ". The caller frees the copy. */
char *with_double_quotes(const char *text);
