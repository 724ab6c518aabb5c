/* Connections, per endpoint and direction. An entry lets replies skip policy, and remembers verdicts. */
#include "fragments.h"
#include "identity.h"

#define LIFETIME_OPEN (6 * 3600 * SECOND)
#define LIFETIME_CLOSED (10 * SECOND)
#define LIFETIME_OTHER (60 * SECOND) /* unanswered TCP, and all else */

#define ANSWERED 1
#define CLIENT_DONE 2
#define SERVER_DONE 4
#define PROXIED 8       /* it ends at the proxy, and must go on doing so */
#define OF_THE_PROXY 16 /* the proxy opened it, so replies are for the proxy */
#define CLOSED (CLIENT_DONE | SERVER_DONE)

struct connection_key {
    u32 endpoint;
    __be32 peer;
    u16 port; /* the endpoint's own */
    u16 peer_port;
    u8 protocol;
    u8 opened; /* the direction of the first packet */
    u16 pad;
};
struct connection {
    u64 expires;
    u32 peer_endpoint; /* so that a pod that takes over the peer's address inherits nothing */
    u32 state;
    u32 passed[2];  /* the generation in which a packet last passed: forward, and in reply */
    __be32 address; /* the endpoint's own, once one has */
    u32 pad;
};
BPF_TABLE("lru_hash", struct connection_key, struct connection, conntrack, 131072);

INLINE void set_key(struct connection_key *key, u32 endpoint, enum direction travels, struct packet *packet)
{
    u16 sport = packet->l4.sport;
    u16 dport = packet->protocol == PROTO_ICMP ? sport : packet->l4.dport;

    key->endpoint = endpoint;
    key->peer = travels == INGRESS ? packet->saddr : packet->daddr;
    key->port = travels == INGRESS ? dport : sport;
    key->peer_port = travels == INGRESS ? sport : dport;
    key->protocol = packet->protocol;
    key->pad = 0;
}

INLINE struct connection *find_connection(struct connection_key *key, enum direction opened,
                                          u32 peer_endpoint, u64 now)
{
    key->opened = opened;
    struct connection *found = conntrack.lookup(key);
    return found && found->expires > now && found->peer_endpoint == peer_endpoint ? found : NULL;
}

INLINE bool can_be_reply(struct packet *packet)
{
    return packet->protocol == PROTO_ICMP ? packet->l4.type == ICMP_ECHO_REPLY : !is_syn(packet);
}

INLINE bool can_open(struct packet *packet)
{
    return packet->protocol != PROTO_ICMP || packet->l4.type == ICMP_ECHO;
}

/* Note a packet. True if it is news: the first reply, or the end of one side. */
INLINE bool advance(struct connection *connection, struct packet *packet, bool reply, u64 now)
{
    u32 before = connection->state;
    u32 state = before | (reply ? ANSWERED : 0);
    u64 lifetime = LIFETIME_OTHER;

    if (packet->protocol == PROTO_TCP) {
        if (packet->l4.type & TCP_FIN)
            state |= reply ? SERVER_DONE : CLIENT_DONE;
        if (packet->l4.type & TCP_RST)
            state |= CLOSED;
        if (state & ANSWERED)
            lifetime = LIFETIME_OPEN;
        if ((state & CLOSED) == CLOSED)
            lifetime = LIFETIME_CLOSED;
    }
    /* Written sparingly: both ends of a fast connection share this cache line. */
    if (state != before)
        connection->state = state;
    if (state != before || connection->expires + SECOND < now + lifetime)
        connection->expires = now + lifetime;
    return state != before;
}

/* Whether an ICMP error quotes a packet of one of this endpoint's connections. */
INLINE bool is_related(u32 endpoint, enum direction travels, struct packet *error, struct packet *quoted,
                       struct peer *other_end, u64 now)
{
    struct connection_key key;
    struct peer peer;

    if (quoted->saddr != error->daddr || (travels == EGRESS && quoted->daddr != error->saddr))
        return false;
    if (quoted->fragment & LATER_FRAGMENT && !borrow_ports(endpoint, !travels, quoted, now))
        return false;
    set_key(&key, endpoint, !travels, quoted);
    identify(key.peer, &peer);
    /* Nodes and routers may speak of any connection, a pod only of its own. */
    if (other_end->endpoint && other_end->endpoint != peer.endpoint)
        return false;
    return find_connection(&key, INGRESS, peer.endpoint, now) || find_connection(&key, EGRESS, peer.endpoint, now);
}
