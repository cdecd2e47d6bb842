#include "coordinator/front/read/field_table.h"

#include <math.h>

enum {
    COMPLETION = LS_FORM_COMPLETION,
    CHAT = LS_FORM_CHAT,
    GENERATING = COMPLETION | CHAT,
    SAMPLING = GENERATING | LS_FORM_DEFAULTS,
    TOKENIZING = LS_FORM_TOKENIZE | LS_FORM_TOKENIZE_CHAT,
    TEMPLATED = CHAT | LS_FORM_TOKENIZE_CHAT,
    STREAM_OPTIONS = LS_FORM_STREAM_OPTIONS,
    STRUCTURED = LS_FORM_STRUCTURED_OUTPUTS,
};

#define GRAMMAR_BYTES_MAX (1 << 20)
#define CHOICES_MAX 65536
#define IDS_MAX (1 << 20)

// clang-format off
#define ROW(word, place, where, kind, low, high) \
    {#word, where, LS_FIELD_##kind, offsetof(ls_body_fields, place), low, high, NULL, NULL}
#define FLAG(name, forms) ROW(name, name, forms, BOOLEAN, 0, 0)
#define INTEGER(name, forms, least, most) ROW(name, name, forms, INT64, least, most)
#define VALUE(name, forms, type, most) ROW(name, given.name, forms, type, 0, most)
#define SAMPLER(name, type, least, most) ROW(name, sampling.name, SAMPLING, type, least, most)
#define GUIDED(name, type, most) \
    VALUE(name, STRUCTURED, type, most), ROW(guided_##name, given.name, GENERATING, type, 0, most)
/* Of this type, and not kept: it cannot change the answer, or something else reads it. */
#define PASS(name, forms, type) {#name, forms, LS_FIELD_##type, -1, -INFINITY, INFINITY, NULL, NULL}
#define ONLY(name, forms, reason, ...) \
    {#name, forms, LS_FIELD_UNSUPPORTED, -1, 0, 0, "[" #__VA_ARGS__ "]", reason}
#define NEVER(name, forms, reason) {#name, forms, LS_FIELD_UNSUPPORTED, -1, 0, 0, "[]", reason}

#define TEXT_ONLY "only text goes in and comes out"
#define NO_BEAMS "there is no beam search"
#define NO_PLUGINS "the server runs no plugins"
#define NO_SAMPLER "there is no such sampler"

const ls_field_row ls_field_table[] = {
    VALUE(model, GENERATING | TOKENIZING | LS_FORM_DETOKENIZE, TEXT, INFINITY),
    VALUE(prompt, COMPLETION, TEXT_OR_LIST, INFINITY),
    VALUE(prompt, LS_FORM_TOKENIZE, TEXT, INFINITY),
    VALUE(messages, TEMPLATED, LIST, INFINITY),
    VALUE(tokens, LS_FORM_DETOKENIZE, LIST, INFINITY),
    FLAG(add_special_tokens, GENERATING | TOKENIZING),
    INTEGER(truncate_prompt_tokens, GENERATING, -1, INT32_MAX),
    VALUE(truncation_side, GENERATING, TEXT, INFINITY),
    VALUE(cache_salt, GENERATING, TEXT, 1024),

    /* For the chat template, and coordinator/tools. */
    PASS(tools, TEMPLATED, ANY),
    PASS(tool_choice, TEMPLATED, ANY),
    PASS(parallel_tool_calls, CHAT, BOOLEAN),
    PASS(documents, TEMPLATED, ANY),
    PASS(add_generation_prompt, TEMPLATED, ANY),
    PASS(continue_final_message, TEMPLATED, ANY),
    PASS(reasoning_effort, TEMPLATED, ANY),
    PASS(chat_template_kwargs, TEMPLATED, OBJECT),

    /* How many answers, and where they end. */
    INTEGER(n, GENERATING, 1, 16384),
    INTEGER(best_of, GENERATING, 1, 16384),
    INTEGER(max_tokens, COMPLETION, 0, INT32_MAX),
    INTEGER(max_tokens, CHAT, 1, INT32_MAX),
    INTEGER(max_completion_tokens, CHAT, 1, INT32_MAX),
    INTEGER(max_new_tokens, LS_FORM_DEFAULTS, 0, INT32_MAX),
    ROW(min_tokens, sampling.min_tokens, GENERATING, INT32, 0, INT32_MAX),
    VALUE(stop, GENERATING, TEXT_OR_LIST, 1024),
    VALUE(stop_token_ids, GENERATING, LIST, 1024),
    FLAG(ignore_eos, GENERATING),

    INTEGER(seed, GENERATING, -INFINITY, INFINITY),
    SAMPLER(temperature, FLOAT, 0, 1000),
    FLAG(temperature_last, SAMPLING),
    SAMPLER(top_k, INT32, -1, INT32_MAX),
    SAMPLER(top_p, FLOAT, 0, 1),
    SAMPLER(min_p, FLOAT, 0, 1),
    SAMPLER(top_a, FLOAT, 0, 1000),
    SAMPLER(tfs, FLOAT, 0, 1),
    SAMPLER(typical_p, FLOAT, 0, 1),
    SAMPLER(eta_cutoff, FLOAT, 0, 10000),
    SAMPLER(epsilon_cutoff, FLOAT, 0, 10000),
    SAMPLER(nsigma, FLOAT, 0, 1000),
    SAMPLER(dynatemp_min, FLOAT, 0, 1000),
    SAMPLER(dynatemp_max, FLOAT, 0, 1000),
    ROW(dynatemp_low, sampling.dynatemp_min, SAMPLING, FLOAT, 0, 1000),
    ROW(dynatemp_high, sampling.dynatemp_max, SAMPLING, FLOAT, 0, 1000),
    SAMPLER(dynatemp_exponent, FLOAT, 0, 1000),
    SAMPLER(smoothing_factor, FLOAT, 0, 1000),
    SAMPLER(smoothing_curve, FLOAT, 0, 1000),
    SAMPLER(xtc_threshold, FLOAT, 0, 1),
    SAMPLER(xtc_probability, FLOAT, 0, 1),
    SAMPLER(mirostat_mode, INT32, 0, 2),
    SAMPLER(mirostat_tau, FLOAT, 0, 1000),
    SAMPLER(mirostat_eta, FLOAT, 0, 1000),
    SAMPLER(repetition_penalty, FLOAT, 0.001, 1000),
    SAMPLER(presence_penalty, FLOAT, -2, 2),
    SAMPLER(frequency_penalty, FLOAT, -2, 2),
    SAMPLER(no_repeat_ngram_size, INT32, 0, LS_MATCH_MAX),
    SAMPLER(dry_multiplier, FLOAT, 0, 1000),
    SAMPLER(dry_base, FLOAT, 0, 1000),
    SAMPLER(dry_allowed_length, INT32, 0, LS_MATCH_MAX),
    SAMPLER(dry_max_ngram, INT32, 0, LS_MATCH_MAX),
    SAMPLER(dry_range, INT32, 0, INT32_MAX),
    ROW(dry_penalty_last_n, sampling.dry_range, SAMPLING, INT32, 0, INT32_MAX),
    VALUE(dry_sequence_breakers, GENERATING, LIST, 1024),
    VALUE(logit_bias, GENERATING, OBJECT, LS_BIASES_MAX),
    VALUE(allowed_token_ids, GENERATING, LIST, IDS_MAX),
    VALUE(custom_token_bans, GENERATING, LIST, LS_BAD_TOKENS_MAX),
    VALUE(bad_words, GENERATING, LIST, LS_BAD_TOKENS_MAX),
    VALUE(banned_phrases, GENERATING, LIST, LS_BAD_TOKENS_MAX),
    ROW(banned_strings, given.banned_phrases, GENERATING, LIST, 0, LS_BAD_TOKENS_MAX),

    VALUE(response_format, GENERATING, OBJECT, INFINITY),
    VALUE(structured_outputs, GENERATING, OBJECT, INFINITY),
    GUIDED(json, ANY, GRAMMAR_BYTES_MAX),
    GUIDED(regex, TEXT, GRAMMAR_BYTES_MAX),
    GUIDED(choice, LIST, CHOICES_MAX),
    GUIDED(grammar, TEXT, GRAMMAR_BYTES_MAX),
    GUIDED(whitespace_pattern, TEXT, 1024),
    VALUE(grammar, GENERATING, TEXT, GRAMMAR_BYTES_MAX),
    FLAG(json_object, STRUCTURED),
    FLAG(disable_any_whitespace, STRUCTURED),

    /* What the reply holds. */
    FLAG(stream, GENERATING),
    VALUE(stream_options, GENERATING, OBJECT, INFINITY),
    FLAG(include_usage, STREAM_OPTIONS),
    FLAG(continuous_usage_stats, STREAM_OPTIONS),
    FLAG(logprobs, CHAT),
    INTEGER(top_logprobs, CHAT, 0, LS_LOGPROBS_MAX),
    ROW(logprobs, top_logprobs, COMPLETION, INT64, 0, LS_LOGPROBS_MAX),
    INTEGER(prompt_logprobs, GENERATING, 0, LS_LOGPROBS_MAX),
    FLAG(echo, GENERATING),
    FLAG(include_stop_str_in_output, GENERATING),
    FLAG(include_reasoning, CHAT),
    FLAG(skip_special_tokens, GENERATING | LS_FORM_DETOKENIZE),
    FLAG(return_token_ids, GENERATING),
    FLAG(return_tokens_as_token_ids, GENERATING),
    FLAG(return_token_strs, TOKENIZING),
    VALUE(request_id, GENERATING, TEXT, 256),

    /* A client's own notes, and hints about speed. */
    PASS(user, GENERATING, TEXT),
    PASS(safety_identifier, GENERATING, TEXT),
    PASS(prompt_cache_key, GENERATING, TEXT),
    PASS(session_id, GENERATING, TEXT),
    PASS(metadata, GENERATING, OBJECT),
    PASS(prediction, CHAT, OBJECT),
    PASS(guided_decoding_backend, GENERATING, TEXT),
    PASS(disable_fallback, STRUCTURED, BOOLEAN),
    PASS(dry_max_occurrences, GENERATING, INT64),
    PASS(dry_early_exit_match_len, GENERATING, INT64),
    /* For a tokenizer in Python, and for a sampler that is refused below. */
    PASS(spaces_between_special_tokens, GENERATING, BOOLEAN),
    PASS(deepconf_window_size, GENERATING, INT64),
    PASS(deepconf_threshold, GENERATING, FLOAT),

    /* OpenAI's. */
    ONLY(suffix, COMPLETION, "the model's markers for filling in must be written into the prompt", ""),
    ONLY(functions, CHAT, "tools has replaced it", []),
    ONLY(function_call, CHAT, "tool_choice has replaced it", "auto", "none"),
    ONLY(modalities, CHAT, TEXT_ONLY, ["text"]),
    NEVER(audio, CHAT, TEXT_ONLY),
    ONLY(service_tier, CHAT, "there is one tier", "auto", "default"),
    ONLY(store, CHAT, "the server keeps no answers", false),
    ONLY(verbosity, CHAT, "only the prompt can ask that of the model", "medium"),
    ONLY(prompt_cache_retention, CHAT, "prefixes stay cached while there is room", "in_memory"),
    ONLY(prompt_cache_options, CHAT, "every prefix is cached", {}),
    ONLY(include_obfuscation, STREAM_OPTIONS, "chunks are not padded", false),
    NEVER(moderation, CHAT, "the server runs no moderation model"),
    NEVER(web_search_options, CHAT, "the server runs no tools itself"),

    /* vLLM's. */
    ONLY(use_beam_search, GENERATING, NO_BEAMS, false),
    ONLY(length_penalty, GENERATING, NO_BEAMS, 1),
    ONLY(early_stopping, GENERATING, NO_BEAMS, false),
    ONLY(priority, GENERATING, "API keys take turns, and a key's requests keep their order", 0),
    ONLY(logits_processors, GENERATING, NO_PLUGINS, []),
    ONLY(vllm_xargs, GENERATING, NO_PLUGINS, {}),
    ONLY(kv_transfer_params, GENERATING, "the KV cache does not leave the job", {}),
    ONLY(ec_transfer_params, GENERATING, TEXT_ONLY, {}),
    ONLY(return_mm_kwargs, GENERATING, TEXT_ONLY, true, false),
    ONLY(watermarking, GENERATING, NO_SAMPLER, false),
    ONLY(stream_interval, GENERATING, "every token is sent as it comes", 1),
    ONLY(routed_experts_prompt_start, GENERATING, "replies do not name experts", 0),
    ONLY(return_token_offsets, GENERATING, "a completion's echo and logprobs give them", false),
    ONLY(return_prompt_text, CHAT, "return_token_ids and detokenize give it", false),
    NEVER(logprob_token_ids, GENERATING, "only the likeliest tokens are scored"),
    ONLY(mm_processor_kwargs, TEMPLATED, TEXT_ONLY, {}),
    ONLY(media_io_kwargs, TEMPLATED, TEXT_ONLY, {}),
    NEVER(prompt_embeds, COMPLETION, TEXT_ONLY),
    NEVER(chat_template, TEMPLATED, "only --chat-template may choose the template"),
    NEVER(thinking_token_budget, CHAT, "only max_tokens limits reasoning"),
    NEVER(repetition_detection, GENERATING, "DRY and no_repeat_ngram_size prevent loops instead"),
    NEVER(structural_tag, GENERATING | STRUCTURED, "strict tools and grammars do its work"),
    ONLY(disable_additional_properties, STRUCTURED, "the schema's additionalProperties says that", false),

    /* Aphrodite's. */
    ONLY(dynatemp_range, GENERATING, "dynatemp_min and dynatemp_max have replaced it", 0),
    ONLY(skew, GENERATING, NO_SAMPLER, 0),
    ONLY(enable_deepconf, GENERATING, NO_SAMPLER, false),
    ONLY(token_ban_ranges, GENERATING, "a ban holds for the whole answer", []),
    ONLY(sampler_priority, GENERATING, "only temperature_last changes the samplers' order", []),
    ONLY(sampler_order, GENERATING, "only temperature_last changes the samplers' order", []),
    ONLY(aphrodite_xargs, GENERATING, NO_PLUGINS, {}),
    {0},
};
// clang-format on
