"""What Windows says of itself, in its registry and its list of devices. None of it needs an administrator or WMI."""

import re
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rocmenv.base.process import run
from rocmenv.host.chips import AMD, NVIDIA
from rocmenv.host.system import Adapter, Windows

DISPLAY_CLASS = "{4d36e968-e325-11ce-bfc1-08002be10318}"
CONTROL = r"HKEY_LOCAL_MACHINE\SYSTEM\CurrentControlSet\Control"
VC_RUNTIME = ("vcruntime140.dll", "vcruntime140_1.dll", "msvcp140.dll")  # those that torch/__init__.py loads

_SOFTWARE = r"HKEY_LOCAL_MACHINE\SOFTWARE\Microsoft"
_WINDOWS_SDK = r"HKEY_LOCAL_MACHINE\SOFTWARE\WOW6432Node\Microsoft\Microsoft SDKs\Windows\v10.0"
_VSWHERE_OPTIONS = ("-prerelease", "-products", "*", "-property", "installationPath", "-utf8")
_VSWHERE_TIMEOUT = 10.0
_ENVIRONMENTS = {
    "your account's environment variables": r"HKEY_CURRENT_USER\Environment",
    "the system's environment variables": rf"{CONTROL}\Session Manager\Environment",
}
_PCI_ID = re.compile(r"PCI\\VEN_(?!0000)([0-9A-F]{4})&DEV_([0-9A-F]{4})", re.IGNORECASE)
_PRESENT_OF_CLASS = 0x300  # CM_GETIDLIST_FILTER_PRESENT | CM_GETIDLIST_FILTER_CLASS
_LIST_CHARACTERS = 1 << 15
NO_DRIVER = 28  # Device Manager's code


class Display(NamedTuple):
    """A display adapter on the PCI bus."""

    vendor: int
    adapter: Adapter
    memory_bytes: int = 0
    present: bool | None = None  # None if Windows does not say; the registry also keeps cards that were taken out


def values(key: str) -> dict[str, Any]:
    """A key's values; none if it is missing or closed to this user."""
    found: dict[str, Any] = {}
    if sys.platform == "win32":
        import winreg  # noqa: PLC0415

        hive, _, path = key.partition("\\")
        with suppress(OSError), winreg.OpenKey(getattr(winreg, hive), path) as opened:
            found = dict(winreg.EnumValue(opened, place)[:2] for place in range(winreg.QueryInfoKey(opened)[1]))
    return found


def subkeys(key: str) -> list[str]:
    found: list[str] = []
    if sys.platform == "win32":
        import winreg  # noqa: PLC0415

        hive, _, path = key.partition("\\")
        with suppress(OSError), winreg.OpenKey(getattr(winreg, hive), path) as opened:
            found = [winreg.EnumKey(opened, place) for place in range(winreg.QueryInfoKey(opened)[0])]
    return found


def present_devices() -> dict[str, int]:
    """The display adapters that are in the machine now: each one's instance id, and its problem code or 0."""
    found: dict[str, int] = {}
    if sys.platform == "win32":
        import ctypes  # noqa: PLC0415

        manager, ids = ctypes.WinDLL("cfgmgr32"), ctypes.create_unicode_buffer(_LIST_CHARACTERS)
        if manager.CM_Get_Device_ID_ListW(DISPLAY_CLASS, ids, len(ids), _PRESENT_OF_CLASS) == 0:
            for id in filter(None, ids[:].split("\0")):
                node, status, problem = ctypes.c_ulong(), ctypes.c_ulong(), ctypes.c_ulong()
                if manager.CM_Locate_DevNodeW(ctypes.byref(node), id, 0) == 0:
                    manager.CM_Get_DevNode_Status(ctypes.byref(status), ctypes.byref(problem), node, 0)
                found[id] = problem.value
    return found


