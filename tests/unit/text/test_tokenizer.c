/* The C interface. The ids themselves are compared with the reference in tests/integration. */
#include <pthread.h>
#include <stdlib.h>

#include "common/memory.h"
#include "coordinator/text/detokenizer.h"
#include "coordinator/text/load/load.h"
#include "tests/unit/expect.h"

enum {
    BOS,
    MARK,
    LETTER,
    MARKED_LETTER,
    NEWLINE,
    LEAD,
    TRAIL,
    GAP,
    LAST
};

#define SOURCE                                                                                       \
    "{\"added_tokens\": [{\"content\": \"<s>\", \"special\": true}],"                                \
    " \"pre_tokenizer\": {\"type\": \"Metaspace\", \"replacement\": \"▁\"},"                       \
    " \"decoder\": {\"type\": \"Sequence\", \"decoders\": ["                                         \
    "   {\"type\": \"Metaspace\", \"replacement\": \"▁\"}, {\"type\": \"ByteFallback\"}]},"        \
    " \"model\": {\"type\": \"BPE\", \"byte_fallback\": true, \"merges\": [\"▁ a\"], \"vocab\": {" \
    "   \"<s>\": 0, \"▁\": 1, \"a\": 2, \"▁a\": 3, \"<0x0A>\": 4, \"<0xC3>\": 5, \"<0xA9>\": 6," \
    "   \"z\": 8}}}"

static int set_up(void **state)
{
    ls_error err;
    ls_tokenizer *tokenizer = *state = LS_NEW(ls_tokenizer, 1);
    LS_EXPECT_OK(ls_tokenizer_read_json(tokenizer, LS_SLICE(SOURCE), &err));
    LS_EXPECT_OK(ls_tokenizer_finish(tokenizer, &err));
    return 0;
}

static int tear_down(void **state)
{
    ls_tokenizer *tokenizer = *state;
    ls_tokenizer_destroy(&tokenizer);
    return 0;
}

static void test_tokens_by_id(void **state)
{
    const ls_tokenizer *tokenizer = *state;
    assert_int_equal(ls_tokenizer_count(tokenizer), LAST + 1);
    assert_string_equal(ls_tokenizer_piece(tokenizer, MARKED_LETTER, NULL), "▁a");
    assert_string_equal(ls_tokenizer_bytes(tokenizer, MARKED_LETTER, NULL), " a");
    assert_string_equal(ls_tokenizer_piece(tokenizer, LEAD, NULL), "<0xC3>");
    assert_string_equal(ls_tokenizer_bytes(tokenizer, LEAD, NULL), "\xC3");
    assert_true(ls_tokenizer_is_special(tokenizer, BOS));
    assert_int_equal(ls_tokenizer_find(tokenizer, "z", 1), LAST);
    assert_int_equal(ls_tokenizer_find(tokenizer, "zz", 2), -1);

    const int32_t absent[] = {-1, GAP, LAST + 1, INT32_MAX};
    for (size_t i = 0; i < LS_COUNT(absent); i++) {
        assert_string_equal(ls_tokenizer_piece(tokenizer, absent[i], NULL), "");
        assert_string_equal(ls_tokenizer_bytes(tokenizer, absent[i], NULL), "");
        assert_false(ls_tokenizer_is_special(tokenizer, absent[i]));
    }
}

static void test_a_failure_leaves_the_ids_alone(void **state)
{
    ls_error err;
    ls_tokens tokens = {0};
    LS_EXPECT_OK(ls_tokenizer_encode(*state, "a a", 3, false, 2, &tokens, &err));
    LS_EXPECT_FAILURE(ls_tokenizer_encode(*state, "a a a", 5, false, 2, &tokens, &err),
                      LS_ERR_INPUT, "limit of 2 tokens");
    const char *broken[] = {"a\xC3", "a\x80", "a\xC0\x80", "a\xED\xA0\x80", "a\xF4\x90\x80\x80"};
    for (size_t i = 0; i < LS_COUNT(broken); i++)
        LS_EXPECT_FAILURE(
            ls_tokenizer_encode(*state, broken[i], strlen(broken[i]), false, 9, &tokens, &err),
            LS_ERR_INPUT, "not UTF-8 at byte 1");
    LS_EXPECT_OK(ls_tokenizer_encode(*state, NULL, 0, false, 0, &tokens, &err));
    LS_EXPECT_OK(ls_tokenizer_encode(*state, "<s>", 3, false, 1, &tokens, &err));
    assert_int_equal(tokens.count, 3);
    assert_memory_equal(tokens.ids, ((int32_t[]){MARKED_LETTER, MARKED_LETTER, BOS}), 12);
    free(tokens.ids);
}

static void test_a_run_of_bytes_is_pending_while_whole(void **state)
{
    static const struct {
        int32_t id;
        const char *pending, *shown;
    } steps[] = {{LETTER, "", "a"},   {NEWLINE, "\n", "a"},  {LEAD, "", "a"},
                 {TRAIL, "\né", "a"}, {LETTER, "", "a\néa"}, {TRAIL, "", "a\néa\uFFFD"}};
    ls_detokenizer *stream = ls_detokenizer_create(*state, NULL, 0, true);
    ls_buffer out = {0};
    for (size_t i = 0; i < LS_COUNT(steps); i++) {
        ls_detokenizer_push(stream, steps[i].id, &out);
        size_t size;
        const char *pending = ls_detokenizer_pending(stream, &size);
        assert_int_equal(size, strlen(steps[i].pending));
        assert_memory_equal(pending, steps[i].pending, size);
        assert_string_equal(ls_buffer_text(&out), steps[i].shown);
    }
    ls_buffer_free(&out);
    ls_detokenizer_destroy(&stream);
}

/* Returns the tokenizer if every round trip held. */
static void *make_round_trips(void *tokenizer)
{
    static const char text[] = "a  za\né a";
    bool same = true;
    for (int i = 0; same && i < 2000; i++) {
        ls_error err;
        ls_tokens tokens = {0};
        ls_buffer out = {0};
        ls_tokenizer_encode(tokenizer, text, strlen(text), false, SIZE_MAX, &tokens, &err);
        ls_tokenizer_decode(tokenizer, tokens.ids, tokens.count, true, &out);
        same = strcmp(ls_buffer_text(&out), text) == 0;
        ls_buffer_free(&out);
        free(tokens.ids);
    }
    return same ? tokenizer : NULL;
}

static void test_threads_share_a_tokenizer(void **state)
{
    pthread_t threads[4];
    for (size_t i = 0; i < LS_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, make_round_trips, *state), 0);
    for (size_t i = 0; i < LS_COUNT(threads); i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_tokens_by_id),
        cmocka_unit_test(test_a_failure_leaves_the_ids_alone),
        cmocka_unit_test(test_a_run_of_bytes_is_pending_while_whole),
        cmocka_unit_test(test_threads_share_a_tokenizer),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
