/* A stand-in for the CUDA plugin, with the cards that CUDA_VISIBLE_DEVICES lists by number or UUID.
 * It opens them, and then ends the job at its first attempt to connect. A card that is named 61 or
 * 75 has that compute capability, and the others are Hoppers. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/backend.h"

static char card[40];
static int opened; /* That card's capability. */

/* Returns how many there are, and remembers the wanted one. */
static int list_cards(int wanted)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    int count = 0;
    for (; list && *list; count++) {
        int size = (int)strcspn(list, ",");
        if (count == wanted)
            snprintf(card, sizeof card, "%.*s", size, list);
        list += size + (list[size] == ',');
    }
    return count;
}

static ls_status count_devices(int *count, ls_error *err)
{
    *count = list_cards(-1);
    return *count > 0 ? LS_OK : ls_fail(err, LS_ERR_DEVICE, "no fake card is visible");
}

static ls_status read_capability(int device, int *capability, ls_error *err)
{
    (void)err;
    list_cards(device);
    *capability = strcmp(card, "61") == 0 ? 61 : strcmp(card, "75") == 0 ? 75 : 90;
    return LS_OK;
}

static ls_status open_card(const ls_backend_options *options, void **context, ls_error *err)
{
    LS_TRY(read_capability(options->device, &opened, err));
    *context = card;
    return LS_OK;
}

static void describe(void *context, ls_device_info *out)
{
    *out = (ls_device_info){
        .name = "Fake", .activations = LS_BF16, .capability = opened, .code_capability = opened};
    snprintf(out->id, sizeof out->id, "%s%s", *card == 'G' ? "" : "GPU-", (const char *)context);
}

static ls_status connect_cards(void *context, ls_error *err)
{
    (void)context;
    const char *host = getenv("NCCL_HOSTID");
    printf("NCCL_HOSTID=%s\n", host ? host : "");
    fflush(stdout);
    return ls_fail(err, LS_ERR_INPUT, "fake cards cannot connect");
}

static void close_card(void *context)
{
    (void)context;
}

const ls_backend_ops ls_backend_cuda = {.version = LS_BACKEND_VERSION,
                                        .name = "cuda",
                                        .count_devices = count_devices,
                                        .read_capability = read_capability,
                                        .open = open_card,
                                        .connect = connect_cards,
                                        .describe = describe,
                                        .close = close_card};
