/* A stand-in for libnvidia-ml.so.1: its symbols, struct layouts and return codes, over four invented GPUs.
 *
 * GPU n has the minor number 3 - n, so that a driver that confuses the two is caught. The stub_ functions set the scene.
 */
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef unsigned int u32;
typedef unsigned long long u64;

enum { OK = 0, UNINITIALIZED = 1, INVALID = 2, UNSUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, TIMEOUT = 10,
       IN_USE = 19, NO_ROOM = 23, WRONG_VERSION = 25 };
enum { GPUS = 4, SLICES = 8, LINKS = 18, SWITCH = GPUS, RULES = 16 };

typedef struct { u64 total, free, used; } Memory;
typedef struct { u32 gpu, memory; } Utilization;
typedef struct { char legacy_id[16]; u32 domain, bus, device, device_id, subsystem_id; char bus_id[32]; } Pci;
typedef struct { unsigned char cluster[16]; int status; u32 clique; unsigned char state; } Fabric;
typedef struct { u32 start, size; } Placement;
typedef struct { u32 version, id, p2p, slices, instances, multiprocessors, engines[5]; u64 mib; char name[96]; } GiProfile;
typedef struct { u32 version, id, slices, instances, multiprocessors, engines[5]; char name[96]; } CiProfile;
typedef struct { void *device; u32 id, profile; Placement placement; } GiInfo;
typedef struct { u32 pid; u64 used; u32 gi, ci; } Process;
typedef struct { u32 pid; u64 time; u32 sm, memory, encoder, decoder; } Sample;

/* By the constant that asks for them, which is not their id. */
static const struct Profile { u32 constant, id, slices, size, multiprocessors, mib, count, starts[7]; const char *name; }
PROFILES[] = {
    {0, 19, 1, 1, 14, 4864, 7, {0, 1, 2, 3, 4, 5, 6}, "MIG 1g.5gb"},
    {1, 14, 2, 2, 28, 9984, 3, {0, 2, 4}, "MIG 2g.10gb"},
    {2, 9, 3, 4, 42, 20096, 2, {0, 4}, "MIG 3g.20gb"},
    {4, 0, 7, 8, 98, 40320, 1, {0}, "MIG 7g.40gb"},
    {7, 20, 1, 1, 14, 4864, 7, {0, 1, 2, 3, 4, 5, 6}, "MIG 1g.5gb+me"},
};
#define EACH_PROFILE(p) for (const struct Profile *p = PROFILES; p < PROFILES + sizeof PROFILES / sizeof *p; p++)

/* A handle of any kind. An instance is kept under its first slice, and stands for its compute instance too. */
typedef struct { int gpu, is_instance, computes; u32 start, serial; const struct Profile *profile; } Handle;

static struct Gpu { Handle handle, instances[SLICES]; int mig, links, ends[LINKS], up[LINKS]; Fabric fabric; } gpus[GPUS];
static struct { int gpu, code, times; char function[64]; } rules[RULES];
static int initialised, rule_count, listed = GPUS;
static char session_file[4096];
static u32 serials;

static int failure(int gpu, const char *function) {
    for (int i = rule_count - 1; i >= 0; i--)
        if (rules[i].gpu == gpu && rules[i].times && !strncmp(function, rules[i].function, strlen(rules[i].function))) {
            if (rules[i].times > 0) rules[i].times--;
            return rules[i].code;
        }
    return OK;
}
#define ENTER(gpu) do { int code = initialised ? failure(gpu, __func__) : UNINITIALIZED; if (code) return code; } while (0)
#define ENTER_MIG(h) do { ENTER((h)->gpu); if (!gpus[(h)->gpu].mig) return UNSUPPORTED; } while (0)

static const struct Profile *profile_of(u32 id) {
    EACH_PROFILE(p) if (p->id == id) return p;
    return NULL;
}

