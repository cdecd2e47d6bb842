/* Random modules in a format of the test's own, cut at random, against the formula of each scaling
 * as read back through ls_matrix_weight. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "checkpoint/formats/formats.h"
#include "checkpoint/formats/table.h"
#include "common/memory.h"
#include "common/random.h"
#include "rank/model/loader.h"
#include "tests/unit/expect.h"

#define OUTPUTS 48
#define HEAD 12
#define INPUTS_MAX 1024

static char path[] = "/tmp/lockstep-packing-XXXXXX";
static ls_progress progress;
static ls_backend backend = {.ops = &ls_backend_cpu};
static uint64_t draws;
static ls_matrix whole;
static bool reordered;

static int32_t draw(int32_t least, int32_t most)
{
    return least + (int32_t)(ls_random(7, draws++) % (most - least + 1));
}

static uint8_t byte_at(int output, int input)
{
    return (uint8_t)ls_random(output, input);
}

/* Exact in every type, and the floats are shared as the scaling demands. */
static ls_factors factors_at(int output, int group, int input_in_run)
{
    uint64_t own = ls_random(output, group), floats = own;
    if (whole.scaling == LS_SCALING_SQUARED)
        floats = ls_random(0, group);
    if (whole.scaling >= LS_SCALING_NESTED)
        floats = ls_random(output, input_in_run / LS_OUTER_INPUTS);
    return (ls_factors){(float)(1 + floats % 31), (float)(floats >> 8 & 31),
                        (int16_t)(own >> 16 & 15), (int16_t)(own >> 24 & 15)};
}

static float weight_at(int output, int stored)
{
    const ls_run *run = whole.runs;
    int within = stored, group = 0;
    for (; within >= run->inputs; within -= run->inputs, run++)
        group += LS_CEIL_DIV(run->inputs, run->group);
    ls_factors it = factors_at(output, group + within / run->group, within);
    float code = (float)(byte_at(output, stored) % (1 << run->bits));
    float centered = code - (float)(1 << (run->bits - 1)), step = it.step, zero = it.zero;
    switch (whole.scaling) {
    case LS_SCALING_PLAIN:
        return it.scale * centered;
    case LS_SCALING_ZERO:
        return it.scale * (code - zero);
    case LS_SCALING_OFFSET:
        return it.scale * code + it.offset;
    case LS_SCALING_SQUARED:
        return it.scale * (step + 1) * (step + 1) * centered;
    case LS_SCALING_NESTED:
        return it.scale * step * centered;
    default:
        return it.scale * step * code - it.offset * zero;
    }
}

static bool holds(const ls_survey *survey)
{
    return ls_survey_find(survey, "bytes");
}

static void describe(const ls_survey *survey, ls_module *out)
{
    out->matrix = whole;
    out->bulk = (ls_bulk){ls_survey_claim(survey, "bytes", "U8", LS_ANY_SHAPE), INPUTS_MAX, 1, 0};
    out->order = reordered ? ls_made_up_order(whole.inputs) : NULL;
}

static void decode(const ls_decoding *row)
{
    int stored = 0, group = 0;
    for (const ls_run *run = whole.runs; run < whole.runs + whole.run_count; run++) {
        for (int i = 0; i < run->inputs; i++, stored++)
            row->codes[stored] = row->bulk[stored] % (1 << run->bits);
        for (int i = 0; i < run->inputs; i += run->group, group++)
            row->factors[group] = factors_at(row->output, group, i);
    }
}

static void draw_module(void)
{
    static const int widths[] = {2, 3, 4, 5, 6, 8},
                     groups[] = {16, 32, 64, 96, 128, 4, 24, 48, 999};
    whole = (ls_matrix){.coding = LS_CODING_INTEGER,
                        .scaling = draw(LS_SCALING_PLAIN, LS_SCALING_NESTED_NIBBLES),
                        .dtype = draw(LS_F32, LS_BF16),
                        .outputs = OUTPUTS,
                        .run_count = draw(1, 3)};
    bool nested = whole.scaling >= LS_SCALING_NESTED;
    for (int r = 0; r < whole.run_count; r++) {
        int inputs = 32 * draw(1, 10) - (r == whole.run_count - 1 ? draw(0, 1) * draw(0, 31) : 0);
        whole.runs[r] = (ls_run){
            .inputs = inputs, .bits = widths[draw(0, 5)], .group = groups[draw(0, nested ? 1 : 8)]};
        whole.inputs += inputs;
    }
    reordered = draw(0, 2) == 0;
}

static ls_range draw_part(int32_t total)
{
    int32_t first = draw(0, 2) > 0 ? draw(0, total) : 0;
    return (ls_range){first, draw(0, 2) > 0 ? draw(0, total - first) : total - first};
}

