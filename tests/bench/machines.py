"""Machines that do not exist: the /sys, /dev and /etc that a kernel with AMD GPUs would show.

`write` makes a folder to pass as `root`. `command` shows the same files to any program at their real paths, in a
private user and mount namespace, so the product needs no test mode. This file then runs as a script: it imports only
the standard library.
"""

import functools
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

NO_NAMESPACES = "needs user namespaces: `unshare -rm true` must work"
_TOPOLOGY = "sys/devices/virtual/kfd/kfd/topology"
_CARDS = {  # PCI id, name, compute units, GiB
    "gfx803": (0x67DF, "AMD Radeon RX 580 Series", 36, 8),
    "gfx900": (0x687F, "AMD Radeon RX Vega", 64, 8),
    "gfx906": (0x66AF, "AMD Radeon VII", 60, 16),
    "gfx908": (0x738C, "AMD Instinct MI100", 120, 32),
    "gfx90a": (0x740F, "AMD Instinct MI210", 104, 64),
    "gfx90c": (0x1638, "AMD Radeon Graphics", 8, 1),
    "gfx942": (0x74A1, "AMD Instinct MI300X", 304, 192),
    "gfx950": (0x75A3, "AMD Instinct MI355X", 256, 288),
    "gfx1010": (0x731F, "AMD Radeon RX 5700 XT", 40, 8),
    "gfx1030": (0x73BF, "AMD Radeon RX 6800 XT", 72, 16),
    "gfx1031": (0x73DF, "AMD Radeon RX 6700 XT", 40, 12),
    "gfx1032": (0x73FF, "AMD Radeon RX 6600", 28, 8),
    "gfx1033": (0x163F, "AMD Custom GPU 0405", 8, 1),
    "gfx1036": (0x164E, "AMD Radeon Graphics", 2, 1),
    "gfx1100": (0x744C, "Radeon RX 7900 XTX", 96, 24),
    "gfx1101": (0x747E, "AMD Radeon RX 7800 XT", 60, 16),
    "gfx1102": (0x7480, "AMD Radeon RX 7600", 32, 8),
    "gfx1103": (0x15BF, "AMD Radeon 780M", 12, 2),
    "gfx1150": (0x150E, "AMD Radeon 890M Graphics", 16, 4),
    "gfx1151": (0x1586, "Radeon 8060S Graphics", 40, 32),
    "gfx1200": (0x7590, "AMD Radeon RX 9060 XT", 32, 16),
    "gfx1201": (0x7550, "AMD Radeon RX 9070 XT", 64, 16),
}


@dataclass(frozen=True)
class Card:
    gfx: str
    pci_id: int
    name: str
    compute_units: int
    gib: float
    gtt_gib: float = 32
    driver: str = "amdgpu"  # empty: none is bound
    in_kfd: bool = True
    given: bool = True  # False: its render node is not passed into the container
    partitions: int = 1
    mes_firmware: int = 0x80


def card(gfx: str, **changes) -> Card:
    """A typical card of that target. A target not listed here gets a PCI id that no table knows."""
    return replace(Card(gfx, *_CARDS.get(gfx, (0x7FFF, "AMD Radeon Graphics", 32, 8))), **changes)


