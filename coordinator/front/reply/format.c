#include "coordinator/front/reply/format.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "transport/zmq/pack.h"

#define LOGPROB_LEAST (-9999.0) /* OpenAI's word for impossible: JSON has no infinity. */

static void pack_logprob(ls_buffer *out, float logprob)
{
    ls_pack_real(out, fmax(logprob, LOGPROB_LEAST));
}

static const char *bytes_of(const ls_choice *choice, int32_t token, size_t *size)
{
    *size = 0;
    return choice->served->tokenizer ? ls_tokenizer_bytes(choice->served->tokenizer, token, size)
                                     : "";
}

/* A token's text; "bytes:\xe2" for part of a character; "token_id:7" if it has none. */
static void pack_token(const ls_choice *choice, int32_t token, bool by_id, ls_buffer *out)
{
    size_t size;
    const char *bytes = bytes_of(choice, token, &size);
    by_id |= size == 0 || choice->request->fields.return_tokens_as_token_ids;
    if (!by_id && ls_utf8_prefix(bytes, size) == size) {
        ls_pack_string(out, bytes, size);
        return;
    }
    ls_buffer name = {0};
    if (by_id) {
        ls_buffer_append_format(&name, "token_id:%d", token);
    } else {
        ls_buffer_append_text(&name, "bytes:");
        for (size_t i = 0; i < size; i++)
            ls_buffer_append_format(&name, "\\x%02x", (unsigned char)bytes[i]);
    }
    ls_pack_string(out, name.data, name.size);
    ls_buffer_free(&name);
}

static bool read_alike(const ls_choice *choice, int32_t token, int32_t other)
{
    size_t size, other_size;
    const char *bytes = bytes_of(choice, token, &size);
    const char *other_bytes = bytes_of(choice, other, &other_size);
    return size == other_size && memcmp(bytes, other_bytes, size) == 0;
}

/* The alternatives and the token itself, by their text. Where two read alike, as a letter and its
 * byte token do, the token itself or else the likelier keeps the text, and the other its id. */
static void pack_top_map(const ls_choice *choice, const ls_scored_token *score,
                         const ls_alternative *alternatives, ls_buffer *out)
{
    bool listed = false;
    for (int i = 0; i < score->alternative_count; i++)
        listed |= alternatives[i].token == score->token;
    ls_pack_map(out, score->alternative_count + !listed);
    for (int i = 0; i < score->alternative_count; i++) {
        int32_t token = alternatives[i].token;
        bool taken = read_alike(choice, token, score->token);
        for (int before = 0; before < i && !taken; before++)
            taken = read_alike(choice, token, alternatives[before].token);
        pack_token(choice, token, taken && token != score->token, out);
        pack_logprob(out, alternatives[i].logprob);
    }
    if (!listed) {
        pack_token(choice, score->token, false, out);
        pack_logprob(out, score->logprob);
    }
}

static void pack_completion_logprobs(const ls_choice *choice, ls_buffer *out)
{
    const ls_scored_token *scores = (const ls_scored_token *)choice->scores.data;
    size_t count = choice->scores.size / sizeof *scores;
    ls_pack_map(out, 4);
    ls_pack_text(out, "tokens");
    ls_pack_array(out, count);
    for (size_t i = 0; i < count; i++)
        pack_token(choice, scores[i].token, false, out);

    ls_pack_text(out, "text_offset");
    ls_pack_array(out, count);
    for (size_t i = 0; i < count; i++)
        ls_pack_integer(out, scores[i].offset);

    ls_pack_text(out, "token_logprobs");
    ls_pack_array(out, count);
    for (size_t i = 0; i < count; i++) {
        if (isnan(scores[i].logprob))
            ls_pack_nil(out);
        else
            pack_logprob(out, scores[i].logprob);
    }

    ls_pack_text(out, "top_logprobs");
    ls_pack_array(out, count);
    const ls_alternative *alternatives = (const void *)ls_buffer_text(&choice->alternatives);
    for (size_t i = 0; i < count; alternatives += scores[i++].alternative_count) {
        if (isnan(scores[i].logprob))
            ls_pack_nil(out);
        else
            pack_top_map(choice, &scores[i], alternatives, out);
    }
}

