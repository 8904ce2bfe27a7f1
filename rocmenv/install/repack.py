"""An installed package as a wheel again, for one that no index has."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from rocmenv.contents.distributions import Distribution
from rocmenv.errors import RocmenvError
from rocmenv.folders import cache_dir
from rocmenv.install.wheel_writer import write_wheel
from rocmenv.text import decode

_OF_THE_INSTALL = ("RECORD", "INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json", "uv_build.json")


def repacked(distribution: Distribution) -> Path:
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
    info = distribution.path
    entry_points = decode((info / "entry_points.txt").read_bytes()) if (info / "entry_points.txt").exists() else ""
    generated = {f"bin/{name}" for name in re.findall(r"(?m)^(\S+?)\s*=", entry_points)}
    for name in distribution.files:
        path, outside = info.parent / name, name.removeprefix("../../../")
        if not path.is_file() or "__pycache__/" in name or (path.parent == info and path.name in _OF_THE_INSTALL):
            continue
        if outside == name and not name.startswith(("..", "/")):
            yield name, path
        elif outside.startswith("bin/") and outside not in generated:
            yield f"{info.stem}.data/scripts/{outside.removeprefix('bin/')}", path
        elif not outside.startswith(("bin/", "..", "/")):
            yield f"{info.stem}.data/data/{outside}", path


def _content(name: str, path: Path) -> Path | bytes:
    """A script no longer names this venv's Python."""
    return re.sub(rb"\A#!\S*python[\d.]*", b"#!python", path.read_bytes()) if ".data/scripts/" in name else path


def tag_of(info: Path) -> str:
    tags = re.findall(r"(?m)^Tag: *([^-\s]+)-([^-\s]+)-(\S+)", decode((info / "WHEEL").read_bytes()))
    return "-".join(".".join(dict.fromkeys(part)) for part in zip(*tags or [("py3", "none", "any")], strict=True))
