"""Fills the stand-in ROCm wheels with real content, so that they cost what real ones do to fetch and to unpack.

The content is the CPU torch wheel's: its machine code, its small files, and compressed bytes in place of GPU kernels,
which AMD ships compressed. Every file ends with its own path, or uv would keep one copy of equal files.
"""

# The bench is not annotated.
# mypy: allow-untyped-calls

import base64
import hashlib
import io
import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from rocmenv.base.files import file_sha256
from rocmenv.catalog.stacks import Stack
from tests.bench import index_stacks
from tests.bench.wheels import Package

_BLOCK_BYTES = 1 << 20
_LARGEST_FILE_BLOCKS = 96
# Torch has as many as its CPU wheel. The other wheels' count is a guess.
_SMALL_FILES_BESIDE_TORCH = 600


class Content:
    """The start of a file, deflated once for all the files that share it."""

    def __init__(self) -> None:
        self.deflated: list[bytes] = []
        self.size, self.crc, self.digest = 0, 0, hashlib.sha256()

    def plus(self, data: bytes, *, level: int = 6, end: bool = False) -> "Content":
        longer, packer = Content(), zlib.compressobj(level, wbits=-15)
        packed = packer.compress(data) + packer.flush(zlib.Z_FINISH if end else zlib.Z_FULL_FLUSH)
        longer.deflated, longer.size = [*self.deflated, packed], self.size + len(data)
        longer.crc, longer.digest = zlib.crc32(data, self.crc), self.digest.copy()
        longer.digest.update(data)
        return longer

    @property
    def deflated_size(self) -> int:
        return sum(map(len, self.deflated))


class Material:
    """What wheels are filled with. `code` and `kernels` hold the same file at growing lengths."""

    def __init__(self, torch_wheel: Path) -> None:
        self._source = torch_wheel

    @cached_property
    def code(self) -> list[Content]:
        """Blocks from all over the largest library."""
        lengths = [Content()]
        with zipfile.ZipFile(self._source) as wheel:
            largest = max(wheel.infolist(), key=lambda member: member.file_size)
            step = max(_BLOCK_BYTES, largest.file_size // _LARGEST_FILE_BLOCKS)
            with wheel.open(largest) as library:
                while stretch := library.read(step):
                    lengths.append(lengths[-1].plus(stretch[:_BLOCK_BYTES]))
        return lengths[1:]

    @cached_property
    def kernels(self) -> list[Content]:
        lengths = [Content()]
        for block in self.code[-1].deflated:
            lengths.append(lengths[-1].plus(block, level=0))
        return lengths[1:]

    @cached_property
    def small_files(self) -> list[tuple[str, Content]]:
        with zipfile.ZipFile(self._source) as wheel:
            small = (it for it in wheel.infolist() if it.file_size < _BLOCK_BYTES and not it.is_dir())
            return [(it.filename, Content().plus(wheel.read(it))) for it in small if ".dist-info/" not in it.filename]


def heavy_wheels(stack: Stack, python: str, gfx: str, scale: float, torch_wheel: Path) -> dict[Path, str]:
    """The wheels that carry a stack's weight, with their hashes. They are made once, and kept in the bench's cache."""
    from tests.bench.standin.repack import kept

    packages = index_stacks.padded(stack, python, gfx, scale)
    growth = stack.installed_mb / stack.download_mb
    key = (packages, growth, torch_wheel.name, Path(__file__).read_bytes())
    make = partial(_write_all, packages, growth, scale, Material(torch_wheel))
    folder: Path = kept(f"heavy-{stack.name}-{scale:g}", key, make)
    return {wheel: wheel.with_suffix(".sha256").read_text() for wheel in folder.glob("*.whl")}


def _write_all(packages: Sequence[Package], growth: float, scale: float, material: Material, folder: Path) -> None:
    for package in packages:
        count = len(material.small_files) if package.name == "torch" else _SMALL_FILES_BESIDE_TORCH
        small = material.small_files[: math.ceil(count * min(scale, 1))]
        wheel = folder / package.wheel_name
        _write(wheel, package, [*small, *_large_files(package.padding, growth, small, material)])
        wheel.with_suffix(".sha256").write_text(file_sha256(wheel))


def _large_files(
    size: int, growth: float, small: Sequence[tuple[str, Content]], material: Material
) -> Iterator[tuple[str, Content]]:
    """Code and kernels, so mixed that the wheel has this size and unpacks to `growth` times as much."""
    packed = size - sum(content.deflated_size for _, content in small)
    unpacked = size * growth - sum(content.size for _, content in small)
    code_growth = material.code[-1].size / material.code[-1].deflated_size
    code = min(packed, max(0, (unpacked - packed) / (code_growth - 1)))
    for kind, lengths, left in (("so", material.code, code), ("kpack", material.kernels, packed - code)):
        while fitting := [content for content in lengths if content.deflated_size <= left]:
            yield f"lib/{left:.0f}.{kind}", fitting[-1]
            left -= fitting[-1].deflated_size


def _write(wheel: Path, package: Package, files: Sequence[tuple[str, Content]]) -> None:
    record_path = f"{package.stem}.dist-info/RECORD"
    with zipfile.ZipFile(io.BytesIO(replace(package, padding=0).wheel())) as bare, zipfile.ZipFile(wheel, "w") as full:
        record = [bare.read(record_path).decode()]
        for name, start in files:
            path = f"{package.module}.content/{name}"
            content = start.plus(f"\n# {path}\n".encode(), end=True)
            _add_deflated(full, path, content)
            digest = base64.urlsafe_b64encode(content.digest.digest()).decode().rstrip("=")
            record.append(f'"{path}",sha256={digest},{content.size}\n')
        for member in bare.infolist():
            full.writestr(member, "".join(record) if member.filename == record_path else bare.read(member))


def _add_deflated(archive: zipfile.ZipFile, path: str, content: Content) -> None:
    """zipfile has no call for bytes that are deflated already."""
    assert archive.fp
    member = zipfile.ZipInfo(path)
    member.compress_type, member.external_attr = zipfile.ZIP_DEFLATED, 0o100644 << 16
    member.CRC, member.file_size, member.compress_size = content.crc, content.size, content.deflated_size
    member.header_offset = archive.fp.tell()
    archive.fp.writelines([member.FileHeader(), *content.deflated])
    archive.filelist.append(member)
    archive.start_dir = archive.fp.tell()
