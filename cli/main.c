/* cli/main.c: reads the command line and runs one command. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/help.h"
#include "cli/help/completion.h"
#include "cli/help/man.h"
#include "cli/job/launcher.h"
#include "cli/job/probe.h"
#include "cli/version.h"
#include "common/log.h"
#include "common/words.h"

static ls_status (*const commands[LS_CMD_COUNT])(const ls_options *options, ls_error *err) = {
    [LS_CMD_GENERATE] = ls_command_generate,
    [LS_CMD_SERVE] = ls_command_serve,
    [LS_CMD_BATCH] = ls_command_batch,
    [LS_CMD_PROGRESS] = ls_command_progress,
    [LS_CMD_MERGE] = ls_command_merge,
    [LS_CMD_SUBMIT] = ls_command_submit,
    [LS_CMD_STATUS] = ls_command_status,
    [LS_CMD_TOKENIZE] = ls_command_tokenize,
    [LS_CMD_PLAN] = ls_command_plan,
    [LS_CMD_DOCTOR] = ls_command_doctor,
    [LS_CMD_BENCH_STEP] = ls_command_bench_step,
    [LS_CMD_BENCH_THROUGHPUT] = ls_command_bench_throughput,
    [LS_CMD_BENCH_COORDINATOR] = ls_command_bench_coordinator,
};

/* As in huggingface_hub, true asks for the stored token and false for none. */
static void use_token(const char *token)
{
    setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", ls_word_truth(token) == 0 ? "1" : "0", 1);
    if (ls_word_truth(token) < 0)
        setenv("HF_TOKEN", token, 1);
}

static ls_status run_command(const ls_options *options, ls_error *err)
{
    ls_log_set_level((ls_log_level)options->log_level);
    /* Once for a job: not on its other ranks, nor in the process that only starts mpirun. */
    ls_launch launch = ls_launcher_detect();
    bool relaunches = ls_grid_ranks(ls_options_grid(options)) > 1 &&
                      options->command != LS_CMD_PLAN &&
                      options->command != LS_CMD_BENCH_COORDINATOR;
    bool speaks = launch.launched ? launch.rank == 0 : !relaunches;
    for (int i = 0; speaks && i < options->notes.count; i++)
        ls_log(LS_LOG_INFO, "%s", options->notes.items[i]);
    if (options->hf_token)
        use_token(options->hf_token);
    return commands[options->command](options, err);
}

static ls_status run(int argc, char **argv, ls_error *err)
{
    ls_status status = LS_OK;
    ls_buffer text = {0};
    if (argc == 2 && strcmp(argv[1], "--version") == 0) {
        ls_version_describe(&text);
    } else if (argc == 2 && strcmp(argv[1], "--manual") == 0) {
        ls_help_manual(&text);
    } else if (argc == 2 && strcmp(argv[1], "--man") == 0) {
        ls_help_man(&text);
    } else if (argc >= 2 && strcmp(argv[1], "--completion") == 0) {
        status = ls_help_completion(argc == 3 ? argv[2] : "", &text, err);
    } else if (argc == 2 && strcmp(argv[1], LS_PROBE_ARGUMENT) == 0) {
        status = ls_probe_main(err);
    } else {
        ls_options options;
        status = ls_options_parse(argc, argv, &options, err);
        if (status == LS_OK && options.help_topic)
            ls_help_topic(options.command, options.help_topic, &text);
        else if (status == LS_OK && options.help)
            ls_help_command(options.command, &text);
        else if (status == LS_OK)
            status = run_command(&options, err);
        ls_options_free(&options);
    }
    fputs(ls_buffer_text(&text), stdout);
    ls_buffer_free(&text);
    if (fflush(stdout) != 0 && status == LS_OK)
        return ls_fail(err, LS_ERR_OUTPUT, "cannot write to standard output: %s", strerror(errno));
    return status;
}

int main(int argc, char **argv)
{
    /* A closed pipe is an error like any other, with its own exit code. */
    signal(SIGPIPE, SIG_IGN);
    ls_error err = {0};
    ls_status status = run(argc, argv, &err);
    if (status != LS_OK && *err.message) {
        ls_launcher_defer();
        ls_log(LS_LOG_ERROR, "%s", err.message);
    }
    return ls_status_exit_code(status);
}
