#include <poll.h>
#include <pthread.h>

#include "common/clock.h"
#include "common/queue.h"
#include "tests/unit/expect.h"

enum {
    PRODUCERS = 3,
    ITEMS = 5000
};

static bool readable(const ls_queue *queue)
{
    return poll(&(struct pollfd){.fd = ls_queue_descriptor(queue), .events = POLLIN}, 1, 0) == 1;
}

static void test_the_descriptor_is_readable_exactly_while_items_wait(void **state)
{
    (void)state;
    ls_error err;
    ls_queue *queue;
    LS_EXPECT_OK(ls_queue_create(&queue, &err));
    int items[2];
    for (int round = 0; round < 2; round++) {
        assert_false(readable(queue));
        assert_null(ls_queue_pop(queue, 0));
        ls_queue_push(queue, &items[0]);
        ls_queue_push(queue, &items[1]);
        for (int i = 0; i < 2; i++) {
            assert_true(readable(queue));
            assert_ptr_equal(ls_queue_pop(queue, 0), &items[i]);
        }
    }
    ls_queue_destroy(&queue, NULL);
}

static void test_an_empty_queue_waits_out_its_time(void **state)
{
    (void)state;
    ls_error err;
    ls_queue *queue;
    LS_EXPECT_OK(ls_queue_create(&queue, &err));
    double start = ls_clock_now();
    assert_null(ls_queue_pop(queue, 0.02));
    assert_true(ls_clock_now() - start >= 0.02);
    ls_queue_destroy(&queue, NULL);
}

static void mark(void *item)
{
    ++*(int *)item;
}

static void test_destroy_discards_what_is_left(void **state)
{
    (void)state;
    ls_error err;
    ls_queue *queue;
    LS_EXPECT_OK(ls_queue_create(&queue, &err));
    int discarded = 0;
    ls_queue_push(queue, &discarded);
    ls_queue_push(queue, &discarded);
    ls_queue_destroy(&queue, mark);
    assert_null(queue);
    ls_queue_destroy(&queue, mark);
    assert_int_equal(discarded, 2);
}

typedef struct producer {
    ls_queue *queue;
    pthread_t thread;
    int items[ITEMS]; /* Each holds the producer's number. */
    int received;
} producer;

static void *produce(void *shared)
{
    producer *self = shared;
    for (int i = 0; i < ITEMS; i++)
        ls_queue_push(self->queue, &self->items[i]);
    return NULL;
}

static void test_each_producers_items_arrive_once_and_in_order(void **state)
{
    (void)state;
    ls_error err;
    ls_queue *queue;
    LS_EXPECT_OK(ls_queue_create(&queue, &err));
    static producer producers[PRODUCERS];
    for (int p = 0; p < PRODUCERS; p++) {
        producers[p].queue = queue;
        for (int i = 0; i < ITEMS; i++)
            producers[p].items[i] = p;
        assert_int_equal(pthread_create(&producers[p].thread, NULL, produce, &producers[p]), 0);
    }
    for (int i = 0; i < PRODUCERS * ITEMS; i++) {
        const int *item = ls_queue_pop(queue, 60);
        assert_non_null(item);
        producer *sender = &producers[*item];
        assert_ptr_equal(item, &sender->items[sender->received++]);
    }
    for (int p = 0; p < PRODUCERS; p++)
        pthread_join(producers[p].thread, NULL);
    assert_false(readable(queue));
    ls_queue_destroy(&queue, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_descriptor_is_readable_exactly_while_items_wait),
        cmocka_unit_test(test_an_empty_queue_waits_out_its_time),
        cmocka_unit_test(test_destroy_discards_what_is_left),
        cmocka_unit_test(test_each_producers_items_arrive_once_and_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
