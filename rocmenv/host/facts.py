"""Everything that the host checks look at, as one value that a report can carry to another machine."""

import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from rocmenv.base.errors import UsageError
from rocmenv.base.text import read_text
from rocmenv.base.venv import Venv
from rocmenv.catalog.catalog import Catalog
from rocmenv.host.detect import read_machine
from rocmenv.host.linux import DEVICES, ONLY_SOURCE_TIMEOUT
from rocmenv.host.machine import Machine
from rocmenv.host.registry import read_setters, read_windows
from rocmenv.host.system import (
    ROOT,
    Windows,
    ask_windows,
    file_system_of,
    list_names,
    read_sysfs,
    rocm_version,
    run_tool,
    sysfs_number,
    version_numbers,
)

PAGE_BYTES = 4096

_SECURE_BOOT = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
_MODPROBE_FOLDERS = ("etc/modprobe.d", "run/modprobe.d", "usr/lib/modprobe.d")
_BLOCKING_OPTION = re.compile(r"nomodeset(=.*)?|amdgpu\.modeset=0|[\w.]*blacklist=(.*,)?amdgpu(,.*)?")
_BLOCKING_LINE = re.compile(r"blacklist\s+amdgpu|install\s+amdgpu\s+\S*/(false|true)|options\s+amdgpu\s.*modeset=0.*")
_TELLING_LINE = re.compile(
    r"rejects atomics|not supported in kfd|BAR .*(no space|failed to assign)|Key was rejected|key is rejected"
    r"|amdgpu.*(failed with error|Fatal error|firmware load .* failed)"
)
# From the subsystem's name on, which leaves out the time and the host's name.
_MESSAGE = re.compile(r"\b(?:amdgpu|kfd|pci|pcieport|Key was|Loading of)\b.*")
_LOG_TIMEOUT = 3.0
_LOG_LINES = 20

_SHELL_FILES = (
    "/etc/environment", "/etc/profile", "/etc/profile.d/*", "/etc/bash.bashrc", "/etc/bashrc", "/etc/zsh/z*",
    "/etc/environment.d/*", "~/.config/environment.d/*", "~/.pam_environment", "~/.profile", "~/.bash_profile",
    "~/.bash_login", "~/.bashrc", "~/.bashrc.d/*", "~/.zshenv", "~/.zprofile", "~/.zshrc", "~/.cshrc", "~/.tcshrc",
    "~/.config/fish/config.fish", "~/.config/fish/conf.d/*", "~/.config/fish/fish_variables",
    str(Venv(Path("$VIRTUAL_ENV")).scripts / "activate"), "$CONDA_PREFIX/etc/conda/activate.d/*",
)  # fmt: skip
_ASSIGNMENT = re.compile(r"\s*(?:(?:export|setenv|set|SETUVAR|declare|typeset)\s+(?:-[\w-]+\s+)*)?(\w+)[=\s:]")
_EXPORT = re.compile(r"^[^#]{0,200}?\bexport\s([^#]*)")
_RUNTIMES = ("libamdhip64.so", "libhsa-runtime64.so")
MIOPEN_FOLDERS = {"MIOPEN_USER_DB_PATH": "~/.config/miopen", "MIOPEN_CUSTOM_CACHE_DIR": "~/.cache/miopen"}


class CardState(Struct, frozen=True, kw_only=True):
    """A card's memory and firmware; 0 is unknown."""

    vram_bytes: int = 0
    gtt_bytes: int = 0  # the system memory that it may map
    mes_firmware: int = 0


class Driver(Struct, frozen=True, kw_only=True):
    blockers: tuple[str, ...] = ()  # kernel options and modprobe lines that keep it from loading
    secure_boot: bool = False
    dkms_installed: bool = False
    dkms_built: bool = False  # for the running kernel
    dkms_running: bool = False
    log: tuple[str, ...] = ()  # the kernel's complaints, read only when a card lacks its driver


class Folder(Struct, frozen=True, kw_only=True):
    path: str
    writable: bool = True
    file_system: str = ""
    free_bytes: int


class RocmLibraries(Struct, frozen=True):
    folder: str
    version: str
    runtimes: tuple[str, ...]


