/* What every program shares. Each struct that a map holds has a twin in netlab/datapath/layout.py.
 * Addresses are in network byte order. Ports are in host order unless their type says otherwise. */

#define INLINE static inline __attribute__((always_inline))

#define PASS 0 /* TC_ACT_OK */
#define DROP 2 /* TC_ACT_SHOT */
#define REFUSE 0 /* in cgroup programs */
#define PROCEED 1
#define NO_PREALLOC 1

#define PROTO_ICMP 1
#define PROTO_TCP 6
#define PROTO_UDP 17
#define PROTO_SCTP 132

#define SECOND 1000000000ULL

/* Seen from a pod: ingress is towards it. */
enum direction { INGRESS, EGRESS };

enum policy_mode { MODE_ENFORCE, MODE_AUDIT, MODE_NONE };

struct settings {
    u32 policy_mode;
    __be32 service_network;
    __be32 service_mask;
    u32 tunnelled;
    u32 node_translates; /* Services are in nftables or iptables, not in the socket programs */
};
BPF_TABLE("array", u32, struct settings, settings, 1);

INLINE struct settings *get_settings(void)
{
    u32 only = 0;
    return settings.lookup(&only);
}

/* The lab's network namespaces, by cookie. Any other namespace is none of our business. */
struct place {
    u32 node;     /* 0 outside the cluster */
    u32 endpoint; /* 0 unless it is a pod */
};
BPF_F_TABLE("hash", u64, struct place, places, 16384, NO_PREALLOC);
