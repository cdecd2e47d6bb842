/* coordinator/adapters/entry.h: an adapter under its name, as it was when its files were read. It
 * never changes, and lasts while anything refers to it, so any thread may use it. */
#pragma once
#include <stdatomic.h>
#include <time.h>

#include "coordinator/adapters/settings.h"
#include "coordinator/adapters/texts.h"
#include "coordinator/schedule/terms.h"

typedef struct ls_adapter_entry {
    atomic_int references;
    json_t *names;  /* Its one, as in ls_served. */
    json_t *source; /* These two are strings, or JSON's null. */
    json_t *parent;
    char *made_for; /* base_model_name_or_path, if that does not look like the model; or NULL. */
    time_t created;
    ls_adapter_spec spec;
    int32_t vocabulary;    /* Of its embedding. */
    bool has_tables;       /* It replaces the embedding or the head. */
    ls_adapter_text *text; /* Or NULL. */
} ls_adapter_entry;

/* Reads all of its files. The caller has the one reference to *out, which is NULL on failure. */
ls_status ls_adapter_entry_read(const ls_adapter_module *module, const ls_config *config,
                                const ls_served *base, const ls_adapter_settings *settings,
                                ls_adapter_entry **out, ls_error *err);

/* "random-NUMBER", whose weights the ranks make up. */
ls_adapter_entry *ls_adapter_entry_make_up(int number, int32_t rank, const ls_served *base);

static inline const char *ls_adapter_entry_name(const ls_adapter_entry *self)
{
    return json_string_value(json_array_get(self->names, 0));
}

/* Clears *self, which may be NULL. */
void ls_adapter_entry_release(ls_adapter_entry **self);
