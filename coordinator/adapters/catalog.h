/* coordinator/adapters/catalog.h: the adapters that requests may name. It has a lock of its own.
 * Where a function takes a const one, that may be NULL, as it is without --enable-lora. */
#pragma once
#include "coordinator/adapters/entry.h"

/* Reads the modules. Borrows base, and copies the rest. The caller destroys *out even after a
 * failure; it is NULL unless the settings enable adapters. */
ls_status ls_catalog_create(const ls_config *config, const ls_served *base,
                            const ls_adapter_settings *settings, ls_catalog **out, ls_error *err);

/* Clears *self, which may be NULL. */
void ls_catalog_destroy(ls_catalog **self);

/* The real path of --lora-folder, or NULL. */
const char *ls_catalog_root(const ls_catalog *self);

/* As ls_adapter_entry_read; it adds nothing. */
ls_status ls_catalog_read(const ls_catalog *self, const ls_adapter_module *module,
                          ls_adapter_entry **out, ls_error *err);

/* Whether an adapter may be added under this name. */
ls_status ls_catalog_check_name(const ls_catalog *self, const char *name, bool replace,
                                ls_error *err);

/* Checks that again, and takes a reference of its own. With `former`, it may replace an adapter,
 * whose reference the caller then gets. */
ls_status ls_catalog_add(ls_catalog *self, ls_adapter_entry *entry, ls_adapter_entry **former,
                         ls_error *err);

/* The caller gets its reference. NULL if there is none of this name. */
ls_adapter_entry *ls_catalog_remove(ls_catalog *self, const char *name);

/* Both return a reference for the caller to release, or NULL. The oldest has index 0. */
ls_adapter_entry *ls_catalog_find(const ls_catalog *self, const char *name);
ls_adapter_entry *ls_catalog_at(const ls_catalog *self, int index);

int ls_catalog_count(const ls_catalog *self);

/* Whether some adapter replaces the embedding or the head. */
bool ls_catalog_has_tables(const ls_catalog *self);
