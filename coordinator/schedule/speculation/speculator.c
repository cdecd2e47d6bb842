#include "coordinator/schedule/speculation/speculator.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "common/random.h"

/* What is left of the evidence on a draft model after each step. As it fades, the belief prevails
 * and drafts are tried again. However dear a try is, such tries take a share of the time of about
 * BELIEF * BELIEF_TRIES * (1 - COMMON_MEMORY). */
#define COMMON_MEMORY 0.995f
#define OWN_MEMORY 0.98f
#define BELIEF 0.7f
#define BELIEF_TRIES 2
#define COMMON_TRIES 6 /* What all sequences' evidence is worth to one. */

/* Catching up must pay for itself within so many steps. */
#define PAYBACK_STEPS 128

void ls_speculator_init(ls_speculator *self, const ls_speculation *settings, ls_sketch *plan,
                        ls_cache *cache)
{
    *self = (ls_speculator){.settings = *settings, .plan = plan, .cache = cache};
    if (settings->proposer != LS_PROPOSER_NONE)
        self->candidates = LS_NEW(ls_candidate, plan->capacity.slots);
    if (settings->proposer == LS_PROPOSER_MODEL)
        self->marks = LS_NEW(uint64_t, plan->capacity.blocks);
}

void ls_speculator_free(ls_speculator *self)
{
    free(self->candidates);
    free(self->marks);
}

static bool any_from(const int32_t *ids, int32_t count, int32_t bound)
{
    for (int32_t i = 0; i < count; i++) {
        if (ids[i] >= bound)
            return true;
    }
    return false;
}

/* Mirostat's state passes from each token to the next, so its tokens cannot be sampled at once. */
bool ls_speculation_bars(const ls_speculation *settings, const ls_sequence_spec *spec)
{
    if (spec->sampling.mirostat_mode)
        return true;
    if (settings->proposer != LS_PROPOSER_MODEL)
        return false;
    const int32_t known = settings->draft_vocabulary;
    const ls_token_lists *lists = &spec->lists;
    bool unknown = (spec->adapter && spec->adapter->vocabulary > known) ||
                   any_from(spec->prompt, spec->prompt_tokens, known) ||
                   any_from(spec->stop_ids, spec->stop_id_count, known);
    for (int32_t i = 0; i < lists->bias_count; i++)
        unknown |= lists->biases[i].token >= known;
    for (int32_t i = 0; i < lists->bad_word_count; i++)
        unknown |= any_from(lists->bad_words[i].ids, lists->bad_words[i].count, known);
    return unknown;
}

/* Of a row that has no drafts yet. A slot's first row brings too many blocks to list again. */
static bool decodes(const ls_row *row, const ls_sequence *sequence)
{
    return row->token_count == 1 && row->sample && row->position >= sequence->prompt_tokens &&
           (row->table_first > 0 || row->blocks.count == 0);
}

static ls_step_load load_of(const ls_sketch *plan)
{
    ls_step_load load = {
        .room = LS_MIN(plan->capacity.step_drafts, LS_MIN(plan->tokens_left, plan->outputs_left))};
    for (int32_t i = 0; i < plan->short_rows; i++) {
        load.rows += plan->rows[i].sample;
        load.context += plan->rows[i].position;
    }
    return load;
}

/* The most drafts that could follow the sequence's last row. */
static int32_t most_drafts(const ls_speculator *self, const ls_sequence *sequence,
                           ls_step_load load)
{
    const ls_speculation *settings = &self->settings;
    if (sequence->drafting.barred || (settings->rows_max > 0 && load.rows > settings->rows_max))
        return 0;
    int32_t end = sequence->end;
    if (settings->tokens_max > 0)
        end = LS_MIN(end, settings->tokens_max - 1);
    end -= settings->proposer == LS_PROPOSER_MODEL; /* Its drafts are for the row after. */
    return LS_MAX(LS_MIN(self->plan->capacity.row_drafts, end - sequence->position), 0);
}

/* How many of so many more tokens the sequence can have blocks for, and for one after them. */
static int32_t reserve(ls_speculator *self, ls_sequence *sequence, int32_t count)
{
    const int32_t groups = ls_group_count(self->cache->groups), held = sequence->block_count;
    const int32_t affordable = (held + self->spare_blocks / groups) * LS_BLOCK_TOKENS;
    const int32_t wanted = LS_MIN(sequence->position + count + 1, sequence->end);
    const int32_t end = ls_cache_extend(self->cache, sequence, LS_MIN(wanted, affordable));
    self->spare_blocks -= groups * (sequence->block_count - held);
    return end == wanted ? count : LS_MAX(end - 1 - sequence->position, 0);
}

/* Lookup: the plan brings guesses for wherever the row turns out to begin. */

