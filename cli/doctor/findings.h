/* cli/doctor/findings.h: what the doctor's checks yield, as JSON that can cross processes.
 * A list is an array of {"check", "level", "detail", "cure", "data"}; the last two may be null. */
#pragma once
#include <jansson.h>

#include "common/buffer.h"

typedef enum ls_finding_level {
    LS_FINDING_OK,
    LS_FINDING_NOTE,    /* Something is absent that this host may well do without. */
    LS_FINDING_WARNING, /* Jobs may be slow, or large ones may fail. */
    LS_FINDING_PROBLEM, /* Jobs will fail, or will not use the host's GPUs. */
} ls_finding_level;

typedef struct ls_finding {
    const char *check;
    ls_finding_level level;
    const char *cure; /* Dropped at LS_FINDING_OK. */
    json_t *data;     /* The detail's figures, for scripts; may be NULL. The list takes it. */
} ls_finding;

void ls_findings_add(json_t *list, ls_finding finding, const char *detail, ...) LS_PRINTF(3, 4);

/* The same for the message of an ls_error, which is "cause; cure". */
void ls_findings_add_message(json_t *list, const char *check, ls_finding_level level,
                             const char *message);

int ls_findings_count(const json_t *list, ls_finding_level level);
bool ls_findings_is_ok(const json_t *list, const char *check);

/* Drops all but the warnings and problems of checks that came out otherwise in `known`. */
void ls_findings_keep_news(json_t *list, const json_t *known);

void ls_findings_print(const json_t *list, ls_buffer *out);

/* Runs a check in a child process, before any thread has started, and adds what it finds. If the
 * child crashes or takes longer than `seconds`, adds `failure` and returns false. */
bool ls_findings_isolate(json_t *list, void (*check)(json_t *list, void *context), void *context,
                         double seconds, ls_finding failure);
