#include "checkpoint/weights/packer.h"

#include "common/random.h"

#define BATCH_WEIGHTS (32 << 20)
#define PLAIN_BATCH_WEIGHTS (4 << 20)

/* Whether a rectangle of the tensor can be read straight into place. */
static bool is_rectangle(const ls_part *part)
{
    return part->matrix.coding == LS_CODING_DENSE && !part->module.bulk.transposed &&
           !part->output_order && part->paired_head == 0;
}

int32_t ls_packer_batch(const ls_part *part)
{
    /* Columns that lie all over a tensor take a pass over all of it, however few they are. */
    if (part->module.bulk.transposed && part->output_order)
        return LS_MAX(part->outputs.count, 1);
    int32_t weights = is_rectangle(part) ? PLAIN_BATCH_WEIGHTS : BATCH_WEIGHTS;
    return LS_ROUND_UP(LS_CEIL_DIV(weights, part->module.matrix.inputs), LS_TILE_OUTPUTS);
}

static int32_t group_count(const ls_matrix *whole)
{
    int32_t count = 0;
    for (int r = 0; r < whole->run_count; r++)
        count += LS_CEIL_DIV(whole->runs[r].inputs, whole->runs[r].group);
    return count;
}

/* Factors that give random codes about the deviation of other random weights. */
static ls_factors dummy_factors(const ls_matrix *matrix, int bits, int32_t group)
{
    float spread = matrix->coding == LS_CODING_INTEGER ? (float)(1 << bits) / sqrtf(12) : 0.6f;
    float scale = LS_DUMMY_DEVIATION / spread, middle = (float)((1 << bits) - 1) / 2;
    if (matrix->scaling > LS_SCALING_NESTED)
        return (ls_factors){.scale = scale, .offset = scale * middle, .step = 1, .zero = 1};
    /* Codes lie half a step below their zero on average. With one sign, that adds up over the
     * layers until float16 overflows. */
    if (matrix->coding == LS_CODING_INTEGER && matrix->scaling <= LS_SCALING_ZERO && group % 2)
        scale = -scale;
    return (ls_factors){.scale = scale,
                        .offset = -scale * middle,
                        .step = matrix->scaling == LS_SCALING_NESTED,
                        .zero = (int16_t)(1 << (bits - 1))};
}

static ls_status read_sides(ls_packer *self, ls_error *err)
{
    for (int i = 0; i < LS_SIDES_MAX; i++) {
        const ls_tensor *side = self->part->module.sides[i];
        if (side)
            LS_TRY(ls_tensors_read(self->tensors, side, 0, side->size,
                                   ls_buffer_reuse(&self->sides[i], side->size), err));
    }
    return LS_OK;
}

ls_status ls_packer_open(ls_packer *self, const ls_part *part, ls_range outputs, ls_error *err)
{
    self->part = part;
    if (!self->tensors || is_rectangle(part))
        return LS_OK;
    const ls_matrix *whole = &part->module.matrix;
    size_t padded = LS_ROUND_UP(whole->inputs, LS_UNIT_INPUTS);
    memset(ls_buffer_reuse(&self->codes, padded), 0, padded);
    ls_buffer_reuse(&self->factors, group_count(whole) * sizeof(ls_factors));
    ls_buffer_reuse(&self->scratch, padded * sizeof(float));
    LS_TRY(read_sides(self, err));
    return ls_excerpt_read(&self->excerpt, self->tensors, part, outputs, err);
}

static ls_status pack_rectangle(ls_packer *self, ls_range outputs, void *to, ls_error *err)
{
    const ls_part *part = self->part;
    const ls_bulk *bulk = &part->module.bulk;
    ls_dtype stored = part->module.matrix.dtype, packed = part->matrix.dtype;
    size_t size = ls_dtype_size(stored), count = (size_t)outputs.count * part->inputs.count;
    void *raw = stored == packed ? to : ls_buffer_reuse(&self->scratch, count * size);
    size_t start =
        ls_part_output(part, outputs.first) * bulk->row_bytes + part->inputs.first * size;
    LS_TRY(ls_read_strided(self->tensors, bulk->tensor, start, bulk->row_bytes, outputs.count,
                           part->inputs.count * size, raw, err));
    if (raw != to)
        ls_dtype_convert(to, packed, raw, stored, count);
    return LS_OK;
}

