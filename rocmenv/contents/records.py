"""Holds installed files against their package's RECORD, and marks the packages that rocmenv installed."""

import base64
import csv
import io
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from rocmenv.base.files import file_sha256, replace_file
from rocmenv.contents.distributions import ORIGIN_FILE, Distribution

SEAL_NS = 1_000_000_000 * 10**9  # the modification time of a shared file, which any write would change
_LOCAL_TAG = "-linux_"  # indexes of ordinary packages refuse this platform tag


class Row(NamedTuple):
    path: str  # absolute
    digest: str  # "sha256=...", or empty
    size: str


def rows_of(found: Distribution) -> list[Row]:
    """A package's files. One that `setup.py install` put there lists them without hashes, or only its folders."""
    site = str(found.path.parent)
    if rows := _read_rows(found.path / "RECORD"):
        return [Row(_joined(site, row[0]), *[*row[1:], "", ""][:2]) for row in rows]
    paths = [_joined(str(found.path), row[0]) for row in _read_rows(found.path / "installed-files.txt")]
    tops = [] if paths else [row[0] for row in _read_rows(found.path / "top_level.txt") if row[0].isidentifier()]
    places = [found.path, *(found.path.with_name(top + suffix) for top in tops for suffix in ("", ".py"))]
    paths += [str(path) for place in places for path in (place, *place.rglob("*")) if path.is_file()]
    return [Row(path, "", "") for path in paths]


def _joined(folder: str, name: str) -> str:
    return os.path.normpath(os.path.join(folder, name))


def _read_rows(path: Path) -> list[list[str]]:
    try:
        text = os.fsdecode(path.read_bytes()).replace("\0", "")
        return [row for row in csv.reader(io.StringIO(text)) if row]
    except (OSError, csv.Error):
        return []


def matches(row: Row) -> bool:
    """Whether a file has the recorded hash. AMD's wheels write theirs in hexadecimal."""
    digest = file_sha256(Path(row.path))
    return row.digest in (f"sha256={digest}", _encoded(digest))


def _encoded(hexdigest: str) -> str:
    return f"sha256={base64.urlsafe_b64encode(bytes.fromhex(hexdigest)).decode().rstrip('=')}"


def is_sealed(status: os.stat_result) -> bool:
    return status.st_mtime_ns == SEAL_NS


def changed_files(found: Distribution, *, thorough: bool = True) -> Iterator[str]:
    """The files that differ from what was installed, or are gone.

    Without `thorough`, a file of the right size that is no newer than its RECORD is not read.
    """
    rows = [row for row in rows_of(found) if row.digest.startswith("sha256=") and not row.path.endswith(".pyc")]
    installed_at = (found.path / "RECORD").stat().st_mtime_ns if rows else 0
    for row in rows:
        try:
            status = os.lstat(row.path)
            is_right_size = stat.S_ISREG(status.st_mode) and row.size in ("", str(status.st_size))
            is_trusted = is_sealed(status) or (not thorough and status.st_mtime_ns <= installed_at)
            if not (is_right_size and (is_trusted or matches(row))):
                yield row.path
        except OSError:
            yield row.path


def outside_files(found: Distribution) -> list[str]:
    """Those of its files that lie in no package's folder: scripts, data and single modules."""
    record = found.path / "RECORD"
    lines = os.fsdecode(record.read_bytes()).splitlines() if record.exists() else []
    rows = csv.reader(line for line in lines if "/" not in line or line.startswith(("..", '"..')))
    return [_joined(str(found.path.parent), row[0]) for row in rows if row]


def mark(found: Distribution, origin: str, rewritten: Collection[str] = ()) -> None:
    """Record that rocmenv installed a package, and from what. `rewritten` files get their new hashes."""
    replace_file(found.path / ORIGIN_FILE, origin)
    rehash(found, [str(found.path / ORIGIN_FILE), *rewritten])


def rehash(found: Distribution, paths: Iterable[str]) -> None:
    """Make RECORD agree with files that rocmenv itself has written."""
    record, new = found.path / "RECORD", io.StringIO()
    names = {Path(os.path.relpath(path, found.path.parent)).as_posix(): Path(path) for path in paths}
    rows = ((name, _encoded(file_sha256(path)), path.stat().st_size) for name, path in names.items())
    csv.writer(new, lineterminator="\n").writerows(rows)
    starts = tuple(start for name in names for start in (f"{name},", f'"{name}",'))
    others = (line for line in os.fsdecode(record.read_bytes()).splitlines() if not line.startswith(starts))
    replace_file(record, "\n".join([*others, new.getvalue()]))


def is_own_build(found: Distribution) -> bool:
    """Whether a package that rocmenv did not install shows that no index has it: by its address, tag or form."""
    wheel = found.path / "WHEEL"
    return bool(found.direct_url) or not wheel.is_file() or _LOCAL_TAG.encode() in wheel.read_bytes()


def is_published(found: Distribution) -> bool:
    """Whether it surely came from an index. A pure-Python wheel may as well be the user's own."""
    return not is_own_build(found) and b"manylinux" in (found.path / "WHEEL").read_bytes()
