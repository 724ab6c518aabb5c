/* Load balancing in the socket calls of the lab's cgroup: no packet ever carries a ClusterIP. */
#include "events.h"
#include "services.h"

#define NO_ROUTE_TO_HOST 113 /* EHOSTUNREACH */

/* `address` is the IPv4 address that the call names. It and the port are rewritten for a Service. */
INLINE int to_backend(struct bpf_sock_addr *call, __be32 *address)
{
    struct event event = {};
    u64 netns = event.netns = bpf_get_netns_cookie(call);
    struct place *place = places.lookup(&netns);
    struct settings *lab = get_settings();
    u32 protocol = call->protocol;

    if (!place || !place->node || !lab || lab->node_translates)
        return PROCEED;
    if (protocol != PROTO_TCP && protocol != PROTO_UDP) /* SCTP passes none of these hooks */
        return PROCEED;
    struct peer peer;
    identify(*address, &peer);
    struct frontend frontend = {*address, bpf_ntohs(call->user_port), protocol, 0, 0};
    struct service *service = find_service(frontend, &peer, place->node);
    if (!service && !in_service_range(lab, *address))
        return PROCEED;

    event.direction = EGRESS;
    event.packet.daddr = frontend.address;
    event.packet.l4.dport = frontend.port;
    event.packet.protocol = protocol;

    /* A UDP socket keeps to one backend for as long as the backends stay the same. */
    u64 socket = bpf_get_socket_cookie(call);
    u32 choice = protocol == PROTO_TCP ? bpf_get_prandom_u32() : mix(0, socket);
    struct backend chosen, *backend = &chosen;
    if (!service || !pick_backend(service, &frontend, netns, choice, backend)) {
        event.reason = SERVICE_BACKEND_NOT_FOUND;
        report(&event, EVENT_DROP);
        bpf_set_retval(-NO_ROUTE_TO_HOST);
        return REFUSE;
    }

    struct translation translation = {socket, *backend};
    struct asked asked = {frontend.address, frontend.port, protocol, 0, *place};
    struct asked *known = translations.lookup(&translation);
    if (!known || known->address != frontend.address || known->port != frontend.port) {
        translations.update(&translation, &asked);
        event.related.daddr = backend->address;
        event.related.l4.dport = backend->port;
        event.related.protocol = protocol;
        report(&event, EVENT_TRANSLATE);
    }
    *address = backend->address;
    call->user_port = bpf_htons(backend->port);
    return PROCEED;
}

INLINE int to_frontend(struct bpf_sock_addr *call, __be32 *address)
{
    struct translation translation = {bpf_get_socket_cookie(call), {*address, bpf_ntohs(call->user_port), 0}};
    struct asked *asked = translations.lookup(&translation);

    if (asked) {
        *address = asked->address;
        call->user_port = bpf_htons(asked->port);
    }
    return PROCEED;
}

/* Java and others reach IPv4 through IPv6 sockets, as ::ffff:a.b.c.d. */
INLINE bool is_mapped(struct bpf_sock_addr *call)
{
    return !call->user_ip6[0] && !call->user_ip6[1] && call->user_ip6[2] == bpf_htonl(0xffff);
}

/* For connect and sendmsg. */
int outward4(struct bpf_sock_addr *call)
{
    __be32 address = call->user_ip4;
    int verdict = to_backend(call, &address);

    call->user_ip4 = address;
    return verdict;
}

/* For connect. A sendmsg to a mapped address passes the IPv4 hook. */
int outward6(struct bpf_sock_addr *call)
{
    __be32 address = call->user_ip6[3];
    int verdict = is_mapped(call) ? to_backend(call, &address) : PROCEED;

    call->user_ip6[3] = address;
    return verdict;
}

/* For recvmsg and getpeername. */
int inward4(struct bpf_sock_addr *call)
{
    __be32 address = call->user_ip4;

    to_frontend(call, &address);
    call->user_ip4 = address;
    return PROCEED;
}

int inward6(struct bpf_sock_addr *call)
{
    __be32 address = call->user_ip6[3];

    if (is_mapped(call))
        to_frontend(call, &address);
    call->user_ip6[3] = address;
    return PROCEED;
}
