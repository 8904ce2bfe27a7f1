"""What rocmenv needs from Linux: locks, process trees, links and the shell's quoting. See `native`."""

import contextlib
import fcntl
import os
import re
import shlex
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

assert sys.platform != "win32"

if TYPE_CHECKING:
    from subprocess import Popen

KILLED = -int(signal.SIGKILL)  # the exit status of a process that `kill_tree` ended
ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
SHARES_FILES = True  # whether environments may share large binaries by hard links
PYTHON_FOLDER = "bin"  # where an installation of Python has its interpreter
_FICLONE = 0x40049409

# Locks.


def lock(descriptor: int, *, wait: bool) -> bool:
    """Take an open file for this process alone. False if another has it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    except OSError:
        pass  # some cluster file systems have no locks
    return True


def unlock(descriptor: int, delete: Path | None) -> None:
    """Close a locked file. It is deleted first, so that a run which waited for it sees that it is gone."""
    try:
        if delete:
            delete.unlink()
    finally:
        os.close(descriptor)


def hold_shared(folder: Path) -> int:
    """Mark a folder as in use until the returned descriptor is closed or the process ends."""
    descriptor = os.open(folder, os.O_RDONLY)
    with contextlib.suppress(OSError):  # some cluster file systems have no locks
        fcntl.flock(descriptor, fcntl.LOCK_SH)
    return descriptor


def in_use(folder: Path) -> bool:
    """Whether a process has marked the folder, as a venv's Pythons do for as long as they run."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        return not lock(descriptor, wait=False)
    finally:
        os.close(descriptor)


# Files.


def can_make_in(folder: Path) -> bool:
    """False under /proc and the like, where making a folder fails as if its parent were missing."""
    return os.access(folder, os.W_OK) and os.statvfs(folder).f_blocks > 0


def is_link(path: str | Path) -> bool:
    return os.path.islink(path)


def stand_in(source: Path, place: Path) -> None:
    """Make a file or folder appear at another place for a while."""
    place.symlink_to(source)


def clone(source: int, destination: int) -> bool:
    """Give one open file the content of another at no cost, if the file system can."""
    try:
        fcntl.ioctl(destination, _FICLONE, source)
    except OSError:
        return False
    return True


def remove_tree(folder: str | Path, *, ignore_errors: bool = False) -> None:
    import shutil  # noqa: PLC0415

    shutil.rmtree(folder, ignore_errors=ignore_errors)


def file_url_path(host: str, path: str) -> str:
    """The local path for the two parts of a file: URL."""
    return path


def usable_folder(folder: Path) -> Path:
    """The folder for named environments, given the usual one."""
    return folder


# Pythons.


def pythons_in(folder: Path) -> Iterator[tuple[str, Path]]:
    """The interpreters in a folder, each with its minor version, as far as names tell."""
    for path in sorted(folder.glob("python3.*")) if os.access(folder, os.R_OK | os.X_OK) else ():
        # Under its plain name, a free-threaded Python would be given the wrong wheels.
        is_alias = os.path.exists(f"{path}t") and path.exists() and path.samefile(f"{path}t")
        if (match := re.fullmatch(r"python(3\.\d+t?)", path.name)) and not is_alias:
            yield match[1], path


def registered_pythons() -> Iterator[Path]:
    """The folders of the Pythons that the system lists, on PATH or not."""
    return iter(())


# Processes.


def start_tree(command: Sequence[str | Path], **options: Any) -> "Popen[Any]":
    """Start a process that `kill_tree` can end with all that it starts. The options are those of `Popen`."""
    import subprocess  # noqa: PLC0415

    return subprocess.Popen(command, start_new_session=True, **options)


def kill_tree(child: "Popen[Any]") -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)


def forbid_core_dump(child: "Popen[Any]") -> None:
    import resource  # noqa: PLC0415

    with contextlib.suppress(OSError):
        resource.prlimit(child.pid, resource.RLIMIT_CORE, (0, 0))


def abort(child: "Popen[Any]") -> None:
    """End a process in the way that makes a Python print where it is."""
    child.send_signal(signal.SIGABRT)


def crash_of(returncode: int) -> str:
    """The system's name for the crash that gave this exit status. Empty if the process ended by itself."""
    return signal.strsignal(-returncode) or f"signal {-returncode}" if returncode < 0 else ""


def hand_over(command: Sequence[str], environ: Mapping[str, str]) -> NoReturn:
    """Let a command take this process's place. It is looked for on the PATH of `environ`."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvpe(command[0], list(command), environ)


# The user's shell.


def usual_shells() -> tuple[str, ...]:
    """Those to try, in order, where SHELL names none."""
    return "bash", "sh"


def quote(word: str) -> str:
    return shlex.quote(word)


def assignment(name: str, value: str) -> str:
    """What to write before a command to give it a variable."""
    return f"{name}={quote(value)} "


def activation(scripts: Path) -> str:
    return f"source {quote(str(scripts / 'activate'))}"
