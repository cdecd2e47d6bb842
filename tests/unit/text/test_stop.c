#include "common/random.h"
#include "coordinator/text/stop.h"
#include "tests/unit/expect.h"

static int push(ls_stop *stop, const char *text, ls_buffer *out)
{
    return ls_stop_push(stop, text, strlen(text), true, out);
}

static void test_stop_across_tokens(void **state)
{
    (void)state;
    for (int include = 0; include < 2; include++) {
        ls_stop *stop = ls_stop_create((const char *[]){"never", "<END>"}, 2, include);
        ls_buffer out = {0};
        assert_int_equal(push(stop, "x<", &out), -1);
        assert_int_equal(push(stop, "EN", &out), -1);
        assert_int_equal(push(stop, "D>y", &out), 1);
        ls_stop_flush(stop, &out);
        assert_string_equal(out.data, include ? "x<END>" : "x");
        ls_buffer_free(&out);
        ls_stop_destroy(&stop);
    }
}

static void test_flush_gives_back_a_prefix(void **state)
{
    (void)state;
    ls_stop *stop = ls_stop_create((const char *[]){"<END>"}, 1, false);
    ls_buffer out = {0};
    push(stop, "x<", &out);
    push(stop, "EN", &out);
    assert_string_equal(out.data, "x");
    ls_stop_flush(stop, &out);
    assert_string_equal(out.data, "x<EN");
    ls_buffer_free(&out);
    ls_stop_destroy(&stop);
}

static void test_without_strings_nothing_is_held(void **state)
{
    (void)state;
    ls_stop *stop = ls_stop_create(NULL, 0, false);
    ls_buffer out = {0};
    assert_int_equal(ls_stop_push(stop, NULL, 0, true, &out), -1);
    assert_int_equal(ls_stop_push(stop, "a\0b", 3, true, &out), -1);
    assert_int_equal(out.size, 3);
    assert_memory_equal(out.data, "a\0b", 3);
    ls_buffer_free(&out);
    ls_stop_destroy(&stop);
}

enum {
    STRINGS = 3,
    TEXT_SIZE = 40
};

/* The longest string that ends text[0, end), or -1. */
static int ending_at(const char *const *strings, const char *text, size_t end)
{
    int found = -1;
    for (int i = 0; i < STRINGS; i++) {
        size_t size = strlen(strings[i]);
        if (size <= end && memcmp(text + end - size, strings[i], size) == 0 &&
            (found < 0 || size > strlen(strings[found])))
            found = i;
    }
    return found;
}

/* The longest proper start of a string that ends text[0, end). */
static size_t possible_start(const char *const *strings, const char *text, size_t end)
{
    size_t longest = 0;
    for (int i = 0; i < STRINGS; i++)
        for (size_t size = 1; size < strlen(strings[i]) && size <= end; size++)
            if (memcmp(text + end - size, strings[i], size) == 0)
                longest = LS_MAX(longest, size);
    return longest;
}

/* Two letters, so that the strings overlap themselves and each other. */
static void fill(char *text, size_t size, uint64_t bits)
{
    for (size_t i = 0; i < size; i++)
        text[i] = 'a' + (bits >> i & 1);
    text[size] = '\0';
}

static void check_stream(uint64_t seed)
{
    uint64_t draws = 0;
    char storage[STRINGS][8], text[TEXT_SIZE + 1];
    const char *strings[STRINGS];
    for (int i = 0; i < STRINGS; i++) {
        size_t size = 2 + ls_random(seed, draws++) % 6;
        fill(storage[i], size, ls_random(seed, draws++));
        strings[i] = storage[i];
    }
    fill(text, TEXT_SIZE, ls_random(seed, draws++));
    bool include = seed % 2;
    size_t armed_from = ls_random(seed, draws++) % 12;

    ls_stop *stop = ls_stop_create(strings, STRINGS, include);
    ls_buffer out = {0};
    int found = -1;
    for (size_t at = 0, size; at < TEXT_SIZE && found < 0; at += size) {
        size = ls_random(seed, draws++) % 5;
        size = LS_MIN(size, TEXT_SIZE - at);
        assert_int_equal(ls_stop_completes(stop, text + at, size),
                         size > 0 && ending_at(strings, text, at + size) >= 0);
        size_t end = at;
        while (end < at + size && found < 0) {
            end++;
            found = at >= armed_from ? ending_at(strings, text, end) : -1;
        }
        assert_int_equal(ls_stop_push(stop, text + at, size, at >= armed_from, &out), found);
        size_t hidden = found >= 0 ? strlen(strings[found]) : possible_start(strings, text, end);
        assert_int_equal(out.size, include ? end : end - hidden);
        assert_memory_equal(out.data, text, out.size);
    }
    ls_buffer_free(&out);
    ls_stop_destroy(&stop);
}

static void test_random_streams_match_a_plain_search(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 5000; seed++)
        check_stream(seed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_stop_across_tokens),
        cmocka_unit_test(test_flush_gives_back_a_prefix),
        cmocka_unit_test(test_without_strings_nothing_is_held),
        cmocka_unit_test(test_random_streams_match_a_plain_search),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
