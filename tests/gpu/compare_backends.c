/* tests/gpu/compare_backends.c: checks a backend against the CPU's, through the table alone.
 *
 * Each case runs on the reference, and then on the tuned, the deterministic and the general
 * kernels. Its line gives, for each, the worst error as a share of what is allowed. All but a GPU's
 * tuned kernels must also give a row the same bits in any company. Cases run in a child process, so
 * that a crash, a hang or a poisoned CUDA context costs one case and the rest go on in a new child.
 */
#include <getopt.h>
#include <omp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/memory.h"
#include "kernels/plugin.h"
#include "tests/gpu/cases.h"

#define FAULTS_SHOWN 3
#define ROW_WIDTH_MIN 32 /* Narrower rows are too few samples of their scale, and are merged. */

enum {
    CHILD_DONE,
    CHILD_RESTART = 3,
    CHILD_NO_DEVICE
};

static const char usage[] =
    "usage: compare_backends [OPTIONS] [FILTER...]\n"
    "Runs the cases whose names, such as bfloat16/linear/k172, contain any FILTER,\n"
    "or begin with any ^FILTER.\n"
    "  --device cuda|cpu     what to check; cpu checks SIMD against portable C (cuda)\n"
    "  --only KERNELS        tuned, deterministic or general\n"
    "  --quick               only small cases\n"
    "  --timeout SECONDS     for one case (30)\n"
    "  --no-fork             stay in one process, with no timeout, as for a debugger\n"
    "  --verbose             a line for every array compared\n"
    "  --list                the names\n";

typedef enum kernel_set {
    TUNED,
    DETERMINISTIC,
    GENERAL,
    KERNEL_SETS
} kernel_set;

typedef struct settings {
    bool cpu, quick, verbose, list, no_fork;
    bool kernels[KERNEL_SETS];
    int timeout;
    char **filters; /* Ends with NULL. */
} settings;

/* Outlives each child. */
typedef struct tally {
    int next, passed, failed;
    kernel_set running; /* What the child was running. */
} tally;

static const char *const kernel_names[] = {"tuned", "deterministic", "general"};
static const ls_dtype dtypes[] = {LS_BF16, LS_F16};

/* The reference's run keeps its arrays; later runs compare with them as they go. */
struct trace {
    ls_buffer wanted; /* float * */
    const rig *checked;
    const char *kernels;
    bool verbose;
    size_t next;
    double worst; /* As a share of what is allowed. */
    int faults;
    ls_buffer notes;
    const void *subject;
    ls_buffer recalled; /* float *, or NULL, for each of its rows. */
};

static double error_of(float got, float want, double scale)
{
    if (got == want)
        return 0;
    double error = fabs((double)got - want) / (fabsf(want) + scale);
    return isnan(error) ? INFINITY : error;
}

static double scale_of(const float *values, size_t count)
{
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += isfinite(values[i]) ? (double)values[i] * values[i] : 0;
    return sqrt(squares / (double)count);
}

typedef struct difference {
    double worst;
    size_t worst_at, first_at, wrong;
} difference;

static difference measure(const float *got, const float *want, size_t rows, size_t width,
                          double limit)
{
    if (width < ROW_WIDTH_MIN) {
        width *= rows;
        rows = 1;
    }
    difference all = {.first_at = SIZE_MAX};
#pragma omp parallel for if (rows * width > 1 << 20)
    for (size_t row = 0; row < rows; row++) {
        difference here = {.first_at = SIZE_MAX};
        double scale = scale_of(want + row * width, width);
        for (size_t i = row * width; i < (row + 1) * width; i++) {
            double error = error_of(got[i], want[i], scale);
            if (error > here.worst) {
                here.worst = error;
                here.worst_at = i;
            }
            if (error > limit && here.wrong++ == 0)
                here.first_at = i;
        }
#pragma omp critical
        {
            all.worst_at = here.worst > all.worst ? here.worst_at : all.worst_at;
            all.worst = fmax(all.worst, here.worst);
            all.first_at = LS_MIN(all.first_at, here.first_at);
            all.wrong += here.wrong;
        }
    }
    return all;
}

