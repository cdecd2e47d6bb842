/* common/rope.h: a model's rotary embedding, with its scaling already worked into frequencies.
 * Element i of a head turns with element i + width / 2, by position * frequency i. */
#pragma once
#include <math.h>

#include "common/base.h"

#define LS_HEAD_SIZE_MAX 512

/* What happens to the frequencies once a sequence is longer than growth_length. */
typedef enum ls_rope_growth {
    LS_ROPE_FIXED,   /* Nothing: default, linear, llama3, yarn. */
    LS_ROPE_DYNAMIC, /* Theta grows with the length. */
    LS_ROPE_LONG,    /* long_frequencies take over. */
} ls_rope_growth;

typedef struct ls_rope {
    int32_t width; /* Even; the rest of a head is left as it is. */
    float scale;   /* Multiplies cosine and sine. */
    ls_rope_growth growth;
    int32_t growth_length;
    float theta, factor; /* For LS_ROPE_DYNAMIC. */
    float frequencies[LS_HEAD_SIZE_MAX / 2];
    float long_frequencies[LS_HEAD_SIZE_MAX / 2];
} ls_rope;

/* A token turns by the length that its sequence had when transformers' generate() would have met
 * it: the whole prompt for a prompt token, and its own position plus one afterwards. So the angle
 * does not depend on chunking or preemption. */
LS_PORTABLE float ls_rope_angle(const ls_rope *rope, int pair, int position, int prompt_tokens)
{
    int length = LS_MAX(prompt_tokens, position + 1);
    float frequency = rope->frequencies[pair];
    if (rope->growth == LS_ROPE_LONG && length > rope->growth_length) {
        frequency = rope->long_frequencies[pair];
    } else if (rope->growth == LS_ROPE_DYNAMIC && length > rope->growth_length) {
        double stretch = (double)rope->factor * length / rope->growth_length - rope->factor + 1;
        double theta = rope->theta * pow(stretch, rope->width / (rope->width - 2.0));
        frequency = (float)pow(theta, -2.0 * pair / rope->width);
    }
    return (float)position * frequency;
}
