"""The operating system around the GPUs: its small files, its devices and the programs that know about GPUs."""

import errno
import os
import re
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rocmenv.base.process import Completed, run
from rocmenv.host.machine import MASKS, Blocked, Machine, gpu_variables, is_override
from rocmenv.host.rocminfo import RocminfoOutput, parse_rocminfo

_CONTAINER_FILES = {"run/.containerenv": "podman", ".dockerenv": "docker"}
_CONTAINER_VARIABLES = {
    "KUBERNETES_SERVICE_HOST": "kubernetes",
    "APPTAINER_CONTAINER": "apptainer",
    "SINGULARITY_CONTAINER": "apptainer",
}

ROOT = Path("/")
KFD, DXG = "/dev/kfd", "/dev/dxg"
NOT_GIVEN = ("ENOENT", "EPERM")  # the runtime skips a GPU whose render node gives these; any other error stops it

_NETWORK_FILE_SYSTEMS = (
    "nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "panfs", "weka", "afs", "pvfs", "gfs2", "ocfs2",
    "glusterfs", "daos", "fuse",
)  # fmt: skip
_LOCAL_FUSE = ("fuseblk", "fuse.fuse-overlayfs", "fuse.mergerfs", "fuse.gocryptfs")

_POWERSHELL_FOLDER = "mnt/c/Windows/System32/WindowsPowerShell/v1.0"
_WINDOWS_QUERY = (
    "[Environment]::OSVersion.Version.Build; Get-CimInstance Win32_VideoController"
    " | ForEach-Object { $_.PNPDeviceID + '|' + $_.DriverVersion + '|' + $_.Name }"
)
_ADAPTER = re.compile(r"VEN_(1002|10DE)&DEV_([0-9A-F]{4})[^|\n]*\|([^|\n]*)\|(.*)")