void trace_add(trace *self, float *values, int rows, int width, tolerance allowed,
               const char *label, ...)
{
    if (!self->checked) {
        ls_buffer_append(&self->wanted, &values, sizeof values);
        return;
    }
    const float *want = ((float **)self->wanted.data)[self->next++];
    const ls_dtype activations = self->checked->activations;
    double rounding = activations == LS_BF16 ? 0x1p-8 : activations == LS_F16 ? 0x1p-11 : 0;
    double limit = fmax(allowed.roundings * rounding, allowed.at_least);
    difference found = measure(values, want, rows, width, limit);
    self->worst = fmax(self->worst, found.worst > 0 ? found.worst / limit : 0);
    self->faults += found.wrong > 0;

    bool shown = self->verbose || (found.wrong > 0 && self->faults <= FAULTS_SHOWN);
    if (shown && self->checked->err.status == LS_OK) {
        char text[128];
        va_list arguments;
        va_start(arguments, label);
        vsnprintf(text, sizeof text, label, arguments);
        va_end(arguments);
        ls_buffer_append_format(&self->notes, "      %s, %s: error %.2g, limit %.2g", self->kernels,
                                text, found.worst, limit);
        if (found.wrong > 0)
            ls_buffer_append_format(
                &self->notes, "; %zu of %dx%d wrong from [%zu,%zu]; [%zu,%zu] is %g, not %g",
                found.wrong, rows, width, found.first_at / width, found.first_at % width,
                found.worst_at / width, found.worst_at % width, values[found.worst_at],
                want[found.worst_at]);
        ls_buffer_append_text(&self->notes, "\n");
    }
    free(values);
}

bool trace_is_invariant(const trace *self)
{
    const rig *it = self->checked;
    return it &&
           (it->ops == &ls_backend_cpu || it->options.deterministic || it->options.general_only);
}

static void free_arrays(ls_buffer *arrays)
{
    for (size_t i = 0; i < arrays->size / sizeof(float *); i++)
        free(((float **)arrays->data)[i]);
    ls_buffer_free(arrays);
}

void trace_recall(trace *self, const void *subject, const float *values, int first_row, int rows,
                  int width, const char *label, ...)
{
    if (!trace_is_invariant(self) || self->checked->err.status != LS_OK || width == 0)
        return;
    if (subject != self->subject)
        free_arrays(&self->recalled);
    self->subject = subject;
    while (self->recalled.size / sizeof(float *) < (size_t)first_row + rows)
        ls_buffer_append(&self->recalled, &(float *){NULL}, sizeof(float *));
    const size_t bytes = width * sizeof *values;
    for (int row = first_row; row < first_row + rows; row++, values += width) {
        float **known = (float **)self->recalled.data + row;
        if (!*known)
            *known = memcpy(ls_alloc(bytes, 1), values, bytes);
        if (memcmp(*known, values, bytes) == 0)
            continue;
        if (++self->faults <= FAULTS_SHOWN) {
            char text[128];
            va_list arguments;
            va_start(arguments, label);
            vsnprintf(text, sizeof text, label, arguments);
            va_end(arguments);
            difference found = measure(values, *known, 1, width, 0);
            ls_buffer_append_format(
                &self->notes,
                "      %s, %s: %zu of %d changed in row %d; [%zu] is %a, and was %a\n",
                self->kernels, text, found.wrong, width, row, found.worst_at,
                values[found.worst_at], (*known)[found.worst_at]);
        }
        return;
    }
}

