/* Only a datagram's first fragment has ports. The later ones borrow them. */
#include "packet.h"

#define FRAGMENT_LIFETIME (30 * SECOND) /* as long as Linux waits to reassemble */

struct datagram {
    u32 endpoint;
    __be32 saddr;
    __be32 daddr;
    u16 id;
    u8 protocol;
    u8 direction;
};
struct first_fragment {
    u64 expires;
    struct transport l4;
    u16 pad;
};
BPF_TABLE("lru_hash", struct datagram, struct first_fragment, fragments, 8192);

INLINE void remember_ports(u32 endpoint, enum direction direction, struct packet *packet, u64 now)
{
    struct datagram key = {endpoint, packet->saddr, packet->daddr, packet->id, packet->protocol, direction};
    struct first_fragment first = {now + FRAGMENT_LIFETIME, packet->l4, 0};

    fragments.update(&key, &first);
}

INLINE bool borrow_ports(u32 endpoint, enum direction direction, struct packet *packet, u64 now)
{
    struct datagram key = {endpoint, packet->saddr, packet->daddr, packet->id, packet->protocol, direction};
    struct first_fragment *first = fragments.lookup(&key);

    if (!first || first->expires < now)
        return false;
    packet->l4 = first->l4;
    return true;
}
