#include "coordinator/schedule/kv/cache.h"

/* Up to so many tokens, a step takes the time of reading the weights. */
#define SHORT_STEP_TOKENS 256
/* Rows wait for copies that take no more than this part of a short step. */
#define NEAR_PART 8
/* A next turn may leave out the end of an answer, such as its stop string: up to so many entries.
 */
#define TRIMMED_ENTRIES 4

void ls_cache_init(ls_cache *self, const ls_schedule_options *options, ls_sketch *sketch)
{
    const ls_capacity *capacity = &options->capacity;
    *self = (ls_cache){.groups = capacity->groups,
                       .prefix_caching = options->prefix_caching,
                       .swaps_preempted = capacity->host_blocks > 0 && !options->recompute,
                       .blocks = ls_blocks_create(capacity->blocks)};
    ls_swap_init(&self->swap, self->blocks, sketch);
}

void ls_cache_free(ls_cache *self)
{
    ls_swap_free(&self->swap);
    ls_blocks_destroy(&self->blocks);
}

static ls_block_key key_of(ls_sequence *sequence, int32_t entry, int32_t group)
{
    return ls_block_key_in_group(ls_sequence_key(sequence, entry), group);
}

/* How many groups have a block at the entry, if the window starts at the entry `passed`. */
static int32_t groups_at(const ls_cache *self, int32_t entry, int32_t passed)
{
    return entry < passed ? ls_full_group_count(self->groups) : ls_group_count(self->groups);
}

/* Where the window starts after a prefix. */
static int32_t passed_by(const ls_cache *self, int32_t entries)
{
    return ls_window_start(self->groups, entries * LS_BLOCK_TOKENS);
}

int32_t ls_cache_extend(ls_cache *self, ls_sequence *sequence, int32_t end)
{
    int32_t groups = ls_group_count(self->groups);
    while (sequence->block_count * LS_BLOCK_TOKENS < end &&
           ls_blocks_free(self->blocks) >= groups) {
        int32_t *entry = ls_sequence_add_entry(sequence);
        for (int32_t group = 0; group < groups; group++)
            entry[group] = ls_swap_take(&self->swap);
    }
    return LS_MIN(end, sequence->block_count * LS_BLOCK_TOKENS);
}

/* Prompts seldom end inside an earlier answer, and a long one would flush both pools. */
static void drop_passed_answer(ls_cache *self, ls_sequence *sequence, int32_t entry)
{
    if (!self->prefix_caching || entry * LS_BLOCK_TOKENS < sequence->prompt_tokens)
        return;
    for (int32_t group = self->groups.full; group < ls_group_count(self->groups); group++) {
        ls_block_key key = key_of(sequence, entry, group);
        int32_t block = ls_blocks_find(self->blocks, &key);
        if (block != LS_NO_BLOCK && !ls_blocks_is_held(self->blocks, block) &&
            ls_blocks_worth(self->blocks, block) != LS_WORTH_AWAITED)
            ls_blocks_forget(self->blocks, &key);
    }
}

/* It keeps the window of the prefix that it would start again from, were it preempted now. */
void ls_cache_slide(ls_cache *self, ls_sequence *sequence)
{
    int32_t known = LS_MIN(sequence->position, sequence->token_count - 1);
    int32_t passed = passed_by(self, known / LS_BLOCK_TOKENS);
    for (; sequence->blocks_passed < passed; sequence->blocks_passed++) {
        const int32_t *entry = ls_sequence_entry(sequence, sequence->blocks_passed);
        for (int32_t group = self->groups.full; group < ls_group_count(self->groups); group++)
            ls_blocks_let_go(self->blocks, entry[group], LS_WORTH_CACHED);
        drop_passed_answer(self, sequence, sequence->blocks_passed - TRIMMED_ENTRIES);
    }
}

int32_t ls_cache_owed(const ls_cache *self, const ls_sequence *sequence)
{
    int32_t groups = ls_group_count(self->groups), room = sequence->block_count * LS_BLOCK_TOKENS;
    if (room >= sequence->end)
        return 0;
    int32_t held = groups * sequence->block_count - self->groups.sliding * sequence->blocks_passed;
    int32_t tokens = sequence->position + ls_sequence_backlog(sequence);
    return tokens <= room ? groups : LS_MAX(ls_blocks_needed(self->groups, tokens) - held, groups);
}

static int32_t complete_entries(const ls_sequence *sequence)
{
    return LS_MIN(sequence->position, sequence->token_count) / LS_BLOCK_TOKENS;
}

