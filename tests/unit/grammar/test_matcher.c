#include "common/random.h"
#include "coordinator/grammar/compiled.h"
#include "tests/unit/expect.h"
#include "tests/unit/grammar/vocabulary.h"

static ls_tokenizer *tokenizer;
static ls_grammars *grammars;
static const int32_t end = TOKEN_END;

static ls_grammar *compile(ls_grammar_kind kind, const char *text)
{
    ls_error err;
    ls_grammar *grammar;
    ls_grammar_spec spec = {.kind = kind, .text = text, .size = strlen(text)};
    LS_EXPECT_OK(ls_grammar_compile(grammars, &spec, &grammar, &err));
    return grammar;
}

static ls_matcher *start(ls_grammar_kind kind, const char *text, const int32_t *end_id)
{
    ls_grammar *grammar = compile(kind, text);
    ls_matcher *matcher = ls_matcher_create(grammar, end_id, 1);
    ls_grammar_release(&grammar);
    return matcher;
}

/* The tokens are in order, up to a -1. */
static void expect_mask(ls_matcher *matcher, const int32_t *tokens)
{
    ls_error err;
    uint32_t mask[MASK_WORDS + 2];
    memset(mask, 0xFF, sizeof(mask));
    LS_EXPECT_OK(ls_matcher_fill(matcher, mask, LS_COUNT(mask), &err));
    for (int32_t token = 0; token < (int32_t)LS_COUNT(mask) * 32; token++) {
        assert_int_equal(mask_has(mask, token), token == *tokens);
        tokens += token == *tokens;
    }
}
#define EXPECT_MASK(matcher, ...) expect_mask(matcher, (const int32_t[]){__VA_ARGS__, -1})

static void test_the_end_comes_when_the_text_is_whole(void **state)
{
    (void)state;
    ls_matcher *matcher = start(LS_GRAMMAR_REGEX, "abc?", &end);
    EXPECT_MASK(matcher, 'a', TOKEN_AB);
    assert_false(ls_matcher_accept(matcher, TOKEN_END) || ls_matcher_accept(matcher, 'b') ||
                 ls_matcher_accept(matcher, -1) || ls_matcher_accept(matcher, TOKEN_COUNT));
    assert_true(ls_matcher_accept(matcher, TOKEN_AB) && ls_matcher_is_complete(matcher));
    EXPECT_MASK(matcher, 'c', TOKEN_END);
    assert_true(ls_matcher_accept(matcher, TOKEN_END) && !ls_matcher_accept(matcher, 'c'));
    EXPECT_MASK(matcher, TOKEN_END);
    ls_matcher_undo(matcher, 2);
    assert_false(ls_matcher_is_complete(matcher));
    EXPECT_MASK(matcher, 'a', TOKEN_AB);
    ls_matcher_destroy(&matcher);
}

static void test_only_a_literal_writes_a_special_token(void **state)
{
    (void)state;
    ls_matcher *literal = start(LS_GRAMMAR_LITERAL, "<mark>", &end);
    ls_matcher *text = start(LS_GRAMMAR_TEXT, "<mark>", &end);
    ls_matcher *anything = start(LS_GRAMMAR_REGEX, ".*", &end);
    EXPECT_MASK(literal, TOKEN_MARK);
    EXPECT_MASK(text, '<');
    assert_false(ls_matcher_accept(anything, TOKEN_MARK));
    ls_matcher_destroy(&literal);
    ls_matcher_destroy(&text);
    ls_matcher_destroy(&anything);
}

static void test_a_needed_stop_token_is_reported(void **state)
{
    (void)state;
    ls_error err;
    uint32_t mask[MASK_WORDS];
    ls_matcher *matcher = start(LS_GRAMMAR_TEXT, "x", &(int32_t){'x'});
    LS_EXPECT_FAILURE(ls_matcher_fill(matcher, mask, MASK_WORDS, &err), LS_ERR_INPUT,
                      "out of the stop tokens");
    ls_matcher_destroy(&matcher);
}

