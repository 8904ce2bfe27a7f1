"""A bundle's copies of Python and rocmenv, which run from wherever their folder is put."""

import platform
import shutil
import sys
from collections.abc import Iterable, Iterator
from importlib.metadata import Distribution, distribution
from pathlib import Path

import msgspec

import rocmenv
from rocmenv.base import process
from rocmenv.base.errors import RocmenvError
from rocmenv.base.files import exchange, link_or_copy, replace_file
from rocmenv.base.platform import PLATFORM
from rocmenv.base.requirements import parse_requirements
from rocmenv.base.venv import Venv
from rocmenv.catalog.load import SHIPPED
from rocmenv.contents.elf import read_elf
from rocmenv.uv.runner import UV

_SCRIPT = '#!/bin/sh\nhere=$(dirname -- "$(readlink -f -- "$0")")\nexec {} "$@"\n'

_WHERE = """
import json, os, platform, sys, sysconfig
print(json.dumps([
    platform.python_version(), os.path.realpath(sys._base_executable), os.path.dirname(os.__file__),
    sysconfig.get_path("include"), sysconfig.get_config_var("MULTIARCH") or "",
]))
"""
_LOADED = """
import os, zlib
shared = [line.split(None, 5)[5].strip() for line in open("/proc/self/maps") if "/libpython" in line]
print(os.__file__, *shared, sep="\\n")
"""
_OWN_LIBRARIES = b"$ORIGIN/../lib"
_UNNEEDED = ("site-packages", "test", "__pycache__", "*.a", "sitecustomize.py")
_SYSTEM = (Path("/"), Path("/usr"))

PYTHONS, TOOL, LAUNCHER = "python", "tool", "rocmenv"  # in a bundle, and in the folder that adopts them


def write_script(path: Path, command: str) -> None:
    """Write a shell script that runs `command`, which finds the script's folder in $here."""
    replace_file(path, _SCRIPT.format(command))
    path.chmod(0o755)