static void publish(ls_cache *self, ls_sequence *sequence)
{
    int32_t complete = complete_entries(sequence);
    /* A bucket arrives while the next key is hashed. */
    for (int32_t entry = sequence->blocks_published; entry < complete; entry++)
        ls_blocks_prefetch(self->blocks, ls_sequence_key(sequence, entry));
    for (; sequence->blocks_published < complete; sequence->blocks_published++) {
        int32_t entry = sequence->blocks_published;
        for (int32_t group = 0; group < groups_at(self, entry, sequence->blocks_passed); group++) {
            ls_block_key key = key_of(sequence, entry, group);
            ls_blocks_publish(self->blocks, ls_sequence_entry(sequence, entry)[group], &key,
                              sequence->last_step);
        }
    }
}

void ls_cache_publish(ls_cache *self, ls_sequence *sequence)
{
    if (self->prefix_caching && sequence->blocks_published < complete_entries(sequence))
        publish(self, sequence);
}

/* The last goes first, and so is evicted first: a block is no use without those before it. */
static void let_go(ls_cache *self, ls_sequence *sequence, bool awaited)
{
    while (sequence->block_count > 0) {
        int32_t entry = --sequence->block_count;
        const int32_t *blocks = ls_sequence_entry(sequence, entry);
        for (int32_t group = 0; group < groups_at(self, entry, sequence->blocks_passed); group++) {
            if (blocks[group] != LS_NO_BLOCK)
                ls_blocks_let_go(self->blocks, blocks[group],
                                 awaited ? LS_WORTH_AWAITED : LS_WORTH_CACHED);
        }
    }
    sequence->blocks_passed = 0;
    self->awaiting += awaited && !sequence->awaits_blocks;
    sequence->awaits_blocks |= awaited;
}

void ls_cache_release(ls_cache *self, ls_sequence *sequence, bool preempted)
{
    bool awaited = preempted && self->swaps_preempted;
    if (awaited)
        publish(self, sequence);
    let_go(self, sequence, awaited);
    sequence->position = sequence->blocks_sent = sequence->blocks_published = 0;
}

/* Whether one pool or the other has the entry's block for each of these groups. */
static bool has(const ls_cache *self, ls_sequence *sequence, int32_t entry, ls_range groups)
{
    for (int32_t group = groups.first; group < groups.first + groups.count; group++) {
        ls_block_key key = key_of(sequence, entry, group);
        if (ls_blocks_find(self->blocks, &key) == LS_NO_BLOCK && !ls_swap_has(&self->swap, &key))
            return false;
    }
    return true;
}

/* The cache has no outputs, so the prefix ends before the first that is still needed. */
static int32_t longest_prefix(const ls_cache *self, ls_sequence *sequence)
{
    const ls_range full = {0, ls_full_group_count(self->groups)};
    const ls_range sliding = {full.count, self->groups.sliding};
    bool findable = self->prefix_caching || sequence->awaits_blocks;
    int32_t limit = findable ? sequence->asked / LS_BLOCK_TOKENS : 0, entries = 0;
    while (entries < limit && has(self, sequence, entries, full))
        entries++;
    for (int32_t entry = entries - 1; sliding.count > 0 && entry >= passed_by(self, entries);
         entry--) {
        if (!has(self, sequence, entry, sliding))
            entries = entry;
    }
    return entries;
}

ls_prefix ls_cache_find(ls_cache *self, ls_sequence *sequence)
{
    ls_prefix found = {.entries = longest_prefix(self, sequence),
                       .needed = ls_blocks_needed(self->groups, ls_sequence_backlog(sequence))};
    for (int32_t entry = 0, passed = passed_by(self, found.entries); entry < found.entries;
         entry++) {
        for (int32_t group = 0; group < groups_at(self, entry, passed); group++) {
            ls_block_key key = key_of(sequence, entry, group);
            int32_t block = ls_blocks_find(self->blocks, &key);
            found.away += block == LS_NO_BLOCK;
            if (block == LS_NO_BLOCK)
                continue;
            found.needed -= ls_blocks_is_held(self->blocks, block);
            found.unwritten |= ls_blocks_step(self->blocks, block) == self->swap.sketch->step;
        }
    }
    return found;
}

/* Fills the sequence's tables with a prefix, of which it fetches at most so many blocks; the rest
 * are LS_NO_BLOCK. All is held before any is fetched, which could evict another part. */
static void gather(ls_cache *self, ls_sequence *sequence, int32_t entries, int32_t copies)
{
    int32_t passed = sequence->blocks_passed = passed_by(self, entries);
    for (int32_t entry = 0; entry < entries; entry++) {
        int32_t *blocks = ls_sequence_add_entry(sequence);
        for (int32_t group = 0; group < groups_at(self, entry, passed); group++) {
            ls_block_key key = key_of(sequence, entry, group);
            blocks[group] = ls_blocks_find(self->blocks, &key);
            if (blocks[group] == LS_NO_BLOCK)
                ls_swap_keep(&self->swap, &key);
            else
                ls_blocks_hold(self->blocks, blocks[group]);
        }
    }
    for (int32_t entry = 0; entry < entries; entry++) {
        int32_t *blocks = ls_sequence_entry(sequence, entry);
        for (int32_t group = 0; group < groups_at(self, entry, passed); group++) {
            if (blocks[group] != LS_NO_BLOCK || ls_blocks_free(self->blocks) == 0 || copies-- <= 0)
                continue;
            ls_block_key key = key_of(sequence, entry, group);
            blocks[group] = ls_swap_fetch(&self->swap, &key);
        }
    }
}