static int place(int gpu, const struct Profile *profile, u32 start, Handle **made) {
    for (Handle *h = gpus[gpu].instances; h < gpus[gpu].instances + SLICES; h++)
        if (h->profile && h->start < start + profile->size && start < h->start + h->profile->size) return NO_ROOM;
    *made = &gpus[gpu].instances[start];
    **made = (Handle){gpu, 1, 0, start, ++serials, profile};
    return OK;
}

static void locate(int gpu, Pci *pci) {
    *pci = (Pci){.bus = 0x1a + 0x10 * gpu};
    snprintf(pci->bus_id, sizeof pci->bus_id, "00000000:%02X:00.0", pci->bus);
}

/* Every function whose name starts so returns the code. The GPU -1 means those that take none. */
void stub_fail_times(int gpu, const char *function, int code, int times) {
    rules[rule_count].times = times;
    rules[rule_count].gpu = gpu;
    rules[rule_count].code = code;
    snprintf(rules[rule_count++].function, sizeof rules->function, "%s", function);
}
void stub_fail(int gpu, const char *function, int code) { stub_fail_times(gpu, function, code, -1); }
void stub_list(int count) { listed = count; }
/* Shutting NVML down removes the file, so that another process can tell. */
void stub_session_file(const char *path) { snprintf(session_file, sizeof session_file, "%s", path); }
void stub_link_state(int gpu, int link, int up) { gpus[gpu].up[link] = up; }
void stub_links(int gpu, int far_end, int count, int up) {
    for (struct Gpu *g = &gpus[gpu]; count--; g->links++) g->ends[g->links] = far_end, g->up[g->links] = up;
}
void stub_fabric(int gpu, int cluster_byte, int clique, int state, int status) {
    gpus[gpu].fabric = (Fabric){.status = status, .clique = clique, .state = state};
    memset(gpus[gpu].fabric.cluster, cluster_byte, 16);
}
void stub_mig(int gpu) { gpus[gpu].mig = 1; }
void stub_instance(int gpu, int profile_id, int start, int computes) {
    Handle *made;
    if (place(gpu, profile_of(profile_id), start, &made) == OK) made->computes = computes;
}

const char *nvmlErrorString(int code) { return code == NO_ROOM ? "Insufficient Resources" : "Unknown Error"; }
int nvmlInitWithFlags(u32 flags) { int code = failure(-1, __func__); initialised += !code; return code; }
int nvmlShutdown(void) { ENTER(-1); if (!--initialised) unlink(session_file); return OK; }
int nvmlSystemGetDriverVersion(char *text, u32 size) { ENTER(-1); snprintf(text, size, "570.86.15"); return OK; }
int nvmlDeviceGetCount_v2(u32 *count) { ENTER(-1); *count = listed; return OK; }
int nvmlDeviceGetHandleByIndex_v2(u32 index, Handle **h) {
    ENTER(index);
    if (index >= GPUS) return INVALID;
    *h = &gpus[index].handle;
    (*h)->gpu = index;
    return OK;
}
int nvmlDeviceGetUUID(Handle *h, char *text, u32 size) {
    ENTER(h->gpu);
    if (h->is_instance) snprintf(text, size, "MIG-%u", h->serial);
    else snprintf(text, size, "GPU-%c", 'a' + h->gpu);
    return OK;
}
int nvmlDeviceGetName(Handle *h, char *text, u32 size) { ENTER(h->gpu); snprintf(text, size, "NVIDIA Z1"); return OK; }
int nvmlDeviceGetMinorNumber(Handle *h, u32 *minor) { ENTER(h->gpu); *minor = GPUS - 1 - h->gpu; return OK; }
int nvmlDeviceGetPciInfo_v3(Handle *h, Pci *pci) { ENTER(h->gpu); locate(h->gpu, pci); return OK; }
int nvmlDeviceGetMemoryInfo(Handle *h, Memory *memory) {
    ENTER(h->gpu);
    *memory = (Memory){40ULL << 30, 35ULL << 30, 5ULL << 30};
    return OK;
}

