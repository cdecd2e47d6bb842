/* Endpoints are only parsed here: nothing binds or connects. */
#include "tests/unit/expect.h"
#include "transport/zmq/endpoint.h"

static void test_good_endpoints(void **state)
{
    (void)state;
    const struct {
        const char *given, *text;
        bool local, wildcard;
    } cases[] = {
        {"tcp://127.0.0.1:5555", "tcp://127.0.0.1:5555", true, false},
        {"tcp://127.8.9.1:*", "tcp://127.8.9.1:0", true, false},
        {"tcp://localhost:65535", "tcp://127.0.0.1:65535", true, false},
        {"tcp://[::1]:1", "tcp://[::1]:1", true, false},
        {"tcp://lo:0", "tcp://lo:0", true, false},
        {"tcp://*:0", "tcp://0.0.0.0:0", false, true},
        {"tcp://[::]:7", "tcp://[::]:7", false, true},
        {"tcp://192.0.2.1:7", "tcp://192.0.2.1:7", false, false},
        {"ipc://a/b", "ipc://a/b", true, false},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        ls_error err;
        ls_endpoint parsed;
        LS_EXPECT_OK(ls_endpoint_parse(cases[i].given, true, &parsed, &err));
        assert_string_equal(parsed.text, cases[i].text);
        assert_int_equal(parsed.local, cases[i].local);
        assert_int_equal(parsed.wildcard, cases[i].wildcard);
    }
}

static void test_bad_endpoints(void **state)
{
    (void)state;
    const char *const cases[][2] = {
        {"tcp://127.0.0.1:70000", "port"},
        {"tcp://127.0.0.1:99999999999999999999", "port"},
        {"tcp://127.0.0.1:-1", "port"},
        {"tcp://127.0.0.1:80/v1", "port"},
        {"tcp://127.0.0.1:0", "from 1"},
        {"tcp://127.0.0.1", "port"},
        {"tcp://:80", "no host"},
        {"tcp://*:80", "no host"},
        {"http://127.0.0.1:80", "tcp://HOST:PORT"},
        {"ipc://", "ipc://PATH"},
        {"", "not a ZeroMQ endpoint"},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        ls_error err;
        ls_endpoint parsed;
        LS_EXPECT_FAILURE(ls_endpoint_parse(cases[i][0], false, &parsed, &err), LS_ERR_OPTION,
                          cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_good_endpoints),
        cmocka_unit_test(test_bad_endpoints),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
