"""Puts the programs in bpf/ into the kernel, pinned so that they outlive the daemon."""

import hashlib
import json
import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from netlab import shipped
from netlab.kernel import bpf, compiler

CACHE = Path("/var/cache/netlab")
_TC_PROGRAMS = ("from_pod", "to_pod")
# Hook: the function that serves it, and the kernel's number for it.
_SOCKET_HOOKS = {
    "connect4": ("outward4", 10),
    "sendmsg4": ("outward4", 14),
    "recvmsg4": ("inward4", 19),
    "getpeername4": ("inward4", 29),
    "connect6": ("outward6", 11),
    "recvmsg6": ("inward6", 20),
    "getpeername6": ("inward6", 30),
}


@cache
def _source() -> str:
    return compiler.amalgamate(sorted(shipped.folder("bpf").glob("*.c")))


def version() -> str:
    """Changes whenever the bytecode might."""
    kernel = os.uname()
    return hashlib.sha256(f"{kernel.release} {kernel.version} {_source()}".encode()).hexdigest()[:24]


def compiled() -> compiler.Compiled:
    """The bytecode. bcc runs once for each version, and later labs reuse its result."""
    cached = CACHE / f"{version()}.json"
    with suppress(OSError, ValueError):
        return compiler.Compiled(**json.loads(cached.read_bytes()))
    result = compiler.compile_source(_source())
    with suppress(OSError):  # a read-only or full disk only costs time
        CACHE.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=CACHE, delete=False) as file:
            json.dump(result, file)
        os.replace(file.name, cached)
    return result


def load(pins: Path, cgroup: Path | None) -> None:
    """Create maps and programs below `pins`, on a BPF file system, unless they are all there."""
    if pins.exists():
        return
    code = compiled()
    draft = pins.with_name("loading")
    shutil.rmtree(draft, ignore_errors=True)
    with ExitStack() as opened:

        def keep(folder: str, name: str, fd: int) -> int:
            opened.callback(os.close, fd)
            (draft / folder).mkdir(parents=True, exist_ok=True)
            bpf.pin(fd, draft / folder / name)
            return fd

        def program(name: str, function: str, kind: int, hook: int = 0) -> int:
            linked = compiler.link(code["programs"][function], maps)
            return keep("programs", name, bpf.load_program(name, kind, hook, linked))

        maps = {name: keep("maps", name, bpf.create_map(name, **spec)) for name, spec in code["maps"].items()}
        for name in _TC_PROGRAMS:
            program(name, name, bpf.SCHED_CLS)
        if cgroup:
            for name, (function, hook) in _SOCKET_HOOKS.items():
                fd = program(name, function, bpf.CGROUP_SOCK_ADDR, hook)
                keep("links", name, bpf.link_cgroup(fd, cgroup, hook))
    draft.rename(pins)