def read_sysfs(path: Path | str) -> str:
    """The text of a small system file; empty if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""


def sysfs_number(path: Path | str) -> int:
    """The number in a file, decimal or hexadecimal after 0x; 0 if there is none."""
    try:
        return int(read_sysfs(path), 0)
    except ValueError:
        return 0


def list_names(folder: Path | str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def link_name(path: Path | str) -> str:
    try:
        return os.path.basename(os.readlink(path))
    except OSError:
        return ""


def file_system_of(path: Path, root: Path = ROOT) -> str:
    """The type of the file system that holds a path, such as "ext4"; empty if it is unknown."""
    rows = (line.split() for line in read_sysfs(root / "proc/mounts").splitlines())
    mounts = {root / row[1].replace(r"\040", " ").lstrip("/"): row[2] for row in rows if len(row) > 2}
    real = Path(os.path.realpath(path))
    return next((mounts[folder] for folder in (real, *real.parents) if folder in mounts), "")


def is_network_file_system(kind: str) -> bool:
    return kind.startswith(_NETWORK_FILE_SYSTEMS) and kind not in _LOCAL_FUSE


def on_network(path: Path) -> bool:
    """Whether other machines may share a path. A lock on it then says nothing about them."""
    on_share = Path(os.path.realpath(path)).drive.startswith("\\\\")  # Windows resolves a mapped drive to its share
    return on_share or is_network_file_system(file_system_of(path))


def read_system(root: Path, environ: Mapping[str, str]) -> Machine:
    """Everything about this machine but its GPUs."""
    kernel = read_sysfs(root / "proc/sys/kernel/osrelease")
    rocm_path, rocm = _system_rocm(root, environ)
    return Machine(
        wsl="microsoft" in kernel.lower() or os.path.exists(f"{root}{DXG}"),
        architecture=os.uname().machine,
        glibc=_glibc(),
        kernel=kernel,
        distribution=_distribution(root),
        system_rocm=rocm,
        system_rocm_path=rocm_path,
        variables=gpu_variables(environ),
        container=_container(root, environ),
    )


def version_numbers(text: str) -> tuple[int, ...]:
    """The numbers that a version starts with: 6.14.0-1018-oem gives 6, 14, 0 and 1018."""
    match = re.match(r"\d{1,9}(?:[.-]\d{1,9})*", text)
    return tuple(map(int, re.split(r"[.-]", match[0]))) if match else ()


def rocm_version(folder: Path) -> str:
    return read_sysfs(folder / ".info/version").partition("-")[0]


def _glibc() -> str:
    with suppress(ValueError, OSError):  # musl does not know the name
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
    return ""


def _distribution(root: Path) -> tuple[str, ...]:
    text = read_sysfs(root / "etc/os-release") or read_sysfs(root / "usr/lib/os-release")
    values = dict(re.findall(r"""^(ID|ID_LIKE)=["']?([^"'\n]*)""", text, re.MULTILINE))
    return tuple(f"{values.get('ID', '')} {values.get('ID_LIKE', '')}".split())


def _system_rocm(root: Path, environ: Mapping[str, str]) -> tuple[str, str]:
    versioned = [name.removeprefix("rocm-") for name in list_names(root / "opt") if name.startswith("rocm-")]
    newest_first = [f"/opt/rocm-{version}" for version in sorted(versioned, key=version_numbers, reverse=True)]
    for path in filter(None, (environ.get("ROCM_PATH"), "/opt/rocm", "/opt/rocm/core", *newest_first)):
        if version := rocm_version(root / path.lstrip("/")):
            return path, version
    return "", ""


def _container(root: Path, environ: Mapping[str, str]) -> str:
    kinds = [kind for name, kind in _CONTAINER_VARIABLES.items() if environ.get(name)]
    kinds += [kind for file, kind in _CONTAINER_FILES.items() if os.path.exists(root / file)]
    kinds += [environ.get("container", ""), read_sysfs(root / "run/systemd/container")]
    return next((kind for kind in kinds if kind not in ("", "wsl")), "")


def blocked_device(root: Path, device: str) -> Blocked | None:
    """Why this process cannot open a device file; None if it can."""
    path = f"{root}{device}"
    # Opening a render node wakes a sleeping GPU, which takes a second. Only /dev/kfd can refuse for other reasons.
    if device != KFD and os.access(path, os.R_OK | os.W_OK):
        return None
    try:
        os.close(os.open(path, os.O_RDWR | os.O_NONBLOCK))
    except OSError as error:
        return _with_owner(root, Blocked(path=device, error=errno.errorcode.get(error.errno or 0, "EIO")))
    return None


def _with_owner(root: Path, device: Blocked) -> Blocked:
    try:
        status = os.stat(f"{root}{device.path}")
    except OSError:
        return device
    gid, mode = status.st_gid, stat.S_IMODE(status.st_mode)
    rows = (line.split(":") for line in read_sysfs(root / "etc/group").splitlines())
    groups = ((row[0], row[3].split(",")) for row in rows if len(row) == 4 and row[2] == str(gid))
    group, members = next(groups, ("", []))
    member = gid in (os.getegid(), *os.getgroups())
    return replace(device, gid=gid, group=group, mode=mode, member=member, listed=user_name() in members)


def user_name() -> str | None:
    with suppress(ImportError, KeyError):  # Windows has no such list, and a container's user is often not on it
        import pwd  # noqa: PLC0415

        return pwd.getpwuid(os.geteuid()).pw_name
    return None


class Adapter(Struct, frozen=True):
    pci_id: int
    driver_version: str
    name: str
    release: str = ""  # of the driver, as AMD names it: "26.10.1"
    problem: int = 0  # Device Manager's code


class Windows(Struct, frozen=True):
    """Windows, as it is seen from WSL or from inside. Only the first three are known under WSL."""

    build: int = 0
    adapters: tuple[Adapter, ...] = ()  # AMD's
    nvidia: bool = False
    app_control: int = 0  # Smart App Control: 0 is off, 1 on, and 2 evaluating
    lacking_runtime: tuple[str, ...] = ()  # the DLLs of the Visual C++ runtime that are not installed
    runtime_version: str = ""  # of that runtime: "14.44.35211"
    lacking_build_tools: tuple[str, ...] = ()  # "MSVC", "the Windows SDK"


def run_tool(command: list[str], environ: Mapping[str, str], timeout: float, *also_in: Path) -> Completed | None:
    """Run a program if it is installed. Neither it nor its libraries can come from the current folder."""
    folders = filter(os.path.isabs, (*environ.get("PATH", "").split(":"), *map(str, also_in)))
    program = shutil.which(command[0], path=":".join(folders))
    try:
        return run([program, *command[1:]], env=environ, cwd=Path("/"), timeout=timeout) if program else None
    except OSError:
        return None


def ask_rocminfo(system: Machine, root: Path, environ: Mapping[str, str], timeout: float) -> RocminfoOutput:
    """Run rocminfo with no override or mask, so that it lists every GPU under its true name."""
    plain = {name: value for name, value in environ.items() if name not in MASKS and not is_override(name)}
    if system.wsl:
        plain.setdefault("HSA_ENABLE_DXG_DETECTION", "1")
    folder = root / (system.system_rocm_path or "/opt/rocm").lstrip("/") / "bin"
    done = run_tool(["rocminfo"], plain, timeout, folder)
    if done is None:
        return RocminfoOutput("not-run")
    report = parse_rocminfo(f"{done.stdout}\n{done.stderr}")
    if done.timed_out and report.outcome != "whole":
        return RocminfoOutput("timeout", said=f"no answer in {timeout:g} s")
    return report


def ask_windows(root: Path, environ: Mapping[str, str], timeout: float) -> Windows:
    """Ask Windows for its GPUs, which under WSL is the only way to see one without ROCm."""
    command = ["powershell.exe", "-NoProfile", "-NonInteractive", "-Command", _WINDOWS_QUERY]
    done = run_tool(command, environ, timeout, root / _POWERSHELL_FOLDER)
    text = done.stdout if done else ""
    build, rows = re.match(r"\W*(\d{5})\b", text), _ADAPTER.findall(text)
    amd = tuple(Adapter(int(id, 16), driver, name.strip()) for vendor, id, driver, name in rows if vendor == "1002")
    return Windows(int(build[1]) if build else 0, amd, nvidia=len(rows) > len(amd))
