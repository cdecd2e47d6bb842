/* cli/job/launcher.h: what started this process, from its environment and before MPI is asked. */
#pragma once
#include "cli/options.h"

typedef struct ls_launch {
    bool launched; /* By mpirun, srun --mpi=pmix or their like. */
    int rank;
    int size; /* As announced; 0 if it is not. */
} ls_launch;

ls_launch ls_launcher_detect(void);

/* Refuses a launch in which MPI would abort, or would run each task alone. Only rank 0 gets a
 * message. */
ls_status ls_launcher_check(const ls_launch *launch, ls_error *err);

/* By default mpirun confines a rank and all its threads to one core. This undoes that, but keeps a
 * binding that the user asked for. Call it before any thread starts. */
void ls_launcher_unbind(void);

/* Runs this command line on so many ranks under mpirun, passes signals on, and exits with the job's
 * code. Returns only a failure to start. */
ls_status ls_launcher_relaunch(const ls_options *options, int ranks, ls_error *err);

/* The width of the terminal that standard error reaches, by itself or through the mpirun that
 * lockstep started; or 0. */
int ls_launcher_terminal_columns(void);

/* Before printing an error that every rank is likely to have: all but rank 0 wait a while, in
 * which the launcher usually ends them. */
void ls_launcher_defer(void);
