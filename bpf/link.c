/* A narrow or lossy link: runs at tc ingress on both of its ends, for as long as a Fault says so.
 *
 * A veth's own MTU would not do. It lets 4 bytes too many through, and offloaded packets of any size. */
#include "underlay.h"

struct link {
    u32 mtu;  /* 0 for no limit */
    u32 loss; /* of 2^32 */
    u8 routers; /* the loss is the router's doing, not that of the host at the far end */
    u8 pad[3];
};
BPF_F_TABLE("hash", u32, struct link, links, 2048, NO_PREALLOC);

int faulty_link(struct __sk_buff *skb)
{
    struct event event = {};
    u32 index = event.ifindex = skb->ifindex;
    struct link *link = links.lookup(&index);

    if (!link || skb->protocol != bpf_htons(ETHERTYPE_IP) ||
        !describe(IN_SKB, skb, ETH_HEADER, skb->gso_size, &event))
        return PASS;
    event.mtu = link->mtu;
    if (event.mtu && (event.outer.length ?: event.packet.length) > event.mtu)
        return drop(skb, &event, MTU_EXCEEDED);
    event.flags = link->routers ? BY_ROUTER : 0;
    if (link->loss && bpf_get_prandom_u32() <= link->loss)
        return drop(skb, &event, INJECTED_LOSS);
    return PASS;
}