/* Three members of a map. */
static void pack_chat_token(const ls_choice *choice, int32_t token, float logprob, ls_buffer *out)
{
    size_t size;
    const char *bytes = bytes_of(choice, token, &size);
    ls_pack_text(out, "token");
    pack_token(choice, token, false, out);
    ls_pack_text(out, "logprob");
    pack_logprob(out, logprob);
    ls_pack_text(out, "bytes");
    ls_pack_array(out, size);
    for (size_t i = 0; i < size; i++)
        ls_pack_integer(out, (unsigned char)bytes[i]);
}

static void pack_chat_logprobs(const ls_choice *choice, ls_buffer *out)
{
    const ls_scored_token *scores = (const ls_scored_token *)choice->scores.data;
    const ls_alternative *alternative = (const ls_alternative *)choice->alternatives.data;
    size_t count = choice->scores.size / sizeof *scores;
    ls_pack_map(out, 2);
    ls_pack_text_field(out, "refusal", NULL);
    ls_pack_text(out, "content");
    ls_pack_array(out, count);
    for (size_t i = 0; i < count; i++) {
        ls_pack_map(out, 4);
        pack_chat_token(choice, scores[i].token, scores[i].logprob, out);
        ls_pack_text(out, "top_logprobs");
        ls_pack_array(out, scores[i].alternative_count);
        for (int k = 0; k < scores[i].alternative_count; k++, alternative++) {
            ls_pack_map(out, 3);
            pack_chat_token(choice, alternative->token, alternative->logprob, out);
        }
    }
}

static void pack_ranked(const ls_choice *choice, int32_t token, float logprob, int rank,
                        ls_buffer *out)
{
    char id[16];
    snprintf(id, sizeof id, "%d", token);
    ls_pack_text(out, id);
    ls_pack_map(out, 3);
    ls_pack_text(out, "logprob");
    pack_logprob(out, logprob);
    ls_pack_integer_field(out, "rank", rank);
    ls_pack_text(out, "decoded_token");
    pack_token(choice, token, false, out);
}

void ls_choice_pack_prompt_logprobs(const ls_choice *choice, ls_buffer *out)
{
    const ls_scored_token *scores = (const ls_scored_token *)choice->prompt_scores.data;
    const ls_alternative *alternatives = (const void *)ls_buffer_text(&choice->prompt_alternatives);
    size_t count = choice->prompt_scores.size / sizeof *scores;
    ls_pack_array(out, 1 + count);
    ls_pack_nil(out);
    for (size_t i = 0; i < count; alternatives += scores[i++].alternative_count) {
        int rank = 0;
        for (int k = 0; k < scores[i].alternative_count; k++)
            rank = alternatives[k].token == scores[i].token ? k + 1 : rank;
        ls_pack_map(out, scores[i].alternative_count + (rank == 0));
        /* First, as in vLLM. */
        pack_ranked(choice, scores[i].token, scores[i].logprob, rank ? rank : scores[i].rank, out);
        for (int k = 0; k < scores[i].alternative_count; k++) {
            if (k + 1 != rank)
                pack_ranked(choice, alternatives[k].token, alternatives[k].logprob, k + 1, out);
        }
    }
}

static void pack_call(const ls_call_news *call, bool stream, ls_buffer *out)
{
    ls_pack_map(out, 1 + stream + (call->name ? 2 : 0));
    if (stream)
        ls_pack_integer_field(out, "index", call->index);
    if (call->name) {
        ls_pack_text_field(out, "id", call->id);
        ls_pack_text_field(out, "type", "function");
    }
    ls_pack_text(out, "function");
    ls_pack_map(out, call->name ? 2 : 1);
    if (call->name)
        ls_pack_text_field(out, "name", call->name);
    ls_pack_text(out, "arguments");
    ls_pack_string(out, call->arguments.data, call->arguments.size);
}