int nvmlDeviceGetTopologyCommonAncestor(Handle *a, Handle *b, int *level) {
    ENTER(a->gpu);
    *level = a->gpu / 2 != b->gpu / 2 ? 50 /* system */ : a->gpu < 2 ? 10 /* one switch */ : 30 /* host bridge */;
    return OK;
}
#define ENTER_LINK(h, link) ENTER(h->gpu); struct Gpu *g = &gpus[h->gpu]; \
    if (!g->links) return UNSUPPORTED; \
    if (link >= (u32)g->links) return INVALID
int nvmlDeviceGetNvLinkState(Handle *h, u32 link, int *up) { ENTER_LINK(h, link); *up = g->up[link]; return OK; }
int nvmlDeviceGetNvLinkRemoteDeviceType(Handle *h, u32 link, int *type) {
    ENTER_LINK(h, link);
    *type = g->ends[link] == SWITCH ? 2 : 0;
    return OK;
}
int nvmlDeviceGetNvLinkRemotePciInfo_v2(Handle *h, u32 link, Pci *pci) {
    ENTER_LINK(h, link);
    locate(g->ends[link], pci);
    return OK;
}
int nvmlDeviceGetGpuFabricInfo(Handle *h, Fabric *fabric) {
    ENTER(h->gpu);
    if (!gpus[h->gpu].fabric.state) return UNSUPPORTED;
    *fabric = gpus[h->gpu].fabric;
    return OK;
}

