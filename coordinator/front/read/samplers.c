#include "coordinator/front/read/samplers.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "coordinator/front/read/prompt.h"

/* Below it, logits could overflow; the choice is greedy anyway. */
#define TEMPERATURE_LEAST 1e-5F
#define CUTOFF_UNIT 1e-4F /* Aphrodite's, for eta_cutoff and epsilon_cutoff. */
#define BIAS_MOST 100
#define WORD_BYTES_MAX 1024

/* Clients send every setting, so those of a sampler that is off may have any value. */
static ls_status check_settings(const ls_sampling *given, ls_refusal *refusal)
{
    if (given->mirostat_mode == 1)
        return ls_refuse_value(refusal, "mirostat_mode",
                               "Mirostat 1 is not supported; give mirostat_mode 2, or 0");
    if (given->dynatemp_min > given->dynatemp_max)
        return ls_refuse_value(refusal, "dynatemp_min",
                               "dynatemp_min is above dynatemp_max; give both, in order");
    if (given->smoothing_factor > 0 && given->smoothing_curve < 1)
        return ls_refuse_value(refusal, "smoothing_curve", "smoothing_curve must be at least 1");
    if (given->dry_multiplier > 0 && given->dry_base < 1)
        return ls_refuse_value(refusal, "dry_base", "dry_base must be at least 1");
    if (given->dry_multiplier > 0 && given->dry_allowed_length > given->dry_max_ngram)
        return ls_refuse_value(
            refusal, "dry_allowed_length",
            "dry_allowed_length is above dry_max_ngram, %d, so DRY would never act; "
            "lower it, or raise that",
            given->dry_max_ngram);
    return LS_OK;
}

static ls_sampling sampling_of(const ls_body_fields *fields, int32_t vocabulary)
{
    ls_sampling made = fields->sampling;
    made.seed = (uint64_t)fields->seed;
    made.temperature_last = fields->temperature_last;
    made.logprobs = (int32_t)LS_MAX(fields->top_logprobs, fields->prompt_logprobs);
    if (fields->best_of > fields->n)
        made.logprobs = LS_MAX(made.logprobs, 0);
    if (made.temperature < TEMPERATURE_LEAST)
        made.temperature = 0;
    if (made.top_k < 0 || made.top_k >= vocabulary)
        made.top_k = 0;
    if (made.top_p == 0) {
        made.top_k = 1;
        made.top_p = 1;
    }
    made.eta_cutoff *= CUTOFF_UNIT;
    made.epsilon_cutoff *= CUTOFF_UNIT;
    made.smoothing_curve = fmaxf(made.smoothing_curve, 1);
    made.dry_base = fmaxf(made.dry_base, 1);
    made.dry_allowed_length = LS_MAX(made.dry_allowed_length, 1);
    if (made.dry_max_ngram == 0)
        made.dry_max_ngram = LS_MATCH_MAX;
    return made;
}

static ls_status read_biases(ls_samplers *self, json_t *biases, int32_t vocabulary,
                             ls_refusal *refusal)
{
    const char *key;
    json_t *value;
    json_object_foreach(biases, key, value)
    {
        size_t digits = strspn(key, "0123456789");
        long token = strtol(key, NULL, 10);
        /* Without leading zeros no token can have two keys. */
        if (digits == 0 || key[digits] || (key[0] == '0' && digits > 1) || token >= vocabulary)
            return ls_refuse_value(
                refusal, "logit_bias",
                "the key \"%.50s\" of logit_bias is not a token id; give 0 to %d", key,
                vocabulary - 1);
        if (!json_is_number(value))
            return ls_refuse_value(refusal, "logit_bias",
                                   "the logit_bias of token %ld must be a number", token);
        ls_bias bias = {(int32_t)token,
                        (float)fmax(-BIAS_MOST, fmin(json_number_value(value), BIAS_MOST))};
        ls_buffer_append(&self->biases, &bias, sizeof bias);
    }
    return LS_OK;
}

