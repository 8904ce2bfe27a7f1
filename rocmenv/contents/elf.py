"""What a 64-bit little-endian ELF file needs and defines, read in bounded pieces and without loading it."""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from rocmenv.base.requirements import numbers

_MAX_READ = 4 << 20
_MAX_STRING = 1 << 16
# A FIFO must not block, and Windows must not translate line ends.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)

_MAGIC = b"\x7fELF\x02\x01"
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551
_PF_X = 1
_DT_NULL, _DT_NEEDED, _DT_STRTAB, _DT_RPATH, _DT_RUNPATH, _DT_VERNEED = 0, 1, 5, 15, 29, 0x6FFFFFFE
_SHT_NOBITS = 8
_MAX_LINKS = 1024
_GLIBC_VERSION = re.compile(r"GLIBC_(\d{1,4}(?:\.\d{1,4})+)")

_STEP = 1 << 20
_MAX_SECTION = 32 << 20  # libtorch_cpu's names take 5 MB
_MAX_NAME = 4096
_SYMBOL = struct.Struct("<IBxH16x")
_GLOBAL, _UNDEFINED = 1, 0


class Damaged(Exception):
    """The file is unreadable, cut short, or not in the format expected."""


class Binary:
    """An open file, read at offsets that may be nonsense."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.size = os.fstat(descriptor).st_size

    def up_to(self, offset: int, count: int) -> bytes:
        if offset > self.size or count > _MAX_READ:
            raise Damaged
        os.lseek(self._descriptor, offset, os.SEEK_SET)  # Windows has no pread
        return os.read(self._descriptor, count)

    def whole(self, span: range) -> bytes:
        if len(span) > _MAX_SECTION:
            raise Damaged
        return b"".join(self.up_to(start, min(_STEP, span.stop - start)) for start in span[::_STEP])

    def table(self, layout: str, offset: int, rows: int) -> list[tuple[Any, ...]]:
        size = rows * struct.calcsize(layout)
        data = self.up_to(offset, size)
        if len(data) < size:
            raise Damaged
        return list(struct.iter_unpack(layout, data))

    def fields(self, layout: str, offset: int) -> tuple[Any, ...]:
        return self.table(layout, offset, 1)[0]

    def string(self, offset: int) -> str:
        for count in (256, _MAX_STRING):
            text, end, _ = self.up_to(offset, count).partition(b"\0")
            if end:
                return text.decode(errors="replace")
        raise Damaged


@contextmanager
def open_binary(path: Path) -> Iterator[Binary]:
    try:
        descriptor = os.open(path, _OPEN_FLAGS)
        try:
            yield Binary(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise Damaged from error


class Elf(Struct, frozen=True):
    needed: tuple[str, ...]
    runpath: tuple[str, ...]  # RUNPATH, or else RPATH; $ORIGIN is not expanded
    executable_stack: bool  # asks for one, which glibc refuses to dlopen from 2.41 on


class _Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    size: int


def read_elf(path: Path) -> Elf | None:
    """How an ELF file links; None for any other file, and for one that is missing or damaged."""
    with suppress(Damaged), open_binary(path) as binary:
        dynamic = _Dynamic(binary)
        search_paths = dynamic.strings(_DT_RUNPATH) or dynamic.strings(_DT_RPATH)
        return Elf(
            needed=dynamic.strings(_DT_NEEDED),
            runpath=tuple(folder for folders in search_paths for folder in folders.split(":") if folder),
            executable_stack=any(s.kind == _PT_GNU_STACK and s.flags & _PF_X for s in dynamic.segments),
        )
    return None


def glibc_floor(path: Path) -> str:
    """The oldest glibc that can load the file, such as "2.28". Empty if it does not say."""
    with suppress(Damaged), open_binary(path) as binary:
        matches = map(_GLIBC_VERSION.fullmatch, _Dynamic(binary).symbol_versions())
        return max((match[1] for match in matches if match), key=numbers, default="")
    return ""


def find_section(binary: Binary, name: str) -> range:
    """The section's bytes in the file: none, if it is absent."""
    _, table, _, count, names_index = _header(binary)
    sections = binary.table("<II16xQQ24x", table, count)
    if names_index >= count:
        return range(0)
    names = sections[names_index][2]
    for name_offset, kind, offset, size in sections:
        if kind != _SHT_NOBITS and binary.string(names + name_offset) == name:
            return range(offset, min(offset + size, binary.size))
    return range(0)


def _header(binary: Binary) -> list[int]:
    """The offsets of the segment and section tables, their lengths, and the section that holds the names."""
    magic, *tables = binary.fields("<6s26xQQ8xH2xHH", 0)
    if magic != _MAGIC:
        raise Damaged
    return tables


class _Dynamic:
    def __init__(self, binary: Binary) -> None:
        table, _, count, _, _ = _header(binary)
        self._binary = binary
        self.segments = [_Segment(*row) for row in binary.table("<IIQQ8xQ16x", table, count)]
        self._values: dict[int, list[int]] = {}
        dynamic = next((segment for segment in self.segments if segment.kind == _PT_DYNAMIC), None)
        for tag, value in binary.table("<QQ", dynamic.offset, min(dynamic.size // 16, _MAX_LINKS)) if dynamic else ():
            if tag == _DT_NULL:
                break
            self._values.setdefault(tag, []).append(value)

    def strings(self, tag: int) -> tuple[str, ...]:
        return tuple(self._string(index) for index in self._values.get(tag, ()))

    def symbol_versions(self) -> Iterator[str]:
        if _DT_VERNEED in self._values:
            for library, first in self._chain("<8xII", self._offset(_DT_VERNEED)):
                yield from (self._string(name) for _, name in self._chain("<8xII", library + first))

    def _chain(self, layout: str, offset: int) -> Iterator[tuple[int, int]]:
        """The offset and the value of each record in a linked list."""
        for _ in range(_MAX_LINKS):
            value, step = self._binary.fields(layout, offset)
            yield offset, value
            if not step:
                return
            offset += step

    def _string(self, index: int) -> str:
        return self._binary.string(self._offset(_DT_STRTAB) + index)

    def _offset(self, tag: int) -> int:
        for address in self._values.get(tag, ()):
            for segment in self.segments:
                if segment.kind == _PT_LOAD and 0 <= address - segment.address < segment.size:
                    return address - segment.address + segment.offset
        raise Damaged


def dynamic_strings(path: Path) -> set[bytes]:
    """The symbols, symbol versions and sonames that it defines or needs."""
    return set(read_section(path, ".dynstr").split(b"\0")) - {b""}


def symbols(path: Path) -> tuple[set[bytes], set[bytes]]:
    """The symbols that it defines, and those without which it does not load."""
    names, table = read_section(path, ".dynstr"), read_section(path, ".dynsym")
    defined: set[bytes] = set()
    needed: set[bytes] = set()
    for offset, info, section in _SYMBOL.iter_unpack(table[: len(table) - len(table) % _SYMBOL.size]):
        name = names[offset : max(names.find(b"\0", offset, offset + _MAX_NAME), 0)]
        if section != _UNDEFINED:
            defined.add(name)
        elif info >> 4 == _GLOBAL:
            needed.add(name)
    return defined, needed


def read_section(path: Path, name: str) -> bytes:
    """A section's bytes; empty if the file is damaged or lacks it."""
    with suppress(Damaged), open_binary(path) as binary:
        return binary.whole(find_section(binary, name))
    return b""
