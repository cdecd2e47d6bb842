#include "transport/mpi/version.h"

#include <mpi.h>
#include <stdio.h>
#include <string.h>

void ls_mpi_version(char *out, size_t size)
{
    char text[MPI_MAX_LIBRARY_VERSION_STRING] = "unknown";
    int length;
    MPI_Get_library_version(text, &length);
    snprintf(out, size, "%.*s", (int)strcspn(text, ",\n"), text);
}