static void pack_plain_rows(const ls_packer *self, ls_range outputs, char *to)
{
    const ls_part *part = self->part;
    ls_dtype stored = part->module.matrix.dtype;
    for (int32_t i = 0; i < outputs.count; i++, to += ls_part_grain_bytes(part)) {
        const uint8_t *row =
            ls_excerpt_row(&self->excerpt, ls_part_output(part, outputs.first + i));
        ls_dtype_convert(to, part->matrix.dtype, row + part->inputs.first * ls_dtype_size(stored),
                         stored, part->inputs.count);
    }
}

static void write_float(uint8_t *values, ls_dtype dtype, int index, float value)
{
    ls_dtype_convert(values + index * ls_dtype_size(dtype), dtype, &value, LS_F32, 1);
}

/* The reverse of ls_record_read, into bytes that were zero. */
static void write_record(const ls_matrix *matrix, int bits, uint8_t *record, uint8_t *outer,
                         int row, ls_factors it)
{
    const ls_scaling scaling = matrix->scaling;
    uint8_t *after = record + LS_TILE_OUTPUTS * ls_dtype_size(matrix->dtype);
    if (scaling <= LS_SCALING_OFFSET)
        write_float(record, matrix->dtype, row, it.scale);
    if (scaling >= LS_SCALING_NESTED)
        write_float(outer, LS_F16, row, it.scale);
    if (scaling > LS_SCALING_NESTED)
        write_float(outer, LS_F16, LS_TILE_OUTPUTS + row, it.offset);
    switch (scaling) {
    case LS_SCALING_PLAIN:
        break;
    case LS_SCALING_ZERO:
        after[bits <= 4 ? row / 2 : row] |= it.zero << (bits <= 4 ? row % 2 * 4 : 0);
        break;
    case LS_SCALING_OFFSET:
        write_float(after, matrix->dtype, row, it.offset);
        break;
    case LS_SCALING_SQUARED:
        record[row / 2] |= it.step << row % 2 * 4;
        write_float(record, LS_F32, 2, it.scale);
        break;
    case LS_SCALING_NESTED_OFFSET:
        record[LS_TILE_OUTPUTS + row] = (uint8_t)it.zero;
        record[row] = (uint8_t)it.step;
        break;
    case LS_SCALING_NESTED:
        record[row] = (uint8_t)it.step;
        break;
    case LS_SCALING_NESTED_NIBBLES:
        record[row] = (uint8_t)(it.step | it.zero << 4);
        break;
    }
}

/* With factors NULL, those of random weights. */
static void write_records(const ls_part *part, int r, uint8_t *tile, int row,
                          const ls_factors *factors)
{
    const ls_matrix *matrix = &part->matrix;
    const ls_run *run = &matrix->runs[r];
    const ls_origin *origin = &part->origins[r];
    const int32_t last = (origin->inputs - 1) / origin->group;
    const size_t outer_bytes = ls_outer_bytes(matrix->scaling);
    uint8_t *record = tile + run->records_at;
    for (int32_t at = 0; at < run->inputs; at += run->group) {
        int32_t group =
            origin->first_group + LS_MIN((origin->position + at) / origin->stride, last);
        write_record(matrix, run->bits, record,
                     tile + run->outer_at + at / LS_OUTER_INPUTS * outer_bytes, row,
                     factors ? factors[group] : dummy_factors(matrix, run->bits, group));
        record += ls_record_bytes(matrix->scaling, matrix->dtype, run->bits);
    }
}

static void write_codes(const ls_part *part, int r, uint8_t *tile, int row, const uint8_t *codes)
{
    const ls_run *run = &part->matrix.runs[r];
    const ls_origin *origin = &part->origins[r];
    const bool padded = origin->stride != origin->group && origin->group < origin->inputs;
    uint32_t *words = (uint32_t *)(tile + run->codes_at) + row;
    for (int32_t at = origin->position; at < origin->position + run->inputs; at += LS_UNIT_INPUTS) {
        if (part->matrix.coding == LS_CODING_CODEBOOK) {
            const uint8_t *unit = codes + (size_t)at / LS_UNIT_INPUTS * run->bits * sizeof *words;
            for (size_t w = 0; w < (size_t)run->bits; w++)
                memcpy(&words[w * LS_TILE_OUTPUTS], unit + w * sizeof *words, sizeof *words);
        } else if (padded) {
            uint8_t unit[LS_UNIT_INPUTS];
            for (int i = 0; i < LS_UNIT_INPUTS; i++)
                unit[i] = codes[LS_MAX(ls_origin_input(origin, at + i), 0)];
            ls_unit_pack(words, run->bits, unit);
        } else {
            ls_unit_pack(words, run->bits, codes + origin->first_input + at);
        }
        words += (size_t)run->bits * LS_TILE_OUTPUTS;
    }
}

