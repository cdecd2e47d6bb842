#include "rank/adapters/adapters.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/memory.h"
#include "rank/adapters/places.h"

#define IDLE_WAIT_SECONDS 0.02
/* Stages work on different plans, and a meeting makes them wait for each other. */
#define STAGES_MEET_EVERY 16

struct ls_adapters {
    ls_adapters_options options;
    ls_adaptation adaptation;
    ls_adapted_model model;
    ls_places *places;
    ls_slots *slots;

    /* Of the last read, and the same on all ranks. */
    ls_adapter_state state;
    uint64_t asks;
    ls_error refusal;
};

ls_status ls_adapters_create(const ls_adapters_options *options, ls_transformer *model,
                             ls_adapters **out, ls_error *err)
{
    ls_adapters *self = *out = LS_NEW(ls_adapters, 1);
    const ls_capacity *capacity = &options->capacity;
    const ls_adapter_layout *layout = &self->adaptation.layout;
    self->options = *options;
    self->adaptation = (ls_adaptation){
        .layout = ls_adapter_layout_of(model->config, &model->shard, capacity, model->activations),
        .deterministic = options->deterministic};
    self->model = (ls_adapted_model){layout, options->inventory, options->source};
    model->adaptation = &self->adaptation;
    const size_t bytes = ls_adapter_layout_slot_bytes(layout, options->tables);
    self->places = ls_places_create(&self->model, model->backend, capacity, bytes);
    return ls_slots_create(&self->adaptation, model->backend, capacity, bytes, &self->slots, err);
}

void ls_adapters_destroy(ls_adapters **self)
{
    if (!*self)
        return;
    ls_places_destroy(&(*self)->places);
    ls_slots_destroy(&(*self)->slots);
    free(*self);
    *self = NULL;
}

ls_slots *ls_adapters_slots(ls_adapters *self)
{
    return self->slots;
}

const char *ls_adapters_refusal(const ls_adapters *self)
{
    return self->refusal.message;
}

static int rank_count(const ls_adapters *self)
{
    return self->options.replica ? self->options.replica->rank_count : 1;
}

static ls_status gather(const ls_adapters *self, const void *mine, void *all, size_t size,
                        ls_error *err)
{
    const ls_collectives *group = self->options.replica;
    if (group)
        return group->all_gather(group->context, mine, all, size, err);
    memcpy(all, mine, size);
    return LS_OK;
}

/* Takes that of the first rank that had a cause of its own. */
static ls_status share_refusal(ls_adapters *self, const ls_error *own, ls_error *err)
{
    ls_error mine = {0}, *all = LS_NEW(ls_error, rank_count(self));
    char host[64] = "";
    gethostname(host, sizeof host - 1);
    ls_error_record(&mine, own->status, "rank %d on %s: %s", self->options.rank, host,
                    own->message);
    const ls_status status = gather(self, &mine, all, sizeof mine, err);
    for (int i = rank_count(self) - 1; i >= 0; i--) {
        if (all[i].status != LS_OK && all[i].status != LS_ERR_INTERRUPTED)
            self->refusal = all[i];
    }
    free(all);
    return status;
}

static ls_status settle(ls_adapters *self, bool idle, ls_error *err)
{
    const bool staged = self->adaptation.layout.shard.stage_count > 1;
    if (self->state != LS_ADAPTER_READING || (staged && !idle && ++self->asks % STAGES_MEET_EVERY))
        return LS_OK;
    const ls_error *own = NULL;
    const ls_adapter_state mine = ls_places_state(self->places, idle ? IDLE_WAIT_SECONDS : 0, &own);
    ls_adapter_state *all = LS_NEW(ls_adapter_state, rank_count(self));
    const ls_status status = gather(self, &mine, all, sizeof mine, err);
    bool reading = mine == LS_ADAPTER_READING, refused = false;
    for (int i = 0; i < rank_count(self); i++) {
        reading |= all[i] == LS_ADAPTER_READING;
        refused |= all[i] == LS_ADAPTER_REFUSED;
    }
    free(all);
    if (refused)
        ls_places_cancel(self->places);
    if (status != LS_OK || reading)
        return status;
    self->state = refused ? LS_ADAPTER_REFUSED : LS_ADAPTER_READY;
    return refused ? share_refusal(self, own, err) : LS_OK;
}

static ls_status install(ls_adapters *self, const ls_command *command, ls_error *err)
{
    const char *image = ls_places_image(self->places, command->arguments[1]);
    if (!image)
        return ls_fail(err, LS_ERR_RANK,
                       "a plan uses the empty adapter place %d; please report this bug",
                       command->arguments[1]);
    return ls_slots_install(self->slots, command->arguments[0], image, err);
}

ls_status ls_adapters_obey(ls_adapters *self, const ls_plan *plan, ls_adapter_state *state,
                           ls_error *err)
{
    *state = LS_ADAPTER_UNASKED;
    for (int i = 0; i < plan->command_count; i++) {
        const ls_command *command = &plan->commands[i];
        if (command->kind == LS_COMMAND_USE_ADAPTER) {
            LS_TRY(install(self, command, err));
        } else if (command->kind == LS_COMMAND_READ_ADAPTER) {
            ls_places_read(self->places, command, plan->adapter);
            self->state = LS_ADAPTER_READING;
        } else if (command->kind == LS_COMMAND_AWAIT_ADAPTER) {
            LS_TRY(settle(self, plan->row_count == 0, err));
            *state = self->state;
        }
    }
    return LS_OK;
}