void ls_cache_attach(ls_cache *self, ls_sequence *sequence, ls_prefix prefix)
{
    gather(self, sequence, prefix.entries, prefix.away);
    ls_cache_abandon(self, sequence);
    sequence->blocks_published = self->prefix_caching ? prefix.entries : 0;
    if (self->groups.sliding == 0)
        ls_cache_extend(self, sequence, ls_sequence_backlog(sequence));
    sequence->position = prefix.entries * LS_BLOCK_TOKENS;
}

bool ls_cache_is_far(const ls_cache *self, ls_prefix prefix)
{
    return prefix.away > self->swap.sketch->capacity.hidden_copies / NEAR_PART;
}

/* Leaves the prefix on the device, or so many more blocks of it, for the sequence to find. */
static void prefetch(ls_cache *self, ls_sequence *sequence, int32_t copies)
{
    gather(self, sequence, longest_prefix(self, sequence), copies);
    let_go(self, sequence, true);
}

/* Where nearly all blocks are held, the next to be evicted are among those that are being written.
 * Saves at most so many of them, the last first. */
static void save_prompts(ls_cache *self, int32_t count)
{
    const ls_sketch *sketch = self->swap.sketch;
    for (int32_t i = sketch->row_count - 1;
         count > 0 && i >= 0 && !ls_row_is_short(&sketch->rows[i]); i--) {
        const ls_sequence *sequence = sketch->owners[i];
        int32_t first = sketch->rows[i].position / LS_BLOCK_TOKENS;
        for (int32_t entry = sequence->blocks_published - 1; entry >= first; entry--) {
            for (int32_t group = 0; group < ls_group_count(self->groups) && count-- > 0; group++)
                ls_swap_save_behind(&self->swap, ls_sequence_entry(sequence, entry)[group], group);
        }
    }
}

void ls_cache_settle(ls_cache *self, ls_sequence *const *expected, int32_t count)
{
    ls_swap *swap = &self->swap;
    const ls_capacity *capacity = &swap->sketch->capacity;
    if (swap->host && swap->sketch->row_count > 0) {
        int64_t steps = (capacity->step_tokens - swap->sketch->tokens_left) / SHORT_STEP_TOKENS;
        int32_t copies = (int32_t)LS_MIN(capacity->hidden_copies * LS_MAX(steps, 1), INT32_MAX);
        swap->time = LS_SWAP_BESIDE;
        for (int32_t i = 0; i < count && copies > 0; i++) {
            uint64_t before = swap->blocks_in;
            prefetch(self, expected[i], copies);
            copies -= (int32_t)(swap->blocks_in - before);
        }
        uint64_t before = swap->blocks_out;
        int32_t lacking =
            ls_swap_save_ahead(swap, count > 0 ? LS_WORTH_CACHED : LS_WORTH_AWAITED, copies);
        save_prompts(self, LS_MIN(lacking, copies - (int32_t)(swap->blocks_out - before)));
    }
    ls_swap_settle(swap);
}

/* Calls it for each key of the sequence, in each pool; the last key first. */
static void visit(ls_cache *self, const ls_sequence *sequence,
                  void (*action)(ls_blocks *, const ls_block_key *))
{
    for (int32_t entry = sequence->key_count - 1; entry >= 0; entry--) {
        for (int32_t group = 0; group < ls_group_count(self->groups); group++) {
            ls_block_key key = ls_block_key_in_group(&sequence->keys[entry], group);
            action(self->blocks, &key);
            if (self->swap.host)
                action(self->swap.host, &key);
        }
    }
}

static void stop_awaiting(ls_blocks *pool, const ls_block_key *key)
{
    int32_t block = ls_blocks_find(pool, key);
    if (block != LS_NO_BLOCK && ls_blocks_worth(pool, block) == LS_WORTH_AWAITED)
        ls_blocks_rate(pool, block, LS_WORTH_CACHED);
}

void ls_cache_abandon(ls_cache *self, ls_sequence *sequence)
{
    if (!sequence->awaits_blocks)
        return;
    sequence->awaits_blocks = false;
    self->awaiting--;
    visit(self, sequence, self->prefix_caching ? stop_awaiting : ls_blocks_forget);
}

void ls_cache_unpublish(ls_cache *self, const ls_sequence *sequence)
{
    visit(self, sequence, ls_blocks_forget);
}
