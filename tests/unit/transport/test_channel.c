#include "tests/unit/expect.h"

#include "common/clock.h"
#include "transport/watchdog/channel.h"

/* Rank 0 comes first, and leaves its bytes for the other. */
static ls_status hand_over(void *context, void *bytes, size_t size, ls_error *err)
{
    (void)err;
    static char kept[1024];
    assert_true(size <= sizeof kept);
    if (((ls_world *)context)->rank == 0)
        memcpy(kept, bytes, size);
    else
        memcpy(bytes, kept, size);
    return LS_OK;
}

static ls_channel *open_as(int rank)
{
    ls_member members[2] = {0};
    ls_world world = {.rank = rank,
                      .size = 2,
                      .local_size = 2,
                      .members = members,
                      .collectives = {.broadcast = hand_over}};
    ls_channel *channel;
    ls_error err;
    LS_EXPECT_OK(ls_channel_create(&world, 8, &channel, &err));
    return channel;
}

static void pass(ls_channel *from, ls_channel *to)
{
    ls_channel_message message;
    ls_channel_send(from, 0, "hello", 5);
    for (double end = ls_clock_now() + 10; !ls_channel_receive(to, &message);) {
        assert_true(ls_clock_now() < end);
        ls_channel_wait(to, -1, 0.1);
    }
}

/* Otherwise a rank that was slow to read would miss that the job has been reported, and report a
 * death as well. */
static void test_last_words_outlive_their_sender(void **state)
{
    (void)state;
    for (int leaver = 0; leaver < 2; leaver++) {
        ls_channel *ends[2];
        for (int rank = 0; rank < 2; rank++)
            ends[rank] = open_as(rank);
        pass(ends[1], ends[0]);
        pass(ends[0], ends[1]);
        ls_channel_send(ends[leaver], 7, "end", 3);
        ls_clock_sleep(0.3); /* A channel does not linger. */
        ls_channel_destroy(&ends[leaver]);
        ls_clock_sleep(0.1);

        ls_channel *reader = ends[1 - leaver];
        ls_channel_message message;
        ls_channel_wait(reader, -1, 10);
        assert_true(ls_channel_receive(reader, &message));
        assert_int_equal(message.kind, 7);
        for (double end = ls_clock_now() + 10;
             ls_channel_link(reader, leaver, 10) != LS_LINK_CLOSED;) {
            assert_true(ls_clock_now() < end);
            assert_false(ls_channel_receive(reader, &message));
        }
        ls_channel_destroy(&reader);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_last_words_outlive_their_sender),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
