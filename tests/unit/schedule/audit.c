#include "tests/unit/schedule/audit.h"

#include <stdlib.h>

#include "common/memory.h"
#include "coordinator/schedule/state.h"
#include "tests/unit/expect.h"

typedef struct pool {
    const ls_blocks *records;
    const fake_block *blocks;
    int32_t size, checked;
    bool *seen;
} pool;

static void check_block(pool *self, const ls_block_key *key, int32_t group, const uint64_t *values)
{
    int32_t block = self->size > 0 ? ls_blocks_find(self->records, key) : LS_NO_BLOCK;
    if (block == LS_NO_BLOCK)
        return;
    for (int i = 0; i < LS_BLOCK_TOKENS; i++)
        fake_block_check(&self->blocks[block], group, i, values[i]);
    self->checked += !self->seen[block];
    self->seen[block] = true;
}

static void check_sequence(const simulation *sim, const simulated_sequence *it, pool pools[2])
{
    ls_sequence_spec spec = it->spec;
    spec.grammar = NULL;
    ls_sequence *sequence = ls_sequence_create(&spec, &sim->model.options);
    for (int i = 0; i < it->answer.sampled; i++)
        ls_sequence_append(sequence, &(ls_output){.token = it->answer.tokens[i]});
    uint64_t values[FAKE_CONTEXT_MAX];
    fake_model_values(&sim->model, &spec, sequence->tokens, sequence->token_count, values);
    for (int entry = 0; entry < sequence->token_count / LS_BLOCK_TOKENS; entry++) {
        for (int group = 0; group < sequence->groups; group++) {
            ls_block_key key = ls_block_key_in_group(ls_sequence_key(sequence, entry), group);
            for (int i = 0; i < 2; i++)
                check_block(&pools[i], &key, group, values + entry * LS_BLOCK_TOKENS);
        }
    }
    ls_sequence_destroy(sequence);
}

void audit_blocks(const simulation *sim)
{
    const ls_cache *cache = &sim->scheduler->cache;
    const ls_capacity *capacity = &sim->model.options.capacity;
    if (sim->scheduler->sketch.commands.size > 0)
        return; /* The records are ahead, by copies that go with the next plan. */
    pool pools[] = {{cache->blocks, sim->model.cache.device, .size = capacity->blocks},
                    {cache->swap.host, sim->model.cache.host, .size = capacity->host_blocks}};
    for (int i = 0; i < 2; i++)
        pools[i].seen = LS_NEW(bool, pools[i].size);
    for (int i = 0; i < sim->count; i++)
        check_sequence(sim, &sim->sequences[i], pools);
    for (const pool *it = pools; it < pools + 2; it++) {
        free(it->seen);
        if (it->size == 0)
            continue;
        assert_int_equal(ls_blocks_free(it->records), it->size);
        assert_int_equal(ls_blocks_cached(it->records), it->checked);
        assert_int_equal(ls_blocks_count(it->records, LS_WORTH_AWAITED), 0);
    }
    assert_int_equal(cache->awaiting, 0);
}
