#include <stdlib.h>

#include "checkpoint/weights/safetensors.h"
#include "tests/unit/checkpoint/small_config.h"
#include "tests/unit/expect.h"

#define TENSOR(name, type, shape, offsets)                                                         \
    "'" name "': {'dtype': '" type "', 'shape': [" shape "], 'data_offsets': [" offsets "]}"

static ls_status parse(const char *header, int64_t data_size, ls_tensor_list *list, ls_error *err)
{
    char *text = with_double_quotes(header);
    size_t size = strlen(text);
    ls_status status = ls_safetensors_parse_header(
        text, size, "f", 0, LS_SAFETENSORS_PREFIX + (int64_t)size + data_size, list, err);
    free(text);
    return status;
}

static void test_header_in_any_order(void **state)
{
    (void)state;
    const char *header =
        "{" TENSOR("late", "BF16", "2, 3", "4, 16") ", '__metadata__': {}, " TENSOR(
            "empty", "I64", "0, 5", "4, 4") ", " TENSOR("scalar", "F32", "", "0, 4") "}   ";
    ls_tensor_list list = {0};
    ls_error err;
    LS_EXPECT_OK(parse(header, 16, &list, &err));
    assert_int_equal(list.count, 3);
    assert_string_equal(list.items[2].name, "late");
    assert_int_equal(list.items[2].offset, LS_SAFETENSORS_PREFIX + strlen(header) + 4);
    assert_int_equal(list.items[2].shape[1], 3);
    ls_tensor_list_free(&list);
}

static void test_damaged_headers(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{" TENSOR("a", "F32", "3", "0, 12") "}", "truncated"},
        {"{" TENSOR("a", "F32", "1", "0, 4") "}", "too long"},
        {"{" TENSOR("a", "F32", "1", "4, 8") "}", "gap"},
        {"{" TENSOR("a", "F32", "2", "0, 8") "," TENSOR("b", "F32", "1", "4, 8") "}", "b overlaps"},
        {"{" TENSOR("a", "F32", "1", "0, 4") "," TENSOR("a", "F32", "1", "4, 8") "}", "duplicate"},
        {"{" TENSOR("a", "F32", "3", "0, 8") "}", "do not match its shape"},
        {"{" TENSOR("a", "F32", "-2", "0, 8") "}", "a bad shape"},
        {"{" TENSOR("a", "F32", "4294967296, 4294967296", "0, 0") "}", "a bad shape"},
        {"{" TENSOR("a", "F32", "2", "8, 0") "}", "bad data_offsets"},
        {"{" TENSOR("a", "F32", "2", "0, 9223372036854775807") "}", "bad data_offsets"},
        {"{" TENSOR("a", "F31", "2", "0, 8") "}", "unknown dtype"},
        {"[]", "not an object"},
        {"", "damaged header"},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        ls_tensor_list list = {0};
        ls_error err;
        LS_EXPECT_FAILURE(parse(cases[i][0], 8, &list, &err), LS_ERR_CHECKPOINT, cases[i][1]);
        ls_tensor_list_free(&list);
    }
}

static ls_status parse_index(const char *index, ls_buffer *names, ls_error *err)
{
    char *text = with_double_quotes(index);
    ls_status status = ls_safetensors_parse_index(text, strlen(text), "index", names, err);
    free(text);
    return status;
}

static void test_index(void **state)
{
    (void)state;
    ls_buffer names = {0};
    ls_error err;
    LS_EXPECT_OK(parse_index("{'weight_map': {'a': 'x', 'b': 'y', 'c': 'x'}}", &names, &err));
    assert_int_equal(names.size, 4);
    assert_memory_equal(names.data, "x\0y", 4);

    static const char *const cases[][2] = {
        {"{}", "no weight_map"},
        {"{'weight_map': {'a': '../x'}}", "in the model's folder"},
        {"{'weight_map': {'a': '/x'}}", "in the model's folder"},
        {"{'weight_map': {'a': 1}}", "in the model's folder"},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++)
        LS_EXPECT_FAILURE(parse_index(cases[i][0], &names, &err), LS_ERR_CHECKPOINT, cases[i][1]);
    ls_buffer_free(&names);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_header_in_any_order),
        cmocka_unit_test(test_damaged_headers),
        cmocka_unit_test(test_index),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
