/* Our msgpack reader, against msgpack-c's writer and utf8proc's idea of UTF-8. */
#include <utf8proc.h>

#include "common/random.h"
#include "tests/unit/expect.h"
#include "transport/zmq/pack.h"
#include "transport/zmq/protocol.h"

#define BYTES(literal) ((ls_bytes){literal, sizeof(literal) - 1})
#define UNLIMITED ((ls_unpack_limits){SIZE_MAX, SIZE_MAX, false})

static uint64_t draw(uint64_t *counter, uint64_t bound)
{
    return ls_random(7, (*counter)++) % bound;
}

/* Sizes and magnitudes straddle the borders between msgpack's formats. */
static json_t *random_value(uint64_t *counter, int depth)
{
    static const char letters[70000] = "text with a NUL, \xF0\x9F\x98\x80";
    static const size_t sizes[] = {0, 1, 31, 32, 255, 256, 65535, 65536};
    switch (draw(counter, depth < 3 ? 7 : 5)) {
    case 0:
        return json_null();
    case 1:
        return json_boolean(draw(counter, 2));
    case 2:
        return json_integer((int64_t)draw(counter, UINT64_MAX) >> draw(counter, 64));
    case 3:
        return json_real(ldexp(ls_random_bell(draw(counter, UINT64_MAX)), (int)draw(counter, 900)));
    case 4:
        return json_stringn(letters, sizes[draw(counter, depth < 2 ? 8 : 6)]);
    case 5: {
        json_t *array = json_array();
        for (uint64_t left = draw(counter, 19); left > 0; left--)
            json_array_append_new(array, random_value(counter, depth + 1));
        return array;
    }
    default: {
        json_t *object = json_object();
        for (uint64_t left = draw(counter, 19); left > 0; left--)
            json_object_set_new(object, (char[]){(char)('a' + left), 0},
                                random_value(counter, depth + 1));
        return object;
    }
    }
}

static void test_reads_what_msgpack_c_writes_and_no_part_of_it(void **state)
{
    (void)state;
    ls_error err;
    uint64_t counter = 0;
    for (int round = 0; round < 500; round++) {
        json_t *value = random_value(&counter, 0), *read;
        ls_buffer packed = {0}, again = {0};
        ls_pack_json(&packed, value);
        LS_EXPECT_OK(ls_unpack((ls_bytes){packed.data, packed.size}, UNLIMITED, &read, &err));
        assert_true(json_equal(value, read));
        ls_pack_json(&again, read);
        assert_memory_equal(packed.data, again.data, packed.size); /* Keys keep their order. */
        json_decref(read);

        ls_bytes cut = {packed.data, draw(&counter, packed.size)};
        LS_EXPECT_FAILURE(ls_unpack(cut, UNLIMITED, &read, &err), LS_ERR_INPUT, "ends before");
        assert_null(read);
        ls_bytes longer = {packed.data, packed.size + 1};
        LS_EXPECT_FAILURE(ls_unpack(longer, UNLIMITED, &read, &err), LS_ERR_INPUT, "bytes follow");
        json_decref(value);
        ls_buffer_free(&packed);
        ls_buffer_free(&again);
    }
}

