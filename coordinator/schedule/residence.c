/* Adapters get places and slots in the order in which they began to wait, and take them from those
 * that were used longest ago. A place is free again once its adapter has been copied to a slot.
 *
 * For each adapter that is on the host and finds every slot in use, the gate of one slot is closed
 * until that has drained. A gate lets in only a bounded number for each API key, so the wait is for
 * a few batches, however long the queue is. Every key gets its part of each stay on the device. */
#include "coordinator/schedule/residence.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

#define BATCHES_INSIDE 2 /* One that runs, and one to take its places. */
#define NO_PLACE (-1)

typedef struct tenant tenant;

/* One key's sequences for one adapter. */
typedef struct ls_lane {
    tenant *tenant;
    uint32_t key;
    int32_t inside;
    TAILQ_HEAD(, ls_sequence) held;
    struct ls_lane *next;
} lane;

/* An adapter that has sequences, a place or a slot. */
struct tenant {
    ls_adapter_spec adapter;
    int32_t place, slot;
    bool closed, last_call;
    int32_t held, inside; /* Over its lanes. */
    uint64_t asked, used; /* When it began to wait, and when a sequence last came or went. */
    lane *lanes, trials;
    tenant *next;
};

struct ls_residence {
    ls_capacity capacity;
    ls_dismiss *dismiss;
    void *context;
    tenant *tenants;
    tenant **places, **slots; /* Slot 1 is at index 0. */
    tenant *reading;
    uint64_t read_step, commanded_step;
    uint64_t now; /* Counts events. */
    uint64_t reads, copies;
    ls_adapter_source source;
};

ls_residence *ls_residence_create(const ls_capacity *capacity, ls_dismiss *dismiss, void *context)
{
    ls_residence *self = LS_NEW(ls_residence, 1);
    self->capacity = *capacity;
    self->dismiss = dismiss;
    self->context = context;
    self->places = LS_NEW(tenant *, capacity->adapter_places);
    self->slots = LS_NEW(tenant *, capacity->adapter_slots);
    return self;
}

static void remove_tenant(tenant **link)
{
    tenant *it = *link;
    *link = it->next;
    for (lane *next; it->lanes; it->lanes = next) {
        next = it->lanes->next;
        free(it->lanes);
    }
    free((char *)it->adapter.path);
    free(it);
}

void ls_residence_destroy(ls_residence **self)
{
    if (!*self)
        return;
    while ((*self)->tenants)
        remove_tenant(&(*self)->tenants);
    free((*self)->places);
    free((*self)->slots);
    free(*self);
    *self = NULL;
}

static bool is_on_host(const ls_residence *self, const tenant *it)
{
    return it->place != NO_PLACE && it != self->reading;
}

static bool wants_slot(const tenant *it)
{
    return it->held > 0 && !it->slot;
}

static bool waits(const tenant *it)
{
    return wants_slot(it) || !TAILQ_EMPTY(&it->trials.held);
}

/* Copies of an adapter in two folders are two tenants, since either may go. */
static tenant *tenant_for(ls_residence *self, const ls_adapter_spec *adapter)
{
    for (tenant *it = self->tenants; it; it = it->next) {
        if (memcmp(it->adapter.hash, adapter->hash, sizeof adapter->hash) == 0 &&
            strcmp(it->adapter.path, adapter->path) == 0)
            return it;
    }
    tenant *it = LS_NEW(tenant, 1);
    *it = (tenant){
        .adapter = *adapter, .place = NO_PLACE, .trials = {.tenant = it}, .next = self->tenants};
    it->adapter.path = ls_string_copy(adapter->path);
    TAILQ_INIT(&it->trials.held);
    return self->tenants = it;
}

static lane *lane_for(tenant *owner, uint32_t key)
{
    lane **link = &owner->lanes;
    while (*link && (*link)->key != key)
        link = &(*link)->next;
    if (!*link) {
        *link = LS_NEW(lane, 1);
        **link = (lane){.tenant = owner, .key = key};
        TAILQ_INIT(&(*link)->held);
    }
    return *link;
}

