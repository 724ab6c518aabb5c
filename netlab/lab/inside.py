"""Running the machine's programs inside a pod, a node or a host. Needs no daemon."""

import os
import socket
import subprocess
from functools import cached_property
from pathlib import Path
from typing import Any

from netlab.apiserver.database import Database
from netlab.errors import NetlabError
from netlab.kernel import cgroup, libc
from netlab.kernel.netns import Namespaces
from netlab.lab.state import LabFolder
from netlab.objects import environment, targets
from netlab.objects.targets import Target


class Door:
    def __init__(self, lab: LabFolder) -> None:
        if not lab.namespaces.exists() or not lab.database.exists():
            raise NetlabError(f"lab {lab.name} is not running; bring it back with: netlab --lab {lab.name} up")
        self.lab = lab
        self.objects = Database(lab.database)
        self.namespaces = Namespaces(lab.namespaces)

    def resolve(self, text: str, namespace: str = "default") -> Target:
        return targets.resolve(self.objects, text, namespace)

    @cached_property
    def _cgroup(self) -> Path:
        return Path(self.lab.read_record()["cgroup"])

    def _view(self, target: Target) -> environment.View:
        view = environment.of(target, self.objects)
        subnet_env = self.lab.node_files / target.inside() / "subnet.env"
        if subnet_env.exists():
            view.files["/run/flannel/subnet.env"] = subnet_env.read_text()
        return view

    def _enter(self, netns: str, view: environment.View) -> None:
        cgroup.join(self._cgroup)
        with self.namespaces.opened(netns) as fd:
            libc.setns(fd)
        libc.unshare(libc.CLONE_NEWNS | libc.CLONE_NEWUTS)
        libc.mount("", "/", flags=libc.MS_REC | libc.MS_SLAVE)
        socket.sethostname(view.hostname)
        libc.mount("sysfs", "/sys", "sysfs")  # so that /sys/class/net shows this namespace's devices
        # A fresh /run hides the machine's name services, which would answer from outside the lab.
        libc.mount("netlab", "/run", "tmpfs", options="mode=755")
        for path, text in view.files.items():
            real = Path(os.path.realpath(path))
            own = real if real.is_relative_to("/run") else Path("/run/view", real.name)
            own.parent.mkdir(parents=True, exist_ok=True)
            own.write_text(text)
            own.chmod(0o644)
            if own != real and real.exists():
                libc.mount(own, real, flags=libc.MS_BIND)

    def become(self, target: Target, command: list[str]) -> OSError:
        """Replace this process with the command. Returns only if that cannot be run, with the reason."""
        view = self._view(target)
        self._enter(target.inside(), view)
        try:
            os.execvpe(command[0], command, os.environ | view.variables)
        except OSError as error:
            return error

    def start(self, target: Target, command: list[str], **options: Any) -> "subprocess.Popen[Any]":
        view = self._view(target)
        try:
            return subprocess.Popen(
                command,
                preexec_fn=lambda: self._enter(target.inside(), view),
                env=os.environ | view.variables,
                **options,
            )
        except FileNotFoundError:
            raise NetlabError(f"{command[0]} is not installed; `netlab doctor` says how to get it") from None
