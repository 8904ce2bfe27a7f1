"""Windows' registry and device list as planted facts, and small real DLLs, for tests that run on Linux."""

import struct

from rocmenv.host import registry, windows
from rocmenv.host.chips import ChipTable
from rocmenv.host.detect import with_selection
from rocmenv.host.facts import gather_around
from rocmenv.host.machine import Gpu

ADAPTERS = rf"{registry.CONTROL}\Class\{registry.DISPLAY_CLASS}"
# The registry's spellings are those of public reports: either case, with or without a subsystem.
CHIPS = {
    "gfx1201": (r"pci\ven_1002&dev_7550&rev_c0", "AMD Radeon RX 9070 XT"),
    "gfx1100": (r"PCI\VEN_1002&DEV_744C&REV_C8", "AMD Radeon RX 7900 XTX"),
    "gfx1036": (r"PCI\VEN_1002&DEV_164E&SUBSYS_7D751462&REV_CB", "AMD Radeon(TM) Graphics"),
    "gfx803": (r"PCI\VEN_1002&DEV_67DF&REV_E7", "Radeon RX 580 Series"),
    "gfx1300": (r"PCI\VEN_1002&DEV_7FFF", "AMD Radeon of next year"),
    "nvidia": (r"pci\ven_10de&dev_2684", "NVIDIA GeForce RTX 4090"),
    "virtual": (r"SWD\RemoteDisplayEnum", "Microsoft Remote Display Adapter"),
}


def driver_key(chip, release="26.11.2"):
    id, name = CHIPS[chip]
    return {"MatchingDeviceId": id, "DriverDesc": name, "DriverVersion": "32.0.1.1", "RadeonSoftwareVersion": release}


class PlantedWindows:
    """A healthy Windows with these adapters. A test changes its attributes and its files before it reads it."""

    def __init__(self, folder, monkeypatch, catalog, *chips):
        self.catalog, self.system, self.programs = catalog, folder / "Windows/System32", folder / "Programs"
        self.environ = {"SYSTEMROOT": str(self.system.parent), "PROGRAMFILES(X86)": str(self.programs), "PATH": ""}
        self.keys = {rf"{ADAPTERS}\{place:04}": driver_key(chip) for place, chip in enumerate(chips)}
        self.present = [(chip, 0) for chip in chips]  # with each one's problem code
        self.ordinals = [chip for chip in chips if chip.startswith("gfx")]  # as the driver counts them
        self.unknown_to_hip, self.hip_fails, self.masks_tried = (), None, []
        self.stdlib = self.programs / "Windows Kits/10/Include/10.0.26100.0/ucrt/stdlib.h"
        msvc = self.programs / "Microsoft Visual Studio/2022/BuildTools/VC/Tools/MSVC/14.44.35207/include/vcruntime.h"
        system = ("vcruntime140.dll", "vcruntime140_1.dll", "msvcp140.dll", "Kernel32.dll", "amdhip64_7.dll")
        for path in (self.stdlib, msvc, *(self.system / name for name in system)):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        monkeypatch.setattr(registry, "values", lambda key: self.keys.get(key, {}))
        monkeypatch.setattr(registry, "subkeys", self._subkeys)
        monkeypatch.setattr(registry, "present_devices", self._present_devices)
        monkeypatch.setattr(windows, "ask_hip", self._ask_hip)

    def _subkeys(self, key):
        return ["Properties", *(name.rpartition("\\")[2] for name in self.keys if name.startswith(key))]

    def _present_devices(self):
        return {rf"{CHIPS[chip][0].upper()}\4&{place}": code for place, (chip, code) in enumerate(self.present)}

    def _ask_hip(self, library, environ, mask):
        self.masks_tried.append(mask)
        gpus = [
            Gpu(gfx=chip, name=CHIPS[chip][1], uuid=f"GPU-0000{ordinal + 3:04}00000000", integrated=chip == "gfx1036")
            for ordinal, chip in enumerate(self.ordinals)
            if mask in ("", str(ordinal)) and chip not in self.unknown_to_hip
        ]
        return self.hip_fails or windows.HipAnswer("whole" if gpus else "no-adapter", gpus)

    def machine(self, ask="for-targets", **variables):
        found = windows.read_gpus(ChipTable(self.catalog.targets), None, self.environ | variables, ask, None)
        return with_selection(found, self.catalog)

    def facts(self, **variables):
        return gather_around(self.machine("always", **variables), environ=self.environ | variables)


def dll(imports=(), **sections):
    """A 64-bit DLL with no code, after Microsoft's "PE Format". Each keyword is a section, without its dot."""
    names, table = b"", b""
    thunks = 0x1000 + 20 * (len(imports) + 1)
    for name in imports:
        table += struct.pack("<IIIII", thunks, 0, 0, thunks + 16 + len(names), thunks)
        names += name.encode() + b"\0"
    contents = {"idata": table + bytes(20) + struct.pack("<QQ", 1 << 63 | 1, 0) + names, **sections}
    rows, body = b"", b""
    for name, data in contents.items():
        size, at = -(-len(data) // 0x1000) * 0x1000, 0x1000 + len(body)
        rows += struct.pack("<8sIIII12xI", f".{name}".encode(), len(data), at, size, at, 0x40000040)
        body += data.ljust(size, b"\0")
    coff = struct.pack("<4sHH12xHH", b"PE", 0x8664, len(contents), 240, 0x2022)
    optional = struct.pack("<H22xQII16xII44xI", 0x20B, 1 << 32, 0x1000, 0x1000, 0x1000 + len(body), 0x1000, 16)
    directories = struct.pack("<8xII112x", 0x1000 if imports else 0, len(table))
    return (struct.pack("<2s58xI", b"MZ", 64) + coff + optional + directories + rows).ljust(0x1000, b"\0") + body
