/* checkpoint/adapter/names.h: which module of a model, and which part of its adaptation, the name
 * of a tensor stands for. Private to this folder. */
#pragma once
#include "checkpoint/adapter/adapter.h"
#include "checkpoint/adapter/settings.h"

typedef enum ls_peft_piece {
    LS_PIECE_A,
    LS_PIECE_B,
    LS_PIECE_MAGNITUDE,
    LS_PIECE_WEIGHT,      /* Of a copy, if the module is in modules_to_save; else as the next. */
    LS_PIECE_BASE_WEIGHT, /* Of the module itself, and so of any that is tied to it. */
    LS_PIECE_COPY_WEIGHT, /* A second name for the copy's. */
    LS_PIECE_BIAS,
    LS_PIECE_COUNT,
} ls_peft_piece;

/* What peft wraps as one. */
typedef struct ls_peft_target {
    ls_site site;   /* The first, */
    int site_count; /* since a fused module has the outputs of several in turn. */
    int32_t layer, expert;
    /* It is a parameter that holds every expert, in this many wrappers beyond the first; or -1. */
    int stacked;
    ls_spellings name;
} ls_peft_target;

/* Refuses a name that has no place in the model. A stacked target is left at the experts' gate. */
ls_status ls_adapter_name_read(const ls_config *config, const char *name, ls_peft_target *target,
                               ls_peft_piece *piece, ls_error *err);

/* The target in another layer. False if that has no such module. */
bool ls_peft_target_move(const ls_config *config, ls_peft_target *self, int32_t layer);
