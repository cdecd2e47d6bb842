#include "common/rules.h"

#include <assert.h>
#include <string.h>

static int32_t pack_words(const void *words, int32_t count, ls_buffer *out)
{
    if (count > 0)
        ls_buffer_append(out, words, (size_t)count * sizeof(int32_t));
    return count;
}

static int32_t pack_set(ls_ids members, int32_t vocabulary, ls_buffer *out)
{
    if (members.count == 0)
        return 0;
    size_t size = (size_t)ls_set_words(vocabulary) * sizeof(uint32_t);
    uint32_t *set = memset(ls_buffer_extend(out, size), 0, size);
    for (int32_t i = 0; i < members.count; i++) {
        assert(members.ids[i] >= 0 && members.ids[i] < vocabulary);
        set[members.ids[i] / 32] |= 1u << members.ids[i] % 32;
    }
    return ls_set_words(vocabulary);
}

ls_rule_sizes ls_rules_pack(const ls_sampling *sampling, const ls_token_lists *lists,
                            ls_ids stop_ids, int32_t vocabulary, ls_buffer *out)
{
    ls_rule_sizes sizes = {.allowed = pack_set(lists->allowed, vocabulary, out)};
    if (sampling->dry_multiplier > 0)
        sizes.breakers = pack_set(lists->breakers, vocabulary, out);
    sizes.biases = pack_words(lists->biases, 2 * lists->bias_count, out);
    for (int32_t i = 0; i < lists->bad_word_count; i++) {
        ls_ids word = lists->bad_words[i];
        sizes.bad_tokens += pack_words(word.ids, word.count - 1, out);
        sizes.bad_tokens += pack_words(&(int32_t){~word.ids[word.count - 1]}, 1, out);
    }
    if (sampling->min_tokens > 0)
        sizes.stop_ids = pack_words(stop_ids.ids, stop_ids.count, out);
    return sizes;
}

static bool within(int32_t value, int32_t least, int32_t most)
{
    return least <= value && value <= most;
}

static bool all_within(const int32_t *words, int32_t count, int stride, int32_t least, int32_t most)
{
    for (int32_t i = 0; i < count; i += stride) {
        if (!within(words[i], least, most))
            return false;
    }
    return true;
}

bool ls_rules_fit(const int32_t *words, int32_t room, ls_rule_sizes sizes, int32_t vocabulary)
{
    const int32_t set = ls_set_words(vocabulary), last = vocabulary - 1;
    if ((sizes.allowed != 0 && sizes.allowed != set) ||
        (sizes.breakers != 0 && sizes.breakers != set) ||
        !within(sizes.biases, 0, 2 * LS_BIASES_MAX) || sizes.biases % 2 != 0 ||
        !within(sizes.bad_tokens, 0, LS_BAD_TOKENS_MAX) ||
        !within(sizes.stop_ids, 0, LS_STOP_IDS_MAX) || ls_rule_words(sizes) > room)
        return false;
    ls_rules it = ls_rules_in(words, sizes);
    return all_within(it.biases, sizes.biases, 2, 0, last) &&
           all_within(it.bad_tokens, sizes.bad_tokens, 1, ~last, last) &&
           all_within(it.stop_ids, sizes.stop_ids, 1, 0, last);
}
