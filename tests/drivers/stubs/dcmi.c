/* Stands in for libdcmi. A test describes the machine with stub_set, and a function fails with whatever code is set
 * under its own name. With OLD_DRIVER the later functions are absent, and with V2 the second API is present. */
#include <arpa/inet.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

struct chip_info { u8 type[32], name[32], ver[32]; u32 aicore_cnt; };
struct chip_info_v2 { u8 type[32], name[32], ver[32]; u32 aicore_cnt; u8 npu_name[32]; };
struct board_info { u32 board_id, pcb_id, bom_id, slot_id; };
struct hbm_info { u64 size; u32 freq; u64 usage; int temp; u32 bandwidth; };
struct memory_info { u64 size, available; u32 freq; u64 page, pages, free_pages; u32 utilisation; u8 reserved[60]; };
struct pcie_info { u32 vendor, subvendor, device, subdevice; int domain; u32 bus, dev, func; u8 reserved[32]; };
struct die_id { u32 soc_die[5]; };
struct ip_addr { u8 addr[16]; int type; };
struct spod_info { u32 sdid, scale_type, super_pod_id, server_id, chassis_id, super_pod_type, reserved[6]; };
struct proc_mem_info { int pid; u64 bytes; };
struct multi_utilization { u32 aic, aiv, aicore, npu, reserved[8]; };
struct create_vdev_res { u32 vdev_id, vfg_id; char template[32]; u8 reserved[64]; };
struct create_vdev_out { u32 vdev_id, bus, device, func, vfg_id; u8 reserved[32]; };
struct base { u64 token, token_max, task_timeout; u32 vfg_id; u8 vip_mode, reserved[31]; };
struct computing {
    float aic, aiv;
    u16 dsa, rtsq, acsq, cdqm, c_core, ffts, sdma, pcie_dma;
    u64 memory_mb;
    u32 event_id, notify_id, stream_id, model_id;
    u16 topic_schedule_aicpu, host_ctrl_cpu, host_aicpu, device_aicpu, topic_ctrl_cpu_slot;
    u32 vdev_aicore_util;
    u64 vdev_memory_total, vdev_memory_free;
    u8 reserved[12];
};
struct media { float jpegd, jpege, vpc, vdec, pngd, venc; u8 reserved[32]; };
struct total_resource {
    u32 vdev_num, vdev_id[32], vfg_num, vfg_bitmap;
    struct base base; struct computing computing; struct media media;
};
struct vdev_query {
    u32 vdev_id;
    struct {
        char name[16]; u32 status, is_container_used, vfid, vfg_id; u64 container_id;
        struct base base; struct computing computing; struct media media;
    } info;
};
struct event_filter { u64 flags; u32 event_id; u8 severity, node_type, reserved[32]; };
struct event {
    int type;
    struct {
        u32 event_id; u16 deviceid; u8 node_type, node_id, sub_node_type, sub_node_id, severity, assertion;
        int event_serial, notify_serial; u64 raised_time; char name[256], info[32]; u8 reserved[32];
    } fault;
};
_Static_assert(sizeof(struct event) == 360 && sizeof(struct event_filter) == 48, "event layouts");
_Static_assert(sizeof(struct total_resource) == 360 && sizeof(struct vdev_query) == 264, "resource layouts");
_Static_assert(offsetof(struct vdev_query, info) == 8, "the nested query");

enum { BAD_ARGUMENT = -8001, BAD_DEVICE = -8007, UNSUPPORTED = -8255, NODE = -1, ABSENT = -2, MAX_VNPUS = 64 };
#define UNSET 0xFFFFFFFFu

/* The machine. Chips are numbered from 0 in the order that the test gave them. */

static struct { int chip; char key[64], value[256]; } facts[2048];
static int fact_count;
static struct { int chip; u32 id; char template[33]; } vnpus[MAX_VNPUS]; /* An id of 0 marks a free entry. */
static int die_policy, die_policy_writes;

static const char *text(int chip, const char *key) {
    for (int i = fact_count - 1; i >= 0; i--)
        if (facts[i].chip == chip && !strcmp(facts[i].key, key)) return facts[i].value;
    return "";
}
static long long number(int chip, const char *key) { return atoll(text(chip, key)); }
static int exists(int chip) { return *text(chip, "physical"); }

