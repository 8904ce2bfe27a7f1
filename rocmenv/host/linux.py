"""The GPUs as Linux shows them: KFD for those that can compute, the PCI bus for the rest, and rocminfo under WSL."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from rocmenv.base.venv import Venv
from rocmenv.host.chips import AMD, NVIDIA, ChipTable
from rocmenv.host.kfd_nodes import NODES, is_gpu, read_nodes, read_properties, target_of, uuid_of
from rocmenv.host.machine import Ask, Blocked, Gpu, Machine, WhyNot
from rocmenv.host.system import (
    DXG,
    KFD,
    NOT_GIVEN,
    ask_rocminfo,
    ask_windows,
    blocked_device,
    link_name,
    list_names,
    read_sysfs,
    read_system,
    sysfs_number,
)

ONLY_SOURCE_TIMEOUT = 15.0
SECOND_OPINION_TIMEOUT = 3.0

DEVICES = "sys/bus/pci/devices"
_VIDEO_HEAPS = (1, 2)
_GPU_CLASSES = (0x03, 0x12)  # display, and accelerator; AMD's NPUs have another vendor id
_NAME_LISTS = ("opt/amdgpu/share/libdrm/amdgpu.ids", "usr/share/libdrm/amdgpu.ids")
_NAME_ROW = re.compile(r"^([0-9A-F]{4}),\s*([0-9A-F]{2}),\s*(.+)", re.MULTILINE | re.IGNORECASE)


def read_gpus(chips: ChipTable, root: Path, environ: Mapping[str, str], ask: Ask, venv: Path | None) -> Machine:
    """This machine with its GPUs. The kernel is asked before rocminfo."""
    if venv:
        environ = {**environ, "PATH": os.pathsep.join([str(Venv(venv).scripts), *os.get_exec_path(environ)])}
    system = read_system(root, environ)
    if system.wsl:
        return _under_wsl(system, chips, root, environ)
    machine = _with_kernel_gpus(system, chips, root)
    usable = machine.usable
    open_question = any(gpu.gfx not in chips.targets or (ask == "for-names" and not gpu.name) for gpu in usable)
    # A sandbox may pass /dev/kfd through and hide sysfs.
    no_kernel_view = not machine.gpus and (not machine.blocked or not machine.driver_loaded)
    if open_question or no_kernel_view or (usable and ask == "always"):
        return _with_rocminfo(machine, chips, root, environ)
    return machine


def _with_rocminfo(machine: Machine, chips: ChipTable, root: Path, environ: Mapping[str, str]) -> Machine:
    only_source = not machine.gpus and not machine.blocked
    report = ask_rocminfo(machine, root, environ, ONLY_SOURCE_TIMEOUT if only_source else SECOND_OPINION_TIMEOUT)
    machine = replace(machine, rocminfo=report.outcome, rocminfo_said=report.said)
    if machine.gpus:
        # Matched by node, not by order: rocminfo leaves out a GPU that is newer than its runtime.
        agents = {(agent.node, agent.pci_id): agent for agent in report.gpus}
        gpus = (_with_agent(gpu, agents.get((gpu.node, gpu.pci_id)), chips) for gpu in machine.gpus)
        return replace(machine, gpus=tuple(gpus))
    if not report.gpus:
        return machine
    return replace(machine, gpus=tuple(chips.from_agents(report.gpus)), driver_loaded=True, blocked=())


def _with_agent(gpu: Gpu, agent: Gpu | None, chips: ChipTable) -> Gpu:
    """Fill in from rocminfo what the kernel left open."""
    if agent is None:
        return gpu
    known = chips.gpu(gpu.pci_id, gfx=gpu.gfx or agent.gfx, apu=gpu.integrated or agent.integrated)
    return replace(gpu, gfx=known.gfx, integrated=known.integrated, name=gpu.name or agent.name)


def _under_wsl(system: Machine, chips: ChipTable, root: Path, environ: Mapping[str, str]) -> Machine:
    if problem := blocked_device(root, DXG):
        return replace(system, blocked=(problem,))
    machine = _with_rocminfo(system, chips, root, environ)
    if machine.gpus:
        return machine
    windows = ask_windows(root, environ, ONLY_SOURCE_TIMEOUT)
    gpus = [chips.gpu(adapter.pci_id, name=adapter.name) for adapter in windows.adapters]
    # A rocminfo that is absent, hangs or crashes says nothing about the runtime that comes in the wheels.
    runtime_has_none = machine.rocminfo in ("whole", "unsupported", "no-adapter")
    # An iGPU that is alone gets its chance, since a later runtime may list it.
    listed = [place for place, gpu in enumerate(gpus) if not chips.is_left_out_under_wsl(gpu)] or range(len(gpus))
    indexes = {} if runtime_has_none else {place: index for index, place in enumerate(listed)}
    gpus = [
        replace(gpu, index=indexes.get(place), why_not="" if place in indexes else "not-in-runtime")
        for place, gpu in enumerate(gpus)
    ]
    return replace(machine, gpus=tuple(gpus), nvidia=windows.nvidia)


def _with_kernel_gpus(system: Machine, chips: ChipTable, root: Path) -> Machine:
    """The machine with its GPUs: KFD's in the runtime's order, and then the other AMD cards on the bus."""
    nodes, cards = read_nodes(str(root)), {card.address: card for card in _read_cards(root, chips)}
    cpus = [number for number, node in nodes.items() if node and not is_gpu(node)]
    kfd = blocked_device(root, KFD)
    gpus, blocked = [], [kfd]
    for number, node in nodes.items():
        if is_gpu(node):
            minor = node.get("drm_render_minor")  # the oldest kernels do not say
            render = blocked_device(root, f"/dev/dri/renderD{minor}") if minor else None
            gpus.append(replace(_from_node(root, number, node, cards, chips), why_not=_why_not(kfd, render)))
            blocked.append(render)
    return replace(
        system,
        gpus=(*_numbered(gpus, cpus), *_outside_kfd(cards, gpus, some_barred=not all(nodes.values()))),
        nvidia=any(_gpu_folders(root, NVIDIA)),
        driver_loaded=bool(nodes) or os.path.exists(root / "sys/module/amdgpu"),
        blocked=tuple(filter(None, blocked)),
    )


def _gpu_folders(root: Path, vendor: int) -> list[str]:
    """The folder in sysfs of each of a vendor's GPUs on the PCI bus."""
    devices = root / DEVICES
    folders = (f"{devices}/{address}" for address in list_names(devices))
    own = (folder for folder in folders if sysfs_number(f"{folder}/vendor") == vendor)
    return [folder for folder in own if sysfs_number(f"{folder}/class") >> 16 in _GPU_CLASSES]


