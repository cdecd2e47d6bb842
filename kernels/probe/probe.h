/* kernels/probe/probe.h: what NVIDIA's libraries say about this host, asked without the plugin and
 * without their headers, so that it works where the plugin does not. The libraries stay loaded, and
 * a broken driver can hang or crash its caller: probe from a process that can be spared. */
#pragma once
#include "common/status.h"

#define LS_PROBE_CARDS_MAX 64

typedef struct ls_probe_card {
    char name[128], uuid[48], bus[32];
    int capability; /* 90 for 9.0. */
    int compute_mode;
    uint64_t memory_total;
    int64_t memory_free; /* -1: NVML does not say. */
    uint64_t peers;      /* Bit i: the driver advertises direct access to card i. */
} ls_probe_card;

/* Values of compute_mode, beside the default of 0. */
enum {
    LS_PROBE_PROHIBITED = 2,
    LS_PROBE_EXCLUSIVE = 3
};

typedef enum ls_probe_state {
    LS_PROBE_READY,
    LS_PROBE_NO_DRIVER, /* No library, or the toolkit's stub. */
    LS_PROBE_NO_CARD,
    LS_PROBE_BROKEN,
} ls_probe_state;

typedef struct ls_probe_driver {
    ls_probe_state state;
    char fault[256]; /* Both are set unless it is ready. */
    const char *cure;
    char version[96]; /* "580.65.06"; empty without NVML. */
    int cuda_version; /* The newest that the driver runs, as 13000 for 13.0; 0: unknown. */
    int card_count;   /* Visible ones. */
    ls_probe_card cards[LS_PROBE_CARDS_MAX];
} ls_probe_driver;

void ls_probe_read_driver(ls_probe_driver *out);
/* The same without what NVML adds, which takes longer. */
void ls_probe_read_cards(ls_probe_driver *out);

/* Of a visible card, once the plugin has counted them. Empty if the driver does not tell. */
void ls_probe_card_bus(int ordinal, char *out, size_t size);

/* Both give "2.28.9" or so, for the library that the plugin has loaded, or else for the one that
 * the loader finds. False if there is none. */
bool ls_probe_nccl_version(char *out, size_t size);
bool ls_probe_cublas_version(char *out, size_t size);
