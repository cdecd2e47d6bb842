#include "tests/unit/schedule/fake_model.h"

#include <stdlib.h>

#include "common/memory.h"
#include "common/random.h"
#include "coordinator/grammar/grammar.h"
#include "tests/unit/expect.h"

typedef struct fake_mask {
    int32_t output;
    uint64_t tokens;
} fake_mask;

typedef struct prediction {
    ls_output output;
    ls_alternative alternatives[LS_LOGPROBS_MAX];
} prediction;

/* `before` sums up the values of all earlier positions. */
static uint64_t value_at(const fake_model *self, const fake_slot *slot, int position,
                         uint64_t before)
{
    int length = LS_MAX(slot->prompt_tokens, position + 1), growth = self->options.growth_length;
    uint64_t setting =
        ls_random(slot->sampling.seed & 0xFF, growth && length > growth ? length : 0);
    return ls_random(before ^ setting, slot->tokens[position]);
}

static uint64_t attend(uint64_t before, uint64_t value)
{
    return ls_random(before, value);
}

/* With rules, everything is banned at one position in a hundred. */
static int32_t choose(const fake_model *self, fake_slot *slot, uint64_t seen, uint64_t mask)
{
    uint64_t bits =
        ls_random(seen + slot->rules + (uint64_t)slot->mirostat_mu, slot->sampling.seed);
    if (slot->sampling.mirostat_mode)
        slot->mirostat_mu = (float)(bits >> 48);
    if (slot->rules && (bits >> 20) % 100 == 0)
        return LS_TOKEN_NONE;
    assert_true(mask & (((uint64_t)1 << FAKE_VOCABULARY) - 1));
    if ((int32_t)((bits >> 30) % 100) < self->echo_percent && slot->token_count >= 5)
        bits = slot->tokens[slot->token_count - 5];
    while (!(mask >> bits % FAKE_VOCABULARY & 1))
        bits++;
    return (int32_t)(bits % FAKE_VOCABULARY);
}

/* The output at a position. A sampled token goes into the slot. */
static prediction predict(const fake_model *self, fake_slot *slot, int position, uint64_t seen,
                          bool sample, uint64_t mask)
{
    prediction it = {0};
    bool nan = seen == FAKE_SPOILT || (self->nan_odds && seen % self->nan_odds == 0);
    it.output.token = nan      ? LS_TOKEN_NAN
                      : sample ? choose(self, slot, seen, mask)
                               : slot->tokens[position + 1];
    if (sample) {
        assert_int_equal(slot->token_count, position + 1);
        slot->tokens[slot->token_count++] = LS_MAX(it.output.token, 0);
        it.output.mirostat_mu = slot->mirostat_mu;
    }
    assert_true(position + 1 < slot->token_count);
    if (it.output.token >= 0 && slot->sampling.logprobs >= 0) {
        it.output.logprob = -(float)(seen & 0xFFFF);
        it.output.alternative_count = slot->sampling.logprobs;
        for (int i = 0; i < slot->sampling.logprobs; i++)
            it.alternatives[i] = (ls_alternative){i, -(float)(ls_random(seen, i) & 0xFFFF)};
    }
    return it;
}

static void fill_slot(fake_slot *slot, const ls_sampling *sampling, int prompt_tokens,
                      const int32_t *tokens, int token_count)
{
    *slot = (fake_slot){.taken = true,
                        .generation = slot->generation + 1,
                        .sampling = *sampling,
                        .prompt_tokens = prompt_tokens,
                        .token_count = token_count};
    memcpy(slot->tokens, tokens, (size_t)token_count * sizeof *tokens);
}

static void hash_rules(fake_slot *slot, const int32_t *words, int32_t first, ls_rule_sizes sizes)
{
    for (int i = 0; i < ls_rule_words(sizes); i++)
        slot->rules = ls_random(slot->rules, words[first + i]);
}

static void change_slots(fake_model *self, const ls_plan *plan)
{
    for (int i = 0; i < plan->release_count; i++) {
        fake_slot *slot = &self->slots[plan->releases[i]];
        assert_true(slot->taken);
        slot->taken = false;
        fake_cache_release(&self->cache, &slot->tables);
    }
    for (const ls_admission *it = plan->admissions; it < plan->admissions + plan->admission_count;
         it++) {
        fake_slot *slot = &self->slots[it->slot];
        assert_false(slot->taken);
        fill_slot(slot, &it->sampling, it->prompt_tokens, plan->tokens + it->tokens.first,
                  it->tokens.count);
        slot->masked = it->masked;
        slot->mirostat_mu = it->mirostat_mu;
        hash_rules(slot, plan->rules, it->first_rule, it->rules);
        assert_int_equal(it->generation, slot->generation);
    }
}