static void test_equal_specs_share_a_grammar_that_outlives_the_cache(void **state)
{
    (void)state;
    ls_grammar *first = compile(LS_GRAMMAR_REGEX, "a|b"), *again = compile(LS_GRAMMAR_REGEX, "a|b");
    ls_grammar *other = compile(LS_GRAMMAR_TEXT, "a|b");
    assert_true(first == again && first != other);
    ls_grammar_release(&again);
    ls_grammar_release(&other);
    for (int i = 0; i < 300; i++) {
        other = compile(LS_GRAMMAR_TEXT, (char[]){'a' + i / 26, 'a' + i % 26, 0});
        ls_grammar_release(&other);
    }
    assert_int_equal(first->references, 1);
    ls_matcher *matcher = ls_matcher_create(first, &end, 1);
    EXPECT_MASK(matcher, 'a', 'b');
    ls_matcher_destroy(&matcher);
    ls_grammar_release(&first);
}

typedef struct walker {
    ls_grammar *grammar;
    uint64_t seed;
    int mistakes;
} walker;

/* The text may end exactly when its 25th letter from the end is an a. */
static void *walk(void *context)
{
    walker *self = context;
    ls_matcher *matcher = ls_matcher_create(self->grammar, &end, 1);
    uint32_t mask[MASK_WORDS];
    for (int i = 0; i < 4000; i++) {
        ls_error err;
        bool may_end = i >= 24 && ls_random(self->seed, i - 24) & 1;
        self->mistakes += !ls_matcher_accept(matcher, ls_random(self->seed, i) & 1 ? 'a' : 'b') ||
                          ls_matcher_fill(matcher, mask, MASK_WORDS, &err) != LS_OK ||
                          mask_has(mask, TOKEN_END) != may_end;
    }
    ls_matcher_destroy(&matcher);
    return NULL;
}

static void test_threads_share_a_grammar_while_it_forgets(void **state)
{
    (void)state;
    ls_grammar *grammar = compile(LS_GRAMMAR_REGEX, "[ab]*a(([ab]{4}){3}){2}");
    walker walkers[4];
    pthread_t threads[LS_COUNT(walkers)];
    for (size_t i = 0; i < LS_COUNT(walkers); i++) {
        walkers[i] = (walker){grammar, ls_random(7, i), 0};
        assert_int_equal(pthread_create(&threads[i], NULL, walk, &walkers[i]), 0);
    }
    for (size_t i = 0; i < LS_COUNT(walkers); i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(walkers[i].mistakes, 0);
    }
    assert_true(grammar->epoch > 0);
    assert_true(grammar->bytes <= grammar->compiled_bytes + GRAMMAR_LEARNED_BYTES);
    ls_grammar_release(&grammar);
}

static void test_a_text_too_hard_to_follow_fails(void **state)
{
    (void)state;
    ls_error err;
    uint32_t mask[MASK_WORDS];
    ls_matcher *matcher = start(LS_GRAMMAR_REGEX, "|x(?=.*a.{40}$)(?!.*a.{40}$).*", &end);
    LS_EXPECT_FAILURE(ls_matcher_fill(matcher, mask, MASK_WORDS, &err), LS_ERR_INPUT, "the limit");
    assert_true(mask_has(mask, TOKEN_END) && !mask_has(mask, 'x'));
    ls_matcher_destroy(&matcher);
}

static void test_a_text_that_outgrows_the_memory_fails(void **state)
{
    (void)state;
    ls_error err;
    uint32_t mask[MASK_WORDS];
    ls_matcher *matcher = start(LS_GRAMMAR_REGEX, "[ab]*a[ab]{3000}", &end);
    for (int i = 0; i < 9000; i++)
        assert_true(ls_matcher_accept(matcher, ls_random(1, i) & 1 ? 'a' : 'b'));
    LS_EXPECT_FAILURE(ls_matcher_fill(matcher, mask, MASK_WORDS, &err), LS_ERR_INPUT, "a limit");
    ls_matcher_destroy(&matcher);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_end_comes_when_the_text_is_whole),
        cmocka_unit_test(test_only_a_literal_writes_a_special_token),
        cmocka_unit_test(test_a_needed_stop_token_is_reported),
        cmocka_unit_test(test_equal_specs_share_a_grammar_that_outlives_the_cache),
        cmocka_unit_test(test_threads_share_a_grammar_while_it_forgets),
        cmocka_unit_test(test_a_text_too_hard_to_follow_fails),
        cmocka_unit_test(test_a_text_that_outgrows_the_memory_fails),
    };
    tokenizer = small_tokenizer();
    grammars = ls_grammars_create(tokenizer);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    ls_grammars_destroy(&grammars);
    ls_tokenizer_destroy(&tokenizer);
    return failures;
}