static ls_tensors *open_tensors(void)
{
    ls_tensor_list list = {LS_NEW(ls_tensor, 1), 1};
    list.items[0] = (ls_tensor){
        .name = ls_string_copy("m.bytes"), .type = "U8", .size = (int64_t)OUTPUTS * INPUTS_MAX};
    ls_tensors *tensors;
    ls_error err;
    LS_EXPECT_OK(ls_tensors_adopt("test", (const char *[]){path}, 1, &list, &tensors, &err));
    return tensors;
}

/* Each column of the activations must meet its own weight, and no other. */
static void expect_part(const ls_weight *weight, const ls_segment *segment)
{
    const ls_range inputs = segment->input_part;
    int32_t *order = ls_made_up_order(whole.inputs);
    for (int i = 0; i < segment->output_part.count; i++) {
        int output = segment->output_part.first + i;
        if (segment->paired_head)
            output = output / HEAD * HEAD + output % (HEAD / 2) * 2 + output % HEAD / (HEAD / 2);
        float got[INPUTS_MAX] = {0}, want[INPUTS_MAX] = {0};
        for (int j = 0; j < inputs.count; j++)
            want[reordered ? order[inputs.first + j] : j] = weight_at(output, inputs.first + j);
        for (int j = 0; weight->matrices && j < weight->matrices->inputs; j++) {
            int column = weight->matrices->map ? weight->matrices->map[j] : j;
            float value = ls_matrix_weight(weight->matrices, i, j);
            assert_true(isfinite(value));
            if (column >= 0 && column < weight->inputs)
                got[column] += value;
        }
        for (int j = 0; j < INPUTS_MAX; j++)
            assert_true(got[j] == want[j]);
    }
    free(order);
}

static void test_any_part_of_any_module(void **state)
{
    (void)state;
    static const ls_format format = {
        .name = "test", .holds = holds, .describe = describe, .decode = decode};
    ls_error err;
    ls_weight_source source = {.tensors = open_tensors(), .quantization.format = &format};
    for (int round = 0; round < 1500; round++) {
        draw_module();
        ls_segment segment = {.module = "m", .outputs = OUTPUTS, .inputs = whole.inputs};
        segment.output_part = draw_part(OUTPUTS);
        segment.input_part = draw_part(whole.inputs);
        segment.paired_head = draw(0, 1) * HEAD;
        ls_loader loader = {.source = source};
        ls_weight weight;
        ls_loader_list_matrix(&loader, (ls_stack){.segments = &segment, .count = 1}, &weight);
        char *memory = LS_NEW(char, loader.size);
        LS_EXPECT_OK(ls_loader_run(&loader, backend, memory, &progress, &err));
        expect_part(&weight, &segment);
        free(memory);
        ls_loader_free(&loader);
    }
    ls_tensors_close(&source.tensors);
}

/* What the fastest kernels ask for, on the third of four ranks. */
static void test_usual_shards_need_no_more_than_one_run(void **state)
{
    (void)state;
    const ls_range part = {7168, 3584}, hidden = {0, 4096};
    const ls_segment up = {"up", 14336, 4096, part, hidden, .role = LS_ROLE_PROJECTION};
    const ls_segment down = {"down", 4096, 14336, hidden, part, .role = LS_ROLE_PROJECTION};
    const ls_quantization cases[] = {
        {.format = ls_format_find("awq"), .bits = 4, .group = 128},
        {.format = ls_format_find("gptq"), .bits = 4, .group = 128},
        {.format = ls_format_find("gptq"), .bits = 4, .group = 128, .reordered = true},
        {.format = &ls_format_round_4bit}};
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        ls_loader loader = {.source = {.quantization = cases[i], .announced = LS_F16}};
        ls_weight first, second;
        ls_loader_list_mlp(&loader, (ls_stack){.segments = (ls_segment[]){up, up}, .count = 2},
                           (ls_stack){.segments = &down, .count = 1}, &first, NULL, &second);
        ls_error err;
        char *memory = LS_NEW(char, loader.size);
        LS_EXPECT_OK(ls_loader_run(&loader, backend, memory, &progress, &err));
        const ls_matrix *all[] = {&first.matrices[0], &first.matrices[1], second.matrices};
        for (size_t j = 0; j < LS_COUNT(all); j++)
            assert_true(all[j]->run_count == 1 && all[j]->dtype == LS_F16);
        assert_ptr_equal(all[0]->map, all[1]->map);
        assert_true((all[0]->map != NULL) == cases[i].reordered && !all[2]->map);
        free(memory);
        ls_loader_free(&loader);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_part_of_any_module),
        cmocka_unit_test(test_usual_shards_need_no_more_than_one_run),
    };
    ls_error err;
    ls_backend_options options = {.thread_count = 1, .progress = &progress};
    FILE *file = fdopen(mkstemp(path), "w");
    if (!file || backend.ops->open(&options, &backend.context, &err) != LS_OK)
        return 1;
    for (int i = 0; i < OUTPUTS * INPUTS_MAX; i++)
        fputc(byte_at(i / INPUTS_MAX, i % INPUTS_MAX), file);
    fclose(file);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    backend.ops->close(backend.context);
    unlink(path);
    return failures;
}
