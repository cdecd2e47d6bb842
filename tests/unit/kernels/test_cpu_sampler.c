/* The CPU's sampler against the definition in common/sampling.h, worked out by sorting. */
#include <stdlib.h>

#include "common/random.h"
#include "tests/unit/kernels/cpu_rig.h"

enum {
    VOCABULARY = 203,
    SAMPLED = 190,
    CONTEXT = 32
};

static void open_sampler(rig *device, const ls_cpu_isa *isa, int slots)
{
    cpu_rig_open(device, isa, LS_F32, 1,
                 (ls_backend_shape){.capacity = {.slots = slots,
                                                 .context_tokens = CONTEXT,
                                                 .step_outputs = slots + CONTEXT,
                                                 .blocks = 1024,
                                                 .vocabulary = VOCABULARY,
                                                 .sampled_vocabulary = SAMPLED}});
}

static int descending(const void *a, const void *b)
{
    return (*(const double *)a < *(const double *)b) - (*(const double *)a > *(const double *)b);
}

static double least_kept(const ls_sampling *it, const double *scores)
{
    double sorted[SAMPLED], total = 0, mass = 0;
    memcpy(sorted, scores, sizeof sorted);
    qsort(sorted, SAMPLED, sizeof *sorted, descending);
    int kept = it->top_k > 0 ? LS_MIN(it->top_k, SAMPLED) : SAMPLED;
    while (kept < SAMPLED && sorted[kept] == sorted[kept - 1])
        kept++;
    for (int i = 0; i < kept; i++)
        total += exp(sorted[i] - sorted[0]);
    int last = 0;
    while (last + 1 < kept && (mass += exp(sorted[last] - sorted[0])) < it->top_p * total)
        last++;
    return fmax(sorted[last], sorted[0] + log((double)it->min_p));
}

static int naive_token(const ls_sampling *it, const float *logits, const int32_t *tokens, int count,
                       int prompt_tokens)
{
    double scores[SAMPLED], top = -INFINITY;
    for (int id = 0; id < SAMPLED; id++) {
        int seen = 0, uses = 0;
        for (int i = 0; i < count; i++) {
            seen += tokens[i] == id;
            uses += tokens[i] == id && i >= prompt_tokens;
        }
        double score = logits[id];
        if (seen)
            score = score > 0 ? score / it->repetition_penalty : score * it->repetition_penalty;
        score -= (uses > 0) * (double)it->presence_penalty + uses * (double)it->frequency_penalty;
        scores[id] = it->temperature > 0 ? score / it->temperature : score;
        top = fmax(top, scores[id]);
    }
    double least = it->temperature > 0 ? least_kept(it, scores) : -INFINITY, best = -INFINITY;
    int winner = -1;
    for (int id = 0; id < SAMPLED; id++) {
        uint64_t bits = ls_random(ls_random(it->seed, count), id);
        double score = scores[id] - top + (it->temperature > 0 ? ls_random_gumbel(bits) : 0);
        if (scores[id] >= least && score > best) {
            best = score;
            winner = id;
        }
    }
    return winner;
}

#define ONE_OF(key, ...)                                                                           \
    ((const float[]){__VA_ARGS__})[ls_random(seed, key) % LS_COUNT(((float[]){__VA_ARGS__}))]

static ls_sampling random_sampling(uint64_t seed)
{
    return (ls_sampling){.seed = seed,
                         .temperature = ONE_OF(0, 0, 1e-38f, 0.5f, 1, 1, 3, 20),
                         .top_k = (int)ONE_OF(1, 0, 0, 1, 3, 40, SAMPLED - 1, 1000),
                         .top_p = ONE_OF(2, 1, 1, 0.93f, 0.41f, 1e-20f),
                         .min_p = ONE_OF(3, 0, 0, 0.07f, 0.6f, 1),
                         .repetition_penalty = ONE_OF(4, 1, 1, 1.37f, 0.71f),
                         .presence_penalty = ONE_OF(5, 0, 0, 0.83f, -0.59f),
                         .frequency_penalty = ONE_OF(6, 0, 0, 0.47f, -0.23f),
                         .logprobs = -1};
}

static void random_logits(uint64_t seed, float *logits)
{
    for (int id = 0; id < VOCABULARY; id++) {
        float value = 2 * ls_random_bell(ls_random(~seed, id)) + (id < 4 || id >= SAMPLED ? 3 : 0);
        logits[id] = seed % 3 == 0 ? floorf(value) : seed % 5 == 0 ? value - 20 : value;
        if (seed % 4 == 0 && id % 3 == 1)
            logits[id] = -INFINITY;
    }
}