static void append_ids(ls_tokens *to, const int32_t *ids, size_t count)
{
    if (to->count + count > to->capacity) {
        to->capacity = 2 * (to->count + count);
        to->ids = ls_resize(to->ids, to->capacity, sizeof *ids);
    }
    memcpy(to->ids + to->count, ids, count * sizeof *ids);
    to->count += count;
}

/* Replaces *out by the tokens of the two texts joined. */
static void encode(const ls_served *served, const char *before, const char *text, ls_tokens *out)
{
    char *joined = ls_string_format("%s%s", before, text);
    ls_error leaves_none;
    out->count = 0;
    (void)ls_tokenizer_encode(served->tokenizer, joined, strlen(joined), false, SIZE_MAX, out,
                              &leaves_none);
    free(joined);
}

static ls_status check_words(const ls_served *served, const json_t *words, const char *param,
                             ls_refusal *refusal)
{
    for (size_t i = 0; i < json_array_size(words); i++) {
        const json_t *word = json_array_get(words, i);
        size_t size = json_string_length(word);
        if (size == 0 || size > WORD_BYTES_MAX || strlen(json_string_value(word)) != size)
            return ls_refuse_value(refusal, param,
                                   "item %zu of %s must be a string of 1 to %d bytes, without NUL",
                                   i, param, WORD_BYTES_MAX);
        LS_TRY(ls_require_tokenizer(served, param, refusal));
    }
    return LS_OK;
}

/* A breaker is the last token of its text where that follows a letter, as DRY's author has it. */
static ls_status read_breakers(ls_samplers *self, const ls_served *served, const json_t *given,
                               ls_refusal *refusal)
{
    static const char *const usual[] = {"\n", ":", "\"", "*"};
    LS_TRY(check_words(served, given, "dry_sequence_breakers", refusal));
    size_t count = given ? json_array_size(given) : served->tokenizer ? LS_COUNT(usual) : 0;
    ls_tokens tokens = {0};
    for (size_t i = 0; i < count; i++) {
        encode(served, "a", given ? json_string_value(json_array_get(given, i)) : usual[i],
               &tokens);
        if (tokens.count > 0 && tokens.ids[tokens.count - 1] < served->vocabulary)
            append_ids(&self->breakers, &tokens.ids[tokens.count - 1], 1);
    }
    free(tokens.ids);
    return LS_OK;
}

/* Leaves out a word that the model cannot write, or that repeats one of the last few. */
static void add_bad_word(ls_samplers *self, const int32_t *ids, size_t count, int32_t vocabulary)
{
    bool needed = count > 0;
    for (size_t i = 0; i < count; i++)
        needed &= ids[i] < vocabulary;
    const ls_ids *words = (const ls_ids *)self->bad_words.data;
    size_t known = self->bad_words.size / sizeof *words, start = self->bad_tokens.count;
    for (size_t back = 1; needed && back <= LS_MIN(known, 2); back++) {
        size_t size = words[known - back].count;
        start -= size;
        needed =
            size != count || memcmp(self->bad_tokens.ids + start, ids, size * sizeof *ids) != 0;
    }
    if (!needed)
        return;
    append_ids(&self->bad_tokens, ids, count);
    ls_buffer_append(&self->bad_words, &(ls_ids){.count = (int32_t)count}, sizeof(ls_ids));
}

