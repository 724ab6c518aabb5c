"""The one form that every kind of policy is read into."""

import enum
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Network

from netlab.objects.selectors import Selector

PROTOCOLS = {"ICMP": 1, "TCP": 6, "UDP": 17, "SCTP": 132}
PROTOCOL_NAMES = {number: name for name, number in PROTOCOLS.items()}


class Direction(enum.IntEnum):
    INGRESS = 0
    EGRESS = 1

    def __str__(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class Pods:
    selector: Selector  # over identity.all_labels


@dataclass(frozen=True)
class Block:
    """Addresses outside the cluster. As in Cilium, it matches no pod and no node."""

    network: IPv4Network
    excepted: tuple[IPv4Network, ...] = ()

    def covers(self, network: IPv4Network) -> bool:
        return network.subnet_of(self.network) and not any(network.subnet_of(hole) for hole in self.excepted)


Peer = Pods | Block


@dataclass(frozen=True)
class PortRange:
    protocol: str
    first: int = 0
    last: int = 65535


@dataclass(frozen=True)
class NamedPort:
    """Resolved on the pod that is being connected to."""

    protocol: str
    name: str


@dataclass(frozen=True)
class Source:
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {'/'.join(filter(None, (self.namespace, self.name)))}"


@dataclass(frozen=True, eq=False)
class Rule:
    source: Source
    direction: Direction
    position: int  # counted from 1, within its direction
    peers: tuple[Peer, ...] | None  # None for any
    ports: tuple[PortRange | NamedPort, ...] | None

    def __str__(self) -> str:
        return f"{self.source} {self.direction} rule {self.position}"

    @cached_property
    def number(self) -> int:
        """What the kernel knows it by. Anyone who has the policy can work it out."""
        return int.from_bytes(hashlib.sha256(str(self).encode()).digest()[:8]) or 1


@dataclass(frozen=True, eq=False)
class Policy:
    source: Source
    subject: Selector
    isolates: frozenset[Direction]
    rules: tuple[Rule, ...]

    def _peers(self) -> Iterator[Peer]:
        return (peer for rule in self.rules for peer in rule.peers or ())

    @cached_property
    def label_keys(self) -> frozenset[str]:
        selectors = [self.subject, *(peer.selector for peer in self._peers() if isinstance(peer, Pods))]
        return frozenset(requirement.key for selector in selectors for requirement in selector)

    @cached_property
    def networks(self) -> frozenset[IPv4Network]:
        blocks = (peer for peer in self._peers() if isinstance(peer, Block))
        return frozenset(network for block in blocks for network in (block.network, *block.excepted))
