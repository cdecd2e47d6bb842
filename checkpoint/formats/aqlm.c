/* AQLM. Each vector of inputs has an index into each codebook, and each output one scale. */
#include "checkpoint/formats/formats.h"

static int index_bytes(int bits)
{
    return bits > 8 ? 2 : 1;
}

static int unit_bytes(int books, int bits, int vector)
{
    return LS_UNIT_INPUTS / vector * books * index_bytes(bits);
}

static void read_settings(const ls_fields *settings, ls_quantization *out)
{
    out->books = ls_field_whole(settings, "num_codebooks", 1, 1, 32);
    out->bits = ls_field_whole(settings, "nbits_per_codebook", 16, 1, 16);
    out->group = ls_field_whole(settings, "in_group_size", 8, 1, LS_GROUP_MAX);
    int32_t outputs = ls_field_whole(settings, "out_group_size", 1, 1, LS_GROUP_MAX);
    if (outputs != 1 || (out->group != 8 && out->group != 16 && out->group != 32) ||
        unit_bytes(out->books, out->bits, out->group) > LS_UNIT_INPUTS)
        ls_fields_fail(settings,
                       "AQLM with %dx%d codebooks over groups of %d outputs by %d inputs is not "
                       "supported; use groups of 1 by 8, 16 or 32, and at most 8 bits a weight",
                       out->books, out->bits, outputs, out->group);
}

static bool holds(const ls_survey *survey)
{
    return ls_survey_find(survey, "codes");
}

static void describe(const ls_survey *survey, ls_module *out)
{
    const ls_quantization *announced = &survey->source->quantization;
    ls_matrix *matrix = &out->matrix;
    const int books = matrix->book_count = announced->books;
    const int bits = matrix->book_bits = announced->bits;
    const int vector = matrix->vector = announced->group;
    const int64_t vectors = LS_CEIL_DIV(matrix->inputs, vector);
    ls_module_set_run(out, LS_CODING_CODEBOOK, LS_SCALING_PLAIN,
                      LS_CEIL_DIV(unit_bytes(books, bits, vector), 4), 0);
    const ls_tensor *codes = ls_survey_claim(survey, "codes", bits > 8 ? "I16" : "I8",
                                             LS_SHAPE(matrix->outputs, vectors, books));
    out->bulk = (ls_bulk){codes, vectors * books * index_bytes(bits), 1, 0};
    out->books =
        ls_survey_claim(survey, "codebooks", LS_FLOATS, LS_SHAPE(books, 1 << bits, 1, vector));
    out->sides[0] =
        ls_survey_claim(survey, "scales", LS_FLOATS, LS_SHAPE(matrix->outputs, 1, 1, 1));
    matrix->dtype = out->sides[0] ? ls_tensor_dtype(out->sides[0]) : LS_F16;
}

static void decode(const ls_decoding *row)
{
    const ls_matrix *matrix = &row->module->matrix;
    const int64_t size = row->module->bulk.row_bytes;
    const int unit = unit_bytes(matrix->book_count, matrix->book_bits, matrix->vector);
    const int padded = LS_ROUND_UP(unit, 4);
    if (unit == padded)
        memcpy(row->codes, row->bulk, size);
    for (int64_t at = 0; unit != padded && at < size; at += unit)
        memcpy(row->codes + at / unit * padded, row->bulk + at, LS_MIN(unit, size - at));
    row->factors[0] = (ls_factors){.scale = ls_decoding_side(row, 0, row->output)};
}

const ls_format ls_format_aqlm = {
    .name = "aqlm",
    .marker = "codes",
    .read = read_settings,
    .holds = holds,
    .describe = describe,
    .decode = decode,
};
