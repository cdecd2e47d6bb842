#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "checkpoint/fingerprint.h"
#include "common/memory.h"
#include "common/random.h"
#include "rank/model/loader.h"
#include "tests/unit/expect.h"

/* Several times the staging memory, so that threads share the work. */
#define ROWS 3001
#define COLUMNS 2003

static char folder[] = "/tmp/lockstep-loader-XXXXXX";
static char *path;
static ls_progress progress;
static ls_backend backend = {.ops = &ls_backend_cpu};

/* Exact in every width. */
static float value_at(int row, int column)
{
    return (float)(ls_random(row, column) % 256);
}

static int write_checkpoint(void **state)
{
    (void)state;
    free(path);
    path = ls_string_format("%s/model.safetensors", folder);
    char *header = ls_string_format(
        "{\"m.weight\":{\"dtype\":\"F32\",\"shape\":[%d,%d],\"data_offsets\":[0,%d]}}", ROWS,
        COLUMNS, ROWS * COLUMNS * 4);
    uint64_t size = strlen(header);
    FILE *file = fopen(path, "w");
    fwrite(&size, sizeof size, 1, file);
    fputs(header, file);
    for (int row = 0; row < ROWS; row++) {
        float values[COLUMNS];
        for (int column = 0; column < COLUMNS; column++)
            values[column] = value_at(row, column);
        fwrite(values, sizeof values, 1, file);
    }
    free(header);
    return fclose(file);
}

/* Stacks two runs of rows. The file is cut short after listing if cut is set. */
static ls_status load_and_check(ls_range columns, ls_dtype dtype, bool cut, ls_error *err)
{
    ls_loader loader = {.source = {.activations = dtype}};
    LS_TRY(ls_tensors_open(folder, &loader.source.tensors, err));
    ls_segment segments[2] = {
        {.module = "m", .outputs = ROWS, .inputs = COLUMNS, .input_part = columns}};
    segments[1] = segments[0];
    segments[0].output_part = (ls_range){700, ROWS - 700};
    segments[1].output_part = (ls_range){3, 11};
    ls_weight weight;
    ls_loader_list_matrix(&loader, (ls_stack){.segments = segments, .count = 2}, &weight);
    assert_int_equal(weight.outputs, ROWS - 700 + 11);
    assert_int_equal(weight.inputs, columns.count);
    assert_true(!cut || truncate(path, 1 << 20) == 0);

    char *memory = LS_NEW(char, loader.size);
    uint64_t work = progress.work;
    ls_status status = ls_loader_run(&loader, backend, memory, &progress, err);
    for (int i = 0; status == LS_OK && i < weight.outputs; i++) {
        float row[COLUMNS];
        ls_dtype_convert(row, LS_F32,
                         (char *)weight.data + i * columns.count * ls_dtype_size(dtype), dtype,
                         columns.count);
        int stored_row = i < ROWS - 700 ? i + 700 : i - (ROWS - 700) + 3;
        for (int j = 0; j < columns.count; j++)
            assert_true(row[j] == value_at(stored_row, columns.first + j));
    }
    assert_true(status != LS_OK || columns.count == 0 || progress.work > work);
    free(memory);
    ls_loader_free(&loader);
    ls_tensors_close(&loader.source.tensors);
    return status;
}

static void test_slices_arrive_whole(void **state)
{
    (void)state;
    ls_error err;
    LS_EXPECT_OK(load_and_check((ls_range){0, COLUMNS}, LS_F32, false, &err));
    LS_EXPECT_OK(load_and_check((ls_range){5, 1990}, LS_BF16, false, &err));
    LS_EXPECT_OK(load_and_check((ls_range){COLUMNS - 1, 1}, LS_F16, false, &err));
    LS_EXPECT_OK(load_and_check((ls_range){COLUMNS, 0}, LS_F16, false, &err));
}

static void test_file_shrinks_while_loading(void **state)
{
    (void)state;
    ls_error err;
    LS_EXPECT_FAILURE(load_and_check((ls_range){0, COLUMNS}, LS_F32, true, &err), LS_ERR_IO,
                      "shrank");
}

static void test_fingerprint_sees_other_weights(void **state)
{
    (void)state;
    ls_error err;
    uint64_t before, again, after;
    LS_EXPECT_OK(ls_checkpoint_fingerprint(folder, true, &before, &err));
    assert_int_equal(write_checkpoint(NULL), 0);
    LS_EXPECT_OK(ls_checkpoint_fingerprint(folder, true, &again, &err));
    FILE *file = fopen(path, "r+");
    fseek(file, -4L * ROWS * COLUMNS, SEEK_END);
    fputc(1, file);
    fclose(file);
    LS_EXPECT_OK(ls_checkpoint_fingerprint(folder, true, &after, &err));
    assert_true(before == again && before != after);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_slices_arrive_whole, write_checkpoint),
        cmocka_unit_test_setup(test_file_shrinks_while_loading, write_checkpoint),
        cmocka_unit_test_setup(test_fingerprint_sees_other_weights, write_checkpoint),
    };
    ls_error err;
    ls_backend_options options = {.thread_count = 1, .progress = &progress};
    if (!mkdtemp(folder) || backend.ops->open(&options, &backend.context, &err) != LS_OK)
        return 1;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    backend.ops->close(backend.context);
    unlink(path);
    rmdir(folder);
    free(path);
    return failures;
}
