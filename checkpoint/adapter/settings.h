/* checkpoint/adapter/settings.h: adapter_config.json, as peft reads it. Private to this folder. */
#pragma once
#include "checkpoint/config/fields.h"

typedef struct ls_lora_rules ls_lora_rules;

typedef struct ls_lora_settings {
    ls_fields fields; /* Its err takes the first failure of any question below. */
    bool dora;
    bool keeps_tying;        /* ensure_weight_tying */
    const char *base_model;  /* Or NULL. */
    const char *model_class; /* Or NULL. */
    ls_lora_rules *rules;
} ls_lora_settings;

/* A module's path, as the adapter's file spells it and as transformers usually does. A rule applies
 * if it matches either. */
typedef struct ls_spellings {
    char paths[2][256];
} ls_spellings;

/* Borrows origin and err. Free *out after a failure too. */
ls_status ls_lora_settings_parse(const char *text, const char *origin, ls_lora_settings *out,
                                 ls_error *err);
void ls_lora_settings_free(ls_lora_settings *self);

/* By target_modules and what narrows it. layer is negative outside the layers. */
bool ls_lora_targets_module(const ls_lora_settings *self, const ls_spellings *module, int layer);

/* By target_parameters. */
bool ls_lora_targets_parameter(const ls_lora_settings *self, const ls_spellings *parameter);

/* By modules_to_save. */
bool ls_lora_saves(const ls_lora_settings *self, const ls_spellings *module);

int32_t ls_lora_rank(const ls_lora_settings *self, const ls_spellings *target);
float ls_lora_scale(const ls_lora_settings *self, const ls_spellings *target);
