/* cli/job/older_cards.h: what a job does, and says, where cards lack what newer ones have. */
#pragma once
#include "checkpoint/config.h"
#include "cli/job/device.h"

/* Turns the bfloat16 of --dtype auto into float16 if any rank's card has no bfloat16, unless the
 * model needs its range. Collective; between ls_device_choose and ls_device_open. */
ls_status ls_older_cards_adapt(const ls_device *device, ls_session *session,
                               const ls_config *config, ls_dtype *dtype, ls_error *err);

/* Logs, once for each host, what an open card does without. */
void ls_older_cards_note(const ls_device *device, const ls_world *world);
