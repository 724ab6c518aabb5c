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
from netlab.datapath import tracer
from netlab.kernel import bpf, compiler

CACHE = Path("/var/cache/netlab")
_TC_PROGRAMS = ("from_pod", "to_pod", "after_nat", "from_proxy", "faulty_link")
_TO_A_SOCKET = 0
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
    inputs = kernel.release, kernel.version, tracer.FIELDS, tracer.HOUSEKEEPING.pattern, _source()
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:24]


def compiled(*, afresh: bool = False) -> compiler.Compiled:
    """The bytecode. bcc runs once for each version, and later labs reuse its result."""
    cached = CACHE / f"{version()}.json"
    if not afresh:
        with suppress(OSError, ValueError):
            kept: compiler.Compiled = json.loads(cached.read_bytes())
            return kept
    result = compiler.compile_source(tracer.definitions() + _source())
    with suppress(OSError):  # a read-only or full disk only costs time
        CACHE.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=CACHE, delete=False) as file:
            json.dump(result, file)
        os.replace(file.name, cached)
    return result


def load(pins: Path, cgroup: Path | None) -> None:
    """Create maps and programs below `pins`, on a BPF file system, unless they are all there.

    Without a cgroup nothing is attached, which is enough to run the tc programs on made-up packets.
    """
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
            fd = program("after_nat_local", "after_nat_local", bpf.CGROUP_SKB, _TO_A_SOCKET)
            keep("links", "after_nat_local", bpf.link_cgroup(fd, cgroup, _TO_A_SOCKET))
            fd = program("trace_drop", "trace_drop", bpf.RAW_TRACEPOINT)
            keep("links", "trace_drop", bpf.link_tracepoint(fd, "kfree_skb"))
    draft.rename(pins)
