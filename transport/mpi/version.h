/* transport/mpi/version.h: which MPI library the program has loaded. */
#pragma once
#include <stddef.h>

/* "Open MPI v4.1.4" or so. MPI need not have started. */
void ls_mpi_version(char *out, size_t size);

/* The file that it came from. */
const char *ls_mpi_library_path(void);

/* The one whose header was compiled in. */
extern const char ls_mpi_built_with[];
