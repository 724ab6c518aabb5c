/* Telling user space what happened to a packet. */
#include "packet.h"

enum event_kind { EVENT_DROP, EVENT_VERDICT, EVENT_AUDIT, EVENT_TRACE, EVENT_TRANSLATE, EVENT_KERNEL_DROP };

/* Cilium's numbers. */
enum reason {
    INVALID_SOURCE_IP = 132,
    POLICY_DENIED = 133,
    INVALID_PACKET = 134,
    UNSUPPORTED_L3_PROTOCOL = 139,
    SERVICE_BACKEND_NOT_FOUND = 158,
    FRAGMENT_NOT_FOUND = 175,
    POLICY_DENY = 181,
    ENDPOINT_NOT_READY = 203,
};

#define IS_REPLY 1
#define FLOOD 2 /* the last of its kind this second: the rest are only counted */

struct event {
    u64 time;
    u64 netns; /* 0 from tc programs, which older kernels do not tell; the index says where */
    u64 rule;
    u32 ifindex;
    u32 identity; /* the pod's own */
    u32 peer_identity;
    u32 reason;
    u32 flood; /* its key in `floods` */
    u8 kind;
    u8 direction;
    u8 match;
    u8 flags;
    struct packet packet;
    struct packet related; /* what an ICMP error quotes, or where a Service led */
};
BPF_RINGBUF_OUTPUT(events, 1024);
BPF_TABLE("array", u32, u64, lost_events, 1);

/* One busy flow must not crowd the others out of the ring. */
#define EVENTS_A_SECOND 100
struct flood {
    u64 second;
    u64 seen;
    u64 unreported; /* only grows */
};
BPF_TABLE("lru_hash", u32, struct flood, floods, 8192);

INLINE u32 mix(u32 hash, u32 word)
{
    hash = (hash ^ word) * 0x9e3779b1;
    return hash ^ hash >> 15;
}

INLINE bool is_flooding(struct event *event)
{
    struct packet *packet = &event->packet;
    u16 port = event->flags & IS_REPLY ? packet->l4.sport : packet->l4.dport;
    u32 key = mix(mix(mix(event->ifindex, event->netns), packet->saddr), packet->daddr);

    key = mix(key, packet->protocol << 16 | (packet->protocol == PROTO_ICMP ? packet->l4.type : port));
    key = mix(key, event->kind << 24 ^ event->reason);
    event->flood = key;

    struct flood first = {event->time / SECOND, 1};
    struct flood *flood = floods.lookup(&key);
    if (!flood) {
        floods.insert(&key, &first);
        return false;
    }
    if (flood->second != first.second) {
        flood->second = first.second;
        flood->seen = 0;
    }
    u64 seen = ++flood->seen;
    if (seen == EVENTS_A_SECOND)
        event->flags |= FLOOD;
    if (seen <= EVENTS_A_SECOND)
        return false;
    __sync_fetch_and_add(&flood->unreported, 1);
    return true;
}

INLINE void report(struct event *event, enum event_kind kind)
{
    event->kind = kind;
    event->time = bpf_ktime_get_ns();
    if (is_flooding(event) || !events.ringbuf_output(event, sizeof(*event), 0))
        return;
    u32 only = 0;
    u64 *lost = lost_events.lookup(&only);
    if (lost)
        __sync_fetch_and_add(lost, 1);
}