static bool look_up(ls_speculator *self, ls_sequence *sequence, ls_candidate *out)
{
    const ls_speculation *settings = &self->settings;
    ls_lookup *lookup = &sequence->drafting.lookup;
    if (settings->proposer == LS_PROPOSER_BLIND)
        return true;
    ls_lookup_follow(lookup, (ls_ids){sequence->tokens, sequence->token_count},
                     settings->lookup_min, settings->lookup_max, &self->match_odds);
    if (lookup->matched == 0)
        return false;
    /* The tokens in flight must turn out as guessed too. */
    const int32_t unknown = sequence->position - sequence->token_count;
    float chance = 1;
    for (int32_t ahead = 0; ahead < unknown + out->most; ahead++) {
        chance *= ls_lookup_chance(lookup, ahead, &self->match_odds);
        if (ahead >= unknown)
            out->chances[ahead - unknown] = chance;
    }
    return true;
}

static void add_guesses(ls_speculator *self, int32_t index, int32_t count)
{
    ls_sketch *plan = self->plan;
    ls_sequence *sequence = plan->owners[index];
    ls_drafting *drafting = &sequence->drafting;
    const int32_t slack = plan->rows[index].slack;
    count = reserve(self, sequence, LS_MIN(count, LS_MAX(plan->admitted_left - slack, 0)));
    if (count == 0)
        return;
    drafting->first_guess = sequence->position - slack;
    for (int32_t i = 0; i < slack + count; i++) {
        const int32_t position = drafting->first_guess + i;
        drafting->guesses[i] =
            self->settings.proposer == LS_PROPOSER_BLIND
                ? (int32_t)(ls_random(sequence->id, position) % plan->capacity.sampled_vocabulary)
                : ls_lookup_guess(&drafting->lookup, sequence->tokens,
                                  position - sequence->token_count);
    }
    ls_sketch_add_drafts(plan, index, count, drafting->guesses);
    if (self->settings.patient)
        self->awaited_step = plan->step;
}

static void extend_by_lookup(ls_speculator *self)
{
    const ls_sketch *plan = self->plan;
    const ls_step_load load = load_of(plan);
    int count = 0;
    for (int32_t i = 0; i < plan->short_rows; i++) {
        ls_sequence *sequence = plan->owners[i];
        ls_candidate *it = &self->candidates[count];
        *it = (ls_candidate){
            .row = i, .context = sequence->position, .most = most_drafts(self, sequence, load)};
        count += decodes(&plan->rows[i], sequence) && it->most > 0 && look_up(self, sequence, it);
    }
    ls_choose_lengths(&self->settings, load, self->candidates, count);
    for (const ls_candidate *it = self->candidates; it < self->candidates + count; it++) {
        if (it->chosen > 0)
            add_guesses(self, it->row, it->chosen);
    }
}

/* A draft model: it proposes at the end of a step, for the next. It runs a sequence's tokens only
 * when drafts are wanted, so it costs nothing while they are not. */

static uint64_t mark_of(ls_sequence *sequence, int32_t entry)
{
    uint64_t mark;
    memcpy(&mark, ls_sequence_key(sequence, entry), sizeof mark);
    return mark;
}

/* Marks the blocks that earlier plans fed, and skips those that were fed for another sequence. */
static void share_feeding(ls_speculator *self, ls_sequence *sequence)
{
    ls_drafting *it = &sequence->drafting;
    const int32_t known = self->cache->prefix_caching ? sequence->token_count - 1 : 0;
    for (; it->marked < known / LS_BLOCK_TOKENS; it->marked++) {
        uint64_t *mark = &self->marks[*ls_sequence_entry(sequence, it->marked)];
        const int32_t end = (it->marked + 1) * LS_BLOCK_TOKENS;
        if (it->fed < end && *mark != mark_of(sequence, it->marked))
            return;
        *mark = mark_of(sequence, it->marked);
        it->fed = LS_MAX(it->fed, end);
    }
}

static void weigh_proposals(const ls_speculator *self, const ls_row *row,
                            const ls_sequence *sequence, ls_candidate *out)
{
    const float usual = ls_odds_chance(self->model_odds, BELIEF, BELIEF_TRIES);
    const float chance = ls_odds_chance(sequence->drafting.odds, usual, COMMON_TRIES);
    for (int32_t i = 0; i < out->most; i++)
        out->chances[i] = chance * (i > 0 ? out->chances[i - 1] : 1);
    const int32_t steps = LS_MIN((sequence->end - sequence->position) / 2 + 1, PAYBACK_STEPS);
    if (row->draft_count == 0)
        out->unfed = (float)(row->position - sequence->drafting.fed) / (float)steps;
}