static int by_logic(int logic) {
    for (int chip = 0; exists(chip); chip++)
        if (number(chip, "logic") == logic) return chip;
    return ABSENT;
}
static int by_physical(int physical) {
    for (int chip = 0; exists(chip); chip++)
        if (number(chip, "physical") == physical) return chip;
    return ABSENT;
}
static int by_card(int card, int device) {
    for (int chip = 0; exists(chip); chip++)
        if (number(chip, "card") == card && number(chip, "device") == device) return chip;
    return ABSENT;
}
static int refusal(int chip, const char *function) {
    if (chip == ABSENT) return BAD_DEVICE;
    return number(chip, function) ? number(chip, function) : number(NODE, function);
}
#define ENTER(chip) do { int code = refusal(chip, __func__); if (code) return code; } while (0)

void stub_set(int chip, const char *key, const char *value) {
    if (fact_count == sizeof facts / sizeof *facts) abort();
    facts[fact_count].chip = chip;
    snprintf(facts[fact_count].key, sizeof facts->key, "%s", key);
    snprintf(facts[fact_count++].value, sizeof facts->value, "%s", value);
}
int stub_die_policy(void) { return die_policy; }
int stub_die_policy_writes(void) { return die_policy_writes; }

/* An import that nothing provides, so that only lazy binding can load this library. */
extern int dsmi_from_another_release(void);
int dcmi_never_called(void) { return dsmi_from_another_release(); }

/* What both APIs answer. */

