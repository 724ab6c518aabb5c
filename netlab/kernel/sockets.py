"""Ending the TCP connections of a namespace.

A closed socket with unacknowledged data retransmits for minutes, and keeps its namespace alive.
"""

import errno
import re
import socket
import struct
from pathlib import Path

from netlab.kernel.netlink import MISSING, Netlink, Request
from netlab.kernel.netns import Namespaces

_SOCK_DIAG, _BY_FAMILY, _DESTROY = 4, 20, 21
_ALL_BUT_TIME_WAIT = 0xFFF & ~(1 << 6)
_HARMLESS = (*MISSING, errno.EOPNOTSUPP, errno.ESTALE)


def abort_connections(namespaces: Namespaces, name: str) -> None:
    with namespaces.entered(name):
        counts = "".join(path.read_text() for path in Path("/proc/thread-self/net").glob("sockstat*"))
    if not re.search(r"TCP6?: inuse [1-9]", counts):
        return
    with Netlink(namespaces, name, _SOCK_DIAG) as netlink:
        for family in (socket.AF_INET, socket.AF_INET6):
            query = struct.pack("=BBxxI", family, socket.IPPROTO_TCP, _ALL_BUT_TIME_WAIT)
            found = netlink.dump(_BY_FAMILY, query + bytes(48))
            netlink.run(Request("end a socket", _DESTROY, 0, query + one[20:68], _HARMLESS) for one in found)
