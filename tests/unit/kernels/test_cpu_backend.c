/* The CPU backend's bookkeeping: steps in flight, progress, memory and the gathering of shards. */
#include "kernels/plugin.h"
#include "tests/unit/kernels/cpu_rig.h"

static void test_two_steps_in_flight_keep_their_own_results(void **state)
{
    (void)state;
    rig device;
    cpu_rig_open(&device, ls_cpu_isa_at(0), LS_F32, 1, (ls_backend_shape){0});
    ls_error err;
    rig_admit(&device, 0, NULL, 1, 1, rig_greedy);
    for (int step = 1; step <= LS_STEPS_IN_FLIGHT; step++) {
        float logits[64] = {0};
        logits[10 * step] = 1;
        rig_row(&device, 0, 1, 1, true);
        rig_begin(&device);
        RIG_CALL(&device, sample, logits, 1);
        LS_EXPECT_OK(ls_backend_cpu.finish(device.context, &err));
    }
    ls_result result;
    bool ready;
    for (int step = 1; step <= LS_STEPS_IN_FLIGHT; step++) {
        LS_EXPECT_OK(ls_backend_cpu.collect(device.context, &result, &ready, &err));
        assert_true(ready && result.step == (uint64_t)step && result.outputs[0].token == 10 * step);
    }
    LS_EXPECT_OK(ls_backend_cpu.collect(device.context, &result, &ready, &err));
    assert_false(ready);
    cpu_rig_close(&device);
}

static void test_a_row_of_a_former_tenant_is_refused(void **state)
{
    (void)state;
    for (int released = 0; released <= 1; released++) {
        rig device;
        cpu_rig_open(&device, ls_cpu_isa_at(0), LS_F32, 1, (ls_backend_shape){0});
        rig_admit(&device, 0, NULL, 2, 2, rig_greedy);
        rig_row(&device, 0, 2, 1, true);
        rig_begin(&device);
        rig_end(&device, NULL);
        rig_row(&device, 0, 1, 1, true);
        rig_release(&device, 0);
        if (!released)
            rig_admit(&device, 0, NULL, 2, 2, rig_greedy);
        rig_begin(&device);
        ls_error err = device.err;
        LS_EXPECT_FAILURE(err.status, LS_ERR_RANK, "step 2 runs a sequence that has left slot 0");
        rig_close(&device);
    }
}

static void test_progress_moves_within_an_operation(void **state)
{
    (void)state;
    enum {
        ROWS = 400,
        WIDTH = 64
    };
    rig device;
    cpu_rig_open(&device, ls_cpu_isa_at(0), LS_F32, 1, (ls_backend_shape){0});
    float *in = rig_random(&device, (size_t)ROWS * WIDTH, 1, 0, 1);
    float *out = rig_allocate(&device, (size_t)ROWS * WIDTH, LS_F32);
    ls_linear_args linear = {
        .weight = rig_weight(&device, WIDTH, WIDTH, LS_F32, 2), .rows = ROWS, .in = in, .out = out};
    rig_progress = (ls_progress){0};
    rig_admit(&device, 0, NULL, 2, 2, rig_greedy);
    rig_row(&device, 0, 2, 1, true);
    rig_begin(&device);
    ls_norm_args norm = {
        .residual = in, .gain = in, .rows = 1, .width = WIDTH, .layer = 5, .out = out};
    RIG_CALL(&device, norm, &norm);
    assert_true(rig_progress.step == 1 && rig_progress.layer == 5 && !rig_progress.steps_finished);
    uint64_t before = rig_progress.work;
    RIG_CALL(&device, linear, &linear);
    assert_true(rig_progress.work > before + 1);
    rig_end(&device, NULL);
    assert_int_equal(rig_progress.steps_finished, 1);
    cpu_rig_close(&device);
}

/* Plays three ranks, of which the others hold 100 * rank + the element's index. */
static ls_status gather_among_three(void *context, const void *mine, void *all, size_t size,
                                    ls_error *err)
{
    (void)context, (void)err;
    assert_int_equal(rig_progress.collectives_entered, rig_progress.collectives_finished + 1);
    size_t count = size / sizeof(float);
    memcpy(all, mine, size);
    for (size_t rank = 1; rank < 3; rank++) {
        for (size_t i = 0; i < count; i++)
            ((float *)all)[rank * count + i] = (float)(100 * rank + i);
    }
    return LS_OK;
}

static void test_uneven_and_empty_shards_are_joined(void **state)
{
    (void)state;
    const ls_collectives group = {.rank_count = 3, .all_gather = gather_among_three};
    rig device;
    rig_open(&device, &ls_backend_cpu, (ls_backend_options){.collectives = &group});
    float part[6] = {1, 2, 3, 4}, scratch[18], whole[10];
    ls_gather_args args = {part, (ls_range[]){{0, 2}, {2, 0}, {2, 3}}, 2, scratch, whole};
    RIG_CALL(&device, gather, &args);
    assert_memory_equal(whole, ((float[]){1, 2, 200, 201, 202, 3, 4, 203, 204, 205}), sizeof whole);
    assert_int_equal(rig_progress.collectives_entered, rig_progress.collectives_finished);
    cpu_rig_close(&device);
}

static void test_the_device_describes_itself(void **state)
{
    (void)state;
    rig device;
    rig_open(&device, &ls_backend_cpu,
             (ls_backend_options){.thread_count = 3, .general_only = true});
    ls_device_info info;
    ls_backend_cpu.describe(device.context, &info);
    assert_string_equal(info.name, "CPU (portable, 3 threads)");
    assert_in_range(info.memory_free, 1, info.memory_total);
    assert_int_equal((uintptr_t)rig_allocate(&device, 1, LS_F32) % 256, 0);
    cpu_rig_close(&device);
}

static void test_a_missing_plugin_names_the_cure(void **state)
{
    (void)state;
    const ls_backend_ops *ops; /* No build puts the plugin where this program looks. */
    ls_error err;
    LS_EXPECT_FAILURE(ls_plugin_load(&ops, NULL, &err), LS_ERR_DEVICE, "--device cpu");
    assert_null(ops);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_two_steps_in_flight_keep_their_own_results),
        cmocka_unit_test(test_a_row_of_a_former_tenant_is_refused),
        cmocka_unit_test(test_progress_moves_within_an_operation),
        cmocka_unit_test(test_uneven_and_empty_shards_are_joined),
        cmocka_unit_test(test_the_device_describes_itself),
        cmocka_unit_test(test_a_missing_plugin_names_the_cure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