class HostFacts(Struct, frozen=True, kw_only=True):
    """The machine and its surroundings. What is left at its default gives no finding."""

    machine: Machine
    driver: Driver = Driver()
    cards: dict[str, CardState] = {}  # by PCI address
    ram_bytes: int = 0
    ttm_limit_bytes: int = 0
    iommu_translates: bool = False  # for a selected GPU, which iommu=pt turns off
    windows: Windows = Windows()
    setters: dict[str, tuple[str, ...]] = {}  # a variable -> the files and lines that set it
    rocm_libraries: tuple[RocmLibraries, ...] = ()
    gcc_without_headers: str = ""  # the newest GCC's version, if it lacks the C++ headers
    miopen_folders: tuple[Folder, ...] = ()
    temp_folder: Folder | None = None


def read_host_facts(catalog: Catalog, root: Path = ROOT, environ: Mapping[str, str] = os.environ) -> HostFacts:
    return gather_around(read_machine(catalog, root, environ, rocminfo="always"), root, environ)


def gather_around(machine: Machine, root: Path = ROOT, environ: Mapping[str, str] = os.environ) -> HostFacts:
    """Read the other facts of a machine that is already detected."""
    if machine.system == "windows":
        return HostFacts(machine=machine, windows=read_windows(environ), setters=read_setters(machine.variables))
    files, cards = UserFiles(root, environ), root / DEVICES
    libraries = ["LD_LIBRARY_PATH"] if environ.get("LD_LIBRARY_PATH") else []
    iommu_types = [read_sysfs(cards / gpu.address / "iommu_group/type") for gpu in machine.selected]
    return HostFacts(
        machine=machine,
        driver=_read_driver(machine, root, environ),
        cards={gpu.address: _card_state(cards / gpu.address) for gpu in machine.gpus if gpu.address},
        ram_bytes=_ram_bytes(root),
        ttm_limit_bytes=_ttm_pages(root) * PAGE_BYTES,
        iommu_translates=any(kind.startswith("DMA") for kind in iommu_types),
        windows=ask_windows(root, environ, ONLY_SOURCE_TIMEOUT) if machine.wsl else Windows(),
        setters=files.setters([*machine.variables, *libraries]),
        rocm_libraries=files.rocm_libraries(),
        gcc_without_headers=_gcc_without_headers(root, machine.architecture),
        miopen_folders=tuple(files.folder(environ.get(name) or path) for name, path in MIOPEN_FOLDERS.items()),
        temp_folder=files.folder(environ.get("TMPDIR") or "/tmp"),
    )


def _card_state(folder: Path) -> CardState:
    return CardState(
        vram_bytes=sysfs_number(folder / "mem_info_vram_total"),
        gtt_bytes=sysfs_number(folder / "mem_info_gtt_total"),
        mes_firmware=sysfs_number(folder / "fw_version/mes_fw_version"),
    )


def _ram_bytes(root: Path) -> int:
    match = re.search(r"MemTotal:\s*(\d+)", read_sysfs(root / "proc/meminfo"))
    return int(match[1]) << 10 if match else 0


def _ttm_pages(root: Path) -> int:
    """The kernel's limit on the system memory that GPUs may map. AMD's DKMS driver brings its own TTM."""
    amdttm, ttm = (sysfs_number(root / f"sys/module/{name}/parameters/pages_limit") for name in ("amdttm", "ttm"))
    return amdttm or ttm


def _gcc_without_headers(root: Path, architecture: str) -> str:
    """The newest GCC that has a crtbegin.o, if it lacks the C++ headers that ROCm's clang takes from it."""
    folders = [start.parent for start in root.glob(f"usr/lib*/gcc/{architecture}-*linux*/*/crtbegin.o")]
    newest = max(folders, key=lambda folder: version_numbers(folder.name), default=None)
    if newest is None or (root / "usr/include/c++" / newest.name / "limits").exists():
        return ""
    return "" if any(newest.glob("include/g++*/limits")) else newest.name


def _read_driver(machine: Machine, root: Path, environ: Mapping[str, str]) -> Driver:
    dkms = list_names(root / "var/lib/dkms/amdgpu")
    return Driver(
        blockers=tuple(_blockers(root)),
        secure_boot=read_sysfs(root / _SECURE_BOOT).endswith("\x01"),
        dkms_installed=bool(dkms),
        dkms_built=any(name.startswith(f"kernel-{machine.kernel}-") for name in dkms),
        dkms_running=bool(read_sysfs(root / "sys/module/amdgpu/version")),
        log=_complaints(environ) if any(gpu.lacks_driver for gpu in machine.gpus) else (),
    )