def _read_cards(root: Path, chips: ChipTable) -> Iterator[Gpu]:
    folders = _gpu_folders(root, AMD)
    names = _marketing_names(root) if folders else {}
    for folder in folders:
        pci_id = sysfs_number(f"{folder}/device")
        name = names.get((pci_id, sysfs_number(f"{folder}/revision"))) or read_sysfs(f"{folder}/product_name")
        card = chips.gpu(pci_id, name=name)
        yield replace(card, address=os.path.basename(folder), driver=link_name(f"{folder}/driver"))


def _marketing_names(root: Path) -> dict[tuple[int, int], str]:
    """Cards' names by PCI id and revision, from libdrm's list, which is where rocminfo gets them."""
    rows = (row for path in reversed(_NAME_LISTS) for row in _NAME_ROW.findall(read_sysfs(root / path)))
    return {(int(device, 16), int(revision, 16)): name.strip() for device, revision, name in rows}


def _from_node(root: Path, number: int, node: dict[str, int], cards: dict[str, Gpu], chips: ChipTable) -> Gpu:
    address = _pci_address(node.get("domain", 0), node.get("location_id", 0))
    name = cards[address].name if address in cards else ""
    has_cpu = node.get("cpu_cores_count", 0) > 0  # only the oldest APUs share a node with their CPU
    gpu = chips.gpu(node.get("device_id", 0), gfx=target_of(node), name=name, apu=has_cpu)
    memory = _video_memory(f"{root / NODES}/{number}") or node.get("local_mem_size", 0)
    return replace(gpu, uuid=uuid_of(node), memory_bytes=memory, node=number, address=address, driver="amdgpu")


def _pci_address(domain: int, location: int) -> str:
    # A partition's number is in the function's bits, or above the bus's. A card's GPU is function 0.
    return f"{domain:04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}.0"


def _video_memory(folder: str) -> int:
    banks = (read_properties(f"{folder}/mem_banks/{name}") for name in list_names(f"{folder}/mem_banks"))
    return sum(bank.get("size_in_bytes", 0) for bank in banks if bank.get("heap_type") in _VIDEO_HEAPS)


def _why_not(kfd: Blocked | None, render: Blocked | None) -> WhyNot:
    if render and render.error in NOT_GIVEN:
        return "withheld"
    return "no-access" if kfd or render else ""


def _numbered(gpus: list[Gpu], cpu_nodes: list[int]) -> list[Gpu]:
    """Number them as the runtime does. It counts only what it is given, and does not start if any of that is denied."""
    if any(gpu.why_not == "no-access" for gpu in gpus):
        return [replace(gpu, why_not=gpu.why_not or "no-access", node=None) for gpu in gpus]
    given = [gpu.node for gpu in gpus if gpu.node is not None and not gpu.why_not]
    indexes: dict[int | None, int] = {number: index for index, number in enumerate(given)}
    nodes: dict[int | None, int] = {number: node for node, number in enumerate(sorted(cpu_nodes + given))}
    return [replace(gpu, index=indexes.get(gpu.node), node=nodes.get(gpu.node)) for gpu in gpus]


def _outside_kfd(cards: dict[str, Gpu], in_kfd: list[Gpu], *, some_barred: bool) -> Iterator[Gpu]:
    """The cards that have no KFD node, each with the reason. A device cgroup can bar this process from a node."""
    addresses = {gpu.address for gpu in in_kfd}
    # Old kernels give no PCI domain, so a node whose address is not on the bus claims a card of its model.
    strays = {gpu.pci_id for gpu in in_kfd if gpu.address not in cards}
    for card in (card for address, card in cards.items() if address not in addresses):
        if card.driver != "amdgpu":
            yield replace(card, why_not="other-driver" if card.driver else "no-driver")
        elif card.pci_id not in strays:
            yield replace(card, why_not="withheld" if some_barred else "not-in-kfd")