def read_displays() -> list[Display]:
    """Each adapter that has had a driver, and each that is present without one."""
    present = [(_ids(id), problem) for id, problem in present_devices().items() if _ids(id)]
    displays, knows_presence = [], bool(present)
    for driver in _drivers():
        if not (ids := _ids(str(driver.get("MatchingDeviceId")))):
            continue
        device = next((device for device in present if device[0] == ids), None)
        if device:
            present.remove(device)
        version, name, release = (
            str(driver.get(value, "")) for value in ("DriverVersion", "DriverDesc", "RadeonSoftwareVersion")
        )
        memory = driver.get("HardwareInformation.qwMemorySize")
        adapter = Adapter(ids[1], version, name, release, device[1] if device else 0)
        is_present = bool(device) if knows_presence else None
        displays.append(Display(ids[0], adapter, memory if isinstance(memory, int) else 0, is_present))
    # Microsoft's basic driver runs these, and its key names no vendor.
    for (vendor, pci_id), problem in present:
        displays.append(Display(vendor, Adapter(pci_id, "", "", problem=problem or NO_DRIVER), present=True))
    return displays


def _drivers() -> Iterator[dict[str, Any]]:
    folder = rf"{CONTROL}\Class\{DISPLAY_CLASS}"
    return (values(rf"{folder}\{name}") for name in subkeys(folder) if name.isdecimal())


def _ids(device: str) -> tuple[int, ...]:
    """The vendor and the device in an id; nothing for a virtual adapter."""
    match = _PCI_ID.match(device)
    return tuple(int(number, 16) for number in match.groups()) if match else ()


def build_number() -> int:
    number = str(values(rf"{_SOFTWARE}\Windows NT\CurrentVersion").get("CurrentBuildNumber"))
    return int(number) if number.isdecimal() else 0


def system_folder(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("SYSTEMROOT", r"C:\Windows"), "System32")


def read_windows(environ: Mapping[str, str]) -> Windows:
    displays = [display for display in read_displays() if display.present is not False]
    policy = values(rf"{CONTROL}\CI\Policy").get("VerifiedAndReputablePolicyState")
    runtime = values(rf"{_SOFTWARE}\VisualStudio\14.0\VC\Runtimes\x64").get("Version", "")
    return Windows(
        build=build_number(),
        adapters=tuple(display.adapter for display in displays if display.vendor == AMD),
        nvidia=any(display.vendor == NVIDIA for display in displays),
        app_control=policy if isinstance(policy, int) else 0,
        lacking_runtime=tuple(name for name in VC_RUNTIME if not (system_folder(environ) / name).exists()),
        runtime_version=str(runtime).removeprefix("v"),
        lacking_build_tools=tuple(_lacking_build_tools(environ)),
    )


def _lacking_build_tools(environ: Mapping[str, str]) -> Iterator[str]:
    """What Triton's compiler needs and would not find, looked for as in triton-windows' `windows_utils.py`."""
    programs = [Path(environ[name]) for name in ("PROGRAMFILES(X86)", "PROGRAMW6432") if name in environ]
    if not any(any(folder.glob("Tools/MSVC/*/include/vcruntime.h")) for folder in _msvc_folders(programs, environ)):
        yield "MSVC"
    registered = values(_WINDOWS_SDK).get("InstallationFolder")
    kits = [environ.get("WINDOWSSDKDIR"), registered, *(folder / "Windows Kits/10" for folder in programs)]
    if not any(any(Path(kit).glob("Include/*/ucrt/stdlib.h")) for kit in kits if kit):
        yield "the Windows SDK"


def _msvc_folders(programs: list[Path], environ: Mapping[str, str]) -> Iterator[Path]:
    if "VCINSTALLDIR" in environ:
        yield Path(environ["VCINSTALLDIR"])
    for studio in (folder / "Microsoft Visual Studio" for folder in programs):
        yield from studio.glob("*/*/VC")
        if (vswhere := studio / "Installer/vswhere.exe").exists():  # it knows those on other drives
            done = run([vswhere, *_VSWHERE_OPTIONS], timeout=_VSWHERE_TIMEOUT)
            yield from (Path(line, "VC") for line in done.stdout.splitlines())


def read_setters(names: Collection[str]) -> dict[str, tuple[str, ...]]:
    """For each variable, the lists of Windows' settings that hold it."""
    held = {place: set(map(str.upper, values(key))) for place, key in _ENVIRONMENTS.items()} if names else {}
    places = {name: tuple(place for place in held if name in held[place]) for name in names}
    return {name: found for name, found in places.items() if found}
