"""Writes wheels: retagged builds, installed packages packed up again, and stubs that hold only metadata."""

import base64
import csv
import hashlib
import io
import re
import tempfile
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename

from rocmenv.base.errors import RocmenvError
from rocmenv.base.files import cache_dir
from rocmenv.base.text import decode
from rocmenv.base.venv import Venv
from rocmenv.contents.distributions import ORIGIN_FILE, Distribution

_WRITTEN_BY_INSTALLER = (
    "RECORD",
    "INSTALLER",
    "REQUESTED",
    "direct_url.json",
    "uv_cache.json",
    "uv_build.json",
    ORIGIN_FILE,
)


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
        """Write the wheel under that local version, in place of any that it had, and without those requirements."""
        version = f"{self.version.public}+{local_version}"
        stem = f"{self.name.replace('-', '_')}-{version}"
        for folder in (*self.folder.glob("*.dist-info"), *self.folder.glob("*.data")):
            folder.rename(self.folder / f"{stem}{folder.suffix}")
        info = self.folder / f"{stem}.dist-info"
        (info / "METADATA").write_bytes(_edit_metadata((info / "METADATA").read_bytes(), version, without))
        wheel = into / f"{stem}-{self._tags}"
        members = {path.relative_to(self.folder).as_posix(): path for path in self.files}
        write_wheel(wheel, members, info.name, compress=True)
        return wheel


def _edit_metadata(metadata: bytes, version: str, without: Collection[str]) -> bytes:
    headers, gap, description = metadata.replace(b"\r\n", b"\n").partition(b"\n\n")
    unwanted = set(map(canonicalize_name, without))

    def kept(line: bytes) -> bool:
        required = re.match(rb"(?i)Requires-Dist:\s*([\w.-]+)", line)
        return not required or canonicalize_name(required[1].decode()) not in unwanted

    headers = re.sub(rb"(?mi)^Version:.*", b"Version: " + version.encode(), headers, count=1)
    return b"\n".join(line for line in headers.split(b"\n") if kept(line)) + gap + description


def repack(distribution: Distribution) -> Path:
    """Pack an installed package into a wheel in the cache."""
    info = distribution.path
    if not (info / "WHEEL").exists() or not distribution.files:
        summary = f"{distribution.name} {distribution.version} is on no index, and was not installed from a wheel."
        raise RocmenvError("cannot-keep", summary, "Uninstall it, and add it again afterwards.")
    members = dict(_members(distribution))
    stamps = [(name, path.stat().st_size, path.stat().st_mtime_ns) for name, path in members.items()]
    folder = cache_dir() / "repacked" / hashlib.sha256(repr(stamps).encode()).hexdigest()[:32]
    wheel = folder / f"{info.stem}-{tag_of(info)}.whl"
    if not wheel.exists():
        write_wheel(wheel, {name: _content(name, path) for name, path in members.items()}, info.name)
    return wheel


def _members(distribution: Distribution) -> Iterator[tuple[str, Path]]:
    """Each installed file that belongs in the wheel, with its name there."""
    info = distribution.path
    entry_points = decode((info / "entry_points.txt").read_bytes()) if (info / "entry_points.txt").exists() else ""
    layout = Venv(Path())
    generated = {layout.program(name).as_posix() for name in re.findall(r"(?m)^(\S+?)\s*=", entry_points)}
    scripts, to_venv = f"{layout.scripts}/", "../" * len(layout.site_for("3").parts)
    for name in distribution.files:
        path, outside = info.parent / name, name.removeprefix(to_venv)
        if not path.is_file() or "__pycache__/" in name or (path.parent == info and path.name in _WRITTEN_BY_INSTALLER):
            continue
        if outside == name and not name.startswith(("..", "/")):
            yield name, path
        elif outside.startswith(scripts) and outside not in generated:
            yield f"{info.stem}.data/scripts/{outside.removeprefix(scripts)}", path
        elif not outside.startswith((scripts, "..", "/")):
            yield f"{info.stem}.data/data/{outside}", path


def _content(name: str, path: Path) -> Path | bytes:
    """A member's file, or for a script, its text without the path of this venv's Python."""
    return re.sub(rb"\A#!\S*python[\d.]*", b"#!python", path.read_bytes()) if ".data/scripts/" in name else path


def tag_of(info: Path) -> str:
    """An installed package's tags, as a wheel's name spells them."""
    tags = re.findall(r"(?m)^Tag: *([^-\s]+)-([^-\s]+)-(\S+)", decode((info / "WHEEL").read_bytes()))
    return "-".join(".".join(dict.fromkeys(part)) for part in zip(*tags or [("py3", "none", "any")], strict=True))


def stub_wheel(name: str, version: str = "0", requires: Sequence[str] = (), requires_python: str = "") -> Path:
    """Write a wheel that holds only metadata into the cache."""
    stem = f"{name.replace('-', '_')}-{version}"
    needs = [f"Requires-Python: {requires_python or '>=3'}", *(f"Requires-Dist: {need}" for need in requires)]
    folder = cache_dir() / "stand-ins" / hashlib.sha256("\n".join(needs).encode()).hexdigest()[:20]
    path = folder / f"{stem}-py3-none-any.whl"
    if not path.exists():
        header = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", "Summary: rocmenv's stand-in"]
        files = {
            "METADATA": [*header, *needs],
            "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        }
        info = f"{stem}.dist-info"
        write_wheel(path, {f"{info}/{file}": "\n".join([*lines, ""]).encode() for file, lines in files.items()}, info)
    return path


def write_wheel(path: Path, members: Mapping[str, Path | bytes], info: str, *, compress: bool = False) -> None:
    """Write a wheel and its RECORD. `members` maps names to files or contents, and `info` names its .dist-info."""
    record = f"{info}/RECORD"
    names = sorted(members.keys() - {record}, key=lambda name: (name.startswith(f"{info}/"), name))
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=path.parent) as folder:
        draft, rows = Path(folder, "wheel"), io.StringIO()
        with zipfile.ZipFile(draft, "w", method) as wheel:
            listed = [_add(wheel, name, members[name]) for name in names]
            csv.writer(rows, lineterminator="\n").writerows([*listed, (record, "", "")])
            _add(wheel, record, rows.getvalue().encode())
        draft.replace(path)


def _add(wheel: zipfile.ZipFile, name: str, source: Path | bytes) -> tuple[str, str, int]:
    """Write one member, and return its row of RECORD."""
    if isinstance(source, Path):
        entry = zipfile.ZipInfo.from_file(source, name, strict_timestamps=False)
    else:
        entry = zipfile.ZipInfo(name)
        entry.external_attr = (0o100755 if ".data/scripts/" in name else 0o100644) << 16
    entry.compress_type, digest = wheel.compression, hashlib.sha256()
    with (
        source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file,
        wheel.open(entry, "w") as member,
    ):
        while block := file.read(1 << 20):
            digest.update(block)
            member.write(block)
    return name, f"sha256={base64.urlsafe_b64encode(digest.digest()).decode().rstrip('=')}", entry.file_size
