"""The daemon's handle on the server process: what a container runtime is to a kubelet."""

import asyncio
import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from netlab import wire
from netlab.errors import NetlabError
from netlab.servers.site import Site

_RESTART_PAUSE = 0.2


class Runtime:
    def __init__(self, control: Path, namespaces: Path) -> None:
        self._control, self._namespaces = control, namespaces
        self._sites: dict[str, dict[str, Site]] = defaultdict(dict)
        self._child: subprocess.Popen[bytes] | None = None
        self._restored = asyncio.Event()

    def start(self) -> None:
        """Start the process, unless one answers already."""
        try:
            wire.connect(self._control).close()
        except OSError:
            if self._child:
                self._child.wait()
            with wire.listen(self._control) as control:
                command = [sys.executable, "-P", "-m", "netlab.servers.process", str(self._namespaces)]
                self._child = subprocess.Popen(command, stdin=control.fileno(), start_new_session=True)

    async def supervise(self) -> None:
        """Restart the process whenever it dies, and tell it everything again."""
        while True:
            with suppress(OSError, NetlabError):
                self.start()
                reader, writer = await asyncio.open_unix_connection(sock=wire.connect(self._control))
                try:
                    for group in list(self._sites):
                        await self._send(group, self._sites[group], only=False)
                    self._restored.set()
                    await reader.read()
                finally:
                    self._restored.clear()
                    writer.close()
            await asyncio.sleep(_RESTART_PAUSE)

    async def running(self) -> None:
        await self._restored.wait()

    async def configure(self, group: str, sites: Mapping[str, Site | None], *, only: bool = False) -> dict[str, str]:
        """Start, change or (with None) stop sites; with `only`, stop the group's others. Returns their problems."""
        await self.running()
        merged = sites if only else {**self._sites[group], **sites}
        self._sites[group] = {name: site for name, site in merged.items() if site}
        return await self._send(group, sites, only=only)

    async def _send(self, group: str, sites: Mapping[str, Site | None], *, only: bool) -> dict[str, str]:
        reader, writer = await asyncio.open_unix_connection(sock=wire.connect(self._control), limit=wire.MAX_LINE)
        try:
            writer.write(wire.encode({"group": group, "sites": sites, "only": only}))
            answer = await reader.readline()
        finally:
            writer.close()
        if not answer:
            raise NetlabError("the stand-in server stopped")
        problems: dict[str, str] = json.loads(answer)["problems"]
        return problems