/* Takes from the tokens that the draft model may still run in this step. */
static void add_feed(ls_speculator *self, int32_t index, int32_t proposals, int32_t *tokens_left)
{
    const ls_row *row = &self->plan->rows[index];
    ls_sequence *sequence = self->plan->owners[index];
    ls_drafting *it = &sequence->drafting;
    const int32_t end = sequence->position + 1;
    ls_range feed = {end - 2, 2};
    if ((proposals = reserve(self, sequence, proposals)) == 0)
        return;
    if (row->draft_count == 0) {
        feed = (ls_range){it->fed, end - it->fed};
        if (feed.count > *tokens_left) {
            feed.count = LS_MIN(*tokens_left, LS_MAX(row->position - it->fed, 0));
            proposals = 0;
        }
        *tokens_left -= feed.count;
    }
    if (feed.count == 0)
        return;
    const int32_t reach = feed.first + feed.count + LS_MAX(proposals - 1, 0);
    for (int32_t entry =
             LS_MAX(it->marked, (feed.first - row->slack - row->draft_count) / LS_BLOCK_TOKENS);
         entry < LS_CEIL_DIV(reach, LS_BLOCK_TOKENS); entry++)
        self->marks[*ls_sequence_entry(sequence, entry)] = 0;
    it->fed = feed.first + feed.count - row->slack - row->draft_count;
    it->proposed = proposals;
    ls_sketch_add_feed(self->plan, index, feed, proposals);
}

/* A first stage has no draft model, so the plan brings it the proposals. */
static int32_t verify_proposals(ls_speculator *self, int32_t index, int32_t room)
{
    ls_sequence *sequence = self->plan->owners[index];
    ls_drafting *it = &sequence->drafting;
    const bool brought = self->settings.staged;
    int32_t count = LS_MIN(it->proposed, brought ? LS_MIN(room, self->plan->admitted_left) : room);
    it->proposed = 0;
    if (count > 0 && (count = reserve(self, sequence, count)) > 0)
        ls_sketch_add_drafts(self->plan, index, count, brought ? it->guesses : NULL);
    return count;
}

static void extend_by_model(ls_speculator *self)
{
    const ls_sketch *plan = self->plan;
    const ls_step_load load = load_of(plan);
    int32_t room = load.room, tokens_left = plan->capacity.step_tokens;
    int count = 0;
    ls_odds_fade(&self->model_odds, COMMON_MEMORY);
    for (int32_t i = 0; i < plan->short_rows; i++) {
        const ls_row *row = &plan->rows[i];
        ls_sequence *sequence = plan->owners[i];
        if (!decodes(row, sequence))
            continue;
        ls_odds_fade(&sequence->drafting.odds, OWN_MEMORY);
        room -= verify_proposals(self, i, room);
        tokens_left -= row->draft_count > 0 ? 2 : 0;
        ls_candidate *it = &self->candidates[count];
        *it = (ls_candidate){
            .row = i, .context = sequence->position, .most = most_drafts(self, sequence, load)};
        if (it->most == 0 || (row->slack > 0 && row->draft_count == 0))
            continue;
        share_feeding(self, sequence);
        weigh_proposals(self, row, sequence, it);
        count++;
    }
    ls_choose_lengths(&self->settings, load, self->candidates, count);
    for (const ls_candidate *it = self->candidates; it < self->candidates + count; it++) {
        if (it->chosen > 0)
            add_feed(self, it->row, it->chosen, &tokens_left);
    }
}

void ls_speculator_extend_rows(ls_speculator *self, int32_t spare_blocks)
{
    if (self->settings.proposer == LS_PROPOSER_NONE || self->plan->short_rows == 0)
        return;
    self->spare_blocks = LS_MAX(spare_blocks, 0);
    (self->settings.proposer == LS_PROPOSER_MODEL ? extend_by_model : extend_by_lookup)(self);
}

void ls_speculator_note_verdict(ls_speculator *self, ls_sequence *sequence, int32_t drafts,
                                int32_t dropped)
{
    sequence->slack -= drafts;
    sequence->asked -= dropped;
    if (sequence->state == LS_SEQUENCE_RUNNING)
        sequence->position -= dropped;

    const int32_t accepted = drafts - dropped;
    ls_odds_add(&sequence->drafting.odds, accepted, accepted + (dropped > 0));
    ls_odds_add(&self->model_odds, accepted, accepted + (dropped > 0));
    self->counts.rows++;
    self->counts.drafts += drafts;
    self->counts.accepted += accepted;
    for (int32_t i = 0; i < accepted; i++)
        self->counts.accepted_at[i]++;
}

void ls_speculator_note_proposals(ls_sequence *sequence, ls_ids proposals)
{
    sequence->drafting.first_guess = sequence->token_count;
    memcpy(sequence->drafting.guesses, proposals.ids, proposals.count * sizeof *proposals.ids);
}
