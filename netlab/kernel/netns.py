"""Network namespaces, kept alive by bind mounts in one folder so that they outlive any process."""

import os
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from netlab.kernel import libc

_CURRENT = "/proc/thread-self/ns/net"
_SO_NETNS_COOKIE = 71

# A new namespace copies some of the machine's settings, and a lab must not depend on them.
_EVERYWHERE = {
    "ipv4/conf/all/rp_filter": "0",
    "ipv4/conf/default/rp_filter": "0",
    "ipv4/ip_forward": "0",
    "ipv4/icmp_ratemask": "0",  # a rate limit would make a closed UDP port look like a drop
    "ipv4/ip_unprivileged_port_start": "0",
    "ipv4/ping_group_range": "0 2147483647",
    "ipv4/tcp_no_metrics_save": "1",
}
# Absent when the kernel has no IPv6 or no bridge netfilter, and then not needed.
_IF_PRESENT = {"ipv6/conf/default/disable_ipv6": "1", "bridge/bridge-nf-call-iptables": "0"}
FORWARDING = {"ipv4/ip_forward": "1", "ipv4/conf/all/send_redirects": "0", "ipv4/conf/default/send_redirects": "0"}


def set_sysctl(name: str, value: str) -> None:
    """Set one below /proc/sys/net, in the namespace that this thread is in."""
    fd = os.open(f"/proc/sys/net/{name}", os.O_WRONLY)
    try:
        os.write(fd, value.encode())
    finally:
        os.close(fd)


def current_cookie() -> int:
    """The number by which BPF programs know this thread's namespace."""
    with socket.socket(socket.AF_UNIX) as probe:
        return int.from_bytes(probe.getsockopt(socket.SOL_SOCKET, _SO_NETNS_COOKIE, 8), sys.byteorder)


@contextmanager
def _returning() -> Iterator[None]:
    home = os.open(_CURRENT, os.O_RDONLY)
    try:
        yield
    finally:
        libc.setns(home)
        os.close(home)


class Namespaces:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def names(self) -> list[str]:
        return sorted(os.listdir(self.folder))

    def exists(self, name: str) -> bool:
        try:
            return os.stat(f"{self.folder}/{name}").st_dev != os.stat(self.folder).st_dev
        except FileNotFoundError:
            return False

    def ensure(self, name: str, sysctls: Mapping[str, str] = {}) -> None:
        if self.exists(name):
            return
        with _returning():
            libc.unshare(libc.CLONE_NEWNET)
            for key, value in {**_EVERYWHERE, **sysctls}.items():
                set_sysctl(key, value)
            for key, value in _IF_PRESENT.items():
                if os.path.exists(f"/proc/sys/net/{key}"):
                    set_sysctl(key, value)
            path = f"{self.folder}/{name}"
            os.close(os.open(path, os.O_CREAT, 0o600))
            libc.mount(_CURRENT, path, flags=libc.MS_BIND)

    def remove(self, name: str) -> None:
        if self.exists(name):
            libc.unmount(self.folder / name)
        (self.folder / name).unlink(missing_ok=True)

    @contextmanager
    def opened(self, name: str) -> Iterator[int]:
        fd = os.open(f"{self.folder}/{name}", os.O_RDONLY)
        try:
            yield fd
        finally:
            os.close(fd)

    @contextmanager
    def entered(self, name: str) -> Iterator[None]:
        """Put this thread in a namespace. Never await inside: other tasks would run there too."""
        with _returning(), self.opened(name) as fd:
            libc.setns(fd)
            yield

    def socket(self, name: str, kind: int, protocol: int = 0, family: int = socket.AF_INET) -> socket.socket:
        with self.entered(name):
            return socket.socket(family, kind, protocol)

    def forget_path_mtus(self, name: str) -> None:
        with self.entered(name):
            set_sysctl("ipv4/route/flush", "1")

    def cookie(self, name: str) -> int:
        with self.entered(name):
            return current_cookie()
