/* tests/gpu/sampler_settings.h: the settings that cases_sampler.c tries. */
#pragma once
#include "common/sampling.h"

/* What a setting has besides numbers. */
enum {
    ALLOWED = 1,
    BIASES = 2,
    BAD_WORDS = 4,
    BREAKERS = 8,
    GRAMMAR = 16,
    ONLY_STOPS = 32 /* Allows nothing but the stop ids. */
};

typedef struct setting {
    const char *name;
    ls_sampling sampling; /* A top_p or repetition_penalty of 0 stands for 1. */
    int extras;
} setting;

static const setting settings[] = {
    {"greedy", .sampling = {.logprobs = -1}},
    {"greedy with logprobs", .sampling = {.logprobs = LS_LOGPROBS_MAX}},
    {"greedy with filters", .sampling = {.top_k = 5, .top_p = 0.5f, .min_p = 0.1f, .logprobs = 0}},
    {"temperature 1", .sampling = {.temperature = 1, .logprobs = -1}},
    {"temperature 0.3", .sampling = {.temperature = 0.3f, .logprobs = 5}},
    {"temperature 50", .sampling = {.temperature = 50, .logprobs = 1}},
    {"top_k 1", .sampling = {.temperature = 2, .top_k = 1, .logprobs = 5}},
    {"top_k 40", .sampling = {.temperature = 4, .top_k = 40, .logprobs = -1}},
    {"top_k 300", .sampling = {.temperature = 8, .top_k = 300, .logprobs = -1}},
    {"top_k above all", .sampling = {.temperature = 2, .top_k = 1 << 30, .logprobs = -1}},
    {"top_p 0.9", .sampling = {.temperature = 1, .top_p = 0.9f, .logprobs = -1}},
    {"top_p 0.3", .sampling = {.temperature = 3, .top_p = 0.3f, .logprobs = 2}},
    {"top_p tiny", .sampling = {.temperature = 2, .top_p = 1e-9f, .logprobs = -1}},
    {"min_p 0.2", .sampling = {.temperature = 2, .min_p = 0.2f, .logprobs = -1}},
    {"min_p 1", .sampling = {.temperature = 2, .min_p = 1, .logprobs = -1}},
    {"top_k, top_p", .sampling = {.temperature = 4, .top_k = 20, .top_p = 0.5f, .logprobs = -1}},
    {"repetition", .sampling = {.repetition_penalty = 1.7f, .logprobs = 3}},
    {"repetition below 1", .sampling = {.repetition_penalty = 0.5f, .logprobs = -1}},
    {"presence", .sampling = {.presence_penalty = 1.3f, .logprobs = -1}},
    {"frequency", .sampling = {.frequency_penalty = 0.7f, .logprobs = 0}},
    {"negative penalties",
     .sampling = {.presence_penalty = -1.1f, .frequency_penalty = -0.9f, .logprobs = -1}},
    {"everything", .sampling = {.temperature = 1.5f,
                                .top_k = 100,
                                .top_p = 0.8f,
                                .min_p = 0.02f,
                                .repetition_penalty = 1.2f,
                                .presence_penalty = 0.4f,
                                .frequency_penalty = 0.3f,
                                .logprobs = 7}},
};

#define HOT(degrees) .temperature = (degrees), .logprobs = 1
#define DRY .dry_multiplier = 1.3f, .dry_base = 1.75f, .dry_allowed_length = 1, .dry_max_ngram = 50
#define MIROSTAT .mirostat_mode = 2, .mirostat_tau = 3, .mirostat_eta = 0.4f
#define DYNATEMP .dynatemp_min = 0.4f, .dynatemp_max = 2.5f, .dynatemp_exponent = 1.3f

