"""The running kernel's own description of its types."""

import ctypes
import struct
from contextlib import AbstractContextManager
from typing import Any

from netlab.errors import NetlabError
from netlab.kernel import bpf

PATH = "/sys/kernel/btf/vmlinux"
_STRUCT, _UNION, _ENUM = 4, 5, 6


class Btf(AbstractContextManager["Btf"]):
    def __init__(self) -> None:
        self._libbpf = bpf.library()
        self._libbpf.btf__parse_raw.restype = self._libbpf.btf__type_by_id.restype = ctypes.c_void_p
        self._libbpf.btf__name_by_offset.restype = ctypes.c_char_p
        self._btf = ctypes.c_void_p(self._libbpf.btf__parse_raw(PATH.encode()))
        if not self._btf:
            raise NetlabError(f"cannot read {PATH}; netlab needs a kernel built with CONFIG_DEBUG_INFO_BTF")

    def __exit__(self, *_: object) -> None:
        self._libbpf.btf__free(self._btf)

    def _find(self, name: str, kind: int) -> int:
        number: int = self._libbpf.btf__find_by_name_kind(self._btf, name.encode(), kind)
        if number < 0:
            raise NetlabError(f"this kernel has no type {name}; netlab needs Linux 6.1 or later")
        return number

    def _entries(self, number: int, kinds: tuple[int, ...], layout: str) -> list[tuple[Any, ...]]:
        address = self._libbpf.btf__type_by_id(self._btf, self._libbpf.btf__resolve_type(self._btf, number))
        info = struct.unpack("=III", ctypes.string_at(address, 12))[1]
        count = info & 0xFFFF if info >> 24 & 0x1F in kinds else 0
        entries = struct.iter_unpack(layout, ctypes.string_at(address + 12, count * struct.calcsize(layout)))
        return [(self._libbpf.btf__name_by_offset(self._btf, name).decode(), *rest) for name, *rest in entries]

    def _members(self, number: int) -> dict[str, int]:
        found: dict[str, int] = {}
        for name, kind, bits in self._entries(number, (_STRUCT, _UNION), "=III"):
            offset = (bits & 0xFFFFFF) // 8
            found |= {name: offset} if name else {inner: offset + at for inner, at in self._members(kind).items()}
        return found

    def offsets(self, name: str) -> dict[str, int]:
        """Of a struct's fields, those of its unnamed parts included."""
        return self._members(self._find(name, _STRUCT))

    def enum(self, name: str) -> dict[str, int]:
        return {entry[0]: entry[1] for entry in self._entries(self._find(name, _ENUM), (_ENUM,), "=Ii")}
