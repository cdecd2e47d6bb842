#include "checkpoint/weights/part.h"

#include <assert.h>

#define GROUP_MIN 16

static int32_t position_of(const ls_origin *origin, int32_t input)
{
    return input / origin->group * origin->stride + input % origin->group;
}

static void add_run(ls_part *self, ls_origin origin, int bits, int32_t group, int32_t from,
                    int32_t to)
{
    assert(self->matrix.run_count < LS_RUNS_MAX);
    origin.position = from;
    self->origins[self->matrix.run_count] = origin;
    self->matrix.runs[self->matrix.run_count++] =
        (ls_run){.inputs = to - from, .bits = bits, .group = LS_MIN(group, to - from)};
}

/* Takes the inputs [first, end) of one of the module's runs. */
static void cut_run(ls_part *self, ls_origin origin, int bits, int32_t first, int32_t end)
{
    bool single = origin.group >= origin.inputs;
    origin.stride = LS_ROUND_UP(origin.group, single ? LS_UNIT_INPUTS : GROUP_MIN);
    int32_t group = origin.stride % LS_UNIT_INPUTS == 0 ? origin.stride : GROUP_MIN;
    int32_t period = ls_outer_bytes(self->matrix.scaling) > 0 ? LS_OUTER_INPUTS : group;

    int32_t start = position_of(&origin, first), from = start - start % LS_UNIT_INPUTS;
    int32_t to = LS_ROUND_UP(position_of(&origin, end - 1) + 1, LS_UNIT_INPUTS);
    int32_t boundary = LS_MIN(LS_ROUND_UP(from, period), to);
    self->mapped |= from != start || (!single && origin.stride != origin.group);
    if (from < boundary)
        add_run(self, origin, bits, group, from, boundary);
    if (boundary < to)
        add_run(self, origin, bits, group, boundary, to);
}

static void cut_runs(ls_part *self)
{
    const ls_matrix *whole = &self->module.matrix;
    ls_origin origin = {0};
    self->matrix.run_count = 0;
    for (const ls_run *run = whole->runs; run < whole->runs + whole->run_count; run++) {
        origin.inputs = run->inputs;
        origin.group = run->group;
        int32_t first = self->inputs.first - origin.first_input, end = first + self->inputs.count;
        if (first < run->inputs && end > 0)
            cut_run(self, origin, run->bits, LS_MAX(first, 0), LS_MIN(end, run->inputs));
        origin.first_input += run->inputs;
        origin.first_group += LS_CEIL_DIV(run->inputs, run->group);
    }
}

ls_part ls_part_cut(const ls_module *module, const ls_segment *segment, bool presorted,
                    ls_dtype plain)
{
    ls_part part = {.module = *module,
                    .outputs = segment->output_part,
                    .inputs = segment->input_part,
                    .output_base = segment->output_base,
                    .paired_head = segment->paired_head,
                    .input_order = presorted ? NULL : module->order,
                    .width = segment->input_part.count};
    if (part.input_order && part.inputs.count > 0)
        part.width = segment->inputs;
    if (module->matrix.coding == LS_CODING_DENSE || !part.outputs.count || !part.inputs.count) {
        part.matrix =
            (ls_matrix){.dtype = plain, .outputs = part.outputs.count, .inputs = part.width};
        return part;
    }
    part.matrix = module->matrix;
    part.matrix.outputs = part.outputs.count;
    part.mapped = part.input_order != NULL;
    cut_runs(&part);
    ls_matrix_lay_out(&part.matrix);
    return part;
}

int32_t ls_part_output(const ls_part *self, int32_t output)
{
    output += self->outputs.first;
    if (self->output_order)
        output = self->output_order[output];
    if (self->paired_head > 0) {
        int32_t within = output % self->paired_head, half = self->paired_head / 2;
        output += within % half * 2 + within / half - within;
    }
    return self->output_base + output;
}

int32_t ls_origin_input(const ls_origin *self, int32_t position)
{
    int32_t within = position % self->stride;
    int32_t input = position / self->stride * self->group + within;
    return within < self->group && input < self->inputs ? self->first_input + input : -1;
}

void ls_part_map(const ls_part *self, int32_t *map)
{
    const int32_t *order = self->input_order;
    for (int r = 0; r < self->matrix.run_count; r++) {
        const ls_origin *origin = &self->origins[r];
        for (int32_t i = 0; i < self->matrix.runs[r].inputs; i++) {
            int32_t input = ls_origin_input(origin, origin->position + i);
            int32_t own = input - self->inputs.first;
            *map++ = own < 0 || own >= self->inputs.count ? -1 : order ? order[input] : own;
        }
    }
}

/* Whether each position holds the stored input of the same number, or padding at the end. */
static bool is_straight(const ls_part *self)
{
    for (int r = 0; r < self->matrix.run_count; r++) {
        const ls_origin *origin = &self->origins[r];
        if (origin->stride != origin->group && origin->group < origin->inputs)
            return false;
    }
    return true;
}

bool ls_part_shares_map(const ls_part *self, const ls_part *other)
{
    if (!self->mapped || !other->mapped || self->input_order != other->input_order ||
        self->inputs.first != other->inputs.first || self->inputs.count != other->inputs.count ||
        self->matrix.inputs != other->matrix.inputs)
        return false;
    return (is_straight(self) && is_straight(other)) ||
           memcmp(self->origins, other->origins, sizeof self->origins) == 0;
}

size_t ls_part_books_bytes(const ls_part *self)
{
    const ls_matrix *matrix = &self->matrix;
    return ((size_t)matrix->book_count << matrix->book_bits) * matrix->vector * sizeof(uint16_t);
}

int32_t ls_part_grain_outputs(const ls_part *self)
{
    return self->matrix.coding == LS_CODING_DENSE ? 1 : LS_TILE_OUTPUTS;
}

size_t ls_part_grain_bytes(const ls_part *self)
{
    const ls_matrix *matrix = &self->matrix;
    return matrix->coding == LS_CODING_DENSE ? matrix->inputs * ls_dtype_size(matrix->dtype)
                                             : (size_t)matrix->tile_bytes;
}
