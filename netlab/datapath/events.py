"""The records that the BPF programs write to the ring buffer (bpf/events.h)."""

import enum
import socket
import struct
from typing import NamedTuple


class Kind(enum.IntEnum):
    DROP = 0
    VERDICT = 1
    AUDIT = 2
    TRACE = 3
    TRANSLATE = 4
    KERNEL_DROP = 5


class Reason(enum.IntEnum):
    """Hubble's names and numbers."""

    INVALID_SOURCE_IP = 132
    POLICY_DENIED = 133
    INVALID_PACKET_DROPPED = 134
    UNSUPPORTED_L3_PROTOCOL = 139
    SERVICE_BACKEND_NOT_FOUND = 158
    FIRST_LOGICAL_DATAGRAM_FRAGMENT_NOT_FOUND = 175
    POLICY_DENY = 181
    DROP_EP_NOT_READY = 203


IS_REPLY, FLOOD = 1, 2
DONT_FRAGMENT, MORE_FRAGMENTS, LATER_FRAGMENT = 1, 2, 4


class Packet(NamedTuple):
    source: str
    destination: str
    source_port: int  # ICMP: the identifier
    destination_port: int  # ICMP: the sequence number, or the MTU in "fragmentation needed"
    type: int  # TCP: the flags
    code: int
    length: int
    id: int
    protocol: int
    fragment: int
    ttl: int


class Event(NamedTuple):
    packet: Packet
    related: Packet
    time: int  # CLOCK_MONOTONIC, in nanoseconds
    netns: int
    rule: int
    ifindex: int
    identity: int
    peer_identity: int
    reason: int
    flood: int
    kind: int
    direction: int
    match: int
    flags: int


_HEAD = struct.Struct("=QQQIIIIIBBBB")
_PACKET = struct.Struct("=4s4sHHBBHHBBB3x")


def decode(record: bytes) -> Event:
    packet, related = (
        Packet(socket.inet_ntoa(source), socket.inet_ntoa(destination), *rest)
        for source, destination, *rest in _PACKET.iter_unpack(record[_HEAD.size :])
    )
    return Event(packet, related, *_HEAD.unpack_from(record))
