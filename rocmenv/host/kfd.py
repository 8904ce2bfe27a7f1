"""The compute driver's list of processors, which no override or mask changes."""

from pathlib import Path
from typing import NamedTuple

from rocmenv.host import sysfs
from rocmenv.host.kfd_nodes import NODES, is_gpu, read_nodes, read_properties, target_of, uuid_of

_VIDEO_HEAPS = (1, 2)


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
    banks = (read_properties(f"{folder}/mem_banks/{name}") for name in sysfs.names(f"{folder}/mem_banks"))
    return sum(bank.get("size_in_bytes", 0) for bank in banks if bank.get("heap_type") in _VIDEO_HEAPS)
