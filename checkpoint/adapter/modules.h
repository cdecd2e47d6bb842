/* checkpoint/adapter/modules.h: an adapter's tensors, by the module that each is for. Private to
 * this folder. */
#pragma once
#include "checkpoint/adapter/names.h"

#define LS_SAVE_AGAIN "save it again with peft's save_pretrained"

/* Its LS_PIECE_WEIGHT is the replacement that it runs on, under whichever name. That may be the
 * one of a module that it is tied to, and a tied one may have no piece at all. */
typedef struct ls_adapted_module {
    ls_peft_target target;
    const ls_tensor *pieces[LS_PIECE_COUNT];
} ls_adapted_module;

/* Release *out with free(), after a failure too. */
ls_status ls_adapted_modules_gather(const ls_config *config, const ls_lora_settings *settings,
                                    const ls_tensors *tensors, ls_adapted_module **out,
                                    size_t *count, ls_error *err);
