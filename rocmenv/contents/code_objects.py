"""The GPU targets that a HIP library holds code for.

Its .hip_fatbin section is a row of clang offload bundles, one for each source file, each plain or compressed:
https://clang.llvm.org/docs/ClangOffloadBundler.html. A bundle begins with its list of targets, and only that list is
read or decompressed, so the library's size does not matter.
"""

import contextlib
import re
import struct
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path

import zstandard

from rocmenv.contents.binaries import section_of
from rocmenv.contents.elf import Binary, Damaged, open_binary

_PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"
_MAGIC = re.compile(_PLAIN + rb"|CCOB[\x01-\x03]\x00[\x00\x01]\x00")
_COMPRESSED_HEADER_BYTES = {1: 20, 2: 24, 3: 32}  # by version
_TOTAL_SIZE = {2: "<I", 3: "<Q"}  # version 1 has none
_LEAST_SIZE = 64  # passes over the plain magic, which data that does not compress keeps as it is
_ZLIB = 0
_LIST_BYTES = 32 << 10  # room for 400 targets
_PACKED_BYTES = 132 << 10  # zstd yields nothing before the end of a block
_SEARCH_BYTES = 8 << 10
_TARGET = re.compile(rb"amdgcn-amd-amdhsa-+(?:unknown-)?(gfx[0-9a-z-]+)")


def gpu_targets(path: Path) -> frozenset[str]:
    """A library's targets, such as "gfx90a" without ":xnack+". Of a damaged file, those that can still be read."""
    targets: set[str] = set()
    with contextlib.suppress(Damaged), open_binary(path) as binary:
        section = section_of(path, ".hip_fatbin")
        position = section.start
        while (start := _next_bundle(binary, position, section.stop)) is not None:
            head, size = _bundle_head(binary, start)
            for identifier, end in _entries(head):
                if match := _TARGET.search(identifier):
                    targets.add(match[1].decode())
                if size is None:
                    position = max(position, start + end)
            position = max(position, start + (size or 1))
    return frozenset(targets)


def has_code_for(held: Collection[str], target: str) -> bool:
    """Whether code for `held` runs on a target. "gfx10-3-generic" serves every target that begins with its digits."""
    families = tuple(name.removesuffix("generic").replace("-", "") for name in held if name.endswith("-generic"))
    return target in held or target.startswith(families)


def _next_bundle(binary: Binary, position: int, stop: int) -> int | None:
    for offset in range(position, stop, _SEARCH_BYTES):
        if match := _MAGIC.search(binary.up_to(offset, min(_SEARCH_BYTES + len(_PLAIN), stop - offset))):
            return offset + match.start()
    return None


def _bundle_head(binary: Binary, start: int) -> tuple[bytes, int | None]:
    """The first bytes of the plain bundle, and for a compressed one its size in the file, or a lower bound."""
    magic, version, method = binary.fields("<4sHH", start)
    if _PLAIN.startswith(magic):
        return binary.up_to(start, _LIST_BYTES), None
    size = binary.fields(_TOTAL_SIZE[version], start + 8)[0] if version in _TOTAL_SIZE else _LEAST_SIZE
    packed = binary.up_to(start + _COMPRESSED_HEADER_BYTES[version], _PACKED_BYTES)
    try:
        if method == _ZLIB:
            return zlib.decompressobj().decompress(packed, _LIST_BYTES), size
        return zstandard.ZstdDecompressor(max_window_size=1 << 31).stream_reader(packed).read(_LIST_BYTES), size
    except (zlib.error, zstandard.ZstdError):
        return b"", size


def _entries(head: bytes) -> Iterator[tuple[bytes, int]]:
    """The identifier of each entry that holds code, and where in the bundle that code ends."""
    if not head.startswith(_PLAIN):
        return
    with contextlib.suppress(struct.error, OverflowError):
        (count,) = struct.unpack_from("<Q", head, len(_PLAIN))
        position = len(_PLAIN) + 8
        for _ in range(count):
            offset, size, length = struct.unpack_from("<QQQ", head, position)
            position += 24 + length
            if size and position <= len(head):
                yield head[position - length : position], offset + size
