#include "coordinator/adapters/catalog.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/json.h"
#include "common/log.h"
#include "common/memory.h"

struct ls_catalog {
    ls_config config;
    const ls_served *base;
    ls_adapter_settings settings; /* Without modules; it owns the two strings. */
    pthread_mutex_t *lock;
    ls_adapter_entry **entries;
    int count;
};

static ls_status find_root(ls_catalog *self, const char *root, ls_error *err)
{
    struct stat info;
    self->settings.root = realpath(root, NULL);
    if (self->settings.root && stat(root, &info) == 0 && S_ISDIR(info.st_mode))
        return LS_OK;
    return ls_fail(err, LS_ERR_OPTION, "cannot use --lora-folder %s: %s; create that folder", root,
                   strerror(self->settings.root ? ENOTDIR : errno));
}

static ls_status add_own(ls_catalog *self, ls_adapter_entry *entry, ls_error *err)
{
    ls_status status = ls_catalog_add(self, entry, NULL, err);
    ls_adapter_entry_release(&entry);
    return status;
}

static ls_status add_modules(ls_catalog *self, const ls_adapter_settings *settings, ls_error *err)
{
    if (settings->module_count > 0)
        ls_log(LS_LOG_INFO, "checking %d adapter%s", settings->module_count,
               settings->module_count > 1 ? "s" : "");
    for (int i = 0; i < settings->module_count; i++) {
        ls_adapter_entry *entry;
        LS_TRY(ls_adapter_entry_read(&settings->modules[i], &self->config, self->base, settings,
                                     &entry, err));
        LS_TRY(add_own(self, entry, err));
    }
    for (int i = 0; i < settings->random_count; i++)
        LS_TRY(add_own(self, ls_adapter_entry_make_up(i, settings->limits.rank, self->base), err));
    return LS_OK;
}

ls_status ls_catalog_create(const ls_config *config, const ls_served *base,
                            const ls_adapter_settings *settings, ls_catalog **out, ls_error *err)
{
    *out = NULL;
    if (!settings->enabled)
        return LS_OK;
    ls_catalog *self = *out = LS_NEW(ls_catalog, 1);
    *self = (ls_catalog){.config = *config,
                         .base = base,
                         .settings = {.limits = settings->limits,
                                      .model = ls_string_copy(settings->model),
                                      .keeps_template = settings->keeps_template},
                         .lock = LS_NEW(pthread_mutex_t, 1),
                         .entries = LS_NEW(ls_adapter_entry *, 0)};
    pthread_mutex_init(self->lock, NULL);
    if (settings->root)
        LS_TRY(find_root(self, settings->root, err));
    return add_modules(self, settings, err);
}

void ls_catalog_destroy(ls_catalog **self)
{
    ls_catalog *it = *self;
    if (!it)
        return;
    for (int i = 0; i < it->count; i++)
        ls_adapter_entry_release(&it->entries[i]);
    pthread_mutex_destroy(it->lock);
    free(it->lock);
    free(it->entries);
    free((char *)it->settings.model);
    free((char *)it->settings.root);
    free(it);
    *self = NULL;
}

const char *ls_catalog_root(const ls_catalog *self)
{
    return self ? self->settings.root : NULL;
}

ls_status ls_catalog_read(const ls_catalog *self, const ls_adapter_module *module,
                          ls_adapter_entry **out, ls_error *err)
{
    return ls_adapter_entry_read(module, &self->config, self->base, &self->settings, out, err);
}

/* The count, if there is none. These four need the lock. */
static int index_of(const ls_catalog *self, const char *name)
{
    int index = 0;
    while (index < self->count && strcmp(ls_adapter_entry_name(self->entries[index]), name) != 0)
        index++;
    return index;
}

static ls_adapter_entry *hold(const ls_catalog *self, int index)
{
    if (index >= self->count)
        return NULL;
    atomic_fetch_add(&self->entries[index]->references, 1);
    return self->entries[index];
}