@dataclass(frozen=True)
class SimulatedMachine:
    """`SimulatedMachine(["gfx1100", card("gfx1036", gib=0.5)])`. The defaults are a healthy desktop."""

    gpus: Sequence[str | Card] = ()
    distribution: str = "ubuntu debian"  # ID, then ID_LIKE
    kernel: str = "6.18.4"
    ram_gib: int = 64
    driver_loaded: bool = True
    devices: bool = True  # False: /dev has no GPU in it, as in a container started without --device
    denied: Sequence[str] = ()  # device files with no permissions. Only `command` makes that bind root too
    wsl: bool = False  # /dev/dxg, and no KFD or PCI. Windows lists `gpus` in order, and the runtime backwards
    container: str = ""  # "docker" or "podman"; only for `write`
    nvidia: bool = False
    rig: str | Path | None = None  # puts the real rocminfo on PATH; only for `command`
    programs: Mapping[str, str] = field(default_factory=dict)  # name -> shell script, first on PATH
    files: Mapping[str, str] = field(default_factory=dict)  # path from the root -> text
    variables: Mapping[str, str] = field(default_factory=dict)  # that its scheduler exports

    @property
    def cards(self) -> list[Card]:
        cards = [card(gpu) if isinstance(gpu, str) else gpu for gpu in self.gpus]
        return cards if self.driver_loaded else [replace(each, driver="") for each in cards]

    def write(self, root: Path) -> Path:
        for path, text in self._system_files():
            _put(root / path, text)
        if self.wsl:
            self._write_wsl(root)
        else:
            self._write_pci(root)
            if self.driver_loaded and self.gpus:
                self._write_kfd(root)
        for name, script in self.programs.items():
            _put(root / "bin" / name, f"#!/bin/sh\n{script}\n").chmod(0o755)
        for path, text in self.files.items():
            _put(root / path.lstrip("/"), text)
        return root

    def environ(self, root: Path) -> dict[str, str]:
        """The variables to go with `write(root)`: nothing of the real machine is on this PATH."""
        return {"PATH": str(root / "bin"), "HOME": "/home/user", **self.variables}

    def command(self, argv: Sequence[str | Path]) -> list[str]:
        """The command line that runs `argv` on this machine. Of /etc, /proc and /usr, only existing files change."""
        spec = json.dumps(asdict(self), default=str)
        return ["unshare", "-rm", sys.executable, "-IS", __file__, spec, *map(str, argv)]

    def run(self, argv: Sequence[str | Path], **options) -> subprocess.CompletedProcess[str]:
        return subprocess.run(self.command(argv), **{"capture_output": True, "text": True} | options)

    def _system_files(self) -> Iterator[tuple[str, str]]:
        id, _, like = self.distribution.partition(" ")
        yield "etc/os-release", f'NAME="Simulated"\nID={id}\nID_LIKE="{like}"\n'
        yield "proc/sys/kernel/osrelease", "6.6.87.2-microsoft-standard-WSL2\n" if self.wsl else f"{self.kernel}\n"
        yield "proc/cmdline", "root=UUID=0 ro quiet\n"
        yield "proc/meminfo", _meminfo(self.ram_gib << 20)
        if self.container:
            yield {"docker": ".dockerenv", "podman": "run/.containerenv"}[self.container], ""

    def _device(self, root: Path, path: str, text: str = "") -> None:
        if self.devices:
            _put(root / path, text).chmod(0 if f"/{path}" in self.denied else 0o660)

    def _write_wsl(self, root: Path) -> None:
        adapters = "".join(f"{each.pci_id:04X} {each.gfx}\n" for each in reversed(self.cards))
        self._device(root, "dev/dxg", adapters)  # the stand-in torch reads them from here
        if self.gpus:
            rows = [f"PCI\\VEN_1002&DEV_{each.pci_id:04X}&REV_C8|32.0.31041.1004|{each.name}" for each in self.cards]
            script = printing("\r\n".join(["26100", *rows, ""]))
            _put(root / "bin/powershell.exe", f"#!/bin/sh\n{script}\n").chmod(0o755)

    def _write_pci(self, root: Path) -> None:
        _pci_device(root, "0000:00:00.0", 0x1022, 0x14D8, 0x060000, "")
        _pci_device(root, "0000:00:08.1", 0x1022, 0x17F0, 0x118000, "amdxdna")  # an NPU
        if self.nvidia:
            _pci_device(root, "0000:01:00.0", 0x10DE, 0x2684, 0x030000, "nvidia")
        for place, each in enumerate(self.cards):
            kind = 0x120000 if each.gfx in ("gfx942", "gfx950") else 0x030000
            folder = _pci_device(root, f"{_slot(place)}.0", 0x1002, each.pci_id, kind, each.driver)
            _pci_device(root, f"{_slot(place)}.1", 0x1002, 0xAB30, 0x040300, "snd_hda_intel")
            if each.driver == "amdgpu":
                _put(folder / "product_name", f"{each.name}\n")
                _put(folder / "mem_info_vram_total", f"{_bytes(each.gib)}\n")
                _put(folder / "mem_info_gtt_total", f"{_bytes(each.gtt_gib)}\n")
                _put(folder / "fw_version/mes_fw_version", f"0x{each.mes_firmware:08x}\n")
                _link(root / f"sys/class/drm/card{place}/device", folder)

    def _write_kfd(self, root: Path) -> None:
        _put(root / "sys/module/amdgpu/initstate", "live\n")
        _put(root / _TOPOLOGY / "generation_id", "1\n")
        _put(root / _TOPOLOGY / "system_properties", _table(platform_oem=0, platform_id=0, platform_rev=0))
        _link(root / "sys/class/kfd/kfd", root / "sys/devices/virtual/kfd/kfd")
        self._device(root, "dev/kfd")
        nodes = [
            (place, partition, each)
            for place, each in enumerate(self.cards)
            for partition in range(each.partitions if each.driver == "amdgpu" and each.in_kfd else 0)
        ]
        _kfd_node(root, 0, self.ram_gib, range(1, len(nodes) + 1), _cpu_properties())
        for number, (place, partition, each) in enumerate(nodes, 1):
            _kfd_node(root, number, each.gib / each.partitions, [0], _gpu_properties(each, number, place, partition))
            _link(root / f"sys/class/drm/renderD{127 + number}/device", _pci_folder(root, f"{_slot(place)}.0"))
            if each.given:  # the rig's driver reads the name from here
                self._device(root, f"dev/dri/renderD{127 + number}", each.name)


