#include "tests/unit/checkpoint/small_config.h"

#include <stdlib.h>

#include "common/memory.h"
#include "tests/unit/expect.h"

char *with_double_quotes(const char *text)
{
    char *copy = ls_string_copy(text);
    for (char *at = copy; (at = strchr(at, '\''));)
        *at = '"';
    return copy;
}

ls_status small_config_parse(const char *changes, const char *generation, ls_config *out,
                             ls_error *err)
{
    char *base = with_double_quotes(
        "{'model_type': 'llama', 'num_hidden_layers': 4, 'hidden_size': 512, 'vocab_size': 300,"
        " 'intermediate_size': 96, 'num_attention_heads': 4, 'max_position_embeddings': 4096}");
    char *overrides = with_double_quotes(changes);
    char *suggestions = generation ? with_double_quotes(generation) : NULL;
    ls_status status = ls_config_parse(base, suggestions, overrides, out, err);
    free(base);
    free(overrides);
    free(suggestions);
    return status;
}

ls_config small_config(const char *changes)
{
    ls_config config;
    ls_error err;
    LS_EXPECT_OK(small_config_parse(changes, NULL, &config, &err));
    return config;
}
