"""Addresses and endpoint numbers for one node's pods."""

import os
from pathlib import Path
from typing import NamedTuple

from netlab.objects.topology import ENDPOINTS_PER_NODE, Node

_RESERVED = 2  # the tunnel address and the gateway


class Lease(NamedTuple):
    endpoint: int
    address: str


class Ipam:
    """Round robin, like CNI's host-local: a freed address waits as long as it can before it is reused."""

    def __init__(self, node: Node, folder: Path) -> None:
        self._node = node
        self._file = folder / "serial"
        self._serial = int(self._file.read_text()) if self._file.exists() else 0
        self._leases: dict[str, int] = {}

    def hold(self, lease: Lease) -> None:
        self._leases[lease.address] = lease.endpoint

    def release(self, lease: Lease) -> None:
        self._leases.pop(lease.address, None)

    def allocate(self, count: int) -> list[Lease]:
        """As many as there is room for."""
        size = self._node.subnet.num_addresses - _RESERVED - 1
        endpoints = set(self._leases.values())
        leases: list[Lease] = []
        while len(leases) < count and len(self._leases) < size:
            address = str(self._node.subnet[_RESERVED + self._serial % size])
            endpoint = self._node.index * ENDPOINTS_PER_NODE + (_RESERVED + self._serial) % ENDPOINTS_PER_NODE
            self._serial += 1
            if address not in self._leases and endpoint not in endpoints:
                leases.append(Lease(endpoint, address))
                self.hold(leases[-1])
        if leases:
            # Saved before any is used: a restarted kubelet must not hand out an endpoint number again.
            draft = self._file.with_suffix(".new")
            draft.write_text(str(self._serial))
            os.replace(draft, self._file)
        return leases
