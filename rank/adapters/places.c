#include "rank/adapters/places.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/memory.h"
#include "common/size.h"
#include "common/thread.h"

#define POLL_SECONDS 200e-6

typedef struct place {
    void *memory;
    size_t size;
    bool filled;
} place;

struct ls_places {
    const ls_adapted_model *model;
    ls_backend backend;
    ls_capacity capacity;
    size_t image_bytes;

    /* The last read. Until it is done, its thread owns the outcome and the place's memory. */
    ls_thread thread;
    atomic_bool done, cancelled;
    ls_command command;
    ls_adapter_source source;
    ls_error outcome;

    place places[];
};

ls_places *ls_places_create(const ls_adapted_model *model, ls_backend backend,
                            const ls_capacity *capacity, size_t image_bytes)
{
    ls_places *self = ls_alloc(1, sizeof *self + capacity->adapter_places * sizeof *self->places);
    self->model = model;
    self->backend = backend;
    self->capacity = *capacity;
    self->image_bytes = image_bytes;
    ls_error_record(&self->outcome, LS_ERR_RANK, "no adapter was read; please report this bug");
    return self;
}

static ls_status refuse_size(const ls_places *self, const ls_adapter *adapter, size_t bytes,
                             ls_error *err)
{
    bool tables = false;
    for (int32_t i = 0; i < adapter->change_count; i++) {
        const ls_change *it = &adapter->changes[i];
        tables |= it->weight.tensor && (it->site == LS_SITE_EMBEDDING || it->site == LS_SITE_HEAD);
    }
    tables &= ls_adapter_layout_slot_bytes(self->model->layout, true) > self->image_bytes;
    return ls_fail(err, LS_ERR_MEMORY,
                   "the adapter %s replaces whole modules, and so takes %s where a slot has %s; "
                   "start with %s",
                   adapter->folder, ls_size_format((double)bytes).text,
                   ls_size_format((double)self->image_bytes).text,
                   tables ? "--lora-saved-embeddings"
                          : "a greater --max-lora-rank, which makes slots larger");
}

static ls_status make_room(ls_places *self, place *it, size_t bytes, ls_error *err)
{
    const ls_backend_ops *ops = self->backend.ops;
    if (it->memory && ops->adapters->await_installs)
        LS_TRY(ops->adapters->await_installs(self->backend.context, err));
    if (it->size >= bytes)
        return LS_OK;
    if (it->memory)
        ops->release_staging(self->backend.context, it->memory);
    it->memory = NULL;
    it->size = 0;
    LS_TRY(ops->allocate_staging(self->backend.context, bytes, &it->memory, err));
    it->size = bytes;
    return LS_OK;
}

static ls_status make_image(ls_places *self, const ls_adapter *adapter, ls_error *err)
{
    const int32_t *arguments = self->command.arguments;
    const ls_image_recipe recipe = {self->model, adapter, arguments[1], arguments[2],
                                    &self->cancelled};
    place *it = &self->places[arguments[0]];
    size_t bytes;
    LS_TRY(ls_image_measure(&recipe, &bytes, err));
    if (adapter && bytes > self->image_bytes)
        return refuse_size(self, adapter, bytes, err);
    LS_TRY(make_room(self, it, bytes, err));
    return ls_image_fill(&recipe, it->memory, err);
}

static ls_status read_folder(ls_places *self, ls_adapter *adapter, ls_error *err)
{
    const ls_adapter_limits limits = {self->capacity.adapter_rank, self->capacity.added_vocabulary};
    unsigned char hash[LS_ADAPTER_HASH_BYTES];
    LS_TRY(ls_adapter_open(self->source.path, self->model->layout->config, limits, adapter, err));
    LS_TRY(make_image(self, adapter, err));
    LS_TRY(ls_adapter_hash(adapter, hash, err));
    if (memcmp(hash, self->source.hash, sizeof hash) != 0)
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "the files of the adapter %s are not those that were registered; make them "
                       "the same on every host, and load it again",
                       self->source.path);
    return LS_OK;
}

static void *read_adapter(void *argument)
{
    ls_places *self = argument;
    ls_adapter adapter = {0};
    ls_error *err = &self->outcome;
    err->status =
        self->source.path[0] ? read_folder(self, &adapter, err) : make_image(self, NULL, err);
    ls_adapter_close(&adapter);
    atomic_store(&self->done, true);
    return NULL;
}

void ls_places_cancel(ls_places *self)
{
    atomic_store(&self->cancelled, true);
}

static void join(ls_places *self)
{
    if (!self->thread.joinable)
        return;
    ls_thread_join(&self->thread);
    self->places[self->command.arguments[0]].filled = self->outcome.status == LS_OK;
}

void ls_places_read(ls_places *self, const ls_command *command, const ls_adapter_source *source)
{
    ls_places_cancel(self);
    join(self);
    self->command = *command;
    self->source = *source;
    self->places[command->arguments[0]].filled = false;
    atomic_store(&self->done, false);
    atomic_store(&self->cancelled, false);
    (void)ls_thread_start(&self->thread, "ls-adapter", read_adapter, self, &self->outcome);
}

ls_adapter_state ls_places_state(ls_places *self, double seconds, const ls_error **refusal)
{
    const double deadline = ls_clock_now() + seconds;
    while (self->thread.joinable && !atomic_load(&self->done)) {
        if (ls_clock_now() >= deadline)
            return LS_ADAPTER_READING;
        ls_clock_sleep(POLL_SECONDS);
    }
    join(self);
    *refusal = &self->outcome;
    return self->outcome.status == LS_OK ? LS_ADAPTER_READY : LS_ADAPTER_REFUSED;
}

const char *ls_places_image(const ls_places *self, int32_t index)
{
    return self->places[index].filled ? self->places[index].memory : NULL;
}

void ls_places_destroy(ls_places **self)
{
    ls_places *it = *self;
    if (!it)
        return;
    ls_places_cancel(it);
    join(it);
    for (int32_t i = 0; i < it->capacity.adapter_places; i++) {
        if (it->places[i].memory)
            it->backend.ops->release_staging(it->backend.context, it->places[i].memory);
    }
    free(it);
    *self = NULL;
}
