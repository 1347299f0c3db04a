/* Stands in for liblingqu-dcmi, which reports the faults of an A3's switch chips. */
#include <stdint.h>

struct filter { uint32_t flags, type, id; uint8_t severity; uint32_t chip; };
struct event {
    uint32_t type, subtype;
    uint16_t peer_kind, peer_id, chip, port;
    uint8_t severity, assertion, reserved[6];
    uint32_t serial, notify_serial;
    uint64_t time;
    uint8_t param[40], info[32];
};
_Static_assert(sizeof(struct filter) == 20 && sizeof(struct event) == 112, "layouts");

static int failure;
static struct event ports[16]; /* The latest event of each. */
static void (*subscriber)(struct event *);

void stub_fail(int code) { failure = code; }
void stub_switch_event(uint32_t type, uint32_t subtype, int peer, int port, int assertion) {
    ports[port] = (struct event){type, subtype, peer, 0, 1, port, 2, assertion, .serial = 7, .time = 1ULL << 40};
    if (subscriber) subscriber(&ports[port]);
}

int lq_dcmi_init(void) { return failure; }
int lq_dcmi_subscribe_fault_event(struct filter filter, void (*callback)(struct event *)) {
    if (failure || filter.flags) return failure ?: 1;
    subscriber = callback;
    return 0;
}
int lq_dcmi_get_fault_info(uint32_t capacity, uint32_t *count, struct event *out) {
    *count = 0;
    for (int port = 0; port < 16 && *count < capacity; port++)
        if (ports[port].assertion == 1) out[(*count)++] = ports[port];
    return failure;
}