/* A word has other tokens at the start of a text, after a space, and at the start of a line. */
static ls_status read_bad_words(ls_samplers *self, const ls_served *served, const json_t *words,
                                const char *param, ls_refusal *refusal)
{
    LS_TRY(check_words(served, words, param, refusal));
    ls_tokens tokens = {0}, line = {0};
    if (json_array_size(words) > 0)
        encode(served, "\n", "", &line);
    for (size_t i = 0; i < json_array_size(words) && self->bad_tokens.count <= LS_BAD_TOKENS_MAX;
         i++) {
        const char *word = json_string_value(json_array_get(words, i));
        word += word[strspn(word, " ")] ? strspn(word, " ") : 0;
        for (int spaced = 0; spaced < 2; spaced++) {
            encode(served, spaced ? " " : "", word, &tokens);
            add_bad_word(self, tokens.ids, tokens.count, served->vocabulary);
        }
        encode(served, "\n", word, &tokens);
        if (line.count > 0 && tokens.count > line.count &&
            memcmp(tokens.ids, line.ids, line.count * sizeof *line.ids) == 0)
            add_bad_word(self, tokens.ids + line.count, tokens.count - line.count,
                         served->vocabulary);
    }
    free(tokens.ids);
    free(line.ids);
    if (self->bad_tokens.count > LS_BAD_TOKENS_MAX)
        return ls_refuse_value(
            refusal, param,
            "with and without a space before them, the bans have more than %d tokens "
            "together; give fewer",
            LS_BAD_TOKENS_MAX);
    return LS_OK;
}

static ls_status read_bans(ls_samplers *self, const ls_served *served, const ls_field_values *given,
                           ls_refusal *refusal)
{
    ls_tokens banned = {0};
    ls_status status = ls_read_token_ids(given->custom_token_bans, "custom_token_bans",
                                         served->vocabulary, &banned, refusal);
    for (size_t i = 0; status == LS_OK && i < banned.count; i++)
        add_bad_word(self, &banned.ids[i], 1, served->vocabulary);
    free(banned.ids);
    LS_TRY(status);
    LS_TRY(read_bad_words(self, served, given->bad_words, "bad_words", refusal));
    return read_bad_words(self, served, given->banned_phrases, "banned_phrases", refusal);
}

static ls_token_lists view(const ls_samplers *self)
{
    ls_ids *words = (ls_ids *)self->bad_words.data;
    size_t count = self->bad_words.size / sizeof *words;
    for (size_t i = 0, start = 0; i < count; start += words[i++].count)
        words[i].ids = self->bad_tokens.ids + start;
    return (ls_token_lists){
        .allowed = {self->allowed.ids, (int32_t)self->allowed.count},
        .breakers = {self->breakers.ids, (int32_t)self->breakers.count},
        .biases = (const ls_bias *)self->biases.data,
        .bias_count = (int32_t)(self->biases.size / sizeof(ls_bias)),
        .bad_words = words,
        .bad_word_count = (int32_t)count,
    };
}

ls_status ls_samplers_read(const ls_served *served, const ls_body_fields *fields, ls_samplers *out,
                           ls_refusal *refusal)
{
    const ls_field_values *given = &fields->given;
    out->sampling = sampling_of(fields, served->vocabulary);
    ls_sampling asked = fields->sampling;
    asked.dry_max_ngram = out->sampling.dry_max_ngram;
    LS_TRY(check_settings(&asked, refusal));

    if (given->allowed_token_ids && json_array_size(given->allowed_token_ids) == 0)
        return ls_refuse_value(refusal, "allowed_token_ids",
                               "allowed_token_ids is empty; list some, or leave it out");
    LS_TRY(ls_read_token_ids(given->allowed_token_ids, "allowed_token_ids", served->vocabulary,
                             &out->allowed, refusal));
    LS_TRY(read_biases(out, given->logit_bias, served->vocabulary, refusal));
    LS_TRY(read_bans(out, served, given, refusal));
    if (asked.dry_multiplier > 0)
        LS_TRY(read_breakers(out, served, given->dry_sequence_breakers, refusal));
    out->lists = view(out);
    return LS_OK;
}

size_t ls_samplers_weight(const ls_samplers *self)
{
    return (self->allowed.count + self->breakers.count + self->bad_tokens.count) * sizeof(int32_t) +
           self->biases.size + self->bad_words.size;
}

void ls_samplers_free(ls_samplers *self)
{
    free(self->allowed.ids);
    free(self->breakers.ids);
    free(self->bad_tokens.ids);
    ls_buffer_free(&self->biases);
    ls_buffer_free(&self->bad_words);
    *self = (ls_samplers){0};
}
