"""What rocmenv needs from Windows. Each function has its namesake's docstring in `posix`. See `native`.

Nothing here needs an administrator or a symbolic link.
"""

import contextlib
import ctypes
import msvcrt
import os
import re
import signal
import stat
import sys
import time
import winreg
from collections.abc import Callable, Iterator, Mapping, Sequence
from ctypes import wintypes
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

assert sys.platform == "win32"

if TYPE_CHECKING:
    from subprocess import Popen

KILLED = 137
ENDING_SIGNALS = (signal.SIGTERM, signal.SIGBREAK)
# Links share one read-only flag, which must be off to delete any of them. And a library that one environment has
# loaded could not be deleted from another.
SHARES_FILES = False
PYTHON_FOLDER = ""

_MARKER = ".lock"  # uv keeps this empty file in each venv. A folder is in use while a process has it open.
_LONGEST_ENVS_FOLDER = 50  # leaves room for a name within the 78 characters that ROCm's deepest files allow
_PAUSE_SECONDS = 0.05
_DYING_SECONDS = 2
_CRASHES = {0xC0000005: "access violation", 0xC00000FD: "stack overflow", 0xC0000135: "a DLL was not found"}
_PRIVATE = "D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)(A;OICI;FA;;;OW)"  # the system, administrators and the owner

# From winnt.h, winbase.h and winerror.h.
_GENERIC_READ, _OPEN_EXISTING, _SHARING_VIOLATION = 0x80000000, 3, 32
_CREATE_SUSPENDED, _PROCESS_ALL_ACCESS = 0x4, 0x1FFFFF
_JOB_ACCOUNTING, _JOB_EXTENDED_LIMITS = 1, 9
_SILENT_BREAKAWAY_OK, _KILL_ON_JOB_CLOSE, _DIE_ON_UNHANDLED_EXCEPTION = 0x1000, 0x2000, 0x400

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
for _function in (_kernel.CreateFileW, _kernel.CreateJobObjectW, _kernel.OpenProcess):
    _function.restype = ctypes.c_ssize_t
_jobs: dict[int, wintypes.HANDLE] = {}  # by the process at the root of each

# Locks.


def lock(descriptor: int, *, wait: bool) -> bool:
    while True:
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except OSError:
            if not wait:
                return False
            time.sleep(_PAUSE_SECONDS)
        else:
            return True


def unlock(descriptor: int, delete: Path | None) -> None:
    with contextlib.suppress(OSError):
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
    os.close(descriptor)
    with contextlib.suppress(OSError):  # refused while a waiting run has it open
        if delete:
            delete.unlink()


def hold_shared(folder: Path) -> int:
    flags = os.O_RDONLY | os.O_CREAT
    with contextlib.suppress(PermissionError):
        return os.open(folder / _MARKER, flags)
    time.sleep(_PAUSE_SECONDS)  # `in_use` has it for a moment
    return os.open(folder / _MARKER, flags)


def in_use(folder: Path) -> bool:
    handle = _kernel.CreateFileW(_extended(folder / _MARKER), _GENERIC_READ, 0, None, _OPEN_EXISTING, 0, None)
    if handle == -1:
        return ctypes.get_last_error() == _SHARING_VIOLATION
    _kernel.CloseHandle(wintypes.HANDLE(handle))
    return False


# Files.


def can_make_in(folder: Path) -> bool:
    """Here a folder that seems to lack its parent has too long a path, or lies on a drive that is not there."""
    return False


def is_link(path: str | Path) -> bool:
    """Junctions count."""
    try:
        return os.lstat(path).st_reparse_tag in (stat.IO_REPARSE_TAG_MOUNT_POINT, stat.IO_REPARSE_TAG_SYMLINK)
    except OSError:
        return False


def stand_in(source: Path, place: Path) -> None:
    """A file is copied. A folder becomes a junction, or where the disk has none, an empty folder to be filled."""
    import _winapi  # noqa: PLC0415
    import shutil  # noqa: PLC0415

    if not source.is_dir():
        shutil.copyfile(source, place)
        status = source.stat()
        os.utime(place, ns=(status.st_atime_ns, status.st_mtime_ns))  # bytecode stays valid
        return
    try:
        _winapi.CreateJunction(str(source), str(place))
    except OSError:
        place.mkdir(exist_ok=True)


def clone(source: int, destination: int) -> bool:
    return False


