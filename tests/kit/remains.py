"""What a lab has on the machine, and ending its daemon."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from kit.driver import eventually
from netlab.kernel import cgroup


def traces(lab):
    """Whatever of the lab is left on the machine, apart from BPF objects."""
    mounts = [line for line in Path("/proc/self/mounts").read_text().splitlines() if f"/{lab.name}/" in line]
    return mounts + list(cgroup.root().glob(f"netlab-{lab.name}-*")) + [lab.folder.path] * lab.folder.path.exists()


def processes(lab):
    groups = cgroup.root().glob(f"netlab-{lab.name}-*/cgroup.procs")
    return {int(pid) for group in groups for pid in group.read_text().split()}


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def daemons(lab):
    """Even one that does not answer yet. There are two while it forks."""
    found = []
    with suppress(OSError):  # the lab may be going
        for pid in processes(lab):
            with suppress(OSError):
                found += [pid] * (b"netlab.lab.daemon" in Path(f"/proc/{pid}/cmdline").read_bytes())
    return found


def kill_daemon(lab):
    def is_dead():
        for pid in (found := daemons(lab)):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not found and not lab.folder.is_running()

    eventually(is_dead)
