/* benchmarks/timeline.cu: the library that timeline.py has the driver load into a job. It appends a
 * line for each kernel to the file LOCKSTEP_TIMELINE: start and end in nanoseconds, and name. */
#include <cupti.h>

#include <cstdio>
#include <cstdlib>

static void CUPTIAPI lend_buffer(uint8_t **buffer, size_t *size, size_t *records_max)
{
    *size = 1 << 18;
    *buffer = (uint8_t *)malloc(*size);
    *records_max = 0;
}

static void CUPTIAPI write_buffer(CUcontext, uint32_t, uint8_t *buffer, size_t, size_t used)
{
    if (FILE *out = fopen(getenv("LOCKSTEP_TIMELINE"), "a")) {
        CUpti_Activity *record = nullptr;
        while (cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) {
            const auto *kernel = (const CUpti_ActivityKernel9 *)record;
            fprintf(out, "%lu %lu %s\n", kernel->start, kernel->end, kernel->name);
        }
        fclose(out);
    }
    free(buffer);
}

extern "C" int InitializeInjection()
{
    atexit([] { cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); });
    return cuptiActivityRegisterCallbacks(lend_buffer, write_buffer) == CUPTI_SUCCESS &&
           cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) == CUPTI_SUCCESS;
}
