"""The API's one port, on the machine's loopback. It is opened only once someone has asked for a kubeconfig."""

import asyncio
import socket
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING

from netlab.apiserver.api import Api
from netlab.kernel.netns import Home
from netlab.lab.state import CONTEXT_PREFIX, LabFolder
from netlab.objects import faults, kinds, pods
from netlab.objects.core import Obj
from netlab.objects.review import ADMIN, User

if TYPE_CHECKING:
    from aiohttp import web

    from netlab.apiserver.http.server import Stream

LOOPBACK = "127.0.0.1"
Stop = Callable[[], Awaitable[None]]


def bind(lab: LabFolder, home: Home) -> socket.socket:
    """To the port that the lab had before, if that is free, so that its kubeconfig stays good."""
    listener = home.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((LOOPBACK, int(lab.port.read_text())))
    except (OSError, ValueError):
        with home.socket() as trial:  # a port that the kernel chose is given up on shutdown()
            trial.bind((LOOPBACK, 0))
            port = trial.getsockname()[1]
        listener.bind((LOOPBACK, port))
        lab.port.write_text(str(port))
    return listener


class Port(ABC):
    """Whatever serves the API there."""

    def __init__(self, lab: LabFolder, home: Home) -> None:
        self._lab, self._home = lab, home
        self._listener: socket.socket | None = None
        self._stop: Stop | None = None
        self._up = True
        self._changing = asyncio.Lock()

    @abstractmethod
    async def _serve(self, listener: socket.socket) -> Stop: ...

    async def kubeconfig(self) -> Obj:
        from netlab.apiserver.credentials import Authority

        await self.sync(asked=True)
        authority, server = Authority(self._lab.credentials), f"https://{LOOPBACK}:{self._lab.port.read_text()}"
        return authority.kubeconfig(CONTEXT_PREFIX + self._lab.name, server, authority.issue("admin", ADMIN))

    async def sync(self, *, asked: bool = False, up: bool | None = None) -> None:
        """While it is down the port stays the lab's, and refuses connections."""
        async with self._changing:
            self._up = self._up if up is None else up
            if not self._listener and (asked or self._lab.port.exists()):
                self._listener = bind(self._lab, self._home)
            if self._listener and self._up and not self._stop:
                self._stop = await self._serve(self._listener.dup())
            elif self._listener and self._stop and not self._up:
                await self._stop()
                self._stop = None
                with suppress(OSError):
                    self._listener.shutdown(socket.SHUT_RD)


class Relay(Port):
    """To a real API server inside the lab. TLS passes through."""

    def __init__(
        self, lab: LabFolder, home: Home, new_socket: Callable[[], socket.socket], to: tuple[str, int]
    ) -> None:
        super().__init__(lab, home)
        self._new_socket, self._to = new_socket, to

    async def _serve(self, listener: socket.socket) -> Stop:
        server = await asyncio.start_server(self._relay, sock=listener)

        async def stop() -> None:
            server.close()

        return stop

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
            with closing(sink), suppress(OSError):
                while data := await source.read(1 << 16):
                    sink.write(data)
                    await sink.drain()

        with closing(writer), suppress(OSError), self._new_socket() as inner:
            inner.setblocking(False)
            await asyncio.get_running_loop().sock_connect(inner, self._to)
            answers, requests = await asyncio.open_connection(sock=inner.dup())
            await asyncio.gather(copy(reader, requests), copy(answers, writer))


class Https(Port):
    """The built-in API server."""

    def __init__(self, lab: LabFolder, api: Api, home: Home) -> None:
        super().__init__(lab, home)
        self._api = api

    async def _serve(self, listener: socket.socket) -> Stop:
        from netlab.apiserver.credentials import Authority
        from netlab.apiserver.http import server, tls
        from netlab.lab import streams

        authority = Authority(self._lab.credentials)
        served = {"log": streams.log, "exec": streams.execute}
        rest = server.Rest(
            self._api, authority, {name: partial(self._dial, partial(one, self._lab)) for name, one in served.items()}
        )
        own = authority.issue("server", User("kube-apiserver"), (LOOPBACK,))
        return (await tls.serve(listener, rest.handle, own, authority.certificate)).cleanup

    async def _dial(self, stream: "Stream", request: "web.Request", pod: Obj) -> "web.StreamResponse":
        from netlab.apiserver.http.call import Failure

        down = faults.outages(self._api.find(kinds.FAULT.id))
        for target in (f"node/{pods.node(pod)}", f"{faults.COMPONENT}kubelet-{pods.node(pod)}"):
            if target in down:
                raise Failure(500, "InternalError", f"error dialing backend: Fault {down[target]} keeps {target} down")
        return await stream(request, pod)