/* An answer that is only reasoning or calls has no content: nil, or none in any of its deltas. */
static void pack_message(const ls_choice *choice, ls_buffer *out)
{
    size_t call_count = 0;
    const ls_call_news *calls = choice->calls ? ls_calls_news(choice->calls, &call_count) : NULL;
    bool stream = choice->request->fields.stream, reasons = choice->reasoning.size > 0;
    bool has_content = choice->text.size > 0 || (!choice->calls && !choice->splitter) ||
                       (choice->finish && !choice->has_said && !ls_choice_has_news(choice));
    ls_pack_map(out,
                !choice->continued + (stream ? has_content : 2) + 2 * reasons + (call_count > 0));
    if (!choice->continued)
        ls_pack_text_field(out, "role", "assistant");
    if (has_content) {
        ls_pack_text(out, "content");
        ls_pack_string(out, choice->text.data, choice->text.size);
    } else if (!stream) {
        ls_pack_text_field(out, "content", NULL);
    }
    if (!stream)
        ls_pack_text_field(out, "refusal", NULL);
    for (int i = 0; reasons && i < 2; i++) { /* Clients know it by one name or the other. */
        ls_pack_text(out, i == 0 ? "reasoning" : "reasoning_content");
        ls_pack_string(out, choice->reasoning.data, choice->reasoning.size);
    }
    if (call_count > 0) {
        ls_pack_text(out, "tool_calls");
        ls_pack_array(out, call_count);
    }
    for (size_t i = 0; i < call_count; i++)
        pack_call(&calls[i], stream, out);
}

static const char *finish_reason(const ls_choice *choice)
{
    if (choice->finish != LS_FINISH_STOP)
        return choice->finish ? "length" : NULL;
    /* As in vLLM, a call that the client named ends in "stop". */
    bool called = choice->calls && ls_calls_are_whole(choice->calls);
    return called && choice->request->tools.choice != LS_TOOLS_NAMED ? "tool_calls" : "stop";
}

static bool has_prompt_logprobs(const ls_choice *choice)
{
    const ls_request *request = choice->request;
    return request->fields.prompt_logprobs != LS_UNSET && !request->chat && !choice->continued;
}

int ls_choice_member_count(const ls_choice *choice)
{
    bool ids = choice->request->fields.return_token_ids;
    return 4 + ids + (ids && !choice->continued) + has_prompt_logprobs(choice);
}

void ls_choice_pack_members(const ls_choice *choice, ls_buffer *out)
{
    const ls_body_fields *fields = &choice->request->fields;
    if (choice->request->chat) {
        ls_pack_text(out, fields->stream ? "delta" : "message");
        pack_message(choice, out);
    } else {
        ls_pack_text(out, "text");
        ls_pack_string(out, choice->text.data, choice->text.size);
    }

    ls_pack_text(out, "logprobs");
    if (!fields->logprobs)
        ls_pack_nil(out);
    else if (choice->request->chat)
        pack_chat_logprobs(choice, out);
    else
        pack_completion_logprobs(choice, out);

    ls_pack_text_field(out, "finish_reason", finish_reason(choice));
    if (!choice->stop_string && choice->stop_token >= 0)
        ls_pack_integer_field(out, "stop_reason", choice->stop_token);
    else
        ls_pack_text_field(out, "stop_reason", choice->stop_string);

    if (fields->return_token_ids) {
        ls_pack_text(out, "token_ids");
        ls_pack_integers(out, (const int32_t *)choice->tokens.data,
                         choice->tokens.size / sizeof(int32_t));
    }
    if (has_prompt_logprobs(choice)) {
        ls_pack_text(out, "prompt_logprobs");
        ls_choice_pack_prompt_logprobs(choice, out);
    }
    if (fields->return_token_ids && !choice->continued) {
        ls_pack_text(out, "prompt_token_ids");
        ls_pack_integers(out, choice->prompt->tokens.ids, choice->prompt->tokens.count);
    }
}
