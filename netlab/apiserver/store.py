"""Objects in memory, each change numbered, written through to disk before anyone hears of it."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from netlab.apiserver.database import Database
from netlab.client.interface import Change, version
from netlab.errors import Expired
from netlab.objects import core, kinds, pods
from netlab.objects.core import Key, Obj
from netlab.objects.kinds import Kind

HISTORY = 10_000
_BACKLOG = 100_000  # a watcher this far behind must list again


class _Step(NamedTuple):
    kind: Kind
    old: Obj | None
    change: Change


class StoreWatch:
    def __init__(self, peers: set["StoreWatch"]) -> None:
        self._peers = peers
        self._changes: list[Change] = []
        self._arrived = asyncio.Event()
        peers.add(self)

    @property
    def pending(self) -> bool:
        return bool(self._changes)

    def send(self, change: Change) -> None:
        if len(self._changes) <= _BACKLOG:
            self._changes.append(change)
        self._arrived.set()

    async def next(self) -> list[Change]:
        await self._arrived.wait()
        self._arrived.clear()
        if len(self._changes) > _BACKLOG:
            raise Expired("the watcher fell too far behind")
        changes, self._changes = self._changes, []
        return changes

    def close(self) -> None:
        self._peers.discard(self)


class Store:
    def __init__(self, database: Database, history: int = HISTORY) -> None:
        self._database = database
        self._objects: dict[Kind, dict[Key, Obj]] = defaultdict(dict)
        self._watches: dict[tuple[Kind, str | None], set[StoreWatch]] = defaultdict(set)
        self._history: deque[_Step] = deque(maxlen=history)
        self._open: list[_Step] | None = None
        self.revision = database.revision()
        for obj in database.everything():
            self._objects[kinds.of(obj)][core.key(obj)] = obj

    def objects(self, kind: Kind) -> Mapping[Key, Obj]:
        return self._objects[kind]

    def put(self, obj: Obj) -> Obj:
        return self._record(obj, deleted=False)

    def remove(self, obj: Obj) -> Obj:
        return self._record(obj, deleted=True)

    def _record(self, obj: Obj, *, deleted: bool) -> Obj:
        with self.transaction() as steps:
            self.revision += 1
            obj = core.with_metadata(obj, resourceVersion=str(self.revision))
            kind, key = kinds.of(obj), core.key(obj)
            steps.append(_Step(kind, self._objects[kind].get(key), Change(obj, deleted)))
            self._set(kind, key, None if deleted else obj)
        return obj

    def _set(self, kind: Kind, key: Key, obj: Obj | None) -> None:
        if obj:
            self._objects[kind][key] = obj
        else:
            del self._objects[kind][key]

    @contextmanager
    def transaction(self) -> Iterator[list[_Step]]:
        """The writes inside happen together or not at all. Never await inside."""
        if self._open is not None:
            yield self._open
            return
        steps = self._open = []
        before = self.revision
        try:
            yield steps
            self._database.write((step.change for step in steps), self.revision)
        except BaseException:
            for kind, old, change in reversed(steps):
                self._set(kind, core.key(change.obj), old)
            self.revision = before
            raise
        finally:
            self._open = None
        self._history += steps
        for step in steps:
            for node in _audiences(step):
                for watch in self._watches.get((step.kind, node), ()):
                    watch.send(step.change)

    def watch(self, kind: Kind, since: int, node: str | None = None) -> StoreWatch:
        missed = self.revision - since
        if missed > len(self._history):
            raise Expired(f"version {since} is too old; list again")
        watch = StoreWatch(self._watches[kind, node])
        for step in self._history if missed else ():
            if step.kind is kind and version(step.change.obj) > since and node in _audiences(step):
                watch.send(step.change)
        return watch


def _audiences(step: _Step) -> tuple[str | None, ...]:
    return (None, pods.node(step.change.obj)) if step.kind is kinds.POD else (None,)