/* False if the backend failed. */
static bool play(const test_case *it, const ls_backend_ops *ops, ls_dtype dtype, kernel_set kernels,
                 trace *out)
{
    rig device;
    ls_backend_options options = {.dtype = dtype,
                                  .thread_count = omp_get_max_threads(),
                                  .general_only = kernels == GENERAL,
                                  .deterministic = kernels == DETERMINISTIC};
    rig_open(&device, ops, options);
    out->checked = out->kernels ? &device : NULL;
    it->script(&device, it->spec, out);
    out->checked = NULL;
    free_arrays(&out->recalled);
    rig_close(&device);
    if (device.err.status != LS_OK)
        ls_buffer_append_format(&out->notes, "      %s: %s\n", out->kernels ?: "reference",
                                device.err.message);
    return device.err.status == LS_OK;
}

/* False if the device can no longer be trusted. */
static bool run_case(const test_case *it, ls_dtype dtype, const char *name,
                     const ls_backend_ops *ops, const settings *chosen, tally *counts)
{
    double start = ls_clock_now();
    trace record = {.verbose = chosen->verbose};
    ls_buffer figures = {0};
    bool healthy = play(it, &ls_backend_cpu, dtype, chosen->cpu ? GENERAL : TUNED, &record),
         passed = healthy;
    for (kernel_set set = 0; set < KERNEL_SETS && healthy; set++) {
        if (!chosen->kernels[set])
            continue;
        counts->running = set;
        record.kernels = kernel_names[set];
        record.next = record.faults = 0;
        record.worst = 0;
        healthy = play(it, ops, dtype, set, &record);
        passed &= healthy && record.faults == 0;
        ls_buffer_append_format(&figures, " %s %.2f", record.kernels, record.worst);
        if (record.faults > 0)
            ls_buffer_append_format(&figures, " (%d faults)", record.faults);
    }
    printf("%-4s %-36s%s %.1fs\n%s", passed ? "ok" : "FAIL", name, ls_buffer_text(&figures),
           ls_clock_now() - start, ls_buffer_text(&record.notes));
    counts->passed += passed;
    counts->failed += !passed;

    free_arrays(&record.wanted);
    ls_buffer_free(&record.notes);
    ls_buffer_free(&figures);
    return healthy;
}

void cases_add(ls_buffer *cases, const char *family, const char *name, case_size size,
               case_script *script, const void *spec)
{
    test_case added = {.size = size, .script = script, .spec = spec};
    snprintf(added.name, sizeof added.name, "%s/%s", family, name);
    ls_buffer_append(cases, &added, sizeof added);
}

typedef struct run {
    const test_case *it;
    ls_dtype dtype;
    char name[80];
} run;

static ls_buffer select_runs(const ls_buffer *cases, const settings *chosen)
{
    ls_buffer runs = {0};
    for (size_t d = 0; d < LS_COUNT(dtypes); d++) {
        for (size_t i = 0; i < cases->size / sizeof(test_case); i++) {
            run added = {.it = (const test_case *)cases->data + i, .dtype = dtypes[d]};
            snprintf(added.name, sizeof added.name, "%s/%s", ls_dtype_name(added.dtype),
                     added.it->name);
            bool named = !chosen->filters[0];
            for (char **filter = chosen->filters; *filter; filter++)
                named |= **filter == '^' ? strstr(added.name, *filter + 1) == added.name
                                         : strstr(added.name, *filter) != NULL;
            if (named && added.it->size <= (chosen->quick ? QUICK : d > 0 ? MEDIUM : LARGE))
                ls_buffer_append(&runs, &added, sizeof added);
        }
    }
    return runs;
}

static int run_child(const run *runs, int count, const settings *chosen, tally *counts)
{
    const ls_backend_ops *ops = &ls_backend_cpu;
    ls_error err;
    int devices;
    if ((!chosen->cpu && ls_plugin_load(&ops, NULL, &err) != LS_OK) ||
        ops->count_devices(&devices, &err) != LS_OK) {
        printf("FAIL %s\n", err.message);
        return CHILD_NO_DEVICE;
    }
    while (counts->next < count) {
        const run *current = &runs[counts->next];
        alarm(chosen->no_fork ? 0 : chosen->timeout);
        bool healthy = run_case(current->it, current->dtype, current->name, ops, chosen, counts);
        counts->next++;
        if (!healthy && !chosen->no_fork)
            return CHILD_RESTART;
    }
    return CHILD_DONE;
}

