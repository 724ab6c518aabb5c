"""Hearing of changes in folders. One instance serves them all, since a user may have only 128."""

import asyncio
import os
import struct
from collections.abc import Callable
from pathlib import Path

from netlab.kernel import libc

_CHANGES = 0x8 | 0x40 | 0x80 | 0x200  # written and closed, moved out, moved in, deleted
_EVENT = struct.Struct("iIII")


class Folders:
    def __init__(self) -> None:
        self._fd = -1
        self._handlers: dict[int, Callable[[], None]] = {}

    def watch(self, folder: Path, handler: Callable[[], None]) -> None:
        """In place of any earlier handler of that folder."""
        if self._fd < 0:
            self._fd = libc.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
            asyncio.get_running_loop().add_reader(self._fd, self._read)
        self._handlers[libc.call("inotify_add_watch", self._fd, os.fsencode(folder), _CHANGES)] = handler

    def _read(self) -> None:
        data, at = os.read(self._fd, 1 << 16), 0
        while at < len(data):
            watch, _, _, length = _EVENT.unpack_from(data, at)
            at += _EVENT.size + length
            for handler in [self._handlers[watch]] if watch in self._handlers else self._handlers.values():
                handler()
