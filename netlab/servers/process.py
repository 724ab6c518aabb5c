"""The process that holds every stand-in's sockets. It keeps serving while the daemon is dead.

Run with the folder of namespaces, and its control socket as standard input. Requests:

    {"group": G, "sites": {ID: SITE or null}, "only": bool}  ->  {"problems": {ID: TEXT}}
    {"lend": [NETNS, PORT]}  ->  {}, and nothing listens on that port until the caller hangs up
"""

import asyncio
import json
import resource
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path

from netlab import wire
from netlab.kernel.netns import Namespaces
from netlab.servers import standin
from netlab.servers.site import Site

_KINDS = {"TCP": socket.SOCK_STREAM, "UDP": socket.SOCK_DGRAM}
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Listeners:
    """One site's sockets."""

    def __init__(self, namespaces: Namespaces, site: Site) -> None:
        self._namespaces = namespaces
        self._loop = asyncio.get_running_loop()
        self._sockets: dict[tuple[str, int], socket.socket] = {}
        self._connections: set[asyncio.Transport] = set()
        self._starting: set[asyncio.Task[object]] = set()
        self.site = site
        self.lent: set[int] = set()

    def refresh(self) -> str:
        """Returns what could not be listened on."""
        wanted = {
            (protocol, port) for protocol, port in self.site["ports"] if protocol in _KINDS and port not in self.lent
        }
        for port in self._sockets.keys() - wanted:
            self._loop.remove_reader(self._sockets[port])
            self._sockets.pop(port).close()
        problems = []
        for protocol, number in sorted(wanted - self._sockets.keys()):
            try:
                self._sockets[protocol, number] = self._listen(protocol, number)
            except OSError as error:
                problems.append(f"cannot listen on {number}/{protocol}: {error.strerror}")
        return "; ".join(problems)

    def _listen(self, protocol: str, port: int) -> socket.socket:
        server = self._namespaces.socket(self.site["netns"], _KINDS[protocol])
        try:
            server.setblocking(False)
            server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, protocol == "TCP")
            server.bind(("0.0.0.0", port))
            if protocol == "TCP":
                server.listen(1024)
            else:
                standin.prepare_udp(server)
        except OSError:
            server.close()
            raise
        self._loop.add_reader(server, self._accept if protocol == "TCP" else self._echo, server)
        return server

    def _accept(self, server: socket.socket) -> None:
        with suppress(OSError):
            connection, (client, _) = server.accept()
            protocol = standin.Http(self.site["whoami"], client, self._connections)
            task = self._loop.create_task(self._loop.connect_accepted_socket(lambda: protocol, connection))
            self._starting.add(task)
            task.add_done_callback(self._starting.discard)

    def _echo(self, server: socket.socket) -> None:
        with suppress(OSError):
            standin.echo(server, self.site["whoami"])

    def close(self) -> None:
        self.site["ports"] = []
        self.refresh()
        for transport in list(self._connections):
            with suppress(OSError):
                transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            transport.abort()


class Server:
    def __init__(self, namespaces: Namespaces) -> None:
        self._namespaces = namespaces
        self._groups: dict[str, dict[str, Listeners]] = {}

    def _configure(self, group: str, sites: dict[str, Site | None], only: bool) -> dict[str, str]:
        running = self._groups.setdefault(group, {})
        for name in list(running):
            site = sites.get(name, None if only else running[name].site)
            if not site or site["netns"] != running[name].site["netns"]:
                running.pop(name).close()
        problems = {}
        for name, site in sites.items():
            if site:
                listeners = running.setdefault(name, Listeners(self._namespaces, site))
                listeners.site = site
                problems[name] = listeners.refresh()
        return problems

    def _lend(self, netns: str, port: int, *, lent: bool) -> None:
        for listeners in (one for group in self._groups.values() for one in group.values()):
            if listeners.site["netns"] == netns:
                (listeners.lent.add if lent else listeners.lent.discard)(port)
                listeners.refresh()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        loans = []
        with suppress(ConnectionError):
            while (line := await reader.readline()).endswith(b"\n"):
                request = json.loads(line)
                if "lend" in request:
                    loans.append(request["lend"])
                    self._lend(*request["lend"], lent=True)
                    writer.write(wire.encode({}))
                else:
                    writer.write(wire.encode({"problems": self._configure(**request)}))
        for loan in loans:
            self._lend(*loan, lent=False)
        writer.close()


async def _main() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    server = Server(Namespaces(Path(sys.argv[1])))
    control = await asyncio.start_unix_server(server.serve, sock=socket.socket(fileno=0), limit=wire.MAX_LINE)
    await control.serve_forever()


if __name__ == "__main__":
    asyncio.run(_main())
