"""A real wheel under another name, version and requirements."""

import hashlib
import shutil
import time
import zipfile
from dataclasses import replace

import filelock

from tests.bench.index_upstream import CACHE


def repack(source, folder, package, *, changes=None, leave_out=()):
    """The files of `source` in the shape of `package`. `changes` maps a member to a function of its old content."""
    with zipfile.ZipFile(source) as wheel:
        names = [member for member in wheel.namelist() if not member.endswith("/") and not member.startswith(leave_out)]
        files = {member: wheel.read(member) for member in names if ".dist-info/" not in member}
        info = {member.partition("/")[2]: wheel.read(member) for member in names if ".dist-info/" in member}
    for member, change in (changes or {}).items():
        files[member] = change(files.get(member, b""))
    if "entry_points.txt" in info:
        files[f"{package.stem}.dist-info/entry_points.txt"] = info["entry_points.txt"]
    return replace(package, files=files, scripts={}).save(folder)


def kept(name, ingredients, make):
    """A folder that `make` fills once for all tests and runs, and again when its ingredients change."""
    home = CACHE / "standin" / name
    folder = home / hashlib.sha256(repr(ingredients).encode()).hexdigest()[:16]
    home.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{home}.lock"):
        if not (folder / "complete").exists():
            for old in home.glob("*"):  # a recent one may be in use by another checkout's tests
                if old == folder or old.stat().st_mtime < time.time() - 3600:
                    shutil.rmtree(old, ignore_errors=True)
            folder.mkdir(parents=True)
            make(folder)
            (folder / "complete").touch()
    return folder
