"""The GPUs as Linux shows them: KFD for those that can compute, and the PCI bus for the rest."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rocmenv.catalog.gpus import GpuTarget, targets_by_pci_id
from rocmenv.host.kfd_nodes import NODES, is_gpu, read_nodes, read_properties, target_of, uuid_of
from rocmenv.host.machine import Blocked, Gpu, Machine, WhyNot
from rocmenv.host.rocminfo import Agent
from rocmenv.host.system import (
    KFD,
    NOT_GIVEN,
    blocked_device,
    link_name,
    list_names,
    read_sysfs,
    render_node,
    sysfs_number,
)

_VIDEO_HEAPS = (1, 2)

DEVICES = "sys/bus/pci/devices"
_AMD, _NVIDIA = 0x1002, 0x10DE
_GPU_CLASSES = (0x03, 0x12)  # display, and accelerator; AMD's NPUs have another vendor id
_NAME_LISTS = ("opt/amdgpu/share/libdrm/amdgpu.ids", "usr/share/libdrm/amdgpu.ids")
_NAME_ROW = re.compile(r"^([0-9A-F]{4}),\s*([0-9A-F]{2}),\s*(.+)", re.MULTILINE | re.IGNORECASE)


class Node(NamedTuple):
    number: int
    gfx: str  # empty before Linux 5.15
    pci_id: int
    address: str
    render_minor: int  # 0 on the oldest kernels
    uuid: str
    memory_bytes: int
    has_cpu: bool  # only the oldest APUs share a node with their CPU


class Topology(NamedTuple):
    gpus: list[Node]
    cpus: list[int]
    barred: int  # nodes that a device cgroup keeps this process from reading


def read_topology(root: Path) -> Topology:
    gpus, cpus, barred = [], [], 0
    for number, properties in read_nodes(str(root)).items():
        if not properties:
            barred += 1
        elif is_gpu(properties):
            gpus.append(_node(number, f"{root / NODES}/{number}", properties))
        else:
            cpus.append(number)
    return Topology(gpus, cpus, barred)


def _pci_address(domain: int, location: int) -> str:
    # A partition's number is in the function's bits, or above the bus's. A card's GPU is function 0.
    return f"{domain:04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}.0"


def _node(number: int, folder: str, properties: dict[str, int]) -> Node:
    return Node(
        number=number,
        gfx=target_of(properties),
        pci_id=properties.get("device_id", 0),
        address=_pci_address(properties.get("domain", 0), properties.get("location_id", 0)),
        render_minor=properties.get("drm_render_minor", 0),
        uuid=uuid_of(properties),
        memory_bytes=_video_memory(folder) or properties.get("local_mem_size", 0),
        has_cpu=properties.get("cpu_cores_count", 0) > 0,
    )


def _video_memory(folder: str) -> int:
    banks = (read_properties(f"{folder}/mem_banks/{name}") for name in list_names(f"{folder}/mem_banks"))
    return sum(bank.get("size_in_bytes", 0) for bank in banks if bank.get("heap_type") in _VIDEO_HEAPS)


class Card(NamedTuple):
    pci_id: int
    driver: str
    name: str


class Bus(NamedTuple):
    cards: dict[str, Card]  # AMD's, by address
    nvidia: bool


def read_bus(root: Path) -> Bus:
    folders, nvidia = {}, False
    for address in list_names(devices := root / DEVICES):
        folder = f"{devices}/{address}"
        vendor = sysfs_number(f"{folder}/vendor")
        if vendor in (_AMD, _NVIDIA) and sysfs_number(f"{folder}/class") >> 16 in _GPU_CLASSES:
            nvidia |= vendor == _NVIDIA
            if vendor == _AMD:
                folders[address] = folder
    names = _marketing_names(root) if folders else {}
    return Bus({address: _card(folder, names) for address, folder in folders.items()}, nvidia)


def _card(folder: str, names: dict[tuple[int, int], str]) -> Card:
    pci_id = sysfs_number(f"{folder}/device")
    name = names.get((pci_id, sysfs_number(f"{folder}/revision"))) or read_sysfs(f"{folder}/product_name")
    return Card(pci_id, link_name(f"{folder}/driver"), name)


def _marketing_names(root: Path) -> dict[tuple[int, int], str]:
    """libdrm's list, which is where rocminfo gets them."""
    rows = (row for path in reversed(_NAME_LISTS) for row in _NAME_ROW.findall(read_sysfs(root / path)))
    return {(int(device, 16), int(revision, 16)): name.strip() for device, revision, name in rows}


