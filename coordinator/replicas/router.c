/* The router asks no scheduler what it has cached: it remembers what it has sent there. A prompt
 * leaves a mark at a few lengths, four in each doubling, and a mark lapses once its replica has
 * written a cache's worth of other tokens. */
#include "coordinator/replicas/router.h"

#include <stdlib.h>
#include <sys/queue.h>

#include "common/memory.h"
#include "common/random.h"
#include "coordinator/schedule/sequence.h"

/* An unfinished sequence weighs as much as so many tokens of a prompt. So a replica may run one
 * more sequence than another for every so many tokens that its cache saves. */
#define SEQUENCE_TOKENS 64
#define PREFIXES_MAX 128 /* Enough for 2^31 tokens. */
#define ID_BUCKETS 65536

typedef struct route {
    LIST_ENTRY(route) in_bucket;
    uint64_t id;
    int32_t replica;
    int32_t unread, held; /* Its share of the replica's. */
    uint64_t adapter;     /* A tag; 0 for the base model. */
} route;

/* An adapter that a replica has unfinished sequences of. */
typedef struct adapter_use {
    uint64_t tag;
    int64_t sequences;
} adapter_use;

typedef struct load {
    int64_t sequences;
    int64_t unread;  /* Prompt tokens that are still to be computed. */
    int64_t held;    /* Tokens of its sequences, as if none were shared. */
    int64_t written; /* Tokens that have gone into its cache since the start. */
    adapter_use *adapters;
    int32_t adapter_count;
} load;

typedef struct mark {
    uint32_t tag;
    uint32_t written; /* By its replica when it was made, in blocks. */
} mark;

/* Those of one prompt, shortest first. */
typedef struct prefixes {
    int count;
    int32_t tokens[PREFIXES_MAX];
    uint64_t hashes[PREFIXES_MAX];
} prefixes;

struct ls_router {
    ls_schedule_options options;
    int replica_count, next; /* Equal replicas take turns, from `next` on. */
    uint64_t secret;
    load *loads;
    mark *marks; /* [row_count, replica_count]; a hash chooses the row. */
    size_t row_count;
    uint32_t remembered; /* Blocks' worth of tokens, by a replica's device and swap space. */
    LIST_HEAD(, route) routes[ID_BUCKETS];
};

ls_router *ls_router_create(const ls_schedule_options *options, int replica_count, uint64_t secret)
{
    ls_router *self = LS_NEW(ls_router, 1);
    self->options = *options;
    self->replica_count = replica_count;
    self->secret = secret;
    self->loads = LS_NEW(load, replica_count);
    const ls_capacity *capacity = &options->capacity;
    self->remembered =
        (capacity->blocks + capacity->host_blocks) / ls_group_count(capacity->groups);
    self->row_count = LS_MAX(2 * (size_t)self->remembered, 4096);
    self->marks = LS_NEW(mark, self->row_count * replica_count);
    return self;
}

static void find_prefixes(const ls_router *self, const ls_sequence_spec *spec, prefixes *out)
{
    out->count = 0;
    if (!self->options.prefix_caching)
        return;
    ls_block_key root = ls_sequence_root(spec, &self->options);
    uint64_t hash = self->secret;
    for (size_t i = 0; i < sizeof root.bytes; i++)
        hash = ls_random(hash, root.bytes[i]);

    /* The last token is always computed. */
    int32_t blocks = (spec->prompt_tokens - 1) / LS_BLOCK_TOKENS, at = 0;
    for (int32_t block = 1, stride = 1; block <= blocks; block += stride) {
        for (; at < block * LS_BLOCK_TOKENS; at += 2)
            hash = ls_random(hash, (uint64_t)spec->prompt[at] << 32 | spec->prompt[at + 1]);
        out->tokens[out->count] = at;
        out->hashes[out->count++] = hash;
        stride *= block == 8 * stride ? 2 : 1;
    }
}

static mark *mark_for(const ls_router *self, uint64_t hash, int replica)
{
    return &self->marks[(uint32_t)hash % self->row_count * self->replica_count + replica];
}

static mark fresh_mark(const ls_router *self, uint64_t hash, int replica)
{
    return (mark){(uint32_t)(hash >> 32) | 1,
                  (uint32_t)(self->loads[replica].written / LS_BLOCK_TOKENS)};
}

static int32_t likely_cached(const ls_router *self, const prefixes *prompt, int replica)
{
    for (int i = prompt->count - 1; i >= 0; i--) {
        mark found = *mark_for(self, prompt->hashes[i], replica);
        mark now = fresh_mark(self, prompt->hashes[i], replica);
        if (found.tag == now.tag && now.written - found.written < self->remembered)
            return prompt->tokens[i];
    }
    return 0;
}

static bool has_room(const ls_router *self, const load *it, int32_t tokens)
{
    const ls_capacity *capacity = &self->options.capacity;
    /* As if its sequences were of one length. */
    int64_t sequences = it->sequences + 1, all = it->held + tokens;
    int64_t in_windows = LS_MIN(all, sequences * capacity->groups.span * LS_BLOCK_TOKENS);
    int64_t needed =
        ls_full_group_count(capacity->groups) * all + capacity->groups.sliding * in_windows;
    return sequences <= capacity->slots && needed <= (int64_t)capacity->blocks * LS_BLOCK_TOKENS;
}