/* Puts the drafts after the slot's tokens. */
static void take_drafts(const fake_model *self, fake_slot *slot, const ls_plan *plan,
                        const ls_row *row)
{
    assert_int_equal(slot->position + 1, slot->token_count);
    assert_false(slot->sampling.mirostat_mode);
    if (row->guesses.count == 0) {
        assert_true(self->options.stages <= 1 && row->draft_count <= slot->proposed);
        return;
    }
    const int32_t passed = slot->position - (row->position - row->slack);
    memcpy(slot->tokens + slot->token_count, plan->tokens + row->guesses.first + passed,
           row->draft_count * sizeof(int32_t));
}

static void begin_row(fake_model *self, const ls_plan *plan, const ls_row *row)
{
    fake_slot *slot = &self->slots[row->slot];
    assert_true(slot->taken && slot->generation == row->generation);
    assert_true(slot->last_step != plan->step);
    if (slot->last_step == 0)
        assert_int_equal(row->position % LS_BLOCK_TOKENS, 0);
    else
        assert_in_range(slot->position, row->position - row->slack, row->position);
    assert_true(row->slack == 0 || (slot->last_step > 0 && self->options.stages <= 1));
    if (row->draft_count > 0)
        take_drafts(self, slot, plan, row);
    slot->last_step = plan->step;
    slot->position = (row->slack > 0 ? slot->position : row->position) + row->token_count;
    assert_true(slot->position <= slot->token_count + row->draft_count);

    fake_cache_extend(&self->cache, &slot->tables, plan, row);
    assert_in_range(
        slot->tables.count, LS_CEIL_DIV(slot->position, LS_BLOCK_TOKENS),
        LS_CEIL_DIV(slot->position + 3 * self->options.capacity.row_drafts, LS_BLOCK_TOKENS));
}

void fake_model_add_masks(fake_model *self, const ls_buffer *masks)
{
    ls_error err;
    ls_masks it;
    LS_EXPECT_OK(ls_masks_decode(masks->data, masks->size, &self->options.capacity, &it, &err));
    assert_int_equal(it.step, self->step + 1);
    for (int i = 0; i < it.output_count; i++) {
        fake_mask added = {it.outputs[i].output, UINT64_MAX};
        if (it.outputs[i].mask != LS_NO_MASK)
            memcpy(&added.tokens, it.masks + 2 * it.outputs[i].mask, sizeof added.tokens);
        ls_buffer_append(&self->masks, &added, sizeof added);
    }
}

static uint64_t take_mask(fake_model *self, size_t output)
{
    assert_true(self->masks_used < self->masks.size / sizeof(fake_mask));
    const fake_mask *it = (const fake_mask *)self->masks.data + self->masks_used++;
    assert_int_equal(it->output, output);
    return it->tokens;
}

static void run_row(fake_model *self, const ls_row *row, ls_buffer *outputs,
                    ls_buffer *alternatives)
{
    fake_slot *slot = &self->slots[row->slot];
    uint64_t seen = 0;
    bool spoilt = self->step == self->spoilt_step;
    const int32_t end = slot->position;
    for (int position = 0; position < end; position++) {
        uint64_t value = value_at(self, slot, position, seen);
        if (position < end - row->token_count)
            spoilt |= fake_cache_check(&self->cache, &slot->tables, position, value);
        else
            fake_cache_store(&self->cache, &slot->tables, position, spoilt ? FAKE_SPOILT : value);
        seen = attend(seen, value);
        if (position >= end - row->output_count) {
            bool sample = position >= end - ls_row_samples(row);
            uint64_t mask = sample && slot->masked
                                ? take_mask(self, outputs->size / sizeof(ls_output))
                                : UINT64_MAX;
            prediction it = {.output.token = LS_TOKEN_DROPPED};
            if (position < slot->position) {
                const int32_t draft = slot->tokens[position + 1];
                it = predict(self, slot, position, spoilt ? FAKE_SPOILT : seen, sample, mask);
                if (sample && it.output.token != draft)
                    slot->position = position + 1;
                /* What follows ran on the draft. */
                seen += position >= slot->position - 1 && slot->position < end;
            }
            ls_buffer_append(outputs, &it.output, sizeof it.output);
            ls_buffer_append(alternatives, it.alternatives,
                             it.output.alternative_count * sizeof(ls_alternative));
        }
    }
    self->tokens_run += row->token_count;
}

