#include "coordinator/schedule/sequence.h"

#include <assert.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "coordinator/grammar/grammar.h"
#include "coordinator/schedule/speculation/speculator.h"

static void make_room(ls_sequence *self, int32_t tokens)
{
    if (tokens <= self->room)
        return;
    size_t blocks = LS_CEIL_DIV((size_t)tokens + tokens / 4, LS_BLOCK_TOKENS);
    self->room = (int32_t)(blocks * LS_BLOCK_TOKENS);
    self->tokens = ls_resize(self->tokens, self->room, sizeof *self->tokens);
    self->keys = ls_resize(self->keys, blocks, sizeof *self->keys);
    self->blocks = ls_resize(self->blocks, blocks * self->groups, sizeof *self->blocks);
}

/* Covers all but the tokens. Past a growing RoPE's threshold the prompt's length turns every key
 * (see ls_rope_angle). The first byte keeps a salt from posing as a link of a chain. */
ls_block_key ls_sequence_root(const ls_sequence_spec *spec, const ls_schedule_options *options)
{
    int32_t growth_length = options->growth_length;
    bool grown = growth_length > 0 && spec->prompt_tokens > growth_length;
    const int32_t header[] = {'R', grown ? spec->prompt_tokens : 0, spec->adapter != NULL};
    ls_block_key key;
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, sizeof key.bytes);
    crypto_generichash_update(&state, (const unsigned char *)header, sizeof header);
    if (spec->adapter)
        crypto_generichash_update(&state, spec->adapter->hash, sizeof spec->adapter->hash);
    if (spec->salt_size > 0)
        crypto_generichash_update(&state, (const unsigned char *)spec->salt, spec->salt_size);
    crypto_generichash_final(&state, key.bytes, sizeof key.bytes);
    return key;
}

static ls_block_key next_key(const ls_block_key *parent, const int32_t *tokens)
{
    struct {
        int32_t kind;
        ls_block_key parent;
        int32_t tokens[LS_BLOCK_TOKENS];
    } link = {.kind = 'B', .parent = *parent};
    memcpy(link.tokens, tokens, sizeof link.tokens);
    ls_block_key key;
    crypto_generichash(key.bytes, sizeof key.bytes, (unsigned char *)&link, sizeof link, NULL, 0);
    return key;
}

ls_sequence *ls_sequence_create(const ls_sequence_spec *spec, const ls_schedule_options *options)
{
    assert(spec->prompt_tokens >= 1 && spec->max_tokens >= 0);
    assert(spec->max_tokens <= options->capacity.context_tokens - spec->prompt_tokens);
    int32_t first_output = spec->score_prompt ? 0 : spec->prompt_tokens - 1;
    ls_sequence *self = LS_NEW(ls_sequence, 1);
    *self = (ls_sequence){.id = spec->id,
                          .sampling = spec->sampling,
                          .mirostat_mu =
                              spec->sampling.mirostat_mode ? 2 * spec->sampling.mirostat_tau : 0,
                          .api_key = spec->key,
                          .prompt_tokens = spec->prompt_tokens,
                          .end = spec->prompt_tokens + spec->max_tokens - 1,
                          .stop_id_count = spec->stop_id_count,
                          .stop_ids = LS_NEW(int32_t, spec->stop_id_count),
                          .root = ls_sequence_root(spec, options),
                          .groups = ls_group_count(options->capacity.groups),
                          .token_count = spec->prompt_tokens,
                          .asked = first_output,
                          .answered = first_output};
    /* Without a prefix cache, keys serve only to find its own blocks after a preemption. */
    if (!options->prefix_caching)
        memcpy(self->root.bytes, &self->id, sizeof self->id);
    for (int i = 0; i < spec->stop_id_count; i++)
        self->stop_ids[i] = spec->stop_ids[i];
    self->rule_sizes =
        ls_rules_pack(&spec->sampling, &spec->lists, (ls_ids){spec->stop_ids, spec->stop_id_count},
                      options->capacity.vocabulary, &self->rules);
    if (spec->adapter) {
        self->adapter = *spec->adapter;
        self->adapter.path = ls_string_copy(spec->adapter->path);
        self->trial = spec->trial;
        self->last_call = spec->last_call;
    }
    self->drafting.barred = ls_speculation_bars(&options->speculation, spec);
    if (spec->grammar)
        self->matcher = ls_matcher_create(spec->grammar, spec->stop_ids, spec->stop_id_count);
    make_room(self, spec->prompt_tokens);
    memcpy(self->tokens, spec->prompt, (size_t)spec->prompt_tokens * sizeof *self->tokens);
    return self;
}

void ls_sequence_destroy(ls_sequence *self)
{
    assert(self->block_count == 0);
    ls_matcher_destroy(&self->matcher);
    ls_buffer_free(&self->rules);
    free((char *)self->adapter.path);
    free(self->stop_ids);
    free(self->tokens);
    free(self->keys);
    free(self->blocks);
    free(self);
}

ls_finish ls_sequence_append(ls_sequence *self, const ls_output *output)
{
    make_room(self, self->token_count + 1);
    self->tokens[self->token_count++] = output->token;
    self->mirostat_mu = output->mirostat_mu;
    if (self->matcher && !ls_matcher_accept(self->matcher, output->token))
        return LS_FINISH_GRAMMAR;
    for (int i = 0; i < self->stop_id_count; i++) {
        if (self->stop_ids[i] == output->token)
            return LS_FINISH_STOP;
    }
    return LS_FINISH_NONE;
}

const ls_block_key *ls_sequence_key(ls_sequence *self, int32_t index)
{
    assert(index < self->token_count / LS_BLOCK_TOKENS);
    for (; self->key_count <= index; self->key_count++) {
        int32_t i = self->key_count;
        const ls_block_key *parent = i > 0 ? &self->keys[i - 1] : &self->root;
        self->keys[i] = next_key(parent, self->tokens + i * LS_BLOCK_TOKENS);
    }
    return &self->keys[index];
}

int32_t *ls_sequence_add_entry(ls_sequence *self)
{
    make_room(self, self->block_count * LS_BLOCK_TOKENS + 1);
    return memset(ls_sequence_entry(self, self->block_count++), 0,
                  self->groups * sizeof *self->blocks);
}