/* Returns the exit code, in the children too. */
static int run_all(const run *runs, int count, const settings *chosen)
{
    tally *counts =
        mmap(NULL, sizeof *counts, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    double start = ls_clock_now();
    if (counts != MAP_FAILED && chosen->no_fork &&
        run_child(runs, count, chosen, counts) == CHILD_NO_DEVICE)
        return 1;
    while (counts != MAP_FAILED && counts->next < count) {
        pid_t child = fork();
        if (child == 0)
            return run_child(runs, count, chosen, counts);
        int status;
        if (child < 0 || waitpid(child, &status, 0) < 0)
            break;
        int code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
        if (code == CHILD_NO_DEVICE)
            return 1;
        if (code != CHILD_DONE && code != CHILD_RESTART) {
            printf("FAIL %-36s %s: %s\n", counts->next < count ? runs[counts->next].name : "exit",
                   kernel_names[counts->running],
                   code < 0 ? strsignal(WTERMSIG(status)) : "exited");
            counts->next++;
            counts->failed++;
        }
    }
    if (counts == MAP_FAILED || counts->next < count) {
        perror("compare_backends");
        return 1;
    }
    printf("%d passed, %d failed, in %.0f s\n", counts->passed, counts->failed,
           ls_clock_now() - start);
    return counts->failed > 0;
}

static bool parse(int argc, char **argv, settings *out)
{
    static const struct option known[] = {
        {"device", required_argument, NULL, 'd'},  {"only", required_argument, NULL, 'o'},
        {"timeout", required_argument, NULL, 't'}, {"quick", no_argument, NULL, 'q'},
        {"verbose", no_argument, NULL, 'v'},       {"list", no_argument, NULL, 'l'},
        {"no-fork", no_argument, NULL, 'n'},       {0}};
    const char *device = "cuda", *only = NULL;
    *out = (settings){.timeout = 30};
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (option == '?')
            return false;
        device = option == 'd' ? optarg : device;
        only = option == 'o' ? optarg : only;
        out->timeout = option == 't' ? (int)strtol(optarg, NULL, 10) : out->timeout;
        out->quick |= option == 'q';
        out->verbose |= option == 'v';
        out->list |= option == 'l';
        out->no_fork |= option == 'n';
    }
    out->filters = argv + optind;
    out->cpu = strcmp(device, "cpu") == 0;
    bool any = false;
    /* The CPU's tuned kernels are deterministic, and its general ones are the reference. */
    for (kernel_set set = 0; set < (out->cpu ? TUNED + 1 : KERNEL_SETS); set++)
        any |= out->kernels[set] = !only || strcmp(only, kernel_names[set]) == 0;
    return (out->cpu || strcmp(device, "cuda") == 0) && any && out->timeout > 0;
}

int main(int argc, char **argv)
{
    settings chosen;
    if (!parse(argc, argv, &chosen)) {
        fputs(usage, stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    ls_buffer cases = {0};
    cases_add_layers(&cases);
    cases_add_linear(&cases);
    cases_add_fp8(&cases);
    cases_add_experts(&cases);
    cases_add_adapters(&cases);
    cases_add_attention(&cases);
    cases_add_sampler(&cases);
    ls_buffer selected = select_runs(&cases, &chosen);
    const run *runs = (const run *)selected.data;
    int count = (int)(selected.size / sizeof *runs), code = 0;
    if (count == 0) {
        fputs("no case has such a name; see --list\n", stderr);
        code = 2;
    } else if (chosen.list) {
        for (int i = 0; i < count; i++)
            puts(runs[i].name);
    } else {
        code = run_all(runs, count, &chosen);
    }
    ls_buffer_free(&selected);
    ls_buffer_free(&cases);
    return code;
}
