/* The part of libnvidia-ml.so.1 that discovery calls, answering from the test's machine.h. */
#include <stdio.h>

enum { UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3 };
struct link { int error, active, type; const char *remote; };
struct gpu { int error; const char *address, *uuid; int minor, mig; unsigned links; struct link link[18]; };
struct pci { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; };
#include "machine.h"

int sessions;
int nvmlInitWithFlags(unsigned flags) { sessions += !INIT_ERROR; return INIT_ERROR; }
int nvmlShutdown(void) { sessions--; return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = sizeof gpus / sizeof *gpus;
    return sessions ? 0 : UNINITIALIZED;
}
int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct gpu **gpu) {
    *gpu = gpus + index;
    return gpus[index].error;
}
int nvmlDeviceGetUUID(struct gpu *gpu, char *text, unsigned size) {
    snprintf(text, size, "%s", gpu->uuid);
    return 0;
}
int nvmlDeviceGetName(struct gpu *gpu, char *text, unsigned size) {
    snprintf(text, size, MODEL);
    return 0;
}
int nvmlDeviceGetMinorNumber(struct gpu *gpu, unsigned *minor) {
    *minor = gpu->minor;
    return gpu->minor < 0 ? NOT_SUPPORTED : 0;
}
int nvmlDeviceGetMigMode(struct gpu *gpu, unsigned *current, unsigned *pending) {
    *current = gpu->mig;
    *pending = !gpu->mig;
    return gpu->mig < 0 ? NOT_SUPPORTED : 0;
}
int nvmlDeviceGetPciInfo_v3(struct gpu *gpu, struct pci *pci) {
    snprintf(pci->bus_id, sizeof pci->bus_id, "%s", gpu->address);
    return 0;
}
int nvmlDeviceGetNvLinkState(struct gpu *gpu, unsigned link, unsigned *active) {
    if (link >= gpu->links) return gpu->links ? INVALID_ARGUMENT : NOT_SUPPORTED;
    *active = gpu->link[link].active;
    return gpu->link[link].error;
}
int nvmlDeviceGetNvLinkRemotePciInfo_v2(struct gpu *gpu, unsigned link, struct pci *pci) {
    if (!*gpu->link[link].remote) return NOT_SUPPORTED;
    snprintf(pci->bus_id, sizeof pci->bus_id, "%s", gpu->link[link].remote);
    return 0;
}
#if !OLD_DRIVER
int nvmlDeviceGetNvLinkRemoteDeviceType(struct gpu *gpu, unsigned link, unsigned *type) {
    *type = gpu->link[link].type;
    return 0;
}
#endif
