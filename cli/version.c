#include "cli/version.h"

#include "kernels/plugin.h"
#include "transport/mpi/version.h"

void ls_version_describe(ls_buffer *out)
{
    ls_buffer_append_format(out, "lockstep " LS_VERSION "\nbuild: %s\n", ls_build);

    ls_plugins plugins;
    ls_plugins_find(&plugins);
    for (int i = 0; i < plugins.count; i++)
        ls_buffer_append_format(out, "plugin: %s\n", plugins.at[i].title);
    if (plugins.count == 0)
        ls_buffer_append_text(out, "plugin: none, so no CUDA\n");

    char loaded[128];
    ls_mpi_version(loaded, sizeof loaded);
    ls_buffer_append_format(out, "MPI: %s, from %s; built with %s\n", loaded, ls_mpi_library_path(),
                            ls_mpi_built_with);
}