static void test_tokens_follow_the_definition_over_steps(void **state)
{
    (void)state;
    enum {
        ADMITTED = 6,
        PROMPT = 4
    };
    FOR_EACH_ISA(isa)
    {
        rig device;
        open_sampler(&device, isa, 1);
        for (uint64_t seed = 0; seed < 500; seed++) {
            const ls_sampling sampling = random_sampling(seed);
            int32_t tokens[CONTEXT] = {0, 1, 1, VOCABULARY - 1, 2, 1};
            rig_admit(&device, 0, tokens, ADMITTED, PROMPT, sampling);
            for (int count = ADMITTED; count < ADMITTED + 6; count++) {
                float logits[VOCABULARY];
                random_logits(seed, logits);
                tokens[count] = naive_token(&sampling, logits, tokens, count, PROMPT);
                rig_row(&device, 0, count == ADMITTED ? ADMITTED : 1, 1, true);
                rig_begin(&device);
                rig_end(&device, logits);
                if (device.result.outputs[0].token != tokens[count])
                    fail_msg("seed %d, position %d: token %d, not %d", (int)seed, count,
                             device.result.outputs[0].token, tokens[count]);
            }
            rig_release(&device, 0);
        }
        cpu_rig_close(&device);
    }
}

static void check_logprobs(const float *logits, int token, const ls_output *output,
                           const ls_alternative *alternatives)
{
    double total = 0;
    for (int id = 0; id < VOCABULARY; id++)
        total += exp((double)logits[id]);
    assert_int_equal(output->token, token);
    EXPECT_NEAR(output->logprob, logits[token] - log(total), 1e-5);
    for (int i = 0; i < output->alternative_count; i++) {
        int listed = alternatives[i].token, ahead = 0;
        assert_in_range(listed, 0, SAMPLED - 1);
        for (int id = 0; id < SAMPLED; id++)
            ahead += logits[id] > logits[listed] || (logits[id] == logits[listed] && id < listed);
        assert_int_equal(ahead, i);
        EXPECT_NEAR(alternatives[i].logprob, logits[listed] - log(total), 1e-5);
    }
}

static void test_logprobs_are_the_models_own(void **state)
{
    (void)state;
    enum {
        PROMPT = 5
    };
    const int32_t prompt[PROMPT] = {7, 3, VOCABULARY - 2, 0, 50};
    const ls_sampling sampling = {1, 0.5f, 0.5f, 0.1f, 1.5f, 1, 1, 1, .logprobs = LS_LOGPROBS_MAX};
    FOR_EACH_ISA(isa)
    {
        rig device;
        open_sampler(&device, isa, 2);
        float logits[1 + PROMPT][VOCABULARY], given[1 + PROMPT][VOCABULARY];
        for (int row = 0; row <= PROMPT; row++)
            random_logits(row + 1, logits[row]);
        memcpy(given, logits, sizeof given);
        rig_admit(&device, 0, prompt, 1, 1, rig_greedy);
        rig_admit(&device, 1, prompt, PROMPT, PROMPT, sampling);
        rig_row(&device, 0, 1, 1, true);
        rig_row(&device, 1, PROMPT, PROMPT, true);
        rig_begin(&device);
        rig_end(&device, given[0]);

        const ls_result *result = &device.result;
        assert_memory_equal(result->row_outputs, ((int32_t[]){1, PROMPT}), 2 * sizeof(int32_t));
        assert_int_equal(result->alternative_count, PROMPT * LS_LOGPROBS_MAX);
        assert_true(result->outputs[0].logprob == 0 && result->outputs[0].alternative_count == 0);
        for (int i = 1; i <= PROMPT; i++) {
            int token =
                i < PROMPT ? prompt[i] : naive_token(&sampling, logits[i], prompt, PROMPT, PROMPT);
            check_logprobs(logits[i], token, &result->outputs[i],
                           result->alternatives + (i - 1) * LS_LOGPROBS_MAX);
            int rank = 1;
            for (int id = 0; id < VOCABULARY; id++)
                rank += logits[i][id] > logits[i][token];
            assert_int_equal(result->outputs[i].rank, i < PROMPT ? rank : 0);
        }
        cpu_rig_close(&device);
    }
}