int nvmlDeviceGetMigMode(Handle *h, u32 *current, u32 *pending) {
    ENTER(h->gpu);
    *current = gpus[h->gpu].mig;
    *pending = 1;
    return OK;
}
int nvmlDeviceGetGpuInstanceProfileInfoV(Handle *h, u32 constant, GiProfile *info) {
    ENTER_MIG(h);
    if (info->version != (2u << 24 | sizeof *info)) return WRONG_VERSION;
    EACH_PROFILE(p) if (p->constant == constant) {
        *info = (GiProfile){info->version, p->id, 0, p->slices, p->count, p->multiprocessors, .mib = p->mib};
        strcpy(info->name, p->name);
        return OK;
    }
    return constant < 10 ? UNSUPPORTED : INVALID;
}
int nvmlDeviceGetGpuInstancePossiblePlacements_v2(Handle *h, u32 id, Placement *placements, u32 *count) {
    ENTER_MIG(h);
    const struct Profile *p = profile_of(id);
    if (!p) return INVALID;
    for (*count = 0; *count < p->count; ++*count) placements[*count] = (Placement){p->starts[*count], p->size};
    return OK;
}
int nvmlDeviceCreateGpuInstanceWithPlacement(Handle *h, u32 id, const Placement *placement, Handle **made) {
    ENTER_MIG(h);
    const struct Profile *p = profile_of(id);
    return p && p->size == placement->size ? place(h->gpu, p, placement->start, made) : INVALID;
}
int nvmlDeviceGetGpuInstances(Handle *h, u32 id, Handle **found, u32 *count) {
    ENTER_MIG(h);
    *count = 0;
    for (Handle *each = gpus[h->gpu].instances; each < gpus[h->gpu].instances + SLICES; each++)
        if (each->profile && each->profile->id == id) found[(*count)++] = each;
    return OK;
}
int nvmlGpuInstanceGetInfo(Handle *h, GiInfo *info) {
    ENTER(h->gpu);
    *info = (GiInfo){&gpus[h->gpu].handle, h->start + 1, h->profile->id, {h->start, h->profile->size}};
    return OK;
}
int nvmlGpuInstanceDestroy(Handle *h) { ENTER(h->gpu); if (h->computes) return IN_USE; h->profile = NULL; return OK; }
/* A compute profile's id is 100 more than its slices. Only one that fills its GPU instance can be made. */
int nvmlGpuInstanceGetComputeInstanceProfileInfoV(Handle *h, u32 constant, u32 engines, CiProfile *info) {
    ENTER(h->gpu);
    if (info->version != (2u << 24 | sizeof *info)) return WRONG_VERSION;
    u32 slices = constant == 4 ? 7 : constant + 1;
    if (constant > 4 || slices > h->profile->slices) return UNSUPPORTED;
    *info = (CiProfile){info->version, 100 + slices, slices, h->profile->slices / slices, 14 * slices};
    return OK;
}
int nvmlGpuInstanceCreateComputeInstance(Handle *h, u32 id, Handle **made) {
    ENTER(h->gpu);
    if (id != 100 + h->profile->slices) return INVALID;
    h->computes = 1;
    *made = h;
    return OK;
}
int nvmlGpuInstanceGetComputeInstances(Handle *h, u32 id, Handle **found, u32 *count) {
    ENTER(h->gpu);
    if ((*count = h->computes && id == 100 + h->profile->slices)) *found = h;
    return OK;
}
int nvmlComputeInstanceDestroy(Handle *h) { ENTER(h->gpu); h->computes = 0; return OK; }
int nvmlDeviceGetMaxMigDeviceCount(Handle *h, u32 *count) { ENTER(h->gpu); *count = 7; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(Handle *h, u32 index, Handle **found) {
    ENTER_MIG(h);
    *found = &gpus[h->gpu].instances[index];
    return (*found)->profile && (*found)->computes ? OK : NOT_FOUND;
}
int nvmlDeviceGetGpuInstanceId(Handle *h, u32 *id) { ENTER(h->gpu); *id = h->start + 1; return OK; }
int nvmlDeviceGetComputeInstanceId(Handle *h, u32 *id) { ENTER(h->gpu); *id = 0; return OK; }

int nvmlDeviceGetUtilizationRates(Handle *h, Utilization *rates) {
    ENTER(h->gpu);
    *rates = (Utilization){h->gpu ? 0 : 70, 9};
    return gpus[h->gpu].mig ? UNSUPPORTED : OK;
}
int nvmlDeviceGetTemperature(Handle *h, int sensor, u32 *celsius) { ENTER(h->gpu); *celsius = 61; return OK; }
int nvmlDeviceGetPowerUsage(Handle *h, u32 *milliwatts) { ENTER(h->gpu); *milliwatts = 250500; return OK; }

/* Only GPU 0 has processes. Like an older driver, the stub has no list of MPS clients. */
static int list(const void *items, u32 total, size_t size, void *out, u32 *count) {
    u32 room = *count;
    *count = total;
    if (room < total) return TOO_SMALL;
    if (total) memcpy(out, items, total * size);
    return OK;
}
int nvmlDeviceGetComputeRunningProcesses_v3(Handle *h, u32 *count, Process *out) {
    ENTER(h->gpu);
    Process all[] = {{41, 3ULL << 30, ~0u, ~0u}, {42, ~0ULL /* not available */, ~0u, ~0u}};
    return list(all, h->gpu ? 0 : 2, sizeof *all, out, count);
}
int nvmlDeviceGetGraphicsRunningProcesses_v3(Handle *h, u32 *count, Process *out) {
    ENTER(h->gpu);
    Process all[] = {{41, 3ULL << 30, ~0u, ~0u}};
    return list(all, h->gpu ? 0 : 1, sizeof *all, out, count);
}
int nvmlDeviceGetProcessUtilization(Handle *h, Sample *out, u32 *count, u64 since) {
    ENTER(h->gpu);
    Sample all[] = {{41, 2000, 65}, {41, 1000, 20}};
    return h->gpu || since >= 2000 ? NOT_FOUND : list(all, 2, sizeof *all, out, count);
}

/* Health. Every reading is 0 until stub_set gives it a value. */
typedef struct { u32 id, scope; long long time, latency; int type, status; union { u32 small; u64 large; } value; } Field;
typedef struct { u32 version; u64 counts[11]; u32 exceeded; } Sram;
typedef struct { Handle *device; u64 type, data; u32 gi, ci; } Event;
enum { ARCHITECTURE, ACTION, ACTION_STATUS, REMAP_PENDING, REMAP_FAILED, RETIREMENT, SRAM, ECC, CLOCKS, NO_EVENTS, VALUES };
enum { EVENTS = 64, SUPPORTED_EVENTS = 1 | 2 | 8 };
static u32 values[GPUS][VALUES];
static u64 registered[GPUS];
static Event events[EVENTS];
static atomic_int sent, taken;
#define VALUE(which) values[h->gpu][which]

void stub_set(int gpu, int which, int value) { values[gpu][which] = value; }
void stub_event(int gpu, int type, int data) {
    if (!(registered[gpu] & type)) return;
    events[sent % EVENTS] = (Event){&gpus[gpu].handle, type, data, ~0u, ~0u};
    sent++;
}

int nvmlDeviceGetArchitecture(Handle *h, u32 *out) { ENTER(h->gpu); *out = VALUE(ARCHITECTURE); return OK; }
int nvmlDeviceGetFieldValues(Handle *h, int count, Field *fields) {
    ENTER(h->gpu);
    for (Field *f = fields; f < fields + count; f++)
        f->type = 1, f->status = f->id == 230 ? VALUE(ACTION_STATUS) : UNSUPPORTED, f->value.small = VALUE(ACTION);
    return OK;
}
int nvmlDeviceGetRemappedRows(Handle *h, u32 *correctable, u32 *uncorrectable, u32 *pending, u32 *failed) {
    ENTER(h->gpu);
    *correctable = 3, *uncorrectable = 2, *pending = VALUE(REMAP_PENDING), *failed = VALUE(REMAP_FAILED);
    return OK;
}
int nvmlDeviceGetRetiredPagesPendingStatus(Handle *h, u32 *out) { ENTER(h->gpu); *out = VALUE(RETIREMENT); return OK; }
int nvmlDeviceGetSramEccErrorStatus(Handle *h, Sram *sram) {
    ENTER(h->gpu);
    if (sram->version != (1u << 24 | sizeof *sram)) return WRONG_VERSION;
    sram->exceeded = VALUE(SRAM);
    return OK;
}
/* Corrected errors and lifetime counts are never 0. */
int nvmlDeviceGetTotalEccErrors(Handle *h, int uncorrected, int lifetime, u64 *count) {
    ENTER(h->gpu);
    *count = uncorrected && !lifetime ? VALUE(ECC) : 9;
    return OK;
}
int nvmlDeviceGetCurrentClocksEventReasons(Handle *h, u64 *out) { ENTER(h->gpu); *out = VALUE(CLOCKS); return OK; }

int nvmlEventSetCreate(void **set) { ENTER(-1); *set = events; return OK; }
int nvmlEventSetFree(void *set) { ENTER(-1); memset(registered, 0, sizeof registered); return OK; }
int nvmlDeviceGetSupportedEventTypes(Handle *h, u64 *types) {
    ENTER(h->gpu);
    *types = SUPPORTED_EVENTS & ~VALUE(NO_EVENTS);
    return OK;
}
int nvmlDeviceRegisterEvents(Handle *h, u64 types, void *set) {
    ENTER(h->gpu);
    if (types & ~(u64)(SUPPORTED_EVENTS & ~VALUE(NO_EVENTS))) return UNSUPPORTED;
    registered[h->gpu] = types;
    return OK;
}
int nvmlEventSetWait_v2(void *set, Event *event, u32 milliseconds) {
    ENTER(-1);
    for (; taken == sent; usleep(1000)) if (!milliseconds--) return TIMEOUT;
    *event = events[taken++ % EVENTS];
    return OK;
}