static int copy_text(int chip, const char *key, char *out, int size) {
    if (!*text(chip, key)) return UNSUPPORTED;
    return snprintf(out, size, "%s", text(chip, key)) < size ? 0 : BAD_ARGUMENT;
}
static int copy_number(int chip, const char *key, int *out) {
    if (!*text(chip, key)) return UNSUPPORTED;
    *out = number(chip, key);
    return 0;
}
static int chip_info(int chip, struct chip_info *out) {
    *out = (struct chip_info){.type = "Ascend", .ver = "V1", .aicore_cnt = number(chip, "cores")};
    return copy_text(chip, "name", (char *)out->name, sizeof out->name);
}
static int chip_info_v2(int chip, struct chip_info_v2 *out) {
    memset(out->npu_name, 'x', sizeof out->npu_name);
    return chip_info(chip, (struct chip_info *)out);
}
static int board_info(int chip, struct board_info *out) {
    *out = (struct board_info){number(chip, "board"), 1, 2, 3};
    return 0;
}
static int hbm_info(int chip, struct hbm_info *out) {
    *out = (struct hbm_info){number(chip, "hbm"), 1600, number(chip, "used"), 35, 9};
    return *text(chip, "hbm") ? 0 : UNSUPPORTED;
}
static int memory_info(int chip, struct memory_info *out) {
    *out = (struct memory_info){number(chip, "ddr"), number(chip, "ddr") - number(chip, "used"), 2400};
    return *text(chip, "ddr") ? 0 : UNSUPPORTED;
}
static int pcie_info(int chip, struct pcie_info *out) {
    *out = (struct pcie_info){.vendor = 0x19e5, .domain = 1, .bus = number(chip, "bus"), .dev = 2, .func = 3};
    return 0;
}
static int die_id(int chip, int type, struct die_id *out) {
    *out = (struct die_id){{0xABC, type, 0, UNSET, number(chip, "physical")}};
    return 0;
}
static int device_ip(int chip, int port_type, int port, struct ip_addr *ip, struct ip_addr *mask) {
    if (port_type != 1 || port) return BAD_ARGUMENT;
    memset(mask->addr, 0xFF, 3);
    int v6 = ip->type == 1;
    return inet_pton(v6 ? AF_INET6 : AF_INET, text(chip, v6 ? "ipv6" : "ipv4"), ip->addr) == 1 ? 0 : -8023;
}
static int processes(int chip, struct proc_mem_info *out, int *count) {
    *count = number(chip, "processes");
    for (int i = 0; i < *count; i++) out[i] = (struct proc_mem_info){1000 + i, (5ULL << 30) + i};
    return 0;
}
static int utilization(int chip, int kind, int *out) {
    return kind == 2 ? copy_number(chip, "utilisation", out) : BAD_ARGUMENT;
}
static int super_pod(int chip, struct spod_info *out) {
    *out = (struct spod_info){number(chip, "sdid"), 384, number(NODE, "super_pod_id"), number(NODE, "server"),
                              number(NODE, "rack"), number(NODE, "super_pod_type")};
    return 0;
}
static int total_resource(int chip, struct total_resource *out) {
    *out = (struct total_resource){0};
    out->computing.aic = number(chip, *text(chip, "total_cores") ? "total_cores" : "cores");
    out->computing.device_aicpu = number(chip, "cpus");
    for (int i = 0; i < MAX_VNPUS; i++)
        if (vnpus[i].id && vnpus[i].chip == chip) out->vdev_id[out->vdev_num++] = vnpus[i].id;
    return 0;
}
static int one_vnpu(int chip, struct vdev_query *out) {
    for (int i = 0; i < MAX_VNPUS; i++) {
        if (vnpus[i].id != out->vdev_id || vnpus[i].chip != chip) continue;
        memcpy(out->info.name, vnpus[i].template, sizeof out->info.name);
        out->info.status = 0x41414141; /* Shows if a name that fills its array is read too far. */
        out->info.vfg_id = 3;
        out->info.computing.memory_mb = 1000 * atoi(vnpus[i].template + 3);
        return 0;
    }
    return BAD_DEVICE;
}
static int device_info(int chip, int command, u32 sub, void *out, u32 *size) {
#define COMMAND(main, second, answer, type) \
    if (command == main && sub == second) \
        return *size != sizeof(struct type) ? BAD_ARGUMENT : refusal(chip, #answer) ?: answer(chip, out)
    COMMAND(12, 1, super_pod, spod_info);
    COMMAND(52, 1, total_resource, total_resource);
    COMMAND(52, 0, one_vnpu, vdev_query);
    return UNSUPPORTED;
}
static int add_vnpu(int chip, const char *template) {
    for (int i = 0; i < MAX_VNPUS; i++) {
        if (vnpus[i].id) continue;
        vnpus[i].chip = chip;
        snprintf(vnpus[i].template, sizeof vnpus->template, "%s", template);
        return vnpus[i].id = 100 + i;
    }
    abort();
}
/* Nothing here calls an exported function, which could bind to another test's copy of this library. */
int stub_add_vnpu(int chip, const char *template) { return add_vnpu(chip, template); }
static int create(int chip, struct create_vdev_res *request, struct create_vdev_out *out) {
    if (request->vdev_id != UNSET || request->vfg_id != UNSET) return BAD_ARGUMENT;
    *out = (struct create_vdev_out){.vdev_id = add_vnpu(chip, request->template), .vfg_id = 3};
    return 0;
}
static int destroy(int chip, u32 id) {
    int code = BAD_DEVICE;
    for (int i = 0; i < MAX_VNPUS; i++)
        if (vnpus[i].chip == chip && (vnpus[i].id == id || id == 65535)) vnpus[i].id = code = 0;
    return code;
}

static int fault_codes(int chip, int *count, u32 *out, u32 capacity) {
    char *rest = (char *)text(chip, "codes");
    for (*count = 0; *rest && *count < (int)capacity;) out[(*count)++] = strtoul(rest, &rest, 16);
    return 0;
}
static void (*subscriber)(struct event *);
static int subscriptions;
static int subscribe(struct event_filter filter, void (*callback)(struct event *)) {
    if (filter.flags) return BAD_ARGUMENT;
    subscriber = callback;
    subscriptions++;
    return 0;
}
int stub_subscriptions(void) { return subscriptions; }
void stub_event(int logic, u32 code, int severity, int assertion, int serial) {
    subscriber(&(struct event){.fault = {code, logic, .severity = severity, .assertion = assertion,
                                         .event_serial = serial, .raised_time = 1ULL << 40, .name = "HBM \xff"}});
}
/* Each step of a reset is noted. After one that works, a chip's next `boot_errors` boot queries fail. */
static char steps[512];
static int was_reset, boot_queries[64];
static int step(int chip, const char *name) {
    snprintf(steps + strlen(steps), sizeof steps - strlen(steps), "%s:%d ", name, chip);
    return refusal(chip, name);
}
void stub_steps(char *out) { strcpy(out, steps); }
static int reset(int chip, int channel) {
    int code = step(chip, channel == 1 ? "in_band" : "out_of_band");
    if (!code && !number(NODE, channel == 1 ? "in_band_hangs" : "out_of_band_hangs")) was_reset = 1;
    return code;
}
static int boot_status(int chip, int *out) {
    if (was_reset && boot_queries[chip]++ < number(chip, "boot_errors")) return -8012;
    *out = was_reset ? 16 : 3;
    return 0;
}

/* The first API. */

#define V1(name, answer, ...) \
    int dcmi_##name(int card, int device, __VA_ARGS__) { int chip = by_card(card, device); ENTER(chip); return answer; }

int dcmi_init(void) { ENTER(NODE); return 0; }
int dcmi_get_dcmi_version(char *out, int size) { ENTER(NODE); return copy_text(NODE, "version", out, size); }
int dcmi_get_card_list(int *count, int *ids, int capacity) {
    ENTER(NODE);
    if (capacity != 64) return BAD_ARGUMENT;
    *count = 0;
    for (int chip = 0; exists(chip); chip++)
        if (!number(chip, "device")) ids[(*count)++] = number(chip, "card");
    return 0;
}
int dcmi_get_device_num_in_card(int card, int *count) {
    ENTER(by_card(card, 0));
    for (*count = 0; by_card(card, *count) != ABSENT;) ++*count;
    return 0;
}
int dcmi_get_device_logic_id(int *logic, int card, int device) {
    ENTER(by_card(card, device));
    return copy_number(by_card(card, device), "logic", logic);
}
int dcmi_get_device_phyid_from_logicid(u32 logic, int *physical) {
    ENTER(by_logic(logic));
    return copy_number(by_logic(logic), "physical", physical);
}
V1(get_device_type, (*out = number(chip, "unit"), 0), int *out)
V1(get_device_chip_info, chip_info(chip, out), struct chip_info *out)
V1(get_device_board_info, board_info(chip, out), struct board_info *out)
V1(get_device_hbm_info, hbm_info(chip, out), struct hbm_info *out)
V1(get_device_memory_info_v3, memory_info(chip, out), struct memory_info *out)
V1(get_device_pcie_info_v2, pcie_info(chip, out), struct pcie_info *out)
V1(get_device_ip, device_ip(chip, type, port, ip, mask), int type, int port, struct ip_addr *ip, struct ip_addr *mask)
V1(get_device_resource_info, processes(chip, out, count), struct proc_mem_info *out, int *count)
V1(get_device_utilization_rate, utilization(chip, kind, out), int kind, int *out)
V1(get_device_temperature, copy_number(chip, "celsius", out), int *out)
V1(get_device_power_info, copy_number(chip, "deciwatts", out), int *out)
V1(get_device_health, (*out = number(chip, "health"), 0), int *out)
V1(get_device_errorcode_v2, fault_codes(chip, count, out, capacity), int *count, u32 *out, u32 capacity)
V1(set_device_reset, reset(chip, channel), int channel)
V1(get_device_boot_status, boot_status(chip, out), int *out)
int dcmi_get_device_logicid_from_phyid(u32 physical, int *logic) {
    ENTER(by_physical(physical));
    return copy_number(by_physical(physical), "logic", logic);
}
int dcmi_get_card_id_device_id_from_logicid(int *card, int *device, u32 logic) {
    ENTER(by_logic(logic));
    return copy_number(by_logic(logic), "card", card) ?: copy_number(by_logic(logic), "device", device);
}

#ifndef OLD_DRIVER
V1(get_netdev_brother_device, copy_number(chip, "brother", out), int *out)
V1(get_device_outband_channel_state, copy_number(NODE, "channel", out), int *out)
int dcmi_pre_reset_soc(int card, int device) { return step(by_card(card, device), "detach"); }
int dcmi_rescan_soc(int card, int device) { return step(by_card(card, device), "rescan"); }
int dcmi_subscribe_fault_event(int card, int device, struct event_filter filter, void (*callback)(struct event *)) {
    ENTER(NODE);
    return card == -1 && device == -1 ? subscribe(filter, callback) : BAD_ARGUMENT;
}
V1(get_device_chip_info_v2, chip_info_v2(chip, out), struct chip_info_v2 *out)
V1(get_mainboard_id, copy_number(NODE, "mainboard", out), int *out)
V1(get_product_type, copy_text(chip, "product", out, size), char *out, int size)
V1(get_affinity_cpu_info_by_device_id, copy_text(chip, "near_cpus", out, *size), char *out, int *size)
V1(get_device_die_v2, die_id(chip, type, out), int type, struct die_id *out)
V1(get_device_info, device_info(chip, command, sub, out, size), int command, u32 sub, void *out, u32 *size)
V1(get_device_multi_utilization_rate, copy_number(chip, "multi_utilisation", (int *)&out->aicore),
   struct multi_utilization *out)
V1(create_vdevice, create(chip, request, out), struct create_vdev_res *request, struct create_vdev_out *out)
V1(set_destroy_vdevice, destroy(chip, id), u32 id)
int dcmi_get_multi_die_policy(int *out) { ENTER(NODE); *out = die_policy; return 0; }
int dcmi_set_multi_die_policy(int policy) { ENTER(NODE); die_policy = policy; die_policy_writes++; return 0; }
#endif

/* The second API. */

#ifdef V2
#define BY_LOGIC(name, answer, ...) \
    int dcmiv2_##name(int logic, __VA_ARGS__) { int chip = by_logic(logic); ENTER(chip); return answer; }

int dcmiv2_init(void) { ENTER(NODE); return 0; }
int dcmiv2_get_dcmi_version(char *out, int size) { ENTER(NODE); return copy_text(NODE, "version", out, size); }
int dcmiv2_get_device_list(int *ids, int *count, int capacity) {
    ENTER(NODE);
    for (*count = 0; exists(*count) && *count < capacity; ++*count) ids[*count] = number(*count, "logic");
    return 0;
}
int dcmiv2_get_dev_id_by_chip_phy_id(u32 physical, int *logic) {
    ENTER(by_physical(physical));
    return copy_number(by_physical(physical), "logic", logic);
}
int dcmiv2_subscribe_fault_event(int logic, struct event_filter filter, void (*callback)(struct event *)) {
    return logic == -1 ? subscribe(filter, callback) : BAD_ARGUMENT;
}
BY_LOGIC(get_device_health, (*out = number(chip, "health"), 0), int *out)
BY_LOGIC(get_device_error_code_list, fault_codes(chip, count, out, capacity), int *count, u32 *out, u32 capacity)
BY_LOGIC(reset_device, reset(chip, channel), int channel)
BY_LOGIC(get_device_boot_status, boot_status(chip, out), int *out)
BY_LOGIC(get_chip_phy_id_by_dev_id, copy_number(chip, "physical", out), int *out)
BY_LOGIC(get_device_type, (*out = number(chip, "unit"), 0), int *out)
BY_LOGIC(get_device_chip_info, chip_info_v2(chip, out), struct chip_info_v2 *out)
BY_LOGIC(get_device_board_info, board_info(chip, out), struct board_info *out)
BY_LOGIC(get_mainboard_id, copy_number(NODE, "mainboard", out), int *out)
BY_LOGIC(get_device_hbm_info, hbm_info(chip, out), struct hbm_info *out)
BY_LOGIC(get_device_pcie_info, pcie_info(chip, out), struct pcie_info *out)
BY_LOGIC(get_affinity_cpu_info_by_dev_id, copy_text(chip, "near_cpus", out, *size), char *out, int *size)
BY_LOGIC(get_device_die_id, die_id(chip, type, out), int type, struct die_id *out)
BY_LOGIC(get_device_info, device_info(chip, command, sub, out, size), int command, u32 sub, void *out, u32 *size)
BY_LOGIC(get_device_proc_mem_info, processes(chip, out, count), struct proc_mem_info *out, int *count)
BY_LOGIC(get_device_utilization_rate, utilization(chip, kind, out), int kind, int *out)
BY_LOGIC(get_device_temperature, copy_number(chip, "celsius", out), int *out)
BY_LOGIC(get_device_power_info, copy_number(chip, "deciwatts", out), int *out)
#endif