static void pack_tile(const ls_packer *self, int32_t first, uint8_t *tile)
{
    const ls_part *part = self->part;
    ls_decoding row = {.module = &part->module,
                       .scratch = (float *)self->scratch.data,
                       .codes = (uint8_t *)self->codes.data,
                       .factors = (ls_factors *)self->factors.data};
    for (int i = 0; i < LS_SIDES_MAX; i++)
        row.sides[i] = part->module.sides[i] ? self->sides[i].data : NULL;
    memset(tile, 0, part->matrix.tile_bytes);
    for (int i = 0; i < LS_MIN(LS_TILE_OUTPUTS, part->outputs.count - first); i++) {
        row.output = ls_part_output(part, first + i);
        row.bulk = ls_excerpt_row(&self->excerpt, row.output);
        part->module.format->decode(&row);
        for (int r = 0; r < part->matrix.run_count; r++) {
            write_codes(part, r, tile, i, row.codes);
            write_records(part, r, tile, i, row.factors);
        }
    }
}

/* Every tile has the same records, so they are copied from `model` unless that is NULL. */
static void make_up_tile(const ls_packer *self, int32_t first, uint8_t *tile, const uint8_t *model)
{
    const ls_matrix *matrix = &self->part->matrix;
    const size_t codes_size = matrix->runs[0].records_at;
    /* 8-bit floats stay below 2, and so are never NaN. */
    const uint64_t mask = matrix->coding == LS_CODING_E4M3 ? 0xBFBFBFBFBFBFBFBFu : UINT64_MAX;
    const uint64_t key = ls_random(self->seed, first);
    for (size_t at = 0; at < codes_size; at += sizeof key) {
        uint64_t bits = ls_random(key, at) & mask;
        memcpy(tile + at, &bits, sizeof bits);
    }
    if (model) {
        memcpy(tile + codes_size, model + codes_size, matrix->tile_bytes - codes_size);
        return;
    }
    memset(tile + codes_size, 0, matrix->tile_bytes - codes_size);
    for (int row = 0; row < LS_TILE_OUTPUTS; row++) {
        for (int r = 0; r < matrix->run_count; r++)
            write_records(self->part, r, tile, row, NULL);
    }
}

ls_status ls_packer_pack(ls_packer *self, ls_range outputs, void *to, ls_error *err)
{
    const ls_part *part = self->part;
    if (is_rectangle(part))
        return pack_rectangle(self, outputs, to, err);
    if (part->matrix.coding == LS_CODING_DENSE) {
        pack_plain_rows(self, outputs, to);
        return LS_OK;
    }
    uint8_t *tile = to;
    for (int32_t i = 0; i < outputs.count; i += LS_TILE_OUTPUTS, tile += part->matrix.tile_bytes) {
        if (self->tensors)
            pack_tile(self, outputs.first + i, tile);
        else
            make_up_tile(self, outputs.first + i, tile, i > 0 ? to : NULL);
    }
    return LS_OK;
}

ls_status ls_packer_books(ls_packer *self, void *to, ls_error *err)
{
    const ls_tensor *books = self->part->module.books;
    size_t count = ls_part_books_bytes(self->part) / sizeof(uint16_t);
    if (!books) {
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)to)[i] = ls_f16_from_float(ls_random_bell(ls_random(self->seed, i)) / 2);
        return LS_OK;
    }
    void *raw = ls_buffer_reuse(&self->excerpt.strip, books->size);
    LS_TRY(ls_tensors_read(self->tensors, books, 0, books->size, raw, err));
    ls_dtype_convert(to, LS_F16, raw, ls_tensor_dtype(books), count);
    return LS_OK;
}

void ls_packer_free(ls_packer *self)
{
    ls_excerpt_free(&self->excerpt);
    for (int i = 0; i < LS_SIDES_MAX; i++)
        ls_buffer_free(&self->sides[i]);
    ls_buffer_free(&self->scratch);
    ls_buffer_free(&self->codes);
    ls_buffer_free(&self->factors);
}
