#include "checkpoint/hub/settings.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/file.h"
#include "common/memory.h"

#define DEFAULT_TIMEOUT 10
#define TIMEOUT_MAX 3600
#define TOKEN_BYTES_MAX 8192
#define SPACE " \t\r\n"

/* NULL if it is unset or empty. */
static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static const char *either(const char *first, const char *second)
{
    return first ? first : second;
}

static bool is_on(const char *name)
{
    const char *value = either(variable(name), "0");
    return !strcmp(value, "1") || !strcasecmp(value, "on") || !strcasecmp(value, "yes") ||
           !strcasecmp(value, "true");
}

static ls_status read_timeout(const char *name, double *seconds, ls_error *err)
{
    const char *value = variable(name);
    char *end = "";
    double given = value ? strtod(value, &end) : 0;
    if (*end || !(given >= 0))
        return ls_fail(err, LS_ERR_OPTION, "%s is \"%s\"; set it to a number of seconds", name,
                       value);
    *seconds = given > 0 ? LS_MIN(given, TIMEOUT_MAX) : DEFAULT_TIMEOUT;
    return LS_OK;
}

/* path + suffix, with a leading "~/" expanded. NULL if the user has no home to expand it to. */
static char *expand(const char *path, const char *suffix)
{
    if (path[0] != '~' || (path[1] && path[1] != '/'))
        return ls_string_format("%s%s", path, suffix);
    const char *home = variable("HOME");
    struct passwd entry, *found = NULL;
    char strings[4096];
    if (!home && getpwuid_r(getuid(), &entry, strings, sizeof strings, &found) == 0 && found)
        home = found->pw_dir;
    return home ? ls_string_format("%s%s%s", home, path + 1, suffix) : NULL;
}

/* The path that was chosen, or else its default in HF_HOME. May be NULL. */
static char *locate(const char *chosen, const char *in_home)
{
    if (chosen)
        return expand(chosen, "");
    if (variable("HF_HOME"))
        return expand(variable("HF_HOME"), in_home);
    char *suffix = ls_string_format("/huggingface%s", in_home);
    char *path = expand(either(variable("XDG_CACHE_HOME"), "~/.cache"), suffix);
    free(suffix);
    return path;
}

static void keep_token(ls_hub_settings *self, const char *text, const char *origin)
{
    text += strspn(text, SPACE);
    if (!*text)
        return;
    self->token = ls_string_format("%.*s", (int)strcspn(text, SPACE), text);
    self->token_origin = ls_string_copy(origin);
}

static void read_token(ls_hub_settings *self)
{
    const char *name = variable("HF_TOKEN") ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN";
    if (variable(name)) {
        keep_token(self, variable(name), name);
        return;
    }
    /* In a shared HF_HOME the file is often another user's, and unreadable. */
    char *path = locate(variable("HF_TOKEN_PATH"), "/token");
    ls_buffer text = {0};
    if (path && ls_file_read(path, TOKEN_BYTES_MAX, &text, &(ls_error){0}) == LS_OK)
        keep_token(self, ls_buffer_text(&text), path);
    ls_buffer_free(&text);
    free(path);
}

ls_status ls_hub_settings_read(const char *download_dir, ls_hub_settings *out, ls_error *err)
{
    const char *cache = either(variable("HF_HUB_CACHE"), variable("HUGGINGFACE_HUB_CACHE"));
    const char *offline = variable("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    *out = (ls_hub_settings){
        .cache = locate(either(download_dir, cache), "/hub"),
        .endpoint = ls_string_copy(either(variable("HF_ENDPOINT"), "https://huggingface.co")),
        .offline = is_on(offline) ? offline : NULL,
        .certificates = either(either(variable("REQUESTS_CA_BUNDLE"), variable("CURL_CA_BUNDLE")),
                               variable("SSL_CERT_FILE")),
        .certificate_folder = variable("SSL_CERT_DIR"),
        .quiet = is_on("HF_HUB_DISABLE_PROGRESS_BARS"),
    };
    if (!out->cache)
        return ls_fail(err, LS_ERR_IO,
                       "there is no folder for downloads, since HOME is unset and this user has "
                       "none; set HF_HOME or pass --download-dir");

    for (size_t size = strlen(out->endpoint); size > 0 && out->endpoint[size - 1] == '/';)
        out->endpoint[--size] = '\0';
    if (strncmp(out->endpoint, "https://", 8) != 0 && strncmp(out->endpoint, "http://", 7) != 0)
        return ls_fail(err, LS_ERR_OPTION,
                       "HF_ENDPOINT is \"%s\"; set it to an address that starts with https://",
                       out->endpoint);

    if (!is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        read_token(out);
    LS_TRY(read_timeout("HF_HUB_ETAG_TIMEOUT", &out->answer_timeout, err));
    return read_timeout("HF_HUB_DOWNLOAD_TIMEOUT", &out->stall_timeout, err);
}

void ls_hub_settings_free(ls_hub_settings *self)
{
    free(self->cache);
    free(self->endpoint);
    free(self->token);
    free(self->token_origin);
    *self = (ls_hub_settings){0};
}
