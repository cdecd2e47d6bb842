/* tests/unit/expect.h: cmocka, and assertions on a status. Both expect an ls_error named err. */
#pragma once
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "common/status.h"

#define LS_EXPECT_OK(call)                                                                         \
    do {                                                                                           \
        if ((call) != LS_OK)                                                                       \
            fail_msg("%s: %s", #call, err.message);                                                \
    } while (0)

/* The call fails with this status, and its message holds these words. */
#define LS_EXPECT_FAILURE(call, expected, words)                                                   \
    do {                                                                                           \
        assert_int_equal((call), (expected));                                                      \
        if (!strstr(err.message, (words)))                                                         \
            fail_msg("\"%s\" lacks \"%s\"", err.message, (words));                                 \
    } while (0)

/* The range continues from *end. */
static inline void expect_next(ls_range range, int32_t *end)
{
    assert_int_equal(range.first, *end);
    assert_true(range.count >= 0);
    *end += range.count;
}
