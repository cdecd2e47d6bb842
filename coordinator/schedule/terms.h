/* coordinator/schedule/terms.h: what goes into the scheduler, and what comes out. */
#pragma once
#include "common/plan.h"
#include "coordinator/schedule/speculation/settings.h"

typedef struct ls_schedule_options {
    ls_capacity capacity;  /* Its blocks suffice for one sequence of context_tokens. */
    int32_t growth_length; /* The model's ls_rope.growth_length; 0 if it is LS_ROPE_FIXED. */
    bool prefix_caching;
    bool chunked_prefill; /* If not, a prompt is split only when no step could hold it. */
    bool recompute;       /* The swap space does not favour the blocks of preempted sequences. */
    ls_speculation speculation;
    int32_t stages; /* Of the pipeline; 0 counts as 1. */
    /* Prompts are cut so that each stage has some, but not below so many a step. 0: they are not.
     */
    int32_t microbatch_tokens;
} ls_schedule_options;

/* An adapter, as ranks find it. */
typedef struct ls_adapter_spec {
    unsigned char hash[32]; /* Of its content. */
    const char *path;       /* Or "", for one that the ranks make up from a rank and a seed. */
    int32_t rank, seed;
    int32_t vocabulary; /* As in ls_admission. */
} ls_adapter_spec;

/* One choice of one prompt. The caller has checked it: every token is below the vocabulary,
 * prompt_tokens >= 1, and prompt_tokens + max_tokens <= context_tokens. */
typedef struct ls_sequence_spec {
    uint64_t id; /* The caller's; no two unfinished sequences share one. */
    const int32_t *prompt;
    int32_t prompt_tokens;
    int32_t max_tokens; /* May be 0. */
    ls_sampling sampling;
    const int32_t *stop_ids; /* The model's end tokens among them, unless those are ignored. */
    int32_t stop_id_count;   /* At most LS_STOP_IDS_MAX. */
    bool score_prompt;       /* Needs sampling.logprobs >= 0. */
    const char *salt; /* Cached blocks are shared only under equal salts. NULL and 0 for none. */
    size_t salt_size;
    ls_token_lists lists;
    /* Or NULL. The sequence takes its own reference. A stop id is what ends a whole match. */
    struct ls_grammar *grammar;
    /* Which API key asked: sequences of different keys get fair turns. The scheduler's work grows
     * with the keys in use, so the caller does not let a client invent them. */
    uint32_t key;
    const ls_adapter_spec *adapter; /* Or NULL. */
    /* It runs nothing, and finishes by its length once every rank has read its adapter. */
    bool trial;
    /* With trial: it finishes at once, and tells that the adapter's files may go. Whatever waits
     * for that adapter now is then served in one stay on the device. */
    bool last_call;
} ls_sequence_spec;

typedef enum ls_finish {
    LS_FINISH_NONE,
    LS_FINISH_STOP,   /* The event's last token is one of the stop ids. */
    LS_FINISH_LENGTH, /* max_tokens were sampled. */
    LS_FINISH_CANCELLED,
    LS_FINISH_NAN,      /* The model's logits were not numbers. */
    LS_FINISH_DEAD_END, /* Together, the grammar and the bans left no token to choose. */
    LS_FINISH_GRAMMAR,  /* The grammar could not be followed: see ls_matcher_fill. */
    LS_FINISH_ADAPTER,  /* A rank could not read its adapter. It had not begun. */
} ls_finish;

typedef struct ls_event_token {
    int32_t token;
    float logprob;         /* 0 if sampling.logprobs is -1. */
    ls_range alternatives; /* Of ls_events.alternatives; likeliest first. */
    int32_t rank;          /* As in ls_output. */
} ls_event_token;

/* News of one sequence. Its last event, and only that, has a finish. Preemption repeats nothing. */
typedef struct ls_event {
    uint64_t id;
    /* Of ls_events.tokens: the next scores of prompt tokens 1, 2, ... (token 0 has none). They may
     * take several events, and are complete by the one that has the first sampled token. */
    ls_range scored;
    ls_range sampled;      /* Of ls_events.tokens. */
    int32_t cached_tokens; /* Of the prompt, found in the prefix cache. The same in every event. */
    ls_finish finish;
    char *refusal; /* With LS_FINISH_ADAPTER, "cause; cure". The batch owns it. */
} ls_event;

/* A batch of events, oldest first. */
typedef struct ls_events {
    int32_t count;
    ls_event *events;
    ls_event_token *tokens;
    ls_alternative *alternatives;
} ls_events;

/* Takes an ls_events *, which may be NULL; it fits ls_queue_destroy. */
void ls_events_free(void *events);

typedef struct ls_schedule_stats {
    int32_t running, waiting; /* Sequences. */
    int32_t blocks_total;
    int32_t blocks_free;   /* Held by no sequence. */
    int32_t blocks_cached; /* Those of the free ones that a later prompt can still find. */
    int32_t host_blocks_total, host_blocks_used; /* The swap space. */
    int32_t swapped; /* Waiting sequences whose blocks are kept for them. */
    int32_t adapters_on_device, adapters_on_host;
    /* Since the start. */
    uint64_t adapter_reads, adapter_copies; /* From files to the host, and on to the device. */
    uint64_t blocks_swapped_out, blocks_swapped_in;
    uint64_t steps, preemptions;
    uint64_t prompt_tokens; /* Of the sequences that have begun to run, each counted once. */
    uint64_t cached_tokens; /* Those of prompt_tokens that were found in the prefix cache. */
    uint64_t sampled_tokens;
    ls_draft_counts drafts;
} ls_schedule_stats;