void ls_residence_arrive(ls_residence *self, ls_sequence *sequence)
{
    tenant *it = tenant_for(self, &sequence->adapter);
    it->used = ++self->now;
    if (!waits(it))
        it->asked = self->now;
    sequence->lane = sequence->trial ? &it->trials : lane_for(it, sequence->api_key);
    TAILQ_INSERT_TAIL(&sequence->lane->held, sequence, in_account);
    it->held += !sequence->trial;
    it->last_call |= sequence->last_call && it->held > 0;
    if (sequence->last_call || (sequence->trial && (it->slot || is_on_host(self, it))))
        self->dismiss(self->context, sequence, NULL);
}

void ls_residence_leave(ls_residence *self, ls_sequence *sequence)
{
    lane *its = sequence->lane;
    if (!its)
        return;
    its->tenant->used = ++self->now;
    if (sequence->adapter_slot) {
        its->inside--;
        its->tenant->inside--;
    } else {
        TAILQ_REMOVE(&its->held, sequence, in_account);
        its->tenant->held -= !sequence->trial;
    }
    sequence->lane = NULL;
}

static void command(ls_residence *self, ls_sketch *sketch, ls_command order)
{
    ls_sketch_command(sketch, order);
    self->commanded_step = sketch->step;
}

static int32_t choose_place(const ls_residence *self)
{
    int32_t best = NO_PLACE;
    for (int32_t place = 0; place < self->capacity.adapter_places; place++) {
        const tenant *it = self->places[place];
        if (!it)
            return place;
        if (!waits(it) && (best == NO_PLACE || it->used < self->places[best]->used))
            best = place;
    }
    return best;
}

static void start_read(ls_residence *self, ls_sketch *sketch)
{
    tenant *first = NULL;
    for (tenant *it = self->tenants; it && !self->reading; it = it->next) {
        if (waits(it) && it->place == NO_PLACE && (!first || it->asked < first->asked))
            first = it;
    }
    int32_t place = first ? choose_place(self) : NO_PLACE;
    if (place == NO_PLACE)
        return;
    if (self->places[place])
        self->places[place]->place = NO_PLACE;
    self->places[place] = self->reading = first;
    first->place = place;
    self->read_step = sketch->step;
    self->reads++;

    const ls_adapter_spec *adapter = &first->adapter;
    memcpy(self->source.hash, adapter->hash, sizeof adapter->hash);
    memset(self->source.path, 0, sizeof self->source.path);
    snprintf(self->source.path, sizeof self->source.path, "%s", adapter->path);
    sketch->adapter = &self->source;
    command(self, sketch,
            (ls_command){LS_COMMAND_READ_ADAPTER, {place, adapter->rank, adapter->seed}});
}

static void let_in(const ls_residence *self, tenant *owner, ls_turns *turns)
{
    const int32_t most = owner->last_call ? INT32_MAX : BATCHES_INSIDE * self->capacity.slots;
    owner->last_call = false;
    for (lane *it = owner->lanes; it; it = it->next) {
        for (ls_sequence *first; it->inside < most && (first = TAILQ_FIRST(&it->held));) {
            TAILQ_REMOVE(&it->held, first, in_account);
            first->adapter_slot = owner->slot;
            it->inside++;
            owner->inside++;
            owner->held--;
            ls_turns_join(turns, first);
        }
    }
}

/* One that nothing runs on, and rather one that nothing waits for. NULL if there is none. */
static tenant **choose_slot(const ls_residence *self)
{
    tenant **best = NULL;
    for (tenant **at = self->slots; at < self->slots + self->capacity.adapter_slots; at++) {
        const tenant *it = *at;
        if (!it)
            return at;
        if (it->inside == 0 &&
            (!best || (!it->held != !(*best)->held ? !it->held : it->used < (*best)->used)))
            best = at;
    }
    return best;
}