static ls_status check_name(const ls_catalog *self, const char *name, bool replace, ls_error *err)
{
    for (size_t i = 0; i < json_array_size(self->base->names); i++) {
        if (ls_json_is_text(json_array_get(self->base->names, i), name))
            return ls_fail(err, LS_ERR_OPTION,
                           "\"%s\" is a name of the model itself; give the adapter another", name);
    }
    if (!replace && index_of(self, name) < self->count)
        return ls_fail(err, LS_ERR_OPTION,
                       "there is an adapter \"%s\" already; choose another name or, on a running "
                       "server, replace it with \"load_inplace\": true",
                       name);
    return LS_OK;
}

static void warn_of_other_base(const ls_catalog *self, const ls_adapter_entry *entry)
{
    for (int i = 0; i < self->count; i++) {
        const char *other = self->entries[i]->made_for;
        if (other && strcmp(other, entry->made_for) == 0)
            return;
    }
    ls_log(LS_LOG_WARNING,
           "the adapter \"%s\" names %.200s as its base; it fits %s, but answers well only if "
           "that has the same weights",
           ls_adapter_entry_name(entry), entry->made_for, self->settings.model);
}

ls_status ls_catalog_check_name(const ls_catalog *self, const char *name, bool replace,
                                ls_error *err)
{
    pthread_mutex_lock(self->lock);
    ls_status status = check_name(self, name, replace, err);
    pthread_mutex_unlock(self->lock);
    return status;
}

ls_status ls_catalog_add(ls_catalog *self, ls_adapter_entry *entry, ls_adapter_entry **former,
                         ls_error *err)
{
    const char *name = ls_adapter_entry_name(entry);
    pthread_mutex_lock(self->lock);
    ls_status status = check_name(self, name, former != NULL, err);
    if (status == LS_OK) {
        if (entry->made_for)
            warn_of_other_base(self, entry);
        int index = index_of(self, name);
        if (former && index < self->count)
            *former = self->entries[index];
        else
            self->entries = ls_resize(self->entries, ++self->count, sizeof(ls_adapter_entry *));
        self->entries[index] = entry;
        hold(self, index);
    }
    pthread_mutex_unlock(self->lock);
    return status;
}

ls_adapter_entry *ls_catalog_remove(ls_catalog *self, const char *name)
{
    pthread_mutex_lock(self->lock);
    int index = index_of(self, name);
    ls_adapter_entry *entry = index < self->count ? self->entries[index] : NULL;
    if (entry)
        memmove(self->entries + index, self->entries + index + 1,
                (--self->count - index) * sizeof(ls_adapter_entry *));
    pthread_mutex_unlock(self->lock);
    return entry;
}

/* By its name or, without one, by its index. */
static ls_adapter_entry *look_up(const ls_catalog *self, const char *name, int index)
{
    if (!self)
        return NULL;
    pthread_mutex_lock(self->lock);
    ls_adapter_entry *entry = hold(self, name ? index_of(self, name) : index);
    pthread_mutex_unlock(self->lock);
    return entry;
}

ls_adapter_entry *ls_catalog_find(const ls_catalog *self, const char *name)
{
    return look_up(self, name, 0);
}

ls_adapter_entry *ls_catalog_at(const ls_catalog *self, int index)
{
    return look_up(self, NULL, index);
}

int ls_catalog_count(const ls_catalog *self)
{
    if (!self)
        return 0;
    pthread_mutex_lock(self->lock);
    int count = self->count;
    pthread_mutex_unlock(self->lock);
    return count;
}

bool ls_catalog_has_tables(const ls_catalog *self)
{
    bool any = false;
    ls_adapter_entry *entry;
    for (int i = 0; (entry = ls_catalog_at(self, i)); i++) {
        any |= entry->has_tables;
        ls_adapter_entry_release(&entry);
    }
    return any;
}