static void propose(fake_model *self, const ls_row *row, ls_buffer *proposals)
{
    fake_slot *slot = &self->slots[row->slot], ahead = *slot;
    ls_range feed = row->feed;
    if (row->proposals > 0)
        feed.first -= row->position + row->token_count - slot->position;
    uint64_t seen = 0;
    for (int position = 0; row->proposals > 0 && position < slot->position + row->proposals;
         position++) {
        seen = attend(seen, value_at(self, &ahead, position, seen));
        if (position < slot->position)
            continue;
        predict(self, &ahead, position, seen, true, UINT64_MAX);
        int32_t *token = &ahead.tokens[position + 1];
        if ((int32_t)(ls_random(seen, 7) % 100) >= self->agreement_percent)
            *token = (*token + 1) % FAKE_VOCABULARY;
        slot->tokens[position + 1] = *token;
        ls_buffer_append(proposals, token, sizeof *token);
    }
    slot->proposed = row->proposals;
    feed.count += LS_MAX(row->proposals - 1, 0);
    if (feed.count > 0)
        fake_drafter_run(&self->drafter, &slot->tables, slot->tokens, feed);
}

bool fake_model_run(fake_model *self, const ls_buffer *plan, ls_buffer *result)
{
    ls_error err;
    ls_plan it;
    LS_EXPECT_OK(ls_plan_decode(plan->data, plan->size, &self->options.capacity, &it, &err));
    assert_int_equal(it.step, ++self->step);
    if (it.command_count > 0 && it.commands[0].kind == LS_COMMAND_STOP)
        return false;
    assert_true(it.row_count > 0);

    fake_cache_copy(&self->cache, &it, false);
    change_slots(self, &it);
    for (int i = 0; i < it.row_count; i++)
        begin_row(self, &it, &it.rows[i]);
    ls_buffer counts = {0}, outputs = {0}, alternatives = {0}, proposals = {0};
    for (int i = 0; i < it.row_count; i++) {
        run_row(self, &it.rows[i], &outputs, &alternatives);
        propose(self, &it.rows[i], &proposals);
        ls_buffer_append(&counts, &it.rows[i].output_count, sizeof(int32_t));
    }
    fake_cache_copy(&self->cache, &it, true);
    for (int i = 0; i < it.row_count; i++) {
        fake_slot *slot = &self->slots[it.rows[i].slot];
        fake_cache_pass(&self->cache, &slot->tables, slot->position);
    }
    assert_int_equal(self->masks_used, self->masks.size / sizeof(fake_mask));
    ls_buffer_truncate(&self->masks, self->masks_used = 0);
    ls_result_encode(
        &(ls_result){.step = it.step,
                     .row_count = it.row_count,
                     .output_count = (int32_t)(outputs.size / sizeof(ls_output)),
                     .alternative_count = (int32_t)(alternatives.size / sizeof(ls_alternative)),
                     .row_outputs = (int32_t *)counts.data,
                     .outputs = (ls_output *)outputs.data,
                     .alternatives = (ls_alternative *)alternatives.data,
                     .proposal_count = (int32_t)(proposals.size / sizeof(int32_t)),
                     .proposals = (int32_t *)proposals.data},
        result);
    ls_buffer_free(&counts);
    ls_buffer_free(&outputs);
    ls_buffer_free(&alternatives);
    ls_buffer_free(&proposals);
    return true;
}

void fake_model_init(fake_model *self, const ls_schedule_options *options)
{
    assert_true(options->capacity.context_tokens <= FAKE_CONTEXT_MAX);
    *self = (fake_model){.options = *options, .slots = LS_NEW(fake_slot, options->capacity.slots)};
    fake_cache_init(&self->cache, &options->capacity);
    fake_drafter_init(&self->drafter, &options->capacity);
}

void fake_model_free(fake_model *self)
{
    ls_buffer_free(&self->masks);
    free(self->slots);
    fake_cache_free(&self->cache);
    fake_drafter_free(&self->drafter);
}

void fake_model_values(const fake_model *self, const ls_sequence_spec *spec, const int32_t *tokens,
                       int count, uint64_t *values)
{
    fake_slot slot = {0};
    fill_slot(&slot, &spec->sampling, spec->prompt_tokens, tokens, count);
    uint64_t seen = 0;
    for (int position = 0; position < count; position++) {
        values[position] = value_at(self, &slot, position, seen);
        seen = attend(seen, values[position]);
    }
}

