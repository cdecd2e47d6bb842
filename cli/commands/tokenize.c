/* lockstep tokenize: standard input to ids, or to a chat prompt. It needs no MPI and no weights. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/hub/hub.h"
#include "cli/commands/commands.h"
#include "coordinator/text/chat_template.h"

enum {
    INPUT_BYTES_MAX = 256 << 20
};

typedef struct session {
    char *folder; /* NULL, with the tokenizer, for a template rendered by itself. */
    ls_tokenizer *tokenizer;
    ls_chat_template *template;
    json_t *body;
    ls_buffer input, prompt;
    ls_tokens tokens;
} session;

static ls_status check_options(const ls_options *options, ls_error *err)
{
    if (!options->chat && (options->text || options->chat_template))
        return ls_fail(err, LS_ERR_OPTION, "--%s is for a chat request; add --chat",
                       options->text ? "text" : "chat-template");
    if (!options->model && !options->tokenizer && !(options->text && options->chat_template))
        return ls_fail(err, LS_ERR_OPTION, "tokenize needs a tokenizer; add --model FOLDER|ID");
    return LS_OK;
}

static ls_status load(session *self, const ls_options *options, ls_error *err)
{
    ls_hub_request request = {.model = options->tokenizer ? options->tokenizer : options->model,
                              .revision = options->tokenizer_revision,
                              .download_dir = options->download_dir,
                              .parts = LS_HUB_TOKENIZER};
    if (!options->tokenizer && !request.revision)
        request.revision = options->revision;
    if (request.model) {
        LS_TRY(ls_hub_resolve(&request, &self->folder, err));
        LS_TRY(ls_tokenizer_load(self->folder, &self->tokenizer, err));
    }
    if (!options->chat)
        return LS_OK;
    return ls_chat_template_load(self->folder, self->tokenizer, options->chat_template,
                                 &self->template, err);
}

static ls_status read_input(ls_buffer *input, ls_error *err)
{
    char piece[1 << 16];
    for (size_t size; (size = fread(piece, 1, sizeof piece, stdin)) > 0;) {
        if (input->size + size > INPUT_BYTES_MAX)
            return ls_fail(err, LS_ERR_INPUT, "the input is over %d MiB; tokenize it in parts",
                           INPUT_BYTES_MAX >> 20);
        ls_buffer_append(input, piece, size);
    }
    if (ferror(stdin))
        return ls_fail(err, LS_ERR_IO, "cannot read standard input: %s; pipe the text in",
                       strerror(errno));
    return LS_OK;
}

static ls_status render(session *self, ls_error *err)
{
    static const char cure[] = "send a body such as {\"messages\": [{\"role\": \"user\", "
                               "\"content\": \"Hello\"}]}";
    const char *text = ls_buffer_text(&self->input);
    size_t mark = strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    json_error_t fault;
    self->body =
        json_loadb(text + mark, self->input.size - mark, JSON_DECODE_ANY | JSON_ALLOW_NUL, &fault);
    if (!self->body)
        return ls_fail(err, LS_ERR_INPUT, "the input is not JSON, at line %d, column %d: %s; %s",
                       fault.line, fault.column, fault.text, cure);
    if (!json_is_object(self->body))
        return ls_fail(err, LS_ERR_INPUT, "the input is not a JSON object; %s", cure);
    if (json_is_string(json_object_get(self->body, "chat_template")))
        return ls_fail(err, LS_ERR_INPUT,
                       "a body cannot bring a chat_template; use --chat-template");
    return ls_chat_template_render(self->template, self->body, &self->prompt, NULL, err);
}

static ls_status tokenize(session *self, const ls_options *options, ls_error *err)
{
    LS_TRY(check_options(options, err));
    LS_TRY(load(self, options, err));
    LS_TRY(read_input(&self->input, err));
    if (options->chat)
        LS_TRY(render(self, err));
    const ls_buffer *text = options->chat ? &self->prompt : &self->input;
    if (options->text) {
        fwrite(ls_buffer_text(text), 1, text->size, stdout);
    } else {
        LS_TRY(ls_tokenizer_encode(self->tokenizer, ls_buffer_text(text), text->size,
                                   !options->chat, SIZE_MAX, &self->tokens, err));
        putchar('[');
        for (size_t i = 0; i < self->tokens.count; i++)
            printf("%s%d", i > 0 ? ", " : "", self->tokens.ids[i]);
        puts("]");
    }
    if (fflush(stdout) != 0 || ferror(stdout))
        return ls_fail(err, LS_ERR_OUTPUT, "cannot write to standard output: %s", strerror(errno));
    return LS_OK;
}

ls_status ls_command_tokenize(const ls_options *options, ls_error *err)
{
    session self = {0};
    ls_status status = tokenize(&self, options, err);
    free(self.tokens.ids);
    ls_buffer_free(&self.prompt);
    ls_buffer_free(&self.input);
    json_decref(self.body);
    ls_chat_template_destroy(&self.template);
    ls_tokenizer_destroy(&self.tokenizer);
    free(self.folder);
    return status;
}