def remove_tree(folder: str | Path, *, ignore_errors: bool = False) -> None:
    """Also read-only files, such as git's, and paths over 260 characters."""
    import shutil  # noqa: PLC0415

    def again(remove: Callable[..., object], path: str, raised: tuple[object, BaseException, object]) -> None:
        with contextlib.suppress(OSError) if ignore_errors else contextlib.nullcontext():
            if remove not in (os.unlink, os.rmdir):
                raise raised[1]
            os.chmod(path, stat.S_IWRITE)
            remove(path)

    shutil.rmtree(_extended(folder), onerror=again)


def _extended(path: str | Path) -> str:
    """The form of a path that has no limit on its length."""
    whole = os.path.abspath(path)
    if whole.startswith("\\\\?\\"):
        return whole
    return f"\\\\?\\UNC{whole[1:]}" if whole.startswith("\\\\") else f"\\\\?\\{whole}"


def file_url_path(host: str, path: str) -> str:
    return re.sub(r"^/(?=[A-Za-z]:)", "", path) if host in ("", "localhost") else f"//{host}{path}"


def usable_folder(folder: Path) -> Path:
    """The usual folder holds the user's name. Where ROCm could not load from it, a private one stands in."""
    note, text = folder.with_name(f"{folder.name}-folder.txt"), str(folder)
    if note.is_file():
        return Path(note.read_text(encoding="utf-8").strip())
    if text.isascii() and " " not in text and len(text) <= _LONGEST_ENVS_FOLDER:
        return folder
    # All users may make folders there. The name is random, so that no other user can have made it first.
    other = Path(os.environ.get("PROGRAMDATA", r"C:\ProgramData"), f"rocmenv-{os.urandom(4).hex()}")
    _make_private(other)
    note.parent.mkdir(parents=True, exist_ok=True)
    draft = note.with_name(other.name)
    draft.write_text(str(other), encoding="utf-8")
    try:
        draft.rename(note)
    except FileExistsError:  # another run was first
        draft.unlink()
        other.rmdir()
    return usable_folder(folder)


class _SecurityAttributes(ctypes.Structure):
    _fields_ = (("length", wintypes.DWORD), ("descriptor", wintypes.LPVOID), ("is_inherited", wintypes.BOOL))


def _make_private(folder: Path) -> None:
    parse = ctypes.WinDLL("advapi32", use_last_error=True).ConvertStringSecurityDescriptorToSecurityDescriptorW
    descriptor = wintypes.LPVOID()
    _check(parse(_PRIVATE, 1, ctypes.byref(descriptor), None))
    attributes = _SecurityAttributes(ctypes.sizeof(_SecurityAttributes), descriptor, False)
    _check(_kernel.CreateDirectoryW(str(folder), ctypes.byref(attributes)), str(folder))


def _check(result: int, filename: str | None = None) -> int:
    if not result:
        number = ctypes.get_last_error()
        raise OSError(None, ctypes.FormatError(number), filename, number)
    return result


# Pythons.


def pythons_in(folder: Path) -> Iterator[tuple[str, Path]]:
    """The library's name has the version. The Store's python.exe has none beside it, and only opens the Store."""
    for library in sorted(folder.glob("python3[0-9]*.dll")) if os.path.isdir(folder) else ():
        if match := re.fullmatch(r"python3(\d+t?)\.dll", library.name.lower()):
            path = folder / (f"python3.{match[1]}.exe" if match[1].endswith("t") else "python.exe")
            if _is_for_x64(path):
                yield f"3.{match[1]}", path


def _is_for_x64(program: Path) -> bool:
    """ROCm has no wheels for the 32-bit Python, which looks the same from outside."""
    with contextlib.suppress(OSError), program.open("rb") as file:
        return b"PE\0\0\x64\x86" in file.read(1024)
    return False


def registered_pythons() -> Iterator[Path]:
    """PEP 514's list. python.org's installer leaves PATH alone."""
    for root in (winreg.HKEY_CURRENT_USER, winreg.HKEY_LOCAL_MACHINE):
        for company in _subkeys(root, r"Software\Python"):
            for tag in _subkeys(root, company):
                with contextlib.suppress(OSError):
                    yield Path(winreg.QueryValue(root, rf"{tag}\InstallPath"))


def _subkeys(root: int, name: str) -> list[str]:
    with contextlib.suppress(OSError), winreg.OpenKey(root, name) as key:
        return [rf"{name}\{winreg.EnumKey(key, index)}" for index in range(winreg.QueryInfoKey(key)[0])]
    return []


# Processes.


def start_tree(command: Sequence[str | Path], **options: Any) -> "Popen[Any]":
    """The tree is a job, which also ends if rocmenv is killed."""
    return _start_in_job(command, _KILL_ON_JOB_CLOSE | _DIE_ON_UNHANDLED_EXCEPTION, options)