/* Their number shares no factor with KINDS, so that a large batch has every pair. */
static const setting elaborate_settings[] = {
    {"plain", .sampling = {HOT(1), .top_p = 0.9f, .repetition_penalty = 1.2f}},
    {"top_a", .sampling = {HOT(1.5f), .top_a = 0.9f}},
    {"tail-free", .sampling = {HOT(1.5f), .tfs = 0.9f}},
    {"tail-free, flat", .sampling = {HOT(30), .tfs = 0.93f}},
    {"tail-free after top_k", .sampling = {HOT(4), .top_k = 50, .tfs = 0.6f}},
    {"typical", .sampling = {HOT(1), .typical_p = 0.37f}},
    {"eta", .sampling = {HOT(1.2f), .eta_cutoff = 0.02f}},
    {"epsilon", .sampling = {HOT(1.2f), .epsilon_cutoff = 0.003f}},
    {"nsigma", .sampling = {HOT(5), .nsigma = 1.1f}},
    {"dynatemp", .sampling = {HOT(1), DYNATEMP}},
    {"smoothing", .sampling = {HOT(2), .smoothing_factor = 0.3f, .smoothing_curve = 1.4f}},
    {"smoothing, steep", .sampling = {HOT(1), .smoothing_factor = 0.2f, .smoothing_curve = 6}},
    {"xtc",
     .sampling = {HOT(0.5f), .min_p = 0.05f, .xtc_threshold = 0.03f, .xtc_probability = 0.7f}},
    {"mirostat", .sampling = {HOT(1), MIROSTAT}},
    {"temperature last", .sampling = {HOT(6), .top_k = 300, .top_p = 0.7f, .temperature_last = 1}},
    {"dry", .sampling = {DRY}},
    {"dry with breakers", .sampling = {HOT(0.5f), DRY, .dry_range = 7}, BREAKERS},
    {"no repeated tokens", .sampling = {.no_repeat_ngram_size = 1}},
    {"no repeated pairs", .sampling = {HOT(0.4f), .no_repeat_ngram_size = 2}},
    {"biases", .sampling = {.logprobs = 3}, BIASES},
    {"biases, penalties", .sampling = {HOT(1), .top_p = 0.8f, .frequency_penalty = 0.7f}, BIASES},
    {"allowed", .sampling = {HOT(1), .top_k = 9}, ALLOWED},
    {"bad words", .sampling = {.logprobs = -1}, BAD_WORDS},
    {"min_tokens", .sampling = {.min_tokens = 7}},
    {"min_tokens yields", .sampling = {HOT(1), .min_tokens = 50}, ONLY_STOPS},
    {"dead end", .sampling = {.no_repeat_ngram_size = 1}, ONLY_STOPS},
    {"mask", .sampling = {.logprobs = 4}, GRAMMAR},
    {"mask, top_p", .sampling = {HOT(1), .top_p = 0.9f, .presence_penalty = 1}, GRAMMAR},
    {"mask, mirostat", .sampling = {HOT(1.3f), MIROSTAT}, GRAMMAR | BIASES},
    {"role play",
     .sampling = {HOT(1.2f), DRY, .min_p = 0.02f, .xtc_threshold = 0.1f, .xtc_probability = 0.5f,
                  .temperature_last = 1},
     BREAKERS},
    {"every filter",
     .sampling = {HOT(1), DYNATEMP, MIROSTAT, .nsigma = 4, .top_k = 5000, .top_p = 0.98f,
                  .top_a = 0.001f, .min_p = 1e-4f, .tfs = 0.99f, .eta_cutoff = 1e-4f,
                  .epsilon_cutoff = 1e-5f, .typical_p = 0.9f, .smoothing_factor = 0.4f,
                  .smoothing_curve = 1, .xtc_threshold = 0.07f, .xtc_probability = 1}},
    {"every edit",
     .sampling = {HOT(2), DRY, DYNATEMP, .temperature_last = 1, .typical_p = 0.8f,
                  .no_repeat_ngram_size = 3, .min_tokens = 2, .repetition_penalty = 1.1f},
     ALLOWED | BIASES | BAD_WORDS | BREAKERS | GRAMMAR},
};
