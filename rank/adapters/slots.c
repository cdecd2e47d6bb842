#include "rank/adapters/slots.h"

#include <stdlib.h>

#include "common/memory.h"

typedef struct slot {
    const char *image; /* On the device; NULL until one is installed, and for the base model. */
    ls_reach reach;
    ls_use *uses;
    int32_t rows, tile; /* While tiles are made: how many it has, and the one that it is filling. */
} slot;

struct ls_slots {
    ls_adaptation *adaptation;
    ls_backend backend;
    int32_t count;
    size_t slot_bytes, use_count;
    void *memory;
    ls_use *step_uses;
    ls_adapter_tile *tiles[LS_ROW_KINDS];
    slot slots[]; /* From the base model's, 0, to count. */
};

ls_status ls_slots_create(ls_adaptation *adaptation, ls_backend backend,
                          const ls_capacity *capacity, size_t slot_bytes, ls_slots **out,
                          ls_error *err)
{
    const int32_t count = capacity->adapter_slots;
    ls_slots *self = *out = ls_alloc(1, sizeof *self + (count + 1) * sizeof *self->slots);
    self->adaptation = adaptation;
    self->backend = backend;
    self->count = count;
    self->slot_bytes = slot_bytes;
    self->use_count = ls_use_count(&adaptation->layout);
    self->step_uses = LS_NEW(ls_use, (count + 1) * self->use_count);
    for (int32_t i = 1; i <= count; i++)
        self->slots[i].uses = self->step_uses + i * self->use_count;
    for (int kind = 0; kind < LS_ROW_KINDS; kind++)
        self->tiles[kind] =
            LS_NEW(ls_adapter_tile, ls_adapter_tiles_max(capacity->step_tokens, count));
    LS_TRY(backend.ops->adapters->configure(backend.context, err));
    return backend.ops->allocate(backend.context, count * slot_bytes, &self->memory, err);
}

void ls_slots_destroy(ls_slots **self)
{
    ls_slots *it = *self;
    if (!it)
        return;
    if (it->memory)
        it->backend.ops->release(it->backend.context, it->memory);
    for (int kind = 0; kind < LS_ROW_KINDS; kind++)
        free(it->tiles[kind]);
    free(it->step_uses);
    free(it);
    *self = NULL;
}

static void add_use(ls_use *to, ls_use added)
{
    *to = (ls_use){to->acts || added.acts, to->replaced || added.replaced,
                   LS_MAX(to->rank, added.rank)};
}

ls_status ls_slots_install(ls_slots *self, int32_t slot_index, const char *image, ls_error *err)
{
    const ls_adapter_layout *layout = &self->adaptation->layout;
    slot *it = &self->slots[slot_index];
    char *to = (char *)self->memory + (slot_index - 1) * self->slot_bytes;
    it->image = to;
    it->reach = LS_REACH_PROJECTIONS;
    memset(it->uses, 0, self->use_count * sizeof *it->uses);
    for (int32_t i = 0; i < layout->delta_count; i++) {
        const ls_delta *delta = &ls_deltas_of(image)[i];
        if (!ls_delta_acts(delta))
            continue;
        const ls_spot spot = ls_adapter_layout_spot(layout, i);
        add_use(&it->uses[ls_use_index(layout, spot.site, spot.layer)],
                (ls_use){true, delta->whole != 0, (int16_t)delta->rank});
        if (delta->whole || !ls_site_is_projection(spot.site))
            it->reach = LS_REACH_ALL;
    }
    return self->backend.ops->adapters->install(self->backend.context, to, image,
                                                ((const ls_image_header *)image)->bytes, err);
}

static int32_t rows_of(const ls_row *row, ls_row_kind kind)
{
    return kind == LS_ROWS_TOKENS ? row->token_count : row->output_count;
}