static void note(fake_answer *self, bool sampled, int32_t token, float logprob,
                 const ls_alternative *alternatives, ls_range range)
{
    self->digest = ls_random(ls_random(self->digest, token), (uint64_t)-logprob);
    for (int i = range.first; i < range.first + range.count; i++)
        self->digest =
            ls_random(self->digest + alternatives[i].token, (uint64_t)-alternatives[i].logprob);
    if (sampled)
        self->tokens[self->sampled++] = token;
    else
        self->scored++;
}

void fake_answer_add(fake_answer *self, const ls_events *batch, const ls_event *event)
{
    assert_int_equal(self->finish, LS_FINISH_NONE);
    assert_true(event->scored.count + event->sampled.count > 0 || event->finish != LS_FINISH_NONE);
    if (self->scored + self->sampled > 0)
        assert_int_equal(event->cached_tokens, self->cached_tokens);
    self->cached_tokens = event->cached_tokens;
    self->finish = event->finish;
    for (int sampled = 0; sampled < 2; sampled++) {
        ls_range range = sampled ? event->sampled : event->scored;
        for (int i = range.first; i < range.first + range.count; i++) {
            const ls_event_token *it = &batch->tokens[i];
            note(self, sampled, it->token, it->logprob, batch->alternatives, it->alternatives);
        }
    }
}

/* Returns why the sequence ends here, if it does. */
static ls_finish mask_alone(ls_matcher *matcher, uint64_t *mask)
{
    ls_error err;
    uint32_t words[2];
    if (ls_matcher_fill(matcher, words, LS_COUNT(words), &err) != LS_OK)
        return LS_FINISH_GRAMMAR;
    memcpy(mask, words, sizeof words);
    return *mask ? LS_FINISH_NONE : LS_FINISH_LENGTH;
}

/* Stops as if cancelled once it has `most` outputs. */
static fake_answer answer_alone(const fake_model *model, const ls_sequence_spec *spec, int most)
{
    fake_answer it = {0};
    fake_slot slot = {0};
    fill_slot(&slot, &spec->sampling, spec->prompt_tokens, spec->prompt, spec->prompt_tokens);
    slot.mirostat_mu = spec->sampling.mirostat_mode ? 2 * spec->sampling.mirostat_tau : 0;
    ls_buffer rules = {0};
    ls_rule_sizes sizes =
        ls_rules_pack(&spec->sampling, &spec->lists, (ls_ids){spec->stop_ids, spec->stop_id_count},
                      FAKE_VOCABULARY, &rules);
    hash_rules(&slot, (const int32_t *)rules.data, 0, sizes);
    ls_buffer_free(&rules);
    ls_matcher *matcher =
        spec->grammar ? ls_matcher_create(spec->grammar, spec->stop_ids, spec->stop_id_count)
                      : NULL;
    uint64_t seen = 0;
    for (int position = 0; !it.finish; position++) {
        bool sample = position + 1 >= spec->prompt_tokens;
        if (sample && it.sampled == spec->max_tokens) {
            it.finish = LS_FINISH_LENGTH;
            break;
        }
        seen = attend(seen, value_at(model, &slot, position, seen));
        if (!sample && !spec->score_prompt)
            continue;
        if (it.scored + it.sampled == most) {
            it.finish = LS_FINISH_CANCELLED;
            break;
        }
        uint64_t mask = UINT64_MAX;
        it.finish = sample && matcher ? mask_alone(matcher, &mask) : LS_FINISH_NONE;
        if (it.finish)
            break;
        prediction next = predict(model, &slot, position, seen, sample, mask);
        if (next.output.token < 0) {
            it.finish = next.output.token == LS_TOKEN_NAN ? LS_FINISH_NAN : LS_FINISH_DEAD_END;
            break;
        }
        assert_true(!sample || !matcher || ls_matcher_accept(matcher, next.output.token));
        note(&it, sample, next.output.token, next.output.logprob, next.alternatives,
             (ls_range){0, next.output.alternative_count});
        for (int i = 0; sample && i < spec->stop_id_count; i++) {
            if (spec->stop_ids[i] == next.output.token)
                it.finish = LS_FINISH_STOP;
        }
    }
    ls_matcher_destroy(&matcher);
    return it;
}

void fake_answer_check(const fake_answer *self, const fake_model *model,
                       const ls_sequence_spec *spec)
{
    int most = self->finish == LS_FINISH_CANCELLED ? self->scored + self->sampled : -1;
    fake_answer alone = answer_alone(model, spec, most);
    assert_int_equal(self->finish, alone.finish);
    assert_int_equal(self->scored, alone.scored);
    assert_int_equal(self->sampled, alone.sampled);
    assert_int_equal(self->digest, alone.digest);
}
