/* cli/commands/commands.h: one function, and one file, for each command.
 * main prints a failure's message, unless it is empty, and exits with the status's code. */
#pragma once
#include "cli/options.h"

ls_status ls_command_generate(const ls_options *options, ls_error *err);
ls_status ls_command_serve(const ls_options *options, ls_error *err);
ls_status ls_command_batch(const ls_options *options, ls_error *err);
ls_status ls_command_progress(const ls_options *options, ls_error *err);
ls_status ls_command_merge(const ls_options *options, ls_error *err);
ls_status ls_command_submit(const ls_options *options, ls_error *err);
ls_status ls_command_status(const ls_options *options, ls_error *err);
ls_status ls_command_tokenize(const ls_options *options, ls_error *err);
ls_status ls_command_plan(const ls_options *options, ls_error *err);
ls_status ls_command_doctor(const ls_options *options, ls_error *err);
ls_status ls_command_bench_step(const ls_options *options, ls_error *err);
ls_status ls_command_bench_throughput(const ls_options *options, ls_error *err);
ls_status ls_command_bench_coordinator(const ls_options *options, ls_error *err);
