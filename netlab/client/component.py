"""Components: groups of reconcilers that share informers, and that start and stop together."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from netlab.client.informer import Informer
from netlab.client.interface import Client
from netlab.client.queue import K, WorkQueue
from netlab.errors import Conflict, NetlabError, NotFound
from netlab.objects import core, kinds, topology
from netlab.objects.core import Obj
from netlab.objects.kinds import Kind

_log = logging.getLogger(__name__)


class Component:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._informers: dict[Kind, Informer] = {}
        self._queues: list[WorkQueue[Any]] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._awaited: set[asyncio.Task[None]] = set()

    def informer(self, kind: Kind, node: str | None = None) -> Informer:
        if kind not in self._informers:
            self._informers[kind] = Informer(self._client, kind, node)
        return self._informers[kind]

    def queue(self, reconcile: Callable[[K], Awaitable[None]]) -> WorkQueue[K]:
        self._queues.append(WorkQueue(reconcile))
        return self._queues[-1]

    def trigger(self, reconcile: Callable[[], Awaitable[None]], *watched: Kind) -> Callable[..., None]:
        """For a reconciler that looks at everything at once: a function that asks for a run.

        It runs at the start, and whenever an object of a watched kind changes.
        """
        queue: WorkQueue[None] = self.queue(lambda _: reconcile())

        def ask(*_: object) -> None:
            queue.add(None)

        ask()
        for kind in watched:
            self.informer(kind).on_change(ask)
        return ask

    def spawn(self, work: Coroutine[Any, Any, None], *, holds_barrier: bool = False) -> "asyncio.Task[None]":
        """A task that ends with the component, if not before."""
        task = asyncio.create_task(work)
        for group in (self._tasks, *[self._awaited] * holds_barrier):
            group.add(task)
            task.add_done_callback(group.discard)
        task.add_done_callback(_log_crash)
        return task

    def find(self, kind: str, namespace: str | None = None, name: str | None = None) -> list[Obj]:
        """Needs an informer for the kind."""
        found = self._informers[kinds.ALL[kind]].all()
        return [obj for obj in found if namespace in (None, core.namespace(obj)) and name in (None, core.name(obj))]

    def topology(self) -> topology.Topology:
        """Needs an informer for the kind."""
        return topology.read(next(iter(self._informers[kinds.TOPOLOGY].all())))

    # A write that loses a race returns None. The change that won will bring the reconciler back.

    async def create(self, obj: Obj) -> Obj | None:
        return await self._write(self._client.create(obj))

    async def update(self, old: Obj, new: Obj) -> Obj | None:
        return old if new == old else await self._write(self._client.update(new))

    async def update_status(self, old: Obj, new: Obj) -> Obj | None:
        return old if new == old else await self._write(self._client.update_status(new))

    async def delete(self, obj: Obj, *, now: bool = False) -> None:
        await self._write(self._client.delete(obj, now=now))

    async def _write(self, request: Awaitable[Obj]) -> Obj | None:
        try:
            written = await request
        except (Conflict, NotFound):
            return None
        if informer := self._informers.get(kinds.of(written)):
            informer.expect(written)
        return written

    @property
    def idle(self) -> bool:
        return self._current and not self._awaited and all(queue.idle for queue in self._queues)

    @property
    def failures(self) -> list[str]:
        return [text for queue in self._queues for text in queue.failures.values()]

    @property
    def _current(self) -> bool:
        return all(informer.current for informer in self._informers.values())

    async def _catch_up(self) -> None:
        while not self._current:
            for informer in self._informers.values():
                await informer.catch_up()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for informer in self._informers.values():
                    tasks.create_task(informer.run())
                for queue in self._queues:
                    tasks.create_task(queue.run(self._catch_up))
        finally:
            for task in self._tasks:
                task.cancel()


class Manager:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._running: dict[str, tuple[Component, asyncio.Task[None]]] = {}

    def names(self) -> list[str]:
        return list(self._running)

    def start(self, name: str, *reconcilers: Callable[[Component], object]) -> None:
        component = Component(self._client)
        for reconciler in reconcilers:
            reconciler(component)
        task = asyncio.create_task(component.run(), name=name)
        task.add_done_callback(_log_crash)
        self._running[name] = component, task

    async def stop(self, name: str) -> None:
        _, task = self._running.pop(name)
        task.cancel()
        await asyncio.wait([task])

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


def _log_crash(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and task.exception():
        _log.error("%s stopped", task.get_name(), exc_info=task.exception())
