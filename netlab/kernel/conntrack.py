"""Asking netfilter what a translated packet was before."""

import socket
import struct
from typing import NamedTuple

from netlab.kernel.netlink import Netlink, attribute
from netlab.kernel.netns import Namespaces

_NETFILTER, _GET = 12, 0x101
_ORIGINAL, _REPLY, _NESTED = 1, 2, 0x8000
_ECHO_REPLY = 0


class Flow(NamedTuple):
    protocol: int
    source: str
    destination: str
    source_port: int  # ICMP: the identifier
    destination_port: int


def _fields(data: bytes) -> dict[int, bytes]:
    found = {}
    while data:
        length, kind = struct.unpack_from("=HH", data)
        found[kind & ~_NESTED], data = data[4:length], data[length + -length % 4 :]
    return found


def original(namespaces: Namespaces, name: str, reply: Flow) -> Flow | None:
    """The first packet of the connection whose replies look like `reply`."""
    icmp = reply.protocol == socket.IPPROTO_ICMP
    if icmp:
        ports = attribute(4, reply.source_port.to_bytes(2)) + attribute(5, bytes([_ECHO_REPLY])) + attribute(6, b"\0")
    else:
        ports = attribute(2, reply.source_port.to_bytes(2)) + attribute(3, reply.destination_port.to_bytes(2))
    addresses = attribute(1, socket.inet_aton(reply.source)) + attribute(2, socket.inet_aton(reply.destination))
    wanted = attribute(1 | _NESTED, addresses) + attribute(2 | _NESTED, attribute(1, bytes([reply.protocol])) + ports)
    with Netlink(namespaces, name, _NETFILTER) as netlink:
        try:
            answer = netlink.ask(_GET, bytes([socket.AF_INET, 0, 0, 0]) + attribute(_REPLY | _NESTED, wanted))
        except OSError:
            return None
    first = _fields(_fields(answer[20:])[_ORIGINAL])
    ip, transport = _fields(first[1]), _fields(first[2])
    source_port, destination_port = (int.from_bytes(transport[kind]) for kind in ((4, 4) if icmp else (2, 3)))
    flow = Flow(reply.protocol, socket.inet_ntoa(ip[1]), socket.inet_ntoa(ip[2]), source_port, destination_port)
    return None if flow[:4] == reply[:4] else flow  # the kernel matches either direction
