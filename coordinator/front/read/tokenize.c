#include "coordinator/front/read/tokenize.h"

#include <stdlib.h>

#include "coordinator/front/read/request.h"
#include "transport/zmq/pack.h"

static void pack_tokenized(const ls_served *served, const ls_tokens *tokens, bool with_pieces,
                           ls_buffer *out)
{
    ls_pack_map(out, 4);
    ls_pack_integer_field(out, "count", (int64_t)tokens->count);
    ls_pack_integer_field(out, "max_model_len", served->context_tokens);
    ls_pack_text(out, "tokens");
    ls_pack_integers(out, tokens->ids, tokens->count);
    ls_pack_text(out, "token_strs");
    if (!with_pieces) {
        ls_pack_nil(out);
        return;
    }
    ls_pack_array(out, tokens->count);
    for (size_t i = 0; i < tokens->count; i++) {
        size_t size;
        const char *piece = ls_tokenizer_piece(served->tokenizer, tokens->ids[i], &size);
        ls_pack_string(out, piece, size);
    }
}

ls_status ls_answer_tokenize(const ls_served *served, const json_t *body, ls_buffer *out,
                             ls_refusal *refusal)
{
    bool chat = json_object_get(body, "messages");
    ls_body_fields fields;
    LS_TRY(ls_request_fields(served, chat ? LS_FORM_TOKENIZE_CHAT : LS_FORM_TOKENIZE, body, &fields,
                             refusal));
    ls_prompt prompt = {0};
    ls_status status =
        chat ? ls_prompt_from_chat(served, body, &fields, LS_TOKENIZED_MAX, &prompt, refusal)
             : ls_prompt_from_value(served, fields.given.prompt, "prompt", &fields,
                                    LS_TOKENIZED_MAX, &prompt, refusal);
    if (status == LS_OK)
        pack_tokenized(served, &prompt.tokens, fields.return_token_strs, out);
    ls_prompt_free(&prompt);
    return status;
}

static ls_status pack_detokenized(const ls_served *served, const ls_tokens *tokens,
                                  bool skip_special, ls_buffer *out, ls_refusal *refusal)
{
    size_t total = 0;
    for (size_t i = 0, size; i < tokens->count; i++) {
        ls_tokenizer_bytes(served->tokenizer, tokens->ids[i], &size);
        total += size;
    }
    if (total > LS_MESSAGE_BYTES_MAX)
        return ls_refuse(refusal, LS_ERROR_INVALID, "reply_too_large", "tokens",
                         "the text would be past %d bytes; split the tokens", LS_MESSAGE_BYTES_MAX);
    ls_buffer text = {0};
    ls_tokenizer_decode(served->tokenizer, tokens->ids, tokens->count, skip_special, &text);
    ls_pack_map(out, 1);
    ls_pack_text(out, "prompt");
    ls_pack_string(out, text.data, text.size);
    ls_buffer_free(&text);
    return LS_OK;
}

ls_status ls_answer_detokenize(const ls_served *served, const json_t *body, ls_buffer *out,
                               ls_refusal *refusal)
{
    ls_body_fields fields;
    LS_TRY(ls_request_fields(served, LS_FORM_DETOKENIZE, body, &fields, refusal));
    LS_TRY(ls_require_tokenizer(served, "tokens", refusal));
    ls_tokens tokens = {0};
    ls_status status =
        ls_read_token_ids(fields.given.tokens, "tokens", served->vocabulary, &tokens, refusal);
    if (status == LS_OK)
        status = pack_detokenized(served, &tokens, fields.skip_special_tokens, out, refusal);
    free(tokens.ids);
    return status;
}