def copy_rocmenv(bundle: Path) -> None:
    """Copy rocmenv, its libraries, uv, and the Python that runs it now, for which those libraries were compiled."""
    tool = bundle / TOOL
    for source, name in ((Path(rocmenv.__file__).parent, "rocmenv"), (SHIPPED, "rocmenv/profiles")):
        shutil.copytree(source, tool / name, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    shutil.copy(tool / "rocmenv" / "__main__.py", tool)
    own = distribution("rocmenv")
    for found in _with_dependencies(own, set()):
        inside = (file for file in found.files or () if file.parts[0] != ".." and file.suffix not in (".pyc", ".pth"))
        for file in (file for file in inside if found is not own or file.parts[0].endswith(".dist-info")):
            if file.name != "direct_url.json" and Path(str(file.locate())).is_file():
                (tool / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(str(file.locate()), tool / file)
    (tool / "bin").mkdir(exist_ok=True)
    shutil.copy(UV, tool / "bin")
    python = copy_python(Path(sys.executable), bundle)
    write_script(bundle / LAUNCHER, f'"$here/{python.relative_to(bundle)}" -I "$here/{TOOL}"')


def _with_dependencies(found: Distribution, seen: set[str]) -> Iterator[Distribution]:
    yield found
    for need in parse_requirements(found.requires or ()):
        if need.name not in seen and PLATFORM.applies(need, platform.python_version()):
            seen.add(need.name)
            yield from _with_dependencies(distribution(need.name), seen)


def copy_python(interpreter: Path, bundle: Path) -> Path:
    """Copy a Python into a bundle, and return its executable. System libraries, such as OpenSSL, stay the node's."""
    answer = process.run([interpreter, "-I", "-c", _WHERE]).stdout
    version, *places, multiarch = msgspec.json.decode(answer, type=list[str])
    executable, library, headers = map(Path, places)
    home = bundle / PYTHONS / version
    copy = home / "bin" / library.name
    if not copy.exists():
        ignore = shutil.ignore_patterns(*_UNNEEDED)
        shutil.copytree(
            library, home / library.parent.name / library.name, ignore=ignore, ignore_dangling_symlinks=True
        )
        _copy_headers(headers, multiarch, home / "include" / headers.name)
        _copy_libraries([executable, *library.glob("lib-dynload/*.so")], executable.parent.parent, multiarch, home)
        _copy_executable(executable, copy)
        _require_whole(copy, executable)
    return copy


def _copy_headers(headers: Path, multiarch: str, destination: Path) -> None:
    """Copy the headers, which Triton compiles against at run time. Debian keeps the real pyconfig.h elsewhere."""
    for folder in (headers, headers.parent / multiarch / headers.name):
        if folder.is_dir():
            shutil.copytree(folder, destination, dirs_exist_ok=True, ignore_dangling_symlinks=True)


def _copy_libraries(binaries: Iterable[Path], prefix: Path, multiarch: str, home: Path) -> None:
    """Copy the libraries that come with this Python: libpython, and from conda's all that its modules link."""
    (home / "lib").mkdir(exist_ok=True)
    folders = (prefix / "lib", prefix / "lib64", prefix / "lib" / multiarch)
    waiting = list(binaries)
    while waiting:
        elf = read_elf(waiting.pop())
        for soname in (Path(name).name for name in (elf.needed if elf else ())):
            found = next((folder / soname for folder in folders if (folder / soname).is_file()), None)
            if found and (prefix not in _SYSTEM or "libpython" in soname) and not (home / "lib" / soname).exists():
                shutil.copy(found, home / "lib" / soname)
                waiting.append(found)


def _copy_executable(executable: Path, copy: Path) -> None:
    """Copy the executable with a relative run path. pyenv's builds look for libpython where they were built."""
    elf, content = read_elf(executable), executable.read_bytes()
    runpath = ":".join(elf.runpath).encode() if elf else b""
    if runpath.startswith(b"/") and len(runpath) >= len(_OWN_LIBRARIES):
        content = content.replace(b"\0%b\0" % runpath, b"\0%b\0" % _OWN_LIBRARIES.ljust(len(runpath), b"\0"), 1)
    replace_file(copy, content)
    copy.chmod(0o755)


def _require_whole(copy: Path, original: Path) -> None:
    """Raise unless the copy runs from its own files with no variables set, as on a node with no module loaded."""
    done = process.run([copy, "-IB", "-c", _LOADED], env={})
    outside = [line for line in done.stdout.splitlines() if not Path(line).is_relative_to(copy.parent.parent)]
    if done.returncode or outside:
        cause = f"it still loads {outside[0]}" if outside else "".join(done.stderr.splitlines()[-1:])
        hint = "Use a Python from uv, pyenv, conda or Debian, for rocmenv and with `setup --python PATH`."
        raise RocmenvError("python-not-portable", f"A copy of {original} would not run elsewhere: {cause}.", hint)


def take_over_bundle(bundle: Path, folder: Path) -> None:
    """Copy a bundle's Pythons and rocmenv into `folder`. A Python that is there already may be running, and stays."""
    for python in (bundle / PYTHONS).iterdir():
        if python.is_dir() and not (folder / PYTHONS / python.name).exists():
            _replace_tree(python, folder / PYTHONS / python.name)
    _replace_tree(bundle / TOOL, folder / TOOL)
    link_or_copy(bundle / LAUNCHER, folder / LAUNCHER)


def _replace_tree(source: Path, destination: Path) -> None:
    draft = destination.with_name("draft")
    shutil.rmtree(draft, ignore_errors=True)
    shutil.copytree(source, draft, symlinks=True, copy_function=link_or_copy)
    if destination.exists():
        exchange(draft, destination)
        shutil.rmtree(draft)
    else:
        draft.rename(destination)


def link_launcher(folder: Path, venv: Path) -> None:
    """Link an adopted rocmenv into the venv, so that activation puts it on PATH."""
    link = Venv(venv).scripts / LAUNCHER
    if (folder / LAUNCHER).exists() and not link.exists():
        link.symlink_to(folder / LAUNCHER)
