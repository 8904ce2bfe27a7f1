"""Reads the compute driver's nodes, for detection and for the start-up hook, which holds a copy of this file.

So it stands alone, on Python 3.8 and later, and imports nothing slow.
"""

import os

NODES = "sys/class/kfd/kfd/topology/nodes"


def read_nodes(root: str) -> "dict[int, dict[str, int]]":
    """Each node's properties, by its number and in order. A node that a device cgroup bars has none."""
    folder = os.path.join(root, NODES)
    try:
        numbers = sorted(int(name) for name in os.listdir(folder) if name.isdecimal())
    except OSError:
        return {}
    return {number: read_properties(f"{folder}/{number}") for number in numbers}


def read_properties(folder: str) -> "dict[str, int]":
    try:
        with open(f"{folder}/properties", "rb") as file:
            rows = [line.decode(errors="replace").split() for line in file]
    except OSError:
        return {}
    return {row[0]: int(row[1]) for row in rows if len(row) == 2 and row[1].isdecimal()}


def is_gpu(node: "dict[str, int]") -> bool:
    return bool(node.get("simd_count"))


def target_of(node: "dict[str, int]") -> str:
    """A node's gfx target. It is empty before Linux 5.15, where only the PCI id tells."""
    version = node.get("gfx_target_version", 0)
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else ""


def uuid_of(node: "dict[str, int]") -> str:
    return f"GPU-{node['unique_id']:016x}" if node.get("unique_id") else ""
