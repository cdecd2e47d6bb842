/* checkpoint/hub/hub.h: from what the user gave as a model to a folder or a GGUF file here.
 *
 * A path is used as it is. Anything else is a repository on the Hugging Face hub, kept in the
 * cache that huggingface_hub uses, under its locks. One rank of a job resolves; the others get the
 * folder from it, or, where a host does not see that folder, one rank there resolves too. */
#pragma once
#include "common/progress.h"
#include "common/status.h"

/* Flags. Files that a repository lacks are left for the folder's reader to miss, except config.json
 * and the weights. A GGUF file is all three parts. */
enum {
    LS_HUB_CONFIG = 1,    /* config.json, generation_config.json. */
    LS_HUB_TOKENIZER = 2, /* tokenizer.json or .model, its configs and chat templates. */
    LS_HUB_WEIGHTS = 4,   /* model.safetensors, or its index and every shard. Never a pickle. */
    LS_HUB_ADAPTER = 8,   /* Alone: a PEFT adapter's two files, and its tokenizer if it has one. */
};

typedef struct ls_hub_request {
    const char *model;        /* A path, or an id such as "Qwen/Qwen3-8B" or "OWNER/NAME:Q4_K_M". */
    const char *revision;     /* Branch, tag or commit; NULL: "main". Refused for a path. */
    const char *download_dir; /* The cache; NULL: as the HF_* variables say. */
    unsigned parts;           /* LS_HUB_* flags. */
    ls_progress *progress;    /* Optional. Its work grows while bytes arrive, here or in a process
                               * whose lock we wait for, and while we wait within a time limit. */
} ls_hub_request;

/* The caller frees *folder, which is an absolute path, or NULL on failure. It is that of a GGUF
 * file if one was named, or if the folder or repository has one and no safetensors. When the cache
 * holds all that is asked for, the network is not needed. A thread that asks for the same model and
 * revision again gets the same commit. Call it while no other thread changes the
 * environment. */
ls_status ls_hub_resolve(const ls_hub_request *request, char **folder, ls_error *err);