def _start_in_job(command: Sequence[str | Path], limits: int, options: Mapping[str, Any]) -> "Popen[Any]":
    import subprocess  # noqa: PLC0415

    job = wintypes.HANDLE(_check(_kernel.CreateJobObjectW(None, None)))
    information = (wintypes.DWORD * 36)()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only LimitFlags is set
    information[4] = limits
    _check(_kernel.SetInformationJobObject(job, _JOB_EXTENDED_LIMITS, information, ctypes.sizeof(information)))
    # It waits until it is in the job, so that nothing that it starts is left outside.
    child = subprocess.Popen(command, creationflags=_CREATE_SUSPENDED, **options)
    try:
        process = wintypes.HANDLE(_check(_kernel.OpenProcess(_PROCESS_ALL_ACCESS, False, child.pid)))
        _check(_kernel.AssignProcessToJobObject(job, process))
        ctypes.windll.ntdll.NtResumeProcess(process)
        _kernel.CloseHandle(process)
    except BaseException:
        child.kill()
        raise
    _jobs[child.pid] = job
    return child


def kill_tree(child: "Popen[Any]") -> None:
    """It waits a moment for them to end, since their files cannot be moved until then."""
    if not (job := _jobs.pop(child.pid, None)):
        return
    _kernel.TerminateJobObject(job, KILLED)
    counts = (wintypes.DWORD * 12)()  # JOBOBJECT_BASIC_ACCOUNTING_INFORMATION, where ActiveProcesses is the 11th
    deadline = time.monotonic() + _DYING_SECONDS
    while _kernel.QueryInformationJobObject(job, _JOB_ACCOUNTING, counts, ctypes.sizeof(counts), None):
        if not counts[10] or time.monotonic() > deadline:
            break
        time.sleep(0.01)
    _kernel.CloseHandle(job)


def forbid_core_dump(child: "Popen[Any]") -> None:
    """The job already keeps Windows from reporting a crash."""


def abort(child: "Popen[Any]") -> None:
    """There is no signal for this, so the place stays unknown."""
    kill_tree(child)


def crash_of(returncode: int) -> str:
    if returncode & 0xC0000000 != 0xC0000000 or returncode == 0xFFFFFFFF:  # the last is a plain exit(-1)
        return ""
    return ", ".join(filter(None, [_CRASHES.get(returncode), f"0x{returncode:08X}"]))


def hand_over(command: Sequence[str], environ: Mapping[str, str]) -> NoReturn:
    """This process stays, and ends as the command does. If it is killed, so is the command."""
    program = _find(command[0], environ)
    signal.signal(signal.SIGINT, lambda number, frame: None)  # the console sends Ctrl-C to the command too
    child = _start_in_job([program, *command[1:]], _KILL_ON_JOB_CLOSE | _SILENT_BREAKAWAY_OK, {"env": environ})
    raise SystemExit(ctypes.c_int32(child.wait()).value)


def _find(name: str, environ: Mapping[str, str]) -> str:
    """Windows itself would look beside rocmenv's Python first, and then on rocmenv's own PATH."""
    suffixes = (".exe", ".com", ".cmd", ".bat")
    names = [name] if name.lower().endswith(suffixes) else [name + suffix for suffix in suffixes]
    folders = [""] if os.path.dirname(name) else filter(None, os.get_exec_path(environ))
    for path in (os.path.join(folder, each) for folder in folders for each in names):
        if os.path.isfile(path):
            return os.path.abspath(path)
    if os.path.dirname(name) and os.path.isfile(name):
        return name  # Windows will say why it is no program
    raise FileNotFoundError(name)


# The user's shell.


def _is_cmd() -> bool:
    """cmd sets PROMPT and PowerShell does not."""
    return "PROMPT" in os.environ


def usual_shells() -> tuple[str, ...]:
    return ("cmd",) if _is_cmd() else ("pwsh", "powershell")


def quote(word: str) -> str:
    """Double quotes suit both shells, unless PowerShell would expand something in them."""
    if re.fullmatch(r"[\w+:./\\-]+", word):
        return word
    if re.search(r'[$`"\u201c-\u201e]', word) and not _is_cmd():
        return "'" + re.sub(r"['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
    return '"' + re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', '""') + '"'


def assignment(name: str, value: str) -> str:
    literal = value.replace("'", "''")
    return f'set "{name}={value}" && ' if _is_cmd() else f"$env:{name} = '{literal}'; "


def activation(scripts: Path) -> str:
    """Each shell adds its own script's suffix. PowerShell needs & before a path in quotes."""
    script = quote(str(scripts / "activate"))
    return script if _is_cmd() or script[0] not in "\"'" else f"& {script}"
