/* common/grid.h: which rank does what. A job is some replicas of the model; a replica is some
 * pipeline stages; a stage is one tensor group. Ranks keep the launcher's numbers, so a rank's
 * place is looked up, never computed from its number. */
#pragma once
#include "common/status.h"

typedef struct ls_grid {
    int32_t replicas, stages, tensor_ranks;
} ls_grid;

/* A replica's leader has stage 0 and tensor 0. Rank 0 leads replica 0. */
typedef struct ls_place {
    int32_t replica, stage, tensor;
} ls_place;

/* tensor_ranks may be 0 for "not given", which counts as 1. */
int64_t ls_grid_ranks(ls_grid grid);

/* Fits a grid to the ranks that there are: if tensor_ranks is 0, it takes those left over.
 * `source` goes before their number in a message, as in "the launcher started". */
ls_status ls_grid_settle(ls_grid *grid, int rank_count, const char *source, ls_error *err);

/* Deals out the places. hosts[r] is the lowest rank on the host of rank r. As many tensor groups as
 * can be lie within one host and, after that, as many replicas. Both arrays are by rank. */
void ls_grid_arrange(ls_grid grid, const int32_t *hosts, ls_place *places);

typedef struct ls_place_text {
    char text[48];
} ls_place_text;

/* "replica 1, stage 0, ", to go before more words; it leaves out what there is only one of. */
ls_place_text ls_place_format(ls_grid grid, ls_place place);
