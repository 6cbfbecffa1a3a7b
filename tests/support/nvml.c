/* A stand-in for libnvidia-ml.so.1. Its state is in files of the folder $STAND_IN_GPUS, so it outlives any process.
 * UUID holds the locked range. Files named denied, old and UUID.busy bring on those troubles. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SUCCESS, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND = 6, INSUFFICIENT_SIZE };
static const unsigned MEMORY[] = {1215, 405}, GRAPHICS[] = {1410, 1200, 1005, 705, 210};
static int initialized;

static const char *path(const char *name, const char *suffix) {
    static __thread char text[4096];
    snprintf(text, sizeof text, "%s/%s%s", getenv("STAND_IN_GPUS"), name, suffix);
    return text;
}

static int has(const char *name, const char *suffix) { return access(path(name, suffix), F_OK) == 0; }

static int list(const unsigned *values, unsigned length, unsigned *count, unsigned *into) {
    if (*count < length) return INSUFFICIENT_SIZE;
    *count = length;
    memcpy(into, values, length * sizeof *values);
    return SUCCESS;
}

int nvmlInit_v2(void) { return !(initialized = 1); }

int nvmlDeviceGetHandleByUUID(const char *uuid, char **device) {
    if (!initialized) return UNINITIALIZED;
    *device = strdup(uuid);
    return strncmp(uuid, "GPU-", 4) ? NOT_FOUND : SUCCESS;
}

/* A steady 200 W. */
int nvmlDeviceGetTotalEnergyConsumption(char *device, unsigned long long *millijoules) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *millijoules = (1ULL << 40) + now.tv_sec * 200000ULL + now.tv_nsec / 5000;
    return has("old", "") ? NOT_SUPPORTED : SUCCESS;
}

int nvmlDeviceGetSupportedMemoryClocks(char *device, unsigned *count, unsigned *clocks) {
    return list(MEMORY, 2, count, clocks);
}

int nvmlDeviceGetSupportedGraphicsClocks(char *device, unsigned memory, unsigned *count, unsigned *clocks) {
    return memory == MEMORY[0] ? list(GRAPHICS, 5, count, clocks) : list(GRAPHICS + 4, 1, count, clocks);
}

int nvmlDeviceGetComputeRunningProcesses(char *device, unsigned *count, void *processes) {
    return has(device, ".busy") ? INSUFFICIENT_SIZE : SUCCESS;
}

int nvmlDeviceSetGpuLockedClocks(char *device, unsigned lowest, unsigned highest) {
    if (has("denied", "") || has(device, ".denied")) return NO_PERMISSION;
    FILE *file = fopen(path(device, ""), "w");
    fprintf(file, "%u-%u\n", lowest, highest);
    return fclose(file);
}

int nvmlDeviceResetGpuLockedClocks(char *device) {
    if (has("denied", "")) return NO_PERMISSION;
    unlink(path(device, ""));
    return SUCCESS;
}