/* A counting sort by slot. Returns the count of tiles. */
static int32_t make_tiles(ls_slots *self, const ls_plan *plan, ls_row_kind kind)
{
    ls_adapter_tile *tiles = self->tiles[kind];
    for (int32_t i = 0; i <= self->count; i++)
        self->slots[i].rows = 0;
    for (int i = 0; i < plan->row_count; i++)
        self->slots[plan->rows[i].adapter].rows += rows_of(&plan->rows[i], kind);
    int32_t count = 0, first = 0;
    for (slot *it = self->slots; it <= self->slots + self->count; first += it++->rows) {
        it->tile = count;
        for (int32_t done = 0; done < it->rows; done += LS_ADAPTER_TILE_ROWS)
            tiles[count++] = (ls_adapter_tile){.image = it->image, .first = first + done};
    }
    for (int32_t i = 0, row = 0; i < plan->row_count; i++) {
        slot *it = &self->slots[plan->rows[i].adapter];
        for (int32_t end = row + rows_of(&plan->rows[i], kind); row < end; row++) {
            it->tile += tiles[it->tile].count == LS_ADAPTER_TILE_ROWS;
            ls_adapter_tile *tile = &tiles[it->tile];
            tile->rows[tile->count++] = row;
        }
    }
    return count;
}

/* Adds empty tiles to the `count` that the tokens have, since a graph's launches are fixed. */
static ls_status assign_bucket(ls_slots *self, int32_t bucket, int32_t count, ls_reach reach,
                               ls_error *err)
{
    ls_adapter_tile *tiles = self->tiles[LS_ROWS_TOKENS];
    const ls_assignment assignment = {reach, {ls_adapter_tiles_max(bucket, self->count)}, {tiles}};
    memset(tiles + count, 0, (assignment.tile_counts[0] - count) * sizeof *tiles);
    return self->backend.ops->adapters->assign(self->backend.context, &assignment, err);
}

ls_status ls_slots_assign_blank(ls_slots *self, int32_t bucket, ls_reach reach, ls_error *err)
{
    const ls_adapter_layout *layout = &self->adaptation->layout;
    self->adaptation->uses = reach == LS_REACH_NONE ? NULL : self->step_uses;
    if (reach == LS_REACH_NONE)
        return LS_OK;
    const bool all = reach == LS_REACH_ALL;
    for (size_t i = 0; i < self->use_count; i++)
        self->step_uses[i] =
            (ls_use){all || ls_site_is_projection(i % LS_SITE_COUNT), all, (int16_t)layout->rank};
    return assign_bucket(self, bucket, 0, reach, err);
}

static void join_uses(ls_slots *self)
{
    memset(self->step_uses, 0, self->use_count * sizeof *self->step_uses);
    for (const slot *it = self->slots + 1; it <= self->slots + self->count; it++) {
        for (size_t i = 0; it->rows > 0 && i < self->use_count; i++)
            add_use(&self->step_uses[i], it->uses[i]);
    }
    self->adaptation->uses = self->step_uses;
}

ls_status ls_slots_assign(ls_slots *self, const ls_plan *plan, bool replays, ls_error *err)
{
    ls_assignment assignment = {.tiles = {self->tiles[0], self->tiles[1]}};
    bool picks = false;
    self->adaptation->uses = NULL;
    for (const ls_row *row = plan->rows; row < plan->rows + plan->row_count; row++) {
        if (row->adapter != 0 && !self->slots[row->adapter].image)
            return ls_fail(err, LS_ERR_RANK,
                           "step %ju uses the empty adapter slot %d; please report this bug",
                           (uintmax_t)plan->step, row->adapter);
        assignment.reach = LS_MAX(assignment.reach, self->slots[row->adapter].reach);
        picks |= row->output_count < row->token_count;
    }
    if (assignment.reach == LS_REACH_NONE)
        return LS_OK;
    const int32_t count = make_tiles(self, plan, LS_ROWS_TOKENS);
    if (replays)
        return assign_bucket(self, plan->bucket, count, assignment.reach, err);
    join_uses(self);
    assignment.tile_counts[LS_ROWS_TOKENS] = count;
    if (picks)
        assignment.tile_counts[LS_ROWS_OUTPUTS] = make_tiles(self, plan, LS_ROWS_OUTPUTS);
    return self->backend.ops->adapters->assign(self->backend.context, &assignment, err);
}