/* Returns how many adapters on the host are left without. */
static int32_t give_slots(ls_residence *self, ls_sketch *sketch, ls_turns *turns)
{
    for (;;) {
        tenant *first = NULL;
        int32_t count = 0;
        for (tenant *it = self->tenants; it; it = it->next) {
            if (wants_slot(it) && is_on_host(self, it) &&
                (count++ == 0 || it->asked < first->asked))
                first = it;
        }
        tenant **slot = first ? choose_slot(self) : NULL;
        if (!slot)
            return count;
        if (*slot) {
            (*slot)->slot = 0;
            (*slot)->closed = false;
            (*slot)->asked = ++self->now;
        }
        *slot = first;
        first->slot = (int32_t)(slot - self->slots) + 1;
        self->copies++;
        command(self, sketch, (ls_command){LS_COMMAND_USE_ADAPTER, {first->slot, first->place}});
        let_in(self, first, turns);
    }
}

/* Closes those that will drain soonest, and opens only those that will take longest. */
static void close_gates(ls_residence *self, int32_t wanted)
{
    for (;;) {
        tenant *emptiest = NULL, *fullest = NULL;
        int32_t closed = 0;
        for (int32_t i = 0; i < self->capacity.adapter_slots && self->slots[i]; i++) {
            tenant *it = self->slots[i];
            closed += it->closed;
            if (it->closed && (!fullest || it->inside > fullest->inside))
                fullest = it;
            if (!it->closed && (!emptiest || it->inside < emptiest->inside))
                emptiest = it;
        }
        tenant *changed = closed < wanted ? emptiest : closed > wanted ? fullest : NULL;
        if (!changed)
            return;
        changed->closed = !changed->closed;
    }
}

void ls_residence_plan(ls_residence *self, ls_sketch *sketch, ls_turns *turns)
{
    /* The read goes first, to take a place whose adapter has just been copied before that can lose
     * its slot and need the place again. */
    start_read(self, sketch);
    for (int32_t i = 0; i < self->capacity.adapter_slots && self->slots[i]; i++) {
        if (self->slots[i]->last_call)
            let_in(self, self->slots[i], turns);
    }
    close_gates(self, give_slots(self, sketch, turns));
    for (tenant **link = &self->tenants, *it; (it = *link);) {
        if (it->slot && !it->closed)
            let_in(self, it, turns);
        if (it->slot || it->place != NO_PLACE || waits(it))
            link = &it->next;
        else
            remove_tenant(link);
    }
}

bool ls_residence_await(ls_residence *self, ls_sketch *sketch, bool any_in_flight)
{
    bool bare = sketch->row_count == 0;
    bool asks = bare ? self->commanded_step == sketch->step || (self->reading && !any_in_flight)
                     : self->reading != NULL;
    if (asks)
        ls_sketch_command(sketch, (ls_command){.kind = LS_COMMAND_AWAIT_ADAPTER});
    return asks;
}

static void dismiss_all(const ls_residence *self, const lane *from, const char *refusal)
{
    while (!TAILQ_EMPTY(&from->held))
        self->dismiss(self->context, TAILQ_FIRST(&from->held), refusal);
}

void ls_residence_commit(ls_residence *self, const ls_result *result)
{
    tenant *it = self->reading;
    if (!it || result->step < self->read_step || result->adapter_state < LS_ADAPTER_READY)
        return;
    self->reading = NULL;
    dismiss_all(self, &it->trials, result->adapter_refusal);
    if (result->adapter_state == LS_ADAPTER_READY)
        return;
    self->places[it->place] = NULL;
    it->place = NO_PLACE;
    for (const lane *each = it->lanes; each; each = each->next)
        dismiss_all(self, each, result->adapter_refusal);
}

void ls_residence_count(const ls_residence *self, ls_schedule_stats *stats)
{
    stats->adapter_reads = self->reads;
    stats->adapter_copies = self->copies;
    stats->adapters_on_device = stats->adapters_on_host = 0;
    for (const tenant *it = self->tenants; it; it = it->next) {
        stats->adapters_on_device += it->slot > 0;
        stats->adapters_on_host += is_on_host(self, it);
    }
}
