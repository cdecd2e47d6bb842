/* kernels/sampling/verify.h: which drafts are accepted, for every backend.
 *
 * Each position of a verifying row is sampled just as a plain step would sample it, with the noise
 * that belongs to that position. A draft stands exactly if it is that sample. So drafts decide how
 * many tokens a step yields, and never which. */
#pragma once
#include "common/plan.h"

/* `drafts` are in the slot's tokens, and outputs[i], of count + 1, is the sample for drafts[i].
 * Puts the sample in place of the first wrong draft, and drops the outputs after it. Returns how
 * many drafts stand. */
LS_PORTABLE int32_t ls_verify_drafts(int32_t *drafts, int32_t count, ls_output *outputs)
{
    for (int32_t i = 0; i < count; i++) {
        const int32_t sampled = outputs[i].token;
        if (sampled == drafts[i])
            continue;
        const ls_output dropped = {.token = LS_TOKEN_DROPPED};
        for (int32_t later = i + 1; later <= count; later++)
            outputs[later] = dropped;
        drafts[i] = LS_MAX(sampled, 0);
        return i;
    }
    return count;
}
