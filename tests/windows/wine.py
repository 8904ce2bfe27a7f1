"""The real command on a real Windows Python, under Wine. `./build FOLDER` makes the rig."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from tests.bench.cli import Rocmenv

MISSING = "needs the Wine rig: run `tests/windows/build DIR` and set ROCMENV_TEST_WINE=DIR"
PYTHON = "3.12"
SOURCE = Path(__file__).parents[2]
ADAPTERS = r"HKEY_LOCAL_MACHINE\SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"
RX_7900_XTX = {
    "MatchingDeviceId": r"PCI\VEN_1002&DEV_744C&REV_C8",
    "DriverDesc": "AMD Radeon RX 7900 XTX",
    "DriverVersion": "32.0.32015.7029",
    "RadeonSoftwareVersion": "26.10.1",
    "HardwareInformation.qwMemorySize": 24 << 30,
}


def windows_path(path):
    """Wine shows Linux's root as the drive Z."""
    return str(path) if sys.platform == "win32" else "Z:" + str(path).replace("/", "\\")


class Wine:
    """A running Windows of its own, with the rig's files and its own registry. Use it as a context manager."""

    gpu = None  # for --gpu

    def __init__(self, rig, folder):
        self.rig, self.prefix = Path(rig).absolute(), folder / "prefix"
        self.python = self.rig / "tool/Scripts/python.exe"
        self.drive_c = self.prefix / "drive_c"
        self.variables = {
            "WINEPREFIX": str(self.prefix),
            "WINEDEBUG": "-all",
            # Python's `platform` crashes in Wine's WMI, and numpy needs the C library that comes with Python.
            "WINEDLLOVERRIDES": "mscoree,mshtml,wbemprox,winemenubuilder.exe,winedbg.exe=;ucrtbase=n,b",
            "KMP_AFFINITY": "disabled",
            "LC_ALL": "C.UTF-8",
        }

    def __enter__(self):
        shutil.copytree(self.rig / "prefix", self.prefix, symlinks=True, copy_function=_share)
        # Wine's services and its desktop keep the pipes of whichever program starts them, so a reader would never
        # end. This program starts them, and keeps them running.
        keep = "import ctypes, sys; ctypes.windll.user32.GetDesktopWindow(); print(flush=True); sys.stdin.read()"
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = self.command(self.rig / "python/python.exe", "-c", keep)
        self._keeper = subprocess.Popen(command, env=os.environ | self.variables, **pipes)
        self._keeper.stdout.readline()
        return self

    def __exit__(self, *error):
        self._quietly(["wineserver", "-k"])  # this prefix's alone
        self._quietly(["wineserver", "-w"])
        self._keeper.communicate()
        shutil.rmtree(self.prefix, ignore_errors=True)

    def _quietly(self, command):
        nowhere = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(command, env=os.environ | self.variables, **nowhere)

    def command(self, *argv):
        """A `Path` among the arguments is given as Windows sees it."""
        return ["wine", *(windows_path(word) if isinstance(word, Path) else str(word) for word in argv)]

    def run(self, *argv, status=0, env=None, **options):
        """Any Windows program."""
        environ = os.environ | self.variables | (env or {})
        options = {"input": "", "encoding": "utf-8", "errors": "replace", "timeout": 300} | options
        done = subprocess.run(self.command(*argv), env=environ, capture_output=True, **options)
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done

    def code(self, source, *arguments, env=None, **options):
        """What some Python prints, where rocmenv and its dependencies can be imported."""
        env = {"PYTHONPATH": windows_path(SOURCE), "PYTHONIOENCODING": "utf-8"} | (env or {})
        return self.run(self.python, "-c", source, *arguments, env=env, **options).stdout.strip()

    def set_registry(self, keys):
        """{key: {name: value}}. A number is a DWORD if it fits one, and a key whose values are None is deleted."""
        lines = ["Windows Registry Editor Version 5.00"]
        for key, values in keys.items():
            lines += ["", f"[-{key}]" if values is None else f"[{key}]"]
            lines += [f'"{name}"={_registry_value(value)}' for name, value in (values or {}).items()]
        (file := self.drive_c / "planted.reg").write_text("\n".join([*lines, ""]), encoding="utf-16", newline="\r\n")
        self.run("reg", "import", file)

    def set_adapters(self, *adapters):
        """The display adapters, each as the values of its driver's key."""
        planted = {rf"{ADAPTERS}\{number:04}": values for number, values in enumerate(adapters)}
        self.set_registry({ADAPTERS: None} | planted)


class RealWindows(Wine):
    """The same on Windows itself, with no planted GPU. Tests write to C:\\, so it is for a throwaway machine."""

    gpu = "gfx1100"

    def __init__(self):
        self.python, self.drive_c, self.variables = Path(sys.executable), Path("C:/"), {}

    def command(self, *argv):
        return list(map(str, argv))


def _share(source, destination):
    """Wine's programs are linked, to save 700 MB. Its registry is copied."""
    if source.endswith((".dll", ".exe", ".drv")) and os.stat(source).st_dev == Path(destination).parent.stat().st_dev:
        os.link(source, destination)
    else:
        shutil.copy2(source, destination)


def _registry_value(value):
    if isinstance(value, str):
        return '"{}"'.format(value.replace("\\", "\\\\"))
    return f"dword:{value:08x}" if value < 1 << 32 else f"hex(b):{value.to_bytes(8, 'little').hex(',')}"


@dataclass
class WindowsRocmenv(Rocmenv):
    """As `Rocmenv`. Paths in what it prints are Windows'."""

    wine: Wine = field(kw_only=True)

    def __call__(self, *args, **options):
        return super().__call__(*args, encoding="utf-8", **options)

    def command(self, *args):
        return self.wine.command(self.wine.python, "-m", "rocmenv", *args)

    def setup(self, *args, gpu=None, **options):
        """For the planted adapter, unless `gpu` names another."""
        return super().setup(
            *args, *(() if "--python" in args else ("--python", PYTHON)), gpu=gpu or self.wine.gpu, **options
        )


def rocmenv_for(wine, index, folder, user="user"):
    """The command for a new user, whose files lie under `folder`. It works in `folder`/work."""
    (folder / "work").mkdir(parents=True)
    profile = folder / user / "AppData"
    paths = {
        "PYTHONPATH": SOURCE,
        "WIN_PD_OVERRIDE_LOCAL_APPDATA": profile / "Local",  # platformdirs reads these
        "WIN_PD_OVERRIDE_APPDATA": profile / "Roaming",
    }
    variables = {name: windows_path(path) for name, path in paths.items()}
    plain = {"PYTHONIOENCODING": "utf-8", "PIP_CONFIG_FILE": "nul"}
    return WindowsRocmenv(folder / "work", wine.variables | index.environ() | variables | plain, wine=wine)