static void test_logits_that_are_not_numbers_fail_only_their_row(void **state)
{
    (void)state;
    enum {
        SLOTS = 5,
        SOUND = 2
    };
    FOR_EACH_ISA(isa)
    {
        rig device;
        open_sampler(&device, isa, SLOTS);
        float logits[SLOTS][VOCABULARY] = {
            [0][17] = NAN, [1][VOCABULARY - 1] = NAN, [SOUND][9] = 99, [3][5] = INFINITY};
        for (int id = 0; id < SAMPLED; id++)
            logits[4][id] = -INFINITY;
        for (int slot = 0; slot < SLOTS; slot++) {
            ls_sampling sampling = rig_greedy;
            sampling.temperature = (float)(slot % 2);
            sampling.logprobs = 3;
            rig_admit(&device, slot, NULL, 1, 1, sampling);
            rig_row(&device, slot, 1, 1, true);
        }
        rig_begin(&device);
        rig_end(&device, logits[0]);
        assert_int_equal(device.result.alternative_count, 3);
        for (int slot = 0; slot < SLOTS; slot++) {
            assert_int_equal(device.result.outputs[slot].token, slot == SOUND ? 9 : LS_TOKEN_NAN);
            rig_row(&device, slot, 1, 1, true);
        }

        float table[] = {10, 11, 12, 13, 14, 15, 16, 17, 18, 19}, next[SLOTS];
        rig_begin(&device);
        ls_embed_args embed = {
            .table = {.dtype = LS_F32, .outputs = 10, .inputs = 1, .data = table},
            .rows = SLOTS,
            .out = next};
        RIG_CALL(&device, embed, &embed);
        assert_memory_equal(next, ((float[]){10, 10, 19, 10, 10}), sizeof next);
        cpu_rig_close(&device);
    }
}

/* Draws vary by seed and by position. Pearson's statistic has a mean of n - 1 and a deviation of
 * sqrt(2 (n - 1)) for n possible tokens. */
static void check_frequencies(ls_sampling sampling, const float *logits, int kept)
{
    enum {
        SLOTS = 512,
        STEPS = 30
    };
    static float rows[SLOTS][VOCABULARY];
    int counts[VOCABULARY] = {0};
    rig device;
    open_sampler(&device, ls_cpu_isa_at(0), SLOTS);
    for (int step = 0; step < STEPS; step++) {
        for (int slot = 0; slot < SLOTS; slot++) {
            sampling.seed = slot;
            if (step == 0)
                rig_admit(&device, slot, NULL, 1, 1, sampling);
            rig_row(&device, slot, 1, 1, true);
            memcpy(rows[slot], logits, sizeof rows[slot]);
        }
        rig_begin(&device);
        rig_end(&device, rows[0]);
        for (int slot = 0; slot < SLOTS; slot++)
            counts[device.result.outputs[slot].token]++;
    }
    cpu_rig_close(&device);

    double total = 0, statistic = 0;
    for (int id = 0; id < kept; id++)
        total += exp((double)logits[id] / sampling.temperature);
    for (int id = 0; id < kept; id++) {
        double expected = SLOTS * STEPS * exp((double)logits[id] / sampling.temperature) / total;
        statistic += pow(counts[id] - expected, 2) / expected;
        assert_true(counts[id] > 0);
    }
    for (int id = kept; id < VOCABULARY; id++)
        assert_int_equal(counts[id], 0);
    EXPECT_NEAR(statistic, kept - 1, 4 * sqrt(2.0 * (kept - 1)));
}

static void test_frequencies_match_probabilities(void **state)
{
    (void)state;
    float logits[VOCABULARY]; /* Token i has a probability in proportion to 1 / (i + 1). */
    for (int id = 0; id < VOCABULARY; id++)
        logits[id] = -logf((float)id + 1);
    ls_sampling plain = rig_greedy;
    plain.temperature = 1;
    ls_sampling hot = plain, top_k = plain, top_p = plain, min_p = plain;
    hot.temperature = 2;
    top_k.top_k = 25;
    top_p.top_p = 0.5f; /* The sums up to 1/9 and 1/10 are 2.83 and 2.93, of 5.83. */
    min_p.min_p = 0.051f;
    check_frequencies(plain, logits, SAMPLED);
    check_frequencies(hot, logits, SAMPLED);
    check_frequencies(top_k, logits, 25);
    check_frequencies(top_p, logits, 10);
    check_frequencies(min_p, logits, 19);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_tokens_follow_the_definition_over_steps),
        cmocka_unit_test(test_logprobs_are_the_models_own),
        cmocka_unit_test(test_logits_that_are_not_numbers_fail_only_their_row),
        cmocka_unit_test(test_frequencies_match_probabilities),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
