/* kernels/cpu/loops/tile.h: sums that stay in registers. This folder is compiled once for each
 * instruction set, so its shared names carry the set's. */
#pragma once
#include "kernels/cpu/isa.h"
#include "kernels/cpu/loops/vector.h"

#define TILE_COLUMNS 4

/* Calls an inlined function with a constant for its dtype, so that its loops hold no branch. */
#define WITH_DTYPE(dtype, function, ...)                                                           \
    ((dtype) == LS_BF16   ? function(LS_BF16, __VA_ARGS__)                                         \
     : (dtype) == LS_F16  ? function(LS_F16, __VA_ARGS__)                                          \
     : (dtype) == LS_F32  ? function(LS_F32, __VA_ARGS__)                                          \
     : (dtype) == LS_E4M3 ? function(LS_E4M3, __VA_ARGS__)                                         \
                          : function(LS_E5M2, __VA_ARGS__))

/* Likewise for min(rows, TILE_ROWS), so that a tile's sums stay in registers. */
#define WITH_ROWS(rows, function, ...)                                                             \
    ((rows) >= TILE_ROWS ? function(TILE_ROWS, __VA_ARGS__)                                        \
     : (rows) == 1       ? function(1, __VA_ARGS__)                                                \
     : (rows) == 2       ? function(2, __VA_ARGS__)                                                \
     : (rows) == 3       ? function(3, __VA_ARGS__)                                                \
     : (rows) == 4       ? function(LS_MIN(4, TILE_ROWS), __VA_ARGS__)                             \
                         : function(LS_MIN(5, TILE_ROWS), __VA_ARGS__))

#define FOR_TILE(r, rows, c)                                                                       \
    UNROLLED for (int(r) = 0; (r) < (rows); (r)++)                                                 \
        UNROLLED for (int(c) = 0; (c) < TILE_COLUMNS; (c)++)

typedef vec tile[TILE_ROWS][TILE_COLUMNS];

void PER_ISA(_multiply_dense)(const ls_cpu_panel *panel);
void PER_ISA(_multiply_packed)(const ls_cpu_panel *panel);
void PER_ISA(_round)(const float *in, int units, ls_cpu_rounded *out);
void PER_ISA(_multiply_rounded)(const ls_cpu_panel *panel);
void PER_ISA(_attend)(const ls_cpu_queries *queries);
