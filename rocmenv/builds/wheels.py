"""Unpacks a wheel, gives it a new version, and packs it again."""

import re
import zipfile
from collections.abc import Collection
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename

from rocmenv.install.wheel_writer import write_wheel


class UnpackedWheel:
    def __init__(self, wheel: Path, folder: Path) -> None:
        self.folder = folder
        self.name, self.version, _, _ = parse_wheel_filename(wheel.name)
        self._tags = wheel.name.split("-", 2)[2]
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                path = Path(archive.extract(member, folder))
                path.chmod(0o755 if member.is_dir() or member.external_attr >> 16 & 0o100 else 0o644)

    @property
    def files(self) -> list[Path]:
        return sorted(path for path in self.folder.rglob("*") if path.is_file())

    def pack(self, local_version: str, without: Collection[str], into: Path) -> Path:
        """Under that local version, in place of any that it had, and no longer requiring those packages."""
        version = f"{self.version.public}+{local_version}"
        stem = f"{self.name.replace('-', '_')}-{version}"
        for folder in (*self.folder.glob("*.dist-info"), *self.folder.glob("*.data")):
            folder.rename(self.folder / f"{stem}{folder.suffix}")
        info = self.folder / f"{stem}.dist-info"
        (info / "METADATA").write_bytes(_edited((info / "METADATA").read_bytes(), version, without))
        wheel = into / f"{stem}-{self._tags}"
        members = {path.relative_to(self.folder).as_posix(): path for path in self.files}
        write_wheel(wheel, members, info.name, compress=True)
        return wheel


def _edited(metadata: bytes, version: str, without: Collection[str]) -> bytes:
    headers, gap, description = metadata.replace(b"\r\n", b"\n").partition(b"\n\n")
    unwanted = set(map(canonicalize_name, without))

    def kept(line: bytes) -> bool:
        required = re.match(rb"(?i)Requires-Dist:\s*([\w.-]+)", line)
        return not required or canonicalize_name(required[1].decode()) not in unwanted

    headers = re.sub(rb"(?mi)^Version:.*", b"Version: " + version.encode(), headers, count=1)
    return b"\n".join(line for line in headers.split(b"\n") if kept(line)) + gap + description
