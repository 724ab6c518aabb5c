"""Bringing a lab up, or back."""

import json
import os
import resource
import shutil
import subprocess
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import netlab
from netlab import wire
from netlab.datapath import loader
from netlab.errors import Denied, Invalid, NetlabError
from netlab.kernel import cgroup, libc
from netlab.kernel.netns import Home
from netlab.lab import state, teardown
from netlab.lab.state import LabFolder
from netlab.objects import core
from netlab.objects.core import Obj
from netlab.objects.manifests import Manifests

Progress = Callable[[str], None]


def name_for(manifests: Manifests) -> str:
    topology = manifests.topology()
    return core.name(topology) if topology else "default"


def apply(lab: LabFolder, manifests: Manifests, timeout: float, progress: Progress = lambda _: None) -> dict[str, Any]:
    for reply in lab.stream("apply", objects=manifests.objects, timeout=timeout):
        if "progress" in reply:
            progress(reply["progress"])
    answer: dict[str, Any] = reply["answer"]
    if rejected := answer.get("rejected"):
        message = rejected["message"]
        problem = Denied(message) if rejected["denied"] else Invalid(tuple(rejected["path"]), message)
        text = manifests.documents[rejected["position"]].describe(problem)
        raise Denied(text) if rejected["denied"] else NetlabError(text)
    return answer


def restore(lab: LabFolder, objects: list[Obj], timeout: float, progress: Progress) -> dict[str, Any]:
    """Everything in the kernel is built anew, from these objects alone."""
    with starting(lab, Manifests(), timeout, progress, objects) as (answer, keep):
        keep()
    return answer


def up(lab: LabFolder, manifests: Manifests, timeout: float, progress: Progress = lambda _: None) -> dict[str, Any]:
    with starting(lab, manifests, timeout, progress) as (answer, keep):
        keep()
    return answer


@contextmanager
def starting(
    lab: LabFolder,
    manifests: Manifests,
    timeout: float,
    progress: Progress = lambda _: None,
    snapshot: list[Obj] | None = None,
) -> Iterator[tuple[dict[str, Any], Callable[[], None]]]:
    """A new lab lasts for the block, even if this process is killed, unless the block calls `keep`."""
    state.require_root()
    if not shutil.which("nft"):
        raise NetlabError("nft is not installed; `netlab doctor` says what else is needed")
    lifeline, held = os.pipe()
    kept = False

    def keep() -> None:
        nonlocal kept
        os.write(held, b"keep")
        kept = True

    try:
        with teardown.locked(lab):
            if snapshot and lab.record.exists():
                teardown.release(lab)
            if lab.is_running():
                raise NetlabError(
                    f"lab {lab.name} is running already; change it with `netlab apply`, or name another with --lab"
                )
            if not lab.record.exists() and set(os.listdir(lab.path)) - {"lab.new"}:
                raise NetlabError(f"{lab.path} exists, and is not a lab")
            resumed = lab.record.exists() and lab.database.exists()
            try:
                _prepare(lab)
                if snapshot:
                    from netlab.lab import snapshots

                    snapshots.install(lab, snapshot)
                if resumed:
                    keep()
                _spawn(lab, lifeline)
                answer = apply(lab, manifests, timeout, progress)
            except BaseException:
                if not resumed:
                    teardown.remove(lab)
                raise
        try:
            yield answer | {"resumed": resumed}, keep
        finally:
            if not kept:
                teardown.down(lab)
    finally:
        os.close(lifeline)
        os.close(held)


def _prepare(lab: LabFolder) -> None:
    version = f"{netlab.__version__} {loader.version()}"
    if lab.record.exists() and not (lab.built_by.exists() and lab.built_by.read_text() == version):
        # After a reboot or an upgrade, all is built anew from the stored objects, at the same addresses.
        teardown.release(lab)
    if not lab.built_by.exists():
        group = cgroup.root() / f"netlab-{lab.name}-{zlib.crc32(os.fsencode(lab.path)):08x}"
        draft = lab.record.with_suffix(".new")
        draft.write_text(json.dumps({"format": state.FORMAT, "cgroup": str(group)}))
        draft.rename(lab.record)
        group.mkdir(exist_ok=True)
        lab.kernel.mkdir()
        libc.mount("netlab", lab.kernel, "tmpfs", options="mode=700")
        libc.mount("", lab.kernel, flags=libc.MS_PRIVATE)
        lab.namespaces.mkdir()
        lab.bpf.mkdir()
        libc.mount("netlab", lab.bpf, "bpf")
        lab.built_by.write_text(version)


def _spawn(lab: LabFolder, lifeline: int) -> None:
    group = Path(lab.read_record()["cgroup"])

    def enter_the_lab() -> None:
        cgroup.join(group)
        # In an empty namespace of its own, no mistake of the daemon's can touch the machine's network.
        libc.unshare(libc.CLONE_NEWNET)
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    # Where this netlab is, for a daemon that starts in another folder.
    search_path = os.pathsep.join(map(os.path.abspath, sys.path))
    with wire.listen(lab.api_socket) as api, open(lab.log, "ab") as log, open(Home.current()) as home:
        subprocess.run(
            [sys.executable, "-m", "netlab.lab.daemon", str(lab.path), str(api.fileno()), str(home.fileno())],
            stdin=lifeline,
            stdout=log,
            stderr=log,
            pass_fds=[api.fileno(), home.fileno()],
            cwd="/",
            env=os.environ | {"PYTHONPATH": search_path},
            start_new_session=True,
            preexec_fn=enter_the_lab,
            check=False,
        )