def _blockers(root: Path) -> Iterator[str]:
    for option in filter(_BLOCKING_OPTION.fullmatch, read_sysfs(root / "proc/cmdline").split()):
        yield f"The kernel's command line has {option}"
    for path in (f"{folder}/{name}" for folder in _MODPROBE_FOLDERS for name in list_names(root / folder)):
        lines = map(str.strip, read_sysfs(root / path).splitlines() if path.endswith(".conf") else ())
        yield from (f"/{path} has `{line}`" for line in lines if _BLOCKING_LINE.fullmatch(line))


def _complaints(environ: Mapping[str, str]) -> tuple[str, ...]:
    """The kernel's complaints about GPUs. Most distributions keep dmesg from users, and some share the journal."""
    for command in (["dmesg"], ["journalctl", "--dmesg", "--quiet", "--no-pager", "--output=cat"]):
        done = run_tool(command, environ, _LOG_TIMEOUT)
        if done and done.stdout.strip():
            messages = (_MESSAGE.search(line) for line in done.stdout.splitlines() if _TELLING_LINE.search(line))
            return tuple(dict.fromkeys(message[0] for message in messages if message))[-_LOG_LINES:]
    return ()


class UserFiles:
    """Reads the files and folders that the user's variables lead to, and shows the home folder as `~`."""

    def __init__(self, root: Path, environ: Mapping[str, str]) -> None:
        self._root, self._environ = root, environ
        self._home = environ.get("HOME", "").rstrip("/")

    def setters(self, names: Collection[str]) -> dict[str, tuple[str, ...]]:
        """For each variable, the lines of start-up files that set it."""
        found: dict[str, tuple[str, ...]] = {}
        for path in self._shell_files() if names else ():
            for number, line in enumerate(_lines(path), 1):
                for name in filter(names.__contains__, _assigned(line)):
                    found[name] = (*found.get(name, ()), f"{self._shown(path)}:{number}")
        return found

    def rocm_libraries(self) -> tuple[RocmLibraries, ...]:
        """The distinct ROCms on LD_LIBRARY_PATH, in its order."""
        found: dict[str, RocmLibraries] = {}
        for folder in map(self._path, filter(None, self._environ.get("LD_LIBRARY_PATH", "").split(":"))):
            names = list_names(folder)
            if runtimes := tuple(stem for stem in _RUNTIMES if any(name.startswith(stem) for name in names)):
                entry = RocmLibraries(self._shown(folder), rocm_version(folder.parent), runtimes)
                found.setdefault(os.path.realpath(folder), entry)
        return tuple(found.values())

    def folder(self, name: str) -> Folder:
        path = self._path(name)
        existing = next(folder for folder in (path, *path.parents) if os.path.exists(folder))
        return Folder(
            path=self._shown(path),
            writable=all(os.access(each, os.W_OK) for each in (existing, *path.glob("*db"), *path.glob("*/*db"))),
            file_system=file_system_of(existing, self._root),
            free_bytes=shutil.disk_usage(existing).free,
        )

    def _shell_files(self) -> Iterator[Path]:
        for pattern in _SHELL_FILES:
            start, _, rest = pattern.partition("/")
            folder = self._environ.get(start[1:]) if start.startswith("$") else start or "/"
            if folder:
                yield from sorted(filter(os.path.isfile, self._path(folder).glob(rest)))

    def _path(self, name: str) -> Path:
        return self._root / os.path.abspath(self._home + name[1:] or "/" if name.startswith("~") else name).lstrip("/")

    def _shown(self, path: Path) -> str:
        name = Path("/", path.relative_to(self._root))
        return str("~" / name.relative_to(self._home) if self._home and name.is_relative_to(self._home) else name)


def _lines(path: Path) -> list[str]:
    try:
        return read_text(path).split("\n")
    except UsageError:
        return []


def _assigned(line: str) -> set[str]:
    first, export = _ASSIGNMENT.match(line), _EXPORT.match(line)
    return {*([first[1]] if first else []), *re.findall(r"\b(\w+)=", export[1] if export else "")}
