#include "coordinator/schedule/speculation/lookup.h"

#include <stdlib.h>

/* What is left of the evidence after each guess. */
#define OWN_MEMORY 0.95f
#define COMMON_MEMORY 0.995f
#define BELIEF_TRIES 3

static int class_of(int32_t matched)
{
    return matched <= 4 ? matched - 1 : matched < 8 ? 4 : matched < 16 ? 5 : matched < 32 ? 6 : 7;
}

static void note(ls_match_odds *odds, int32_t matched, bool hit, float memory)
{
    ls_odds *it = &odds->by_class[class_of(matched)];
    ls_odds_fade(it, memory);
    ls_odds_add(it, hit, 1);
}

/* Of the longest matches, the one nearest to the last: an edited text resumes close by. */
static void search(ls_lookup *self, ls_ids tokens, int32_t least, int32_t most)
{
    const int32_t *last = tokens.ids + tokens.count - 1;
    const int32_t near = self->source > 0 ? self->source : tokens.count;
    int32_t best = 0, best_length = 0;
    for (int32_t next = 1; next < tokens.count; next++) {
        if (tokens.ids[next - 1] != *last)
            continue;
        int32_t length = 1;
        while (length < LS_MIN(most, next) && tokens.ids[next - 1 - length] == last[-length])
            length++;
        if (length > best_length ||
            (length == best_length && abs(next - near) <= abs(best - near))) {
            best = next;
            best_length = length;
        }
    }
    if (best_length >= least && best_length > self->matched) {
        self->source = best;
        self->matched = best_length;
    }
}

void ls_lookup_follow(ls_lookup *self, ls_ids tokens, int32_t least, int32_t most,
                      ls_match_odds *common)
{
    if (self->seen == tokens.count)
        return;
    for (; self->matched > 0 && self->seen < tokens.count; self->seen++) {
        const bool hit = tokens.ids[self->source++] == tokens.ids[self->seen];
        note(&self->odds, self->matched, hit, OWN_MEMORY);
        note(common, self->matched, hit, COMMON_MEMORY);
        self->matched = hit ? self->matched + 1 : 0;
    }
    self->seen = tokens.count;
    if (self->matched < most)
        search(self, tokens, least, most);
}

/* A copy that reaches the end goes on with what it has copied. */
int32_t ls_lookup_guess(const ls_lookup *self, const int32_t *tokens, int32_t ahead)
{
    return tokens[self->source + ahead % (self->seen - self->source)];
}

float ls_lookup_chance(const ls_lookup *self, int32_t ahead, const ls_match_odds *common)
{
    static const float beliefs[LS_MATCH_CLASSES] = {0.2f, 0.4f,  0.55f, 0.7f,
                                                    0.8f, 0.85f, 0.9f,  0.95f};
    const int class = class_of(self->matched + ahead);
    const float usual = ls_odds_chance(common->by_class[class], beliefs[class], BELIEF_TRIES);
    return ls_odds_chance(self->odds.by_class[class], usual, BELIEF_TRIES);
}
