/* cli/doctor/software.c: library versions, and whether MPI can be started. */
#include <curl/curl.h>
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <hwloc.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <zmq.h>

#include "cli/doctor/checks.h"
#include "transport/mpi/version.h"

/* The first line that a fixed command prints which holds `words`; false if there is none. */
static bool find_line(const char *command, const char *words, char *line, int size)
{
    FILE *output = popen(command, "re");
    bool found = false;
    while (output && !found && fgets(line, size, output))
        found = strstr(line, words);
    if (output)
        pclose(output);
    line[found ? strcspn(line, "\n") : 0] = '\0';
    return found;
}

static void check_libraries(json_t *list)
{
    struct utsname system;
    uname(&system);
    ls_findings_add(list, (ls_finding){.check = "lockstep"}, LS_VERSION " on %s %s (%s), glibc %s",
                    system.sysname, system.release, system.machine, gnu_get_libc_version());

    int major, minor, patch;
    zmq_version(&major, &minor, &patch);
    const curl_version_info_data *curl = curl_version_info(CURLVERSION_NOW);
    unsigned hwloc = hwloc_get_api_version();
    ls_findings_add(list, (ls_finding){.check = "libraries"},
                    "ZeroMQ %d.%d.%d, jansson %s, libsodium %s, libcurl %s (%s), hwloc API %u.%u",
                    major, minor, patch, jansson_version_str(), sodium_version_string(),
                    curl->version, curl->ssl_version ? curl->ssl_version : "no TLS", hwloc >> 16,
                    hwloc >> 8 & 0xFF);
}

static void check_mpi(json_t *list)
{
    char library[128], line[256];
    ls_mpi_version(library, sizeof library);
    ls_findings_add(list, (ls_finding){.check = "MPI"}, "%s", library);

    ls_finding finding = {.check = "mpirun"};
    if (!find_line("HOME=${HOME:-/} timeout 10 mpirun --version 2>/dev/null", "", line,
                   sizeof line)) {
        finding.level = LS_FINDING_NOTE;
        finding.cure = "for several ranks, load Open MPI's module, or use srun --mpi=pmix";
        ls_findings_add(list, finding, "not on PATH");
        return;
    }
    /* "Open MPI v4.1.4" and "mpirun (Open MPI) 4.1.4" */
    const char *release = strpbrk(library, "0123456789");
    if (strstr(library, "Open MPI") && release && !strstr(line, release))
        finding.level = LS_FINDING_WARNING;
    finding.cure = "put the mpirun of the MPI library above first on PATH";
    ls_findings_add(list, finding, "%s", line);
}

static void check_pmix(json_t *list)
{
    /* Under a launcher, the server's own. */
    const char *server = getenv("PMIX_VERSION");
    void *library = dlopen("libpmix.so.2", RTLD_LAZY | RTLD_LOCAL);
    const char *(*version)(void) = library ? dlsym(library, "PMIx_Get_version") : NULL;
    const char *client = version ? version() : "no libpmix.so.2; Open MPI may have one built in";
    const char *remark = strstr(client, " (");
    ls_findings_add(
        list, (ls_finding){.check = "PMIx", .level = version ? LS_FINDING_OK : LS_FINDING_NOTE},
        "%.*s%s%s", (int)(remark ? (size_t)(remark - client) : strlen(client)), client,
        server ? ", under server " : "", server ? server : "");
}

static void check_slurm(json_t *list)
{
    char release[128], line[128];
    if (!find_line("timeout 10 srun --version 2>/dev/null", "slurm", release, sizeof release))
        return;
    bool offered = find_line("timeout 10 srun --mpi=list 2>&1", "pmix", line, sizeof line);
    ls_findings_add(list,
                    (ls_finding){"Slurm", offered ? LS_FINDING_OK : LS_FINDING_WARNING,
                                 "use mpirun within the allocation, or have Slurm built with PMIx",
                                 NULL},
                    "%s; srun %s --mpi=pmix", release, offered ? "offers" : "does not list");
}

void ls_doctor_check_software(json_t *list)
{
    check_libraries(list);
    check_mpi(list);
    check_pmix(list);
    check_slurm(list);
}
