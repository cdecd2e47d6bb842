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

static ls_verdict judge(ls_sighting *ranks, int count, int replicas)
{
    for (int rank = 0; rank < count; rank++)
        ranks[rank].place = (ls_place){.replica = rank % replicas, .tensor = rank / replicas};
    return ls_judge(ranks, count, TIMEOUT);
}

#define EXPECT_VERDICT(expected_fault, expected_rank, ...)                                         \
    do {                                                                                           \
        ls_sighting ranks[] = {__VA_ARGS__};                                                       \
        ls_verdict verdict = judge(ranks, LS_COUNT(ranks), 1);                                     \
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
 * them halts, between two collectives or inside one that the others then complete. Other
 * replicas go on, or are idle from the start with counters that are lower still. */
static void test_simulated_devices(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 300; seed++) {
        ls_sighting ranks[24] = {0};
        int replicas = 1 + (int)(seed % 3);
        int count = replicas * (2 + (int)(ls_random(seed, 0) % 7));
        int culprit = (int)(ls_random(seed, 1) % count);
        uint64_t halt = ls_random(seed, 2) % 40, draws = 3;
        ls_verdict verdict = {LS_FAULT_NONE, 0};
        for (int tick = 0; tick < 2000 && verdict.fault == LS_FAULT_NONE; tick++) {
            uint64_t complete[] = {UINT64_MAX, UINT64_MAX, UINT64_MAX};
            for (int rank = 0; rank < count; rank++)
                complete[rank % replicas] =
                    LS_MIN(complete[rank % replicas], ranks[rank].beat.collectives_entered);
            for (int rank = 0; rank < count; rank++) {
                ls_beat *beat = &ranks[rank].beat;
                bool idle = seed % 2 && rank % replicas != culprit % replicas;
                beat->phase = idle ? LS_PHASE_IDLE : LS_PHASE_STEP;
                if (idle)
                    continue;
                ranks[rank].still += 0.25;
                bool inside = beat->collectives_entered > beat->collectives_finished;
                uint64_t place = beat->collectives_entered + beat->collectives_finished;
                if ((rank == culprit && place == halt) || ls_random(seed, draws++) % 2 ||
                    (inside && complete[rank % replicas] < beat->collectives_entered))
                    continue;
                ++*(inside ? &beat->collectives_finished : &beat->collectives_entered);
                ranks[rank].still = 0;
            }
            verdict = judge(ranks, count, replicas);
        }
        assert_int_equal(verdict.fault, LS_FAULT_ABSENT);
        assert_int_equal(verdict.rank, culprit);
        assert_true(ranks[culprit].still >= TIMEOUT);
    }
}

static void test_replicas_are_judged_apart(void **state)
{
    (void)state;
    ls_sighting busy = working(LS_PHASE_STEP, 0), blocked = waiting(LS_PHASE_STEP, 30);
    ls_verdict verdict = judge((ls_sighting[]){busy, blocked, busy, blocked}, 4, 2);
    assert_true(verdict.fault == LS_FAULT_DEADLOCK && verdict.rank == 1);

    /* One that has loaded waits for as long as another makes progress, and then names it. */
    ls_sighting loaded = waiting(LS_PHASE_LOADING, 3600), slow = working(LS_PHASE_LOADING, 29);
    loaded.beat.job_waits = 1;
    assert_int_equal(judge((ls_sighting[]){loaded, slow, loaded, slow}, 4, 2).fault, LS_FAULT_NONE);
    ls_sighting stuck = working(LS_PHASE_LOADING, 30);
    assert_int_equal(judge((ls_sighting[]){loaded, loaded, loaded, stuck}, 4, 2).rank, 3);

    ls_sighting idle = working(LS_PHASE_IDLE, 0);
    verdict = judge((ls_sighting[]){loaded, idle}, 2, 2);
    assert_true(verdict.fault == LS_FAULT_ABSENT && verdict.rank == 1);
}

/* Ranks go stage by stage. */
static ls_verdict judge_stages(ls_sighting *ranks, int count, int width)
{
    for (int rank = 0; rank < count; rank++)
        ranks[rank].place = (ls_place){.stage = rank / width, .tensor = rank % width};
    return ls_judge(ranks, count, TIMEOUT);
}

/* In a step, without progress. Odd counts of hops are those that it waits in. */
static ls_sighting hopping(uint64_t collectives, uint64_t sends, uint64_t receives, uint64_t back)
{
    ls_sighting it = working(LS_PHASE_STEP, TIMEOUT);
    it.beat.collectives_entered = it.beat.collectives_finished = collectives;
    it.beat.hops[LS_HOP_SEND] = sends;
    it.beat.hops[LS_HOP_RECEIVE] = receives;
    it.beat.hops[receives == 0 ? LS_HOP_TAKE_BACK : LS_HOP_HAND_BACK] = back;
    return it;
}

#define EXPECT_STAGES(expected_fault, expected_rank, width, ...)                                   \
    do {                                                                                           \
        ls_sighting ranks[] = {__VA_ARGS__};                                                       \
        ls_verdict verdict = judge_stages(ranks, LS_COUNT(ranks), width);                          \
        assert_int_equal(verdict.fault, expected_fault);                                           \
        assert_int_equal(verdict.rank, expected_rank);                                             \
    } while (0)

static void test_stages_are_judged_by_who_waits_for_whom(void **state)
{
    (void)state;
    /* The stuck one is ahead of the last stage by every count. */
    ls_sighting first = hopping(90, 10, 0, 9), last = hopping(8, 0, 9, 8);
    EXPECT_STAGES(LS_FAULT_STUCK, 1, 1, first, hopping(50, 8, 10, 0), last);
    ls_sighting slow = hopping(50, 8, 10, 0);
    slow.still = TIMEOUT - 1;
    EXPECT_STAGES(LS_FAULT_NONE, 0, 1, first, slow, last);

    /* Links. */
    EXPECT_STAGES(LS_FAULT_LOST_ONWARD, 2, 1, first, hopping(50, 9, 10, 0), last);
    EXPECT_STAGES(LS_FAULT_LOST_ONWARD, 2, 1, first, hopping(50, 10, 11, 0), last);
    EXPECT_STAGES(LS_FAULT_LOST_BACK, 0, 1, first, hopping(8, 0, 11, 10));
    ls_sighting leader = hopping(90, 10, 0, 8), idle = working(LS_PHASE_IDLE, 0);
    leader.beat.waits = 1;
    leader.beat.steps_finished = idle.beat.steps_finished = 5;
    EXPECT_STAGES(LS_FAULT_LOST_BACK, 0, 1, leader, idle);

    /* A plan that never reached one rank of the second stage. */
    ls_sighting summing = hopping(8, 0, 10, 8);
    summing.beat.collectives_entered++;
    idle.beat.collectives_entered = idle.beat.collectives_finished = 8;
    idle.beat.hops[LS_HOP_RECEIVE] = idle.beat.hops[LS_HOP_HAND_BACK] = 8;
    EXPECT_STAGES(LS_FAULT_ABSENT, 3, 2, first, hopping(90, 9, 0, 8), summing, idle);
    assert_int_equal(judge_stages((ls_sighting[]){first, first, summing, summing}, 4, 2).fault,
                     LS_FAULT_DEADLOCK);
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
        cmocka_unit_test(test_replicas_are_judged_apart),
        cmocka_unit_test(test_stages_are_judged_by_who_waits_for_whom),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
