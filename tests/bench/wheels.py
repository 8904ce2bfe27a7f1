"""Made-up wheels and sdists that real installers accept."""

import base64
import hashlib
import io
import os
import re
import tarfile
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

_ZEROS = bytes(1 << 20)
_PADDING_FILE_BYTES = 128 << 20
_SETUP = "from setuptools import setup\n\nsetup(name={0!r}, version={1!r}, install_requires={2!r}, packages=[{3!r}])\n"


@dataclass(frozen=True)
class Package:
    name: str
    version: str = "1.0"
    requires: Sequence[str] = ()  # `x; extra == "y"` also declares the extra
    files: Mapping[str, str | bytes] | None = None  # by default, a package of this name with `__version__`
    tag: str = "py3-none-any"
    requires_python: str = ""
    scripts: Mapping[str, str] = field(default_factory=dict)  # {"command": "module:function"}
    padding: int = 0  # bytes of zeros, stored without compression
    metadata_version: str = "2.1"
    hex_record: bool = False  # RECORD's hashes are hexadecimal, against the standard

    @property
    def module(self):
        return canonicalize_name(self.name).replace("-", "_")

    @property
    def stem(self):
        return f"{self.module}-{self.version}"

    @property
    def wheel_name(self):
        return f"{self.stem}-{self.tag}.whl"

    @property
    def contents(self):
        default = {f"{self.module}/__init__.py": f"__version__ = {self.version!r}\n"}
        return dict(default if self.files is None else self.files)

    def metadata(self):
        extras = dict.fromkeys(re.findall(r"""extra *== *["']([^"']+)""", "\n".join(self.requires)))
        lines = [f"Metadata-Version: {self.metadata_version}", f"Name: {self.name}", f"Version: {self.version}"]
        lines += [f"Requires-Python: {self.requires_python}"] if self.requires_python else []
        lines += [f"Provides-Extra: {extra}" for extra in extras]
        lines += [f"Requires-Dist: {requirement}" for requirement in self.requires]
        return "\n".join(lines) + "\n"

    def wheel(self):
        buffer = io.BytesIO()
        self.write_wheel(buffer)
        return buffer.getvalue()

    def write_wheel(self, file):
        """The same package always gives the same bytes."""
        info = f"{self.stem}.dist-info"
        pure = str("-none-" in self.tag).lower()
        members = self.contents | {
            f"{info}/METADATA": self.metadata(),
            f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: bench\nRoot-Is-Purelib: {pure}\nTag: {self.tag}\n",
        }
        if self.scripts:
            entries = "".join(f"{command} = {target}\n" for command, target in self.scripts.items())
            members[f"{info}/entry_points.txt"] = f"[console_scripts]\n{entries}"
        with zipfile.ZipFile(file, "w") as archive:
            record = [self._add(archive, path, [os.fsencode(content)]) for path, content in members.items()]
            for number, start in enumerate(range(0, self.padding, _PADDING_FILE_BYTES)):
                blocks, rest = divmod(min(_PADDING_FILE_BYTES, self.padding - start), len(_ZEROS))
                # Each starts with its own name, or uv would keep one copy of them all.
                path = f"{self.module}.padding/{number}"
                record.append(self._add(archive, path, [path.encode(), *[_ZEROS] * blocks, _ZEROS[:rest]]))
            self._add(archive, f"{info}/RECORD", ["".join([*record, f"{info}/RECORD,,\n"]).encode()])

    def _add(self, archive, path, blocks):
        """Returns the member's line of RECORD."""
        entry, digest, size = zipfile.ZipInfo(path), hashlib.sha256(), 0
        entry.external_attr = (0o100755 if ".data/scripts/" in path or "/bin/" in path else 0o100644) << 16
        with archive.open(entry, "w") as member:
            for block in blocks:
                digest.update(block)
                size += member.write(block)
        encoded = digest.hexdigest() if self.hex_record else base64.urlsafe_b64encode(digest.digest()).decode()
        return f"{path},sha256={encoded.rstrip('=')},{size}\n"

    def save(self, folder):
        path = Path(folder) / self.wheel_name
        path.parent.mkdir(parents=True, exist_ok=True)
        with _SparseFile(path, "w") as file:
            self.write_wheel(file)
        return path

    def sdist(self, build_requires=("setuptools",), before_setup="", static=False):
        setup = _SETUP.format(self.name, self.version, list(self.requires), self.module)
        system = f'[build-system]\nrequires = {list(build_requires)!r}\nbuild-backend = "setuptools.build_meta"\n'
        # Installers trust an sdist's requirements only from metadata version 2.2 on.
        info = self.metadata().replace("2.1", "2.4", 1) if static else self.metadata()
        members = {"setup.py": f"{before_setup}\n{setup}", "pyproject.toml": system, "PKG-INFO": info} | self.contents
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
            for path, content in members.items():
                entry = tarfile.TarInfo(f"{self.stem}/{path}")
                entry.size, entry.mtime = len(os.fsencode(content)), 1_700_000_000
                archive.addfile(entry, io.BytesIO(os.fsencode(content)))
        packed = buffer.getvalue()
        return packed[:4] + bytes(4) + packed[8:]  # gzip's timestamp


def make_wheel(folder, name, version="1.0", requires=(), **fields):
    """Write a wheel and return its path. `fields` are those of `Package`."""
    return Package(name, version, requires, **fields).save(folder)


def make_sdist(
    folder, name, version="1.0", requires=(), *, build_requires=("setuptools",), before_setup="", static=False, **fields
):
    """Write a setuptools sdist and return its path. `before_setup` is code that its setup.py runs first.

    Unless it is `static`, an installer must build it to learn what it requires.
    """
    package = Package(name, version, requires, **fields)
    path = Path(folder) / f"{package.stem}.tar.gz"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(package.sdist(build_requires, before_setup, static))
    return path


class _SparseFile(io.FileIO):
    """Padding becomes holes, so gigabytes of it take no disk."""

    def write(self, data):
        if data is not _ZEROS:
            return super().write(data)
        self.seek(len(data), io.SEEK_CUR)
        return len(data)
