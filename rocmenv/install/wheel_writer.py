"""Writes a wheel, with a RECORD that gives each file's hash and size."""

import base64
import csv
import hashlib
import io
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path


def write_wheel(path: Path, members: Mapping[str, Path | bytes], info: str, *, compress: bool = False) -> None:
    """`members` maps names in the wheel to files or contents. `info` is the name of its .dist-info folder."""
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
    """Returns the member's row of RECORD."""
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