def slurm_job(gpus: int) -> dict[str, str]:
    """What Slurm exports by default. It numbers from 0 where a cgroup keeps the job from the node's other GPUs."""
    masks = ("ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
    return {"SLURM_JOB_ID": "7", **dict.fromkeys(masks, ",".join(map(str, range(gpus))))}


# The machines that a first run most often meets. On each, the last card is one that setup should choose.
FIRST_RUN = {
    "gfx1100-beside-igpu": SimulatedMachine(["gfx1036", "gfx1100"]),
    "gfx1201": SimulatedMachine(["gfx1201"]),
    "gfx1151": SimulatedMachine(["gfx1151"]),
    "gfx942-slurm": SimulatedMachine([card("gfx942", given=n >= 6) for n in range(8)], variables=slurm_job(2)),
    "wsl-beside-igpu": SimulatedMachine(["gfx1036", "gfx1100"], wsl=True),
}


def printing(text: str, status: int = 0) -> str:
    """A script for `programs`."""
    return f"printf %s {shlex.quote(text)}; exit {status}"


@functools.cache
def namespaces_work() -> bool:
    try:
        return SimulatedMachine(["gfx1100"]).run(["test", "-e", "/dev/kfd"]).returncode == 0
    except FileNotFoundError:
        return False


def _put(path: Path, text: str = "") -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def _link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def _table(**rows: int) -> str:
    return "".join(f"{name} {value}\n" for name, value in rows.items())


def _bytes(gib: float) -> int:
    return int(gib * (1 << 30))


def _meminfo(kb: int) -> str:
    sizes = dict.fromkeys(("MemTotal", "MemFree", "MemAvailable"), kb)
    sizes |= dict.fromkeys(("Buffers", "Cached", "Active", "Inactive", "SwapTotal", "SwapFree", "Shmem"), 0)
    return "".join(f"{name}: {size} kB\n" for name, size in sizes.items())


def _slot(place: int) -> str:
    return f"0000:{3 + place:02x}:00"


def _pci_folder(root: Path, address: str) -> Path:
    return root / "sys/devices/pci0000:00" / address


def _pci_device(root: Path, address: str, vendor: int, device: int, kind: int, driver: str) -> Path:
    folder = _pci_folder(root, address)
    # Revision ff is in no list of names, so the real machine's amdgpu.ids changes nothing.
    values = {"vendor": f"{vendor:04x}", "device": f"{device:04x}", "class": f"{kind:06x}", "revision": "ff"}
    for name, value in values.items():
        _put(folder / name, f"0x{value}\n")
    _link(root / "sys/bus/pci/devices" / address, folder)
    if driver:
        (root / "sys/bus/pci/drivers" / driver).mkdir(parents=True, exist_ok=True)
        _link(folder / "driver", root / "sys/bus/pci/drivers" / driver)
    return folder


def _kfd_node(root: Path, number: int, gib: float, links: Sequence[int], properties: dict[str, int]) -> None:
    folder, is_gpu = root / _TOPOLOGY / f"nodes/{number}", int(number > 0)
    _put(folder / "gpu_id", f"{1000 + number if is_gpu else 0}\n")
    _put(folder / "name", "ip discovery\n" if is_gpu else "\n")
    counts = _table(mem_banks_count=1, caches_count=is_gpu, io_links_count=len(links), p2p_links_count=0)
    _put(folder / "properties", _table(**properties) + counts)
    bank = _table(heap_type=is_gpu, size_in_bytes=_bytes(gib), flags=0, width=64, mem_clk_max=1249)
    _put(folder / "mem_banks/0/properties", bank)
    if is_gpu:  # the runtime asserts that a GPU has a cache
        cache = _table(processor_id_low=properties["simd_id_base"], level=1, size=32, cache_line_size=64, type=9)
        _put(folder / "caches/0/properties", cache)
    for place, to in enumerate(links):
        link = _table(type=2, version_major=0, version_minor=0, node_from=number, node_to=to, weight=20, flags=1)
        _put(folder / f"io_links/{place}/properties", link)


def _cpu_properties() -> dict[str, int]:
    zeros = ("simd_count", "cpu_core_id_base", "gfx_target_version", "vendor_id", "device_id", "drm_render_minor")
    return {"cpu_cores_count": os.cpu_count() or 1, **dict.fromkeys(zeros, 0), "max_engine_clk_ccompute": 3000}


def _gpu_properties(each: Card, number: int, place: int, partition: int) -> dict[str, int]:
    major, minor, stepping = int(each.gfx[3:-2]), int(each.gfx[-2], 16), int(each.gfx[-1], 16)
    simds = 2 if major >= 10 else 4
    return {
        "cpu_cores_count": 0,
        "simd_count": each.compute_units * simds,
        "simd_id_base": 0x80000000 + number * 4096,
        "max_waves_per_simd": 16,
        "lds_size_in_kb": 64,
        "wave_front_size": 32 if major >= 10 else 64,
        "array_count": 2,
        "simd_arrays_per_engine": 2,
        "cu_per_simd_array": each.compute_units // 2,
        "simd_per_cu": simds,
        "max_slots_scratch_cu": 32,
        "gfx_target_version": major * 10000 + minor * 100 + stepping,
        "vendor_id": 0x1002,
        "device_id": each.pci_id,
        "location_id": (3 + place) << 8 | partition,
        "domain": 0,
        "drm_render_minor": 127 + number,
        "num_sdma_engines": 2,
        "num_sdma_queues_per_engine": 6,
        "num_cp_queues": 8,
        "max_engine_clk_fcompute": 2371,
        "local_mem_size": 0,
        "fw_version": 2250,
        "capability": 0xA280,
        "sdma_fw_version": 21,
        "unique_id": 0xA1B2C3D4E5F60718 + (place << 56 & 0x3FFFFFFFFFFFFFFF) + (place >> 6),
        "num_xcc": 1,
        "max_engine_clk_ccompute": 3000,
    }


def _bind(source: str | Path, target: str | Path, **options) -> None:
    subprocess.run(["mount", "-n", "--no-canonicalize", "--rbind", source, target], check=True, **options)


def _cover(folder: str, keep: Sequence[str]) -> None:
    """Put an empty file system over the folder, with the entries in `keep` bound back in."""
    kept = {path: os.open(path, os.O_PATH) for name in keep if os.path.exists(path := f"{folder}/{name}")}
    subprocess.run(["mount", "-n", "-t", "tmpfs", "-o", "mode=755", "tmpfs", folder], check=True)
    for path, descriptor in kept.items():
        source = f"/proc/self/fd/{descriptor}"
        os.makedirs(path) if os.path.isdir(source) else _put(Path(path))
        _bind(source, path, pass_fds=[descriptor])


def _enter(machine: SimulatedMachine) -> None:
    _cover("/dev", ["null", "zero", "full", "random", "urandom", "tty", "pts", "shm"])
    _cover("/sys", ["devices/system", "fs"])
    links = {"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2", "ptmx": "pts/ptmx"}
    for name, target in links.items():
        os.symlink(target, f"/dev/{name}")
    root = Path("/dev/.machine")
    for name in ("sys", "dev"):
        _link(root / name, Path("/", name))
    machine.write(root)
    for device in [Path("/dev/kfd"), *Path("/dev").glob("dri/*")]:
        if device.exists():
            os.truncate(device, 1 << 40)  # sparse; the runtime maps it
    for path in ["etc/os-release", "proc/sys/kernel/osrelease", "proc/cmdline", "proc/meminfo", *machine.files]:
        real = Path("/", path)
        if real.parts[1] not in ("sys", "dev") and real.exists():
            _bind(root / path.lstrip("/"), real.resolve())
    folders = [root / "bin", *([Path(machine.rig, "bin")] if machine.rig else []), os.environ.get("PATH", os.defpath)]
    os.environ.update(machine.variables, PATH=":".join(map(str, folders)))


def _main(spec: str, *argv: str) -> None:
    fields = json.loads(spec)
    fields["gpus"] = [gpu if isinstance(gpu, str) else Card(**gpu) for gpu in fields["gpus"]]
    machine = SimulatedMachine(**fields)
    _enter(machine)
    if machine.denied:  # the namespace's root would ignore permissions
        argv = ("setpriv", "--bounding-set=-all", "--inh-caps=-all", *argv)
    os.execvp(argv[0], argv)


if __name__ == "__main__":
    _main(*sys.argv[1:])
