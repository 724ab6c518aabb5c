/* At tc ingress on the node's end of the link to its proxy (see proxy.h). */
#include "conntrack.h"
#include "proxy.h"

int from_proxy(struct __sk_buff *skb)
{
    struct packet packet = {};
    struct peer client, server;
    struct connection_key key;

    if (skb->protocol != bpf_htons(ETHERTYPE_IP) || !parse(IN_SKB, skb, ETH_HEADER, false, &packet))
        return PASS;
    if (packet.ttl == TTL_FOR_INGRESS)
        skb->mark = MARK_JUDGED;
    if (packet.ttl != TTL_FOR_EGRESS)
        return PASS;

    identify(packet.saddr, &client);
    identify(packet.daddr, &server);
    set_key(&key, client.endpoint, EGRESS, &packet);
    u64 now = bpf_ktime_get_ns();
    struct connection opened = {now + LIFETIME_OTHER, server.endpoint, OF_THE_PROXY};
    struct connection *connection = find_connection(&key, EGRESS, server.endpoint, now);
    if (connection && !is_syn(&packet))
        advance(connection, &packet, false, now);
    else
        conntrack.update(&key, &opened);
    return PASS;
}
