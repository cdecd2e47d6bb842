#include "transport/mpi/version.h"

#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#define QUOTED(major, minor, release) #major "." #minor "." #release
#define DOTTED(major, minor, release) QUOTED(major, minor, release)

#ifdef OMPI_MAJOR_VERSION
const char ls_mpi_built_with[] =
    "Open MPI v" DOTTED(OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION);
#else
const char ls_mpi_built_with[] = "another MPI than Open MPI";
#endif

const char *ls_mpi_library_path(void)
{
    Dl_info library;
    return dladdr(dlsym(RTLD_DEFAULT, "MPI_Init"), &library) ? library.dli_fname : "the program";
}

void ls_mpi_version(char *out, size_t size)
{
    char text[MPI_MAX_LIBRARY_VERSION_STRING] = "unknown";
    int length;
    MPI_Get_library_version(text, &length);
    snprintf(out, size, "%.*s", (int)strcspn(text, ",\n"), text);
}
