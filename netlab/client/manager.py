"""Starting and stopping components, and the barrier at which commands wait for them."""

import asyncio
from collections.abc import Callable

from netlab.client.component import Component, log_crash
from netlab.client.interface import Client
from netlab.errors import NetlabError

Reconciler = Callable[[Component], object]


class Manager:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._running: dict[str, tuple[Component, asyncio.Task[None]]] = {}

    def runs(self, name: str) -> bool:
        return name in self._running

    def start(self, name: str, *reconcilers: Reconciler, client: Client | None = None) -> None:
        component = Component(client or self._client)
        for reconciler in reconcilers:
            reconciler(component)
        task = asyncio.create_task(component.run(), name=name)
        task.add_done_callback(log_crash)
        self._running[name] = component, task

    def connect(self, name: str, connected: bool) -> None:
        self._running[name][0].connect(connected)

    async def stop(self, name: str) -> None:
        if running := self._running.pop(name, None):
            running[1].cancel()
            await asyncio.wait([running[1]])

    async def settle(self, timeout: float, among: tuple[str, ...] = ("",)) -> None:
        """The barrier: return once every component has seen every write and has nothing left to do.

        `among` narrows it to the components whose names start in one of these ways.
        """
        deadline = asyncio.get_running_loop().time() + timeout
        while busy := [
            name
            for name, (one, task) in self._running.items()
            if name.startswith(among) and not (one.idle or task.done())
        ]:
            if asyncio.get_running_loop().time() > deadline:
                raise NetlabError(f"timed out after {timeout:g} s, with work left for: {', '.join(busy)}")
            await asyncio.sleep(0.002)

    def failures(self) -> list[str]:
        found = []
        for name, (component, task) in self._running.items():
            texts = ["stopped by an internal error"] if task.done() else dict.fromkeys(component.failures)
            found += [f"{name}: {text}" for text in texts]
        return found
