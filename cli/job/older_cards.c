#include "cli/job/older_cards.h"

#include <stdlib.h>

#include "checkpoint/architecture.h"
#include "common/log.h"
#include "common/memory.h"
#include "kernels/capability.h"

static ls_status find_oldest(const ls_device *device, ls_world *world, int *oldest, ls_error *err)
{
    LS_TRY(
        device->backend.ops->read_capability(world->local_rank % device->card_count, oldest, err));
    int *all = LS_NEW(int, world->size);
    ls_status status = world->collectives.all_gather(world, oldest, all, sizeof *all, err);
    for (int rank = 0; rank < world->size && status == LS_OK; rank++)
        *oldest = LS_MIN(*oldest, all[rank]);
    free(all);
    return status;
}

ls_status ls_older_cards_adapt(const ls_device *device, ls_session *session,
                               const ls_config *config, ls_dtype *dtype, ls_error *err)
{
    const char *asked = session->options->dtype;
    if (*dtype != LS_BF16 || !device->backend.ops->read_capability)
        return LS_OK;
    int oldest;
    LS_TRY(find_oldest(device, session->world, &oldest, err));
    if (oldest >= LS_CAPABILITY_BF16)
        return LS_OK;
    const bool automatic = !asked || strcmp(asked, "auto") == 0;
    if (automatic && !config->architecture->needs_range)
        *dtype = LS_F16;
    if (session->world->rank == 0)
        ls_log(LS_LOG_INFO, "compute capability %d.%d has no bfloat16, %s", oldest / 10,
               oldest % 10,
               *dtype == LS_F16 ? "so --dtype auto is float16; if the model overflows that and "
                                  "answers nonsense, pass --dtype bfloat16, which is slower"
               : automatic      ? "but this model overflows float16, so bfloat16 is emulated, "
                                  "which is slower"
                                : "so it is emulated; --dtype float16 is faster");
    return LS_OK;
}

void ls_older_cards_note(const ls_device *device, const ls_world *world)
{
    const ls_device_info *card = &device->info;
    if (card->capability == 0 || world->local_rank != 0)
        return;
    const int major = card->capability / 10, minor = card->capability % 10;
    const char *note = ls_capability_note(card->capability);
    if (card->code_capability < ls_capability_generation(card->capability))
        ls_log(LS_LOG_WARNING,
               "%s runs the slower kernels of compute capability %d.%d, since the plugin has none "
               "for %d.%d; rebuild with -Dgpu_architectures=%d",
               card->name, card->code_capability / 10, card->code_capability % 10, major, minor,
               card->capability);
    else if (note)
        ls_log(LS_LOG_INFO, "%s, of compute capability %d.%d, %s", card->name, major, minor, note);
}