static uint64_t tag_of(const ls_adapter_spec *adapter)
{
    uint64_t tag = 0;
    for (size_t i = 0; adapter && i < sizeof adapter->hash; i++)
        tag = ls_random(tag, adapter->hash[i]) | 1;
    return tag;
}

/* The count, if it is not in use. */
static int32_t find_adapter(const load *it, uint64_t tag)
{
    int32_t index = 0;
    while (index < it->adapter_count && it->adapters[index].tag != tag)
        index++;
    return index;
}

static void count_adapter(load *it, uint64_t tag, int change)
{
    if (!tag)
        return;
    int32_t index = find_adapter(it, tag);
    if (index == it->adapter_count) {
        it->adapters = ls_resize(it->adapters, ++it->adapter_count, sizeof *it->adapters);
        it->adapters[index] = (adapter_use){.tag = tag};
    }
    if ((it->adapters[index].sequences += change) == 0)
        it->adapters[index] = it->adapters[--it->adapter_count];
}

/* Where other adapters have every slot, a sequence waits for a batch to drain. */
static int64_t adapter_cost(const ls_router *self, const load *it, uint64_t tag)
{
    const ls_capacity *capacity = &self->options.capacity;
    bool waits = tag && it->adapter_count >= capacity->adapter_slots &&
                 find_adapter(it, tag) == it->adapter_count;
    return waits ? (int64_t)SEQUENCE_TOKENS * capacity->slots : 0;
}

static route choose(const ls_router *self, const ls_sequence_spec *spec, const prefixes *prompt)
{
    route best = {.id = spec->id, .held = spec->prompt_tokens, .adapter = tag_of(spec->adapter)};
    int64_t least = INT64_MAX;
    for (int i = 0; i < self->replica_count; i++) {
        int replica = (self->next + i) % self->replica_count;
        const load *it = &self->loads[replica];
        int32_t unread =
            spec->prompt_tokens - (spec->score_prompt ? 0 : likely_cached(self, prompt, replica));
        int64_t cost = it->unread + unread + SEQUENCE_TOKENS * it->sequences +
                       adapter_cost(self, it, best.adapter) +
                       (has_room(self, it, spec->prompt_tokens) ? 0 : INT64_MAX / 2);
        if (cost < least) {
            least = cost;
            best.replica = replica;
            best.unread = unread;
        }
    }
    return best;
}

static int route_one(ls_router *self, const ls_sequence_spec *spec, const prefixes *prompt)
{
    route *made = LS_NEW(route, 1);
    *made = choose(self, spec, prompt);
    LIST_INSERT_HEAD(&self->routes[made->id % ID_BUCKETS], made, in_bucket);
    load *it = &self->loads[made->replica];
    it->sequences++;
    count_adapter(it, made->adapter, 1);
    it->unread += made->unread;
    it->held += made->held;
    it->written += made->unread;
    for (int i = 0; i < prompt->count; i++)
        *mark_for(self, prompt->hashes[i], made->replica) =
            fresh_mark(self, prompt->hashes[i], made->replica);
    self->next = (made->replica + 1) % self->replica_count;
    return made->replica;
}

void ls_router_route(ls_router *self, const ls_sequence_spec *specs, int count, int *replicas)
{
    prefixes prompt;
    for (int i = 0; i < count; i++) {
        /* The choices of one prompt share its array, and all else that is hashed. */
        if (i == 0 || specs[i].prompt != specs[i - 1].prompt ||
            specs[i].prompt_tokens != specs[i - 1].prompt_tokens)
            find_prefixes(self, &specs[i], &prompt);
        replicas[i] = route_one(self, &specs[i], &prompt);
    }
}

static route *find(const ls_router *self, uint64_t id)
{
    route *it = LIST_FIRST(&self->routes[id % ID_BUCKETS]);
    while (it && it->id != id)
        it = LIST_NEXT(it, in_bucket);
    return it;
}

int ls_router_find(const ls_router *self, uint64_t id)
{
    const route *it = find(self, id);
    return it ? it->replica : -1;
}

void ls_router_note(ls_router *self, const ls_events *events)
{
    for (int32_t i = 0; i < events->count; i++) {
        const ls_event *event = &events->events[i];
        route *it = find(self, event->id);
        if (!it)
            continue;
        load *replica = &self->loads[it->replica];
        int32_t sampled = event->sampled.count;
        int32_t read =
            sampled > 0 || event->finish ? it->unread : LS_MIN(event->scored.count, it->unread);
        it->unread -= read;
        it->held += sampled;
        replica->unread -= read;
        replica->held += sampled;
        replica->written += sampled;
        if (event->finish) {
            replica->sequences--;
            count_adapter(replica, it->adapter, -1);
            replica->held -= it->held;
            LIST_REMOVE(it, in_bucket);
            free(it);
        }
    }
}

void ls_router_destroy(ls_router **self)
{
    ls_router *router = *self;
    if (!router)
        return;
    for (size_t i = 0; i < ID_BUCKETS; i++) {
        for (route *it = LIST_FIRST(&router->routes[i]), *next; it; it = next) {
            next = LIST_NEXT(it, in_bucket);
            free(it);
        }
    }
    for (int i = 0; i < router->replica_count; i++)
        free(router->loads[i].adapters);
    free(router->loads);
    free(router->marks);
    free(router);
    *self = NULL;
}
