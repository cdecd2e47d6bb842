#include <stdlib.h>
#include <unistd.h>

#include "coordinator/front/access.h"
#include "tests/unit/expect.h"

#define LOAD_FILE(literal, out) load_file(literal, sizeof(literal) - 1, out, &err)

static ls_status load_file(const char *bytes, size_t size, ls_access **out, ls_error *err)
{
    char path[] = "/tmp/lockstep-keys-XXXXXX";
    int descriptor = mkstemp(path);
    assert_int_equal(write(descriptor, bytes, size), size);
    close(descriptor);
    ls_status status = ls_access_load(&(ls_access_options){.api_key_file = path}, out, err);
    unlink(path);
    return status;
}

static ls_role role_of(const ls_access *access, const char *key)
{
    return ls_access_role(access, key, key ? strlen(key) : 0);
}

static int clear_environment(void **state)
{
    (void)state;
    return unsetenv("LOCKSTEP_API_KEY") | unsetenv("VLLM_API_KEY") |
           unsetenv("LOCKSTEP_ADMIN_KEY") | unsetenv("APHRODITE_API_KEY") |
           unsetenv("APHRODITE_ADMIN_KEY");
}

static void test_files_as_people_save_them(void **state)
{
    (void)state;
    ls_error err;
    ls_access *access;
    LS_EXPECT_OK(LOAD_FILE("\xEF\xBB\xBFone\r\n\r\n  two \t\rthree", &access));
    assert_int_equal(role_of(access, "one"), LS_ROLE_USER);
    assert_int_equal(role_of(access, "two"), LS_ROLE_USER);
    assert_int_equal(role_of(access, "three"), LS_ROLE_USER);
    assert_int_equal(role_of(access, "on"), LS_ROLE_NONE);
    assert_int_equal(role_of(access, ""), LS_ROLE_NONE);
    assert_int_equal(role_of(access, NULL), LS_ROLE_NONE);
    ls_access_destroy(&access);

    LS_EXPECT_FAILURE(LOAD_FILE("", &access), LS_ERR_OPTION, "no key");
    LS_EXPECT_FAILURE(LOAD_FILE(" \n\n", &access), LS_ERR_OPTION, "no key");
    LS_EXPECT_FAILURE(LOAD_FILE("\xFF\xFEk\0\n\0", &access), LS_ERR_OPTION, "UTF-8");
    LS_EXPECT_FAILURE(LOAD_FILE("a\0b", &access), LS_ERR_OPTION, "UTF-8");
    LS_EXPECT_FAILURE(LOAD_FILE("#old-key\nnew-key\n", &access), LS_ERR_OPTION, "comment");
    LS_EXPECT_FAILURE(LOAD_FILE("hunter2 hunter3", &access), LS_ERR_OPTION, "space");
    assert_null(strstr(err.message, "hunter"));
    assert_null(access);
}

static void test_options_come_before_the_environment(void **state)
{
    (void)state;
    ls_error err;
    ls_access *access;
    char *key;
    setenv("APHRODITE_API_KEY", "user", 1);
    setenv("APHRODITE_ADMIN_KEY", "admin", 1);
    LS_EXPECT_OK(ls_access_load(&(ls_access_options){0}, &access, &err));
    assert_int_equal(role_of(access, NULL), LS_ROLE_NONE);
    assert_int_equal(role_of(access, "user"), LS_ROLE_USER);
    assert_int_equal(role_of(access, "admin"), LS_ROLE_ADMIN);
    ls_access_destroy(&access);

    setenv("VLLM_API_KEY", "vllm", 1);
    setenv("LOCKSTEP_API_KEY", "ours", 1);
    setenv("LOCKSTEP_ADMIN_KEY", "root", 1);
    LS_EXPECT_OK(ls_access_load(&(ls_access_options){0}, &access, &err));
    assert_int_equal(role_of(access, "vllm"), LS_ROLE_NONE);
    assert_int_equal(role_of(access, "ours"), LS_ROLE_USER);
    assert_int_equal(role_of(access, "root"), LS_ROLE_ADMIN);
    ls_access_destroy(&access);

    ls_access_options given = {(const char *[]){"flag"}, 1, .admin_key = "boss"};
    LS_EXPECT_OK(ls_access_load(&given, &access, &err));
    assert_int_equal(role_of(access, "ours"), LS_ROLE_NONE);
    assert_int_equal(role_of(access, "root"), LS_ROLE_NONE);
    assert_int_equal(role_of(access, "flag"), LS_ROLE_USER);
    assert_int_equal(role_of(access, "boss"), LS_ROLE_ADMIN);
    ls_access_destroy(&access);

    LS_EXPECT_OK(ls_access_client_key(&(ls_access_options){.admin_key = "boss"}, &key, &err));
    assert_string_equal(key, "boss");
    free(key);
    LS_EXPECT_OK(ls_access_client_key(&(ls_access_options){0}, &key, &err));
    assert_string_equal(key, "ours");
    free(key);
}

static void test_an_admin_key_alone_leaves_inference_open(void **state)
{
    (void)state;
    ls_error err;
    ls_access *access;
    ls_access_options given = {.admin_key = "boss"};
    LS_EXPECT_OK(ls_access_load(&given, &access, &err));
    assert_int_equal(role_of(access, NULL), LS_ROLE_USER);
    assert_int_equal(role_of(access, "guess"), LS_ROLE_USER);
    assert_int_equal(role_of(access, "boss"), LS_ROLE_ADMIN);
    ls_access_destroy(&access);

    given = (ls_access_options){(const char *[]){"boss"}, 1, .admin_key = "boss"};
    LS_EXPECT_FAILURE(ls_access_load(&given, &access, &err), LS_ERR_OPTION, "also an API key");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_files_as_people_save_them, clear_environment),
        cmocka_unit_test_setup(test_options_come_before_the_environment, clear_environment),
        cmocka_unit_test_setup(test_an_admin_key_alone_leaves_inference_open, clear_environment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
