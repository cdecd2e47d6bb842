#include "tests/unit/expect.h"

#include "common/progress.h"
#include "common/random.h"
#include "transport/watchdog/verdict.h"

#define TIMEOUT 30

static ls_sighting working(ls_phase phase, double still)
{
    return (ls_sighting){.beat = {.phase = phase, .meetings = 10}, .still = still};
}

static ls_sighting waiting(ls_phase phase, double still)
{
    return (ls_sighting){.beat = {.phase = phase, .meetings = 11, .waits = 1}, .still = still};
}

#define EXPECT_VERDICT(expected_fault, expected_rank, ...)                                         \
    do {                                                                                           \
        ls_sighting ranks[] = {__VA_ARGS__};                                                       \
        ls_verdict verdict = ls_judge(ranks, LS_COUNT(ranks), TIMEOUT);                            \
        assert_int_equal(verdict.fault, expected_fault);                                           \
        assert_int_equal(verdict.rank, expected_rank);                                             \
    } while (0)

static void test_waiting_for_a_rank_that_works_is_fine(void **state)
{
    (void)state;
    EXPECT_VERDICT(LS_FAULT_NONE, 0, working(LS_PHASE_DOWNLOADING, 29),
                   waiting(LS_PHASE_DOWNLOADING, 3600));
    EXPECT_VERDICT(LS_FAULT_NONE, 0, working(LS_PHASE_IDLE, 0), working(LS_PHASE_IDLE, 0));
}

static void test_a_stuck_rank_is_named_while_another_still_loads(void **state)
{
    (void)state;
    EXPECT_VERDICT(LS_FAULT_STUCK, 1, working(LS_PHASE_LOADING, 0), working(LS_PHASE_LOADING, 30));
    EXPECT_VERDICT(LS_FAULT_STUCK, 1, working(LS_PHASE_LOADING, 20), working(LS_PHASE_LOADING, 30));
}

static void test_a_plan_that_never_came(void **state)
{
    (void)state;
    EXPECT_VERDICT(LS_FAULT_ABSENT, 1, waiting(LS_PHASE_STEP, 30), working(LS_PHASE_IDLE, 0));
}

static void test_nobody_is_blamed_when_all_wait_alike(void **state)
{
    (void)state;
    EXPECT_VERDICT(LS_FAULT_DEADLOCK, 0, waiting(LS_PHASE_STEP, 30), waiting(LS_PHASE_STEP, 31));
}

static void test_absence_outranks_what_it_causes(void **state)
{
    (void)state;
    ls_sighting failed = waiting(LS_PHASE_STEP, 0), gone = waiting(LS_PHASE_STEP, 30);
    failed.failed = true;
    EXPECT_VERDICT(LS_FAULT_FAILED, 0, failed, gone);
    gone.silent = 29.9;
    EXPECT_VERDICT(LS_FAULT_NONE, 0, working(LS_PHASE_STEP, 30), gone);
    gone.silent = 30;
    EXPECT_VERDICT(LS_FAULT_STOPPED, 1, failed, gone);
    gone.link = LS_LINK_CUT;
    EXPECT_VERDICT(LS_FAULT_CUT, 1, failed, gone);
    gone = (ls_sighting){.link = LS_LINK_CLOSED};
    EXPECT_VERDICT(LS_FAULT_DIED, 1, failed, gone);
}

/* Devices run at their own pace through collectives that end only when all have entered. One of
 * them halts, between two collectives or inside one that the others then complete. */
static void test_simulated_devices(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 300; seed++) {
        ls_sighting ranks[8] = {0};
        int count = 2 + (int)(ls_random(seed, 0) % 7), culprit = (int)(ls_random(seed, 1) % count);
        uint64_t halt = ls_random(seed, 2) % 40, draws = 3;
        ls_verdict verdict = {LS_FAULT_NONE, 0};
        for (int tick = 0; tick < 2000 && verdict.fault == LS_FAULT_NONE; tick++) {
            uint64_t complete = UINT64_MAX;
            for (int rank = 0; rank < count; rank++)
                complete = LS_MIN(complete, ranks[rank].beat.collectives_entered);
            for (int rank = 0; rank < count; rank++) {
                ls_beat *beat = &ranks[rank].beat;
                beat->phase = LS_PHASE_STEP;
                ranks[rank].still += 0.25;
                bool inside = beat->collectives_entered > beat->collectives_finished;
                uint64_t place = beat->collectives_entered + beat->collectives_finished;
                if ((rank == culprit && place == halt) || ls_random(seed, draws++) % 2 ||
                    (inside && complete < beat->collectives_entered))
                    continue;
                ++*(inside ? &beat->collectives_finished : &beat->collectives_entered);
                ranks[rank].still = 0;
            }
            verdict = ls_judge(ranks, count, TIMEOUT);
        }
        assert_int_equal(verdict.fault, LS_FAULT_ABSENT);
        assert_int_equal(verdict.rank, culprit);
        assert_true(ranks[culprit].still >= TIMEOUT);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_waiting_for_a_rank_that_works_is_fine),
        cmocka_unit_test(test_a_stuck_rank_is_named_while_another_still_loads),
        cmocka_unit_test(test_a_plan_that_never_came),
        cmocka_unit_test(test_nobody_is_blamed_when_all_wait_alike),
        cmocka_unit_test(test_absence_outranks_what_it_causes),
        cmocka_unit_test(test_simulated_devices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