class Chips:
    def __init__(self, targets: Mapping[str, GpuTarget]) -> None:
        self._targets = targets
        self._by_id = targets_by_pci_id(targets)

    def gpu(self, pci_id: int, *, gfx: str = "", name: str = "", apu: bool = False) -> Gpu:
        """`gfx` is what the kernel says, and beats the table."""
        gfx = gfx or self._by_id.get(pci_id, "")
        target = self._targets.get(gfx, GpuTarget())
        integrated = apu or target.integrated or pci_id in target.accelerator_apu_ids
        return Gpu(gfx=gfx, name=name, integrated=integrated, pci_id=pci_id)

    def is_left_out_under_wsl(self, gpu: Gpu) -> bool:
        """Whether it is an iGPU that the runtime does not list there."""
        return gpu.integrated and gpu.pci_id not in self._targets[gpu.gfx].wsl_ids

    def products(self, gfx: str) -> str:
        return " / ".join(self._targets.get(gfx, GpuTarget()).products)

    def from_agents(self, agents: Iterable[Agent]) -> list[Gpu]:
        return [self._from_agent(index, agent) for index, agent in enumerate(agents)]

    def _from_agent(self, index: int, agent: Agent) -> Gpu:
        # An override changes the name but not the chip id. Nobody overrides to a target that has no wheels.
        corrected = agent.gfx in self._targets and agent.pci_id in self._by_id
        gpu = self.gpu(agent.pci_id, gfx="" if corrected else agent.gfx, name=agent.name, apu=agent.apu)
        reported = "" if gpu.gfx == agent.gfx else agent.gfx
        return replace(
            gpu, index=index, node=agent.node, uuid=agent.uuid, memory_bytes=agent.memory_bytes, reported_gfx=reported
        )


def with_kernel_gpus(system: Machine, chips: Chips, root: Path) -> Machine:
    topology, bus = read_topology(root), read_bus(root)
    kfd = blocked_device(root, KFD)
    renders = {node.number: _render_problem(root, node) for node in topology.gpus}
    gpus = [
        replace(_from_node(node, bus.cards, chips), why_not=_why_not(kfd, renders[node.number]))
        for node in topology.gpus
    ]
    has_kfd = bool(topology.gpus or topology.cpus or topology.barred)
    return replace(
        system,
        gpus=(*_numbered(gpus, topology), *_outside_kfd(bus.cards, topology, chips)),
        nvidia=bus.nvidia,
        driver_loaded=has_kfd or os.path.exists(root / "sys/module/amdgpu"),
        blocked=tuple(filter(None, (kfd, *renders.values()))),
    )


def _render_problem(root: Path, node: Node) -> Blocked | None:
    return blocked_device(root, render_node(node.render_minor)) if node.render_minor else None


def _from_node(node: Node, cards: dict[str, Card], chips: Chips) -> Gpu:
    name = cards[node.address].name if node.address in cards else ""
    gpu = chips.gpu(node.pci_id, gfx=node.gfx, name=name, apu=node.has_cpu)
    return replace(
        gpu, uuid=node.uuid, memory_bytes=node.memory_bytes, node=node.number, address=node.address, driver="amdgpu"
    )


def _why_not(kfd: Blocked | None, render: Blocked | None) -> WhyNot:
    if render and render.error in NOT_GIVEN:
        return "withheld"
    return "no-access" if kfd or render else ""


def _numbered(gpus: list[Gpu], topology: Topology) -> list[Gpu]:
    """The runtime renumbers what it is given, and does not start if any of that is forbidden."""
    if any(gpu.why_not == "no-access" for gpu in gpus):
        return [replace(gpu, why_not=gpu.why_not or "no-access", node=None) for gpu in gpus]
    given = [gpu.node for gpu in gpus if gpu.node is not None and not gpu.why_not]
    indexes: dict[int | None, int] = {number: index for index, number in enumerate(given)}
    nodes: dict[int | None, int] = {number: node for node, number in enumerate(sorted(topology.cpus + given))}
    return [replace(gpu, index=indexes.get(gpu.node), node=nodes.get(gpu.node)) for gpu in gpus]


def _outside_kfd(cards: dict[str, Card], topology: Topology, chips: Chips) -> Iterator[Gpu]:
    for address in _unmatched(cards, topology.gpus):
        card = cards[address]
        why_not: WhyNot = "other-driver" if card.driver else "no-driver"
        if card.driver == "amdgpu":
            why_not = "withheld" if topology.barred else "not-in-kfd"
        yield replace(chips.gpu(card.pci_id, name=card.name), address=address, driver=card.driver, why_not=why_not)


def _unmatched(cards: dict[str, Card], nodes: list[Node]) -> Iterator[str]:
    """Old kernels give no PCI domain, so a node whose address is not on the bus claims a card of its model."""
    addresses = {node.address for node in nodes}
    strays = {node.pci_id for node in nodes if node.address not in cards}
    for address, card in cards.items():
        if address not in addresses and not (card.driver == "amdgpu" and card.pci_id in strays):
            yield address