static void test_forms_that_json_lacks(void **state)
{
    (void)state;
    ls_error err;
    json_t *read,
        *expected =
            json_loads("{\"50256\": 1.5, \"-1\": 1.8446744073709552e19, \"\": [5]}", 0, NULL);
    LS_EXPECT_OK(ls_unpack(BYTES("\xdf\0\0\0\3"
                                 "\xcd\xc4\x50\xca\x3f\xc0\0\0"
                                 "\xff\xcf\xff\xff\xff\xff\xff\xff\xff\xff"
                                 "\xdb\0\0\0\0\xdd\0\0\0\1\xd3\0\0\0\0\0\0\0\5"),
                           UNLIMITED, &read, &err));
    assert_true(json_equal(read, expected));
    json_decref(read);
    json_decref(expected);

    const struct {
        ls_bytes bytes;
        const char *words;
    } refused[] = {
        {BYTES("\xdd\xff\xff\xff\xff"), "ends before"},
        {BYTES("\xdf\xff\xff\xff\xff"), "ends before"},
        {BYTES("\xc9\xff\xff\xff\xff"), "ends before"},
        {BYTES("\xc4\1a"), "bin"},
        {BYTES("\xd4\1a"), "ext"},
        {BYTES("\x81\xa1k\x91\xca\x7f\x80\0\0"), "\"k\" holds NaN or infinity"},
        {BYTES("\x81\xc0\1"), "key"},
        {BYTES("\x81\xa2k\0\1"), "key"},
        {BYTES("\x82\1\1\xa1\x31\1"), "twice"},
        {BYTES("\xa3\xed\xa0\x80"), "UTF-8"},
    };
    for (size_t i = 0; i < LS_COUNT(refused); i++)
        LS_EXPECT_FAILURE(ls_unpack(refused[i].bytes, UNLIMITED, &read, &err), LS_ERR_INPUT,
                          refused[i].words);
}

static void test_limits_are_exact(void **state)
{
    (void)state;
    ls_error err;
    json_t *read;
    char nested[LS_UNPACK_DEPTH_MAX + 2] = {0};
    memset(nested, 0x91, LS_UNPACK_DEPTH_MAX + 1);
    LS_EXPECT_FAILURE(ls_unpack((ls_bytes){nested, sizeof nested}, UNLIMITED, &read, &err),
                      LS_ERR_INPUT, "deeper");

    ls_bytes deepest = {nested + 1, sizeof nested - 1};
    const size_t depth = LS_UNPACK_DEPTH_MAX;
    LS_EXPECT_OK(ls_unpack(deepest, (ls_unpack_limits){depth + 1, depth, false}, &read, &err));
    json_decref(read);
    LS_EXPECT_FAILURE(ls_unpack(deepest, (ls_unpack_limits){depth, depth, false}, &read, &err),
                      LS_ERR_INPUT, "values");
    LS_EXPECT_FAILURE(
        ls_unpack(deepest, (ls_unpack_limits){depth + 1, depth - 1, false}, &read, &err),
        LS_ERR_INPUT, "maps and arrays");
}

static void test_utf8_as_utf8proc_sees_it(void **state)
{
    (void)state;
    static const uint8_t edges[] = {0x00, 0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0, 0xC1,
                                    0xC2, 0xDF, 0xE0, 0xED, 0xEF, 0xF0, 0xF4, 0xF5, 0xF8, 0xFF};
    const size_t count = LS_COUNT(edges);
    for (size_t i = 0; i < count * count * count * count; i++) {
        const uint8_t text[] = {edges[i % count], edges[i / count % count],
                                edges[i / count / count % count], edges[i / count / count / count]};
        utf8proc_ssize_t valid = 0, width;
        utf8proc_int32_t point;
        while (valid < 4 && (width = utf8proc_iterate(text + valid, 4 - valid, &point)) > 0)
            valid += width;
        assert_int_equal(ls_utf8_prefix((const char *)text, 4), valid);
    }
}

static void test_error_bodies_are_always_text(void **state)
{
    (void)state;
    json_t *body = ls_error_body(LS_ERROR_BUSY, "queue_full", "\xC3", "caf\xC3\xA9 \xF0\x9F!");
    json_t *expected = json_pack("{s:{ssssssss}}", "error", "message",
                                 "caf\xC3\xA9 ?"
                                 "?!",
                                 "type", "rate_limit_error", "param", "?", "code", "queue_full");
    assert_true(json_equal(body, expected));
    assert_int_equal(ls_error_body_http_status(body), 429);
    assert_int_equal(ls_error_body_status(body), LS_ERR_BUSY);
    assert_int_equal(ls_error_body_http_status(NULL), 500);
    json_decref(body);
    json_decref(expected);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_reads_what_msgpack_c_writes_and_no_part_of_it),
        cmocka_unit_test(test_forms_that_json_lacks),
        cmocka_unit_test(test_limits_are_exact),
        cmocka_unit_test(test_utf8_as_utf8proc_sees_it),
        cmocka_unit_test(test_error_bodies_are_always_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
