"""Runs the programs that know about GPUs, none of which may be there or ever return."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from rocmenv.host.machine import Machine
from rocmenv.host.rocminfo import Report, parse
from rocmenv.host.variables import MASKS, is_override
from rocmenv.process import Completed, run

_POWERSHELL_FOLDER = "mnt/c/Windows/System32/WindowsPowerShell/v1.0"
_WINDOWS_QUERY = (
    "[Environment]::OSVersion.Version.Build; Get-CimInstance Win32_VideoController"
    " | ForEach-Object { $_.PNPDeviceID + '|' + $_.DriverVersion + '|' + $_.Name }"
)
_ADAPTER = re.compile(r"VEN_(1002|10DE)&DEV_([0-9A-F]{4})[^|\n]*\|([^|\n]*)\|(.*)")


class Adapter(Struct, frozen=True):
    pci_id: int
    driver_version: str
    name: str


class Windows(Struct, frozen=True):
    build: int = 0
    adapters: tuple[Adapter, ...] = ()  # AMD's
    nvidia: bool = False


def run_tool(command: list[str], environ: Mapping[str, str], timeout: float, *also_in: Path) -> Completed | None:
    """Neither the program nor its libraries come from the current folder, where a relative or empty entry leads."""
    folders = filter(os.path.isabs, (*environ.get("PATH", "").split(":"), *map(str, also_in)))
    program = shutil.which(command[0], path=":".join(folders))
    try:
        return run([program, *command[1:]], env=environ, cwd=Path("/"), timeout=timeout) if program else None
    except OSError:
        return None


def ask_rocminfo(system: Machine, root: Path, environ: Mapping[str, str], timeout: float) -> Report:
    """With no override or mask, so that it lists every GPU under its true name."""
    plain = {name: value for name, value in environ.items() if name not in MASKS and not is_override(name)}
    if system.wsl:
        plain.setdefault("HSA_ENABLE_DXG_DETECTION", "1")
    folder = root / (system.system_rocm_path or "/opt/rocm").lstrip("/") / "bin"
    done = run_tool(["rocminfo"], plain, timeout, folder)
    if done is None:
        return Report("not-run")
    report = parse(f"{done.stdout}\n{done.stderr}")
    if done.timed_out and report.outcome != "whole":
        return Report("timeout", said=f"no answer in {timeout:g} s")
    return report


def ask_windows(root: Path, environ: Mapping[str, str], timeout: float) -> Windows:
    """Under WSL, the only way to see a GPU without ROCm."""
    command = ["powershell.exe", "-NoProfile", "-NonInteractive", "-Command", _WINDOWS_QUERY]
    done = run_tool(command, environ, timeout, root / _POWERSHELL_FOLDER)
    text = done.stdout if done else ""
    build, rows = re.match(r"\W*(\d{5})\b", text), _ADAPTER.findall(text)
    adapters = tuple(
        Adapter(int(id, 16), driver, name.strip()) for vendor, id, driver, name in rows if vendor == "1002"
    )
    return Windows(int(build[1]) if build else 0, adapters, len(rows) > len(adapters))
