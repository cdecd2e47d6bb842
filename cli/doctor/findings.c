#include "cli/doctor/findings.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"

static const char *const level_names[] = {"ok", "note", "warning", "problem"};

/* Paths and variables may hold any bytes. */
static json_t *text_of(const char *text)
{
    char copy[2048];
    snprintf(copy, sizeof copy, "%s", text);
    json_t *valid = json_string(copy);
    for (unsigned char *at = (unsigned char *)copy; *at; at++)
        if (*at < ' ' || *at == 0x7F || (!valid && *at >= 0x80))
            *at = '?';
    json_decref(valid);
    return json_string(copy);
}

void ls_findings_add(json_t *list, ls_finding finding, const char *detail, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, detail);
    vsnprintf(text, sizeof text, detail, arguments);
    va_end(arguments);
    json_t *cure = finding.level != LS_FINDING_OK && finding.cure ? text_of(finding.cure) : NULL;
    json_array_append_new(list, json_pack("{s:s, s:s, s:o, s:o?, s:o?}", "check", finding.check,
                                          "level", level_names[finding.level], "detail",
                                          text_of(text), "cure", cure, "data", finding.data));
}

void ls_findings_add_message(json_t *list, const char *check, ls_finding_level level,
                             const char *message)
{
    const char *cure = strstr(message, "; ");
    ls_findings_add(list, (ls_finding){check, level, cure ? cure + 2 : NULL, NULL}, "%.*s",
                    (int)(cure ? (size_t)(cure - message) : strlen(message)), message);
}

static const char *field(const json_t *finding, const char *name)
{
    return json_string_value(json_object_get(finding, name));
}

static bool is_at(const json_t *finding, ls_finding_level level)
{
    return strcmp(field(finding, "level"), level_names[level]) == 0;
}

int ls_findings_count(const json_t *list, ls_finding_level level)
{
    int count = 0;
    for (size_t i = 0; i < json_array_size(list); i++)
        count += is_at(json_array_get(list, i), level);
    return count;
}

static bool has(const json_t *list, const char *check, ls_finding_level level)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *finding = json_array_get(list, i);
        if (strcmp(field(finding, "check"), check) == 0 && is_at(finding, level))
            return true;
    }
    return false;
}

bool ls_findings_is_ok(const json_t *list, const char *check)
{
    return has(list, check, LS_FINDING_OK);
}

static bool is_news(const json_t *finding, const json_t *known)
{
    for (ls_finding_level level = LS_FINDING_WARNING; level <= LS_FINDING_PROBLEM; level++)
        if (is_at(finding, level))
            return !has(known, field(finding, "check"), level);
    return false;
}

void ls_findings_keep_news(json_t *list, const json_t *known)
{
    for (size_t i = json_array_size(list); i-- > 0;)
        if (!is_news(json_array_get(list, i), known))
            json_array_remove(list, i);
}

void ls_findings_print(const json_t *list, ls_buffer *out)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *finding = json_array_get(list, i);
        ls_buffer_append_format(out, "  %-8s %-17s %s\n", field(finding, "level"),
                                field(finding, "check"), field(finding, "detail"));
        if (field(finding, "cure"))
            ls_buffer_append_format(out, "  %-8s %-17s -> %s\n", "", "", field(finding, "cure"));
    }
}

/* False if the end did not come in time. */
static bool read_to_end(int fd, double seconds, ls_buffer *out)
{
    for (double left, deadline = ls_clock_now() + seconds;
         (left = deadline - ls_clock_now()) > 0;) {
        if (poll(&(struct pollfd){fd, POLLIN, 0}, 1, (int)(1000 * LS_MIN(left, 1))) <= 0)
            continue;
        char piece[4096];
        ssize_t size = read(fd, piece, sizeof piece);
        if (size <= 0)
            return true;
        ls_buffer_append(out, piece, size);
    }
    return false;
}

static _Noreturn void run_child(int fd, void (*check)(json_t *list, void *context), void *context)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(STDERR_FILENO, STDOUT_FILENO); /* What a library prints stays out of the report. */
    json_t *list = json_array();
    check(list, context);
    _exit(json_dumpfd(list, fd, 0) != 0);
}

bool ls_findings_isolate(json_t *list, void (*check)(json_t *list, void *context), void *context,
                         double seconds, ls_finding failure)
{
    int ends[2] = {-1, -1};
    pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (child == 0)
        run_child(ends[1], check, context);
    int cause = errno;
    close(ends[1]);

    ls_buffer text = {0};
    bool ended = child > 0 && read_to_end(ends[0], seconds, &text);
    json_t *found = json_loads(ls_buffer_text(&text), 0, NULL);
    int outcome = 0;
    if (child > 0 && !ended)
        kill(child, SIGKILL);
    /* One that is stuck in the kernel's driver may never end. */
    if (child > 0)
        waitpid(child, &outcome, ended && !found ? 0 : WNOHANG);

    if (found) {
        json_array_extend(list, found);
    } else if (child < 0) {
        failure.cure = "raise ulimit -u and ulimit -n";
        ls_findings_add(list, failure, "the check cannot start: %s", strerror(cause));
    } else if (!ended) {
        ls_findings_add(list, failure, "the check hung for %g s", seconds);
    } else {
        ls_findings_add(list, failure, "the check crashed: %s",
                        WIFSIGNALED(outcome) ? strsignal(WTERMSIG(outcome)) : "it exited");
    }
    close(ends[0]);
    ls_buffer_free(&text);
    json_decref(found);
    return found != NULL;
}
