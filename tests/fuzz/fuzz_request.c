/* Any JSON as the body of each operation. What is accepted must keep the engine's terms, and, fed
 * made-up tokens, give chunks and a response that are well-formed. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/memory.h"
#include "common/random.h"
#include "coordinator/front/reply/generation.h"
#include "coordinator/front/workers.h"
#include "transport/zmq/pack.h"

#define VOCABULARY 16
#define CONTEXT 48

/* In SentencePiece's style, with bytes that make "é" and broken characters. */
static const char tokenizer[] =
    "{\"added_tokens\": [{\"id\": 1, \"content\": \"<s>\", \"special\": true, \"normalized\": "
    "false,"
    "  \"single_word\": false, \"lstrip\": false, \"rstrip\": false}],"
    " \"normalizer\": {\"type\": \"Replace\", \"pattern\": {\"String\": \" \"}, \"content\": "
    "\"▁\"},"
    " \"decoder\": {\"type\": \"Sequence\", \"decoders\": ["
    "  {\"type\": \"Replace\", \"pattern\": {\"String\": \"▁\"}, \"content\": \" \"},"
    "  {\"type\": \"ByteFallback\"}, {\"type\": \"Fuse\"}]},"
    " \"model\": {\"type\": \"BPE\", \"unk_token\": \"<unk>\", \"byte_fallback\": true,"
    "  \"merges\": [\"a b\"], \"vocab\": {\"<unk>\": 0, \"<s>\": 1, \"a\": 2, \"b\": 3, \"ab\": 4,"
    "  \"▁\": 5, \"<0x61>\": 6, \"<0xC3>\": 7, \"<0xA9>\": 8, \"<0x0A>\": 9, \"é\": 10, "
    "\"<0x00>\": 11}}}";

static void require(bool holds)
{
    if (!holds)
        abort();
}

static void load(ls_served *served)
{
    static const ls_config config = {
        .vocabulary = VOCABULARY,
        .context_tokens = CONTEXT,
        .eos_count = 1,
        .eos = {1},
        .suggested = {.temperature = 1, .top_p = 1, .repetition_penalty = 1},
    };
    static const ls_request_settings settings = {
        .tool_call_parser = "hermes", .reasoning_parser = "qwen3", .auto_tool_choice = true};
    char folder[] = "/tmp/lockstep-fuzz-XXXXXX";
    require(mkdtemp(folder));
    char *path = ls_string_format("%s/tokenizer.json", folder);
    FILE *file = fopen(path, "w");
    require(file && fputs(tokenizer, file) >= 0 && fclose(file) == 0);
    ls_error err;
    ls_status status = ls_served_load(
        &config, (const char *[]){"m"}, 1, folder,
        "{% for m in messages %}{{ m.content }}{% endfor %}{{ tools | tojson | length }}",
        &settings, served, &err);
    unlink(path);
    rmdir(folder);
    free(path);
    if (status != LS_OK)
        fprintf(stderr, "%s\n", err.message);
    require(status == LS_OK);
}

static void check_body(ls_buffer *packed)
{
    ls_error err;
    json_t *body = NULL;
    require(packed->size == 0 || ls_unpack((ls_bytes){packed->data, packed->size},
                                           LS_UNPACK_ANYTHING, &body, &err) == LS_OK);
    json_decref(body);
    ls_buffer_free(packed);
}

static void run_choice(ls_generation *generation, int32_t choice, uint64_t seed)
{
    ls_sequence_spec spec = ls_generation_spec(generation, choice);
    require(spec.prompt_tokens >= 1 && spec.max_tokens >= 0 &&
            spec.prompt_tokens + spec.max_tokens <= CONTEXT);
    require(spec.sampling.top_p > 0 && spec.sampling.logprobs <= LS_LOGPROBS_MAX);
    for (int32_t i = 0; i < spec.prompt_tokens; i++)
        require(spec.prompt[i] >= 0 && spec.prompt[i] < VOCABULARY);

    ls_alternative alternatives[VOCABULARY];
    ls_event_token tokens[CONTEXT];
    for (int32_t i = 0; i < VOCABULARY; i++)
        alternatives[i] = (ls_alternative){i, i == 0 ? -INFINITY : -1};
    for (int32_t i = 0; i < CONTEXT; i++)
        tokens[i] = (ls_event_token){(int32_t)(ls_random(seed, i) % VOCABULARY),
                                     -1,
                                     {0, LS_MIN(LS_MAX(spec.sampling.logprobs, 0), VOCABULARY)},
                                     1};
    const ls_events events = {.tokens = tokens, .alternatives = alternatives};
    for (int32_t i = 0; ls_generation_finish(generation, choice) == LS_FINISH_NONE; i++) {
        ls_event event = {.scored = {0, i == 0 && spec.score_prompt ? spec.prompt_tokens - 1 : 0},
                          .sampled = {i, spec.max_tokens > 0},
                          .finish = i + 1 >= spec.max_tokens ? LS_FINISH_LENGTH : LS_FINISH_NONE};
        for (int32_t k = 0; k < spec.stop_id_count && spec.max_tokens > 0; k++)
            event.finish = spec.stop_ids[k] == tokens[i].token ? LS_FINISH_STOP : event.finish;
        ls_buffer chunk = {0};
        ls_refusal refusal;
        require(ls_generation_take(generation, choice, &events, &event, &chunk, &refusal) == LS_OK);
        check_body(&chunk);
    }
}

static void generate(const ls_request *request, uint64_t seed)
{
    ls_generation *generation = ls_generation_create(request);
    for (int32_t i = 0; i < request->choice_count; i++)
        run_choice(generation, i, seed + i);
    ls_buffer body = {0};
    ls_generation_pack_usage_chunk(generation, &body);
    check_body(&body);
    ls_generation_pack_done(generation, &body);
    check_body(&body);
    ls_generation_destroy(&generation);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static ls_served served;
    if (!served.names)
        load(&served);
    json_t *body = json_loadb((const char *)data, size, JSON_ALLOW_NUL | JSON_DECODE_ANY, NULL);
    for (ls_task_kind kind = 0; body && kind <= LS_TASK_DETOKENIZE; kind++) {
        ls_task *task = LS_NEW(ls_task, 1);
        task->kind = kind;
        ls_pack_json(&task->body, body);
        ls_task_run(task, &served, true);
        check_body(&task->answer);
        if (task->request && task->request->choice_count <= 8)
            generate(task->request, size);
        ls_task_free(task);
    }
    json_decref(body);
    return 0;
}
