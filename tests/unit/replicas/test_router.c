#include "tests/unit/expect.h"

#include "common/random.h"
#include "coordinator/replicas/router.h"

#define REPLICAS 4
#define TOKENS_MAX 4096

typedef struct rig {
    ls_router *router;
    uint64_t next_id;
} rig;

static rig open_rig(int slots, int blocks, bool prefix_caching)
{
    ls_schedule_options options = {.capacity = {.slots = slots, .blocks = blocks},
                                   .prefix_caching = prefix_caching};
    return (rig){ls_router_create(&options, REPLICAS, 7), 0};
}

/* Prompts of one theme begin alike. */
static int route(rig *self, int theme, int tokens, const char *salt)
{
    static int32_t prompt[TOKENS_MAX];
    for (int i = 0; i < tokens; i++)
        prompt[i] = (int32_t)(ls_random(theme, i) % 1000);
    ls_sequence_spec spec = {.id = self->next_id++,
                             .prompt = prompt,
                             .prompt_tokens = tokens,
                             .salt = salt,
                             .salt_size = strlen(salt)};
    int replica;
    ls_router_route(self->router, &spec, 1, &replica);
    assert_int_equal(ls_router_find(self->router, spec.id), replica);
    return replica;
}

static void tell(rig *self, uint64_t id, ls_finish finish)
{
    ls_event event = {.id = id, .sampled.count = 1, .finish = finish};
    ls_router_note(self->router, &(ls_events){.count = 1, .events = &event});
}

static int answer(rig *self, int theme, int tokens, const char *salt)
{
    int replica = route(self, theme, tokens, salt);
    tell(self, self->next_id - 1, LS_FINISH_STOP);
    assert_int_equal(ls_router_find(self->router, self->next_id - 1), -1);
    return replica;
}

static void test_a_prefix_is_sought_under_its_salt_until_it_is_evicted(void **state)
{
    (void)state;
    rig it = open_rig(8, 512, true);
    int home = answer(&it, 1, 1000, "a");
    assert_int_equal(answer(&it, 1, 1500, "a"), home);
    assert_int_equal(answer(&it, 1, 17, "a"), home);
    assert_int_not_equal(answer(&it, 1, 1500, "b"), home);
    for (int theme = 2, last = home; theme < 20 || last != home; theme++)
        last = answer(&it, theme, 4000, "a");
    assert_int_not_equal(answer(&it, 1, 1500, "a"), home);
    ls_router_destroy(&it.router);

    it = open_rig(8, 512, false);
    home = answer(&it, 1, 1000, "");
    assert_int_not_equal(answer(&it, 1, 1000, ""), home);
    ls_router_destroy(&it.router);
}

static void test_a_prefix_that_all_share_spreads(void **state)
{
    (void)state;
    rig it = open_rig(256, 1 << 20, true);
    int counts[REPLICAS] = {0};
    for (int i = 0; i < 400; i++) {
        counts[route(&it, 1, 2049, "")]++;
        tell(&it, it.next_id - 1, LS_FINISH_NONE);
        assert_true(i >= 32 || counts[0] == i + 1);
    }
    for (int replica = 0; replica < REPLICAS; replica++)
        assert_int_equal(counts[replica], 100);
    ls_router_destroy(&it.router);
}

static void test_memory_counts_as_room(void **state)
{
    (void)state;
    rig it = open_rig(256, 256, true);
    int full = route(&it, 1, 4000, "");
    tell(&it, 0, LS_FINISH_NONE);
    for (int i = 0; i < 30; i++)
        assert_int_not_equal(route(&it, 2 + i, 200, ""), full);
    ls_router_destroy(&it.router);
}

static void test_nothing_waits_while_a_replica_has_a_free_slot(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 20; seed++) {
        int slots = 1 + (int)(seed % 6), open[REPLICAS] = {0};
        rig it = open_rig(slots, 1 << 14, true);
        for (uint64_t turn = 0; turn < 300; turn++) {
            uint64_t dice = ls_random(seed, turn);
            int least = open[0];
            for (int replica = 1; replica < REPLICAS; replica++)
                least = LS_MIN(least, open[replica]);
            int replica = route(&it, (int)(dice % 3), 1 + (int)((dice >> 8) % 2000), "");
            assert_true(open[replica]++ < slots || least >= slots);
            for (uint64_t id = 0; id < it.next_id; id++) {
                int its = ls_router_find(it.router, id);
                if (its >= 0 && ls_random(dice, id) % (REPLICAS * slots) == 0) {
                    tell(&it, id, LS_FINISH_CANCELLED);
                    open[its]--;
                }
            }
        }
        ls_router_destroy(&it.router);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_prefix_is_sought_under_its_salt_until_it_is_evicted),
        cmocka_unit_test(test_a_prefix_that_all_share_spreads),
        cmocka_unit_test(test_memory_counts_as_room),
        cmocka_unit_test(test_nothing_waits_while_a_replica_has_a_free_slot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
