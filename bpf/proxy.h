/* HTTP and DNS rules are judged by a transparent proxy, in a namespace of its own behind each node.
 *
 * A pod's hook hands it the client's packets as they are. It answers in the server's name, and opens a second
 * connection in the client's. Packets of that one carry a telltale TTL, and their replies are handed back. */
#include "events.h"

#define PROXY_DEVICE 52       /* on every node */
#define TTL_FOR_EGRESS 65     /* the proxy speaks for a client whose egress it has judged */
#define TTL_FOR_INGRESS 66    /* or speaks to a server whose ingress it has judged */
#define MARK_JUDGED 0x00000001 /* left on the latter, for the server's hook */

/* If there is no proxy yet, the kernel drops the packet. */
INLINE int to_proxy(struct __sk_buff *skb, enum direction direction)
{
    /* The proxy's MAC, then one that tells it whose policy applies (netlab/node/layer7.py). */
    u8 addresses[12] = {2, 5, 0, 0, 0, 9, 2, 5, 0, 0, 0, direction};

    bpf_skb_store_bytes(skb, 0, addresses, sizeof(addresses), 0);
    return bpf_redirect(PROXY_DEVICE, 0);
}
