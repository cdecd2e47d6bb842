#include "common/matrix.h"

void ls_matrix_lay_out(ls_matrix *self)
{
    if (self->coding == LS_CODING_DENSE)
        return;
    ls_run *const end = self->runs + self->run_count;
    int at = 0;
    self->inputs = 0;
    for (ls_run *run = self->runs; run < end; run++) {
        self->inputs += run->inputs;
        run->codes_at = at;
        at += run->inputs * run->bits / 8 * LS_TILE_OUTPUTS;
    }
    for (ls_run *run = self->runs; run < end; run++) {
        run->records_at = at;
        at += LS_CEIL_DIV(run->inputs, run->group) *
              ls_record_bytes(self->scaling, self->dtype, run->bits);
    }
    at = LS_ROUND_UP(at, 16);
    for (ls_run *run = self->runs; run < end; run++) {
        run->outer_at = at;
        at += LS_CEIL_DIV(run->inputs, LS_OUTER_INPUTS) * ls_outer_bytes(self->scaling);
    }
    /* A GPU reads sectors of 32 bytes, and copies fastest by lines of 128. */
    self->tile_bytes = LS_ROUND_UP(at, at > 16384 ? 128 : 32);
}

size_t ls_matrix_bytes(const ls_matrix *self)
{
    if (self->coding == LS_CODING_DENSE)
        return (size_t)self->outputs * self->inputs * ls_dtype_size(self->dtype);
    return (size_t)LS_CEIL_DIV(self->outputs, LS_TILE_OUTPUTS) * self->tile_bytes;
}

/* Inlined for each width, so that the loops unroll. */
static inline __attribute__((always_inline)) void pack_plane(uint32_t *words, int width, int shift,
                                                             const uint8_t *codes)
{
    const uint32_t mask = ((1u << width) - 1) * 0x10001u;
    for (int w = 0; w < width; w++) {
        uint32_t word = 0;
#pragma GCC unroll 16
        for (int at = 0; at < 16; at += width) {
            const uint8_t *pair = codes + 2 * (at + w);
            word |= ((pair[0] | (uint32_t)pair[1] << 16) >> shift & mask) << at;
        }
        words[w * LS_TILE_OUTPUTS] = word;
    }
}

void ls_unit_pack(uint32_t *words, int bits, const uint8_t codes[LS_UNIT_INPUTS])
{
    if (bits == 8) {
        for (int w = 0; w < 8; w++)
            memcpy(&words[w * LS_TILE_OUTPUTS], codes + 4 * w, 4);
        return;
    }
    const int low = ls_low_plane(bits);
    if (low == 4)
        pack_plane(words, 4, 0, codes);
    else
        pack_plane(words, 2, 0, codes);
    if (bits - low == 2)
        pack_plane(words + low * LS_TILE_OUTPUTS, 2, low, codes);
    else if (bits - low == 1)
        pack_plane(words + low * LS_TILE_OUTPUTS, 1, low, codes);
}
