"""What is known about a machine, its GPU variables included. It can be saved and replayed."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Literal

from msgspec import Struct

from rocmenv.base.system import System

WhyNot = Literal[
    "",
    "display",  # an iGPU beside a discrete card
    "unsupported",  # no torch runs on it, and one does on another GPU here
    "masked",
    "no-access",
    "withheld",  # not given to this container or job
    "no-driver",
    "other-driver",
    "not-in-kfd",  # amdgpu drives it, but not for compute
    "not-in-runtime",  # Windows has it, and ROCm under WSL does not
]
RocminfoOutcome = Literal[
    "not-run", "whole", "cut", "empty", "timeout", "failed", "not-loaded", "cannot-open", "unsupported", "no-adapter"
]
# What the runtime itself is asked for, if the system leaves it open. That is rocminfo on Linux, and HIP on Windows.
Ask = Literal["for-targets", "for-names", "always"]

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
ROCR_MASK, HIP_MASK, CUDA_MASK = MASKS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
_OTHERS = ("GPU_DEVICE_ORDINAL", "HSA_ENABLE_DXG_DETECTION", "ROCM_PATH", "HIP_PATH")
_OVERRIDES = re.compile(rf"{OVERRIDE}(_\d+)?")


class Gpu(Struct, frozen=True, kw_only=True):
    gfx: str  # the true target, whatever an override makes rocminfo say; empty for an unknown card with no driver
    name: str = ""
    integrated: bool = False
    selected: bool = False  # usable by the runtime, not masked, and not a display iGPU beside a discrete card
    uuid: str = ""  # as ROCR_VISIBLE_DEVICES takes it; empty if the GPU has none, or shares it with other partitions
    index: int | None = None  # place in the runtime's list before any mask; None if the runtime cannot use it
    memory_bytes: int = 0
    why_not: WhyNot = ""  # why it is not selected
    device: int | None = None  # torch's number for it, after the masks; None if torch cannot see it
    node: int | None = None  # the runtime's, which counts CPUs too
    pci_id: int = 0
    address: str = ""  # on the PCI bus; the partitions of a card share one
    driver: str = ""
    reported_gfx: str = ""  # what rocminfo called it, where that is not its true target

    @property
    def lacks_driver(self) -> bool:
        """Whether it is on the bus, and no driver offers it for compute."""
        return self.why_not in ("no-driver", "not-in-kfd")


class Blocked(Struct, frozen=True, kw_only=True):
    """A device file that this process cannot open."""

    path: str
    error: str  # "EACCES"
    gid: int | None = None
    group: str = ""
    mode: int | None = None
    member: bool = False  # this process has the group
    listed: bool = False  # the user's next login will have it


class Machine(Struct, frozen=True, kw_only=True):
    gpus: tuple[Gpu, ...] = ()
    system: System = "linux"
    wsl: bool = False
    architecture: str = "x86_64"
    glibc: str = ""  # empty on another C library
    kernel: str = ""  # or Windows' version, such as "10.0.26200"
    distribution: tuple[str, ...] = ()  # ID, then ID_LIKE, from os-release; or "windows"
    system_rocm: str = ""  # its version; empty if none is installed
    system_rocm_path: str = ""
    variables: dict[str, str] = {}  # the GPU variables that are set
    container: str = ""  # its kind, such as "docker"
    nvidia: bool = False
    driver_loaded: bool = True
    blocked: tuple[Blocked, ...] = ()
    saved: bool = False  # known only from saved rocminfo output
    rocminfo: RocminfoOutcome = "not-run"  # on Windows, how asking HIP ended
    rocminfo_said: str = ""  # its complaint

    @property
    def mask(self) -> str:
        """The variable that is best for hiding a GPU."""
        return HIP_MASK if self.system == "windows" else ROCR_MASK

    @property
    def selected(self) -> tuple[Gpu, ...]:
        return tuple(gpu for gpu in self.gpus if gpu.selected)

    @property
    def usable(self) -> list[Gpu]:
        """The GPUs that the runtime lists, before any mask."""
        return [gpu for gpu in self.gpus if gpu.index is not None]

    @property
    def visible(self) -> list[Gpu]:
        """The GPUs that torch would see, in its order."""
        return sorted((gpu for gpu in self.gpus if gpu.device is not None), key=lambda gpu: gpu.device or 0)


def is_override(name: str) -> bool:
    return bool(_OVERRIDES.fullmatch(name))


def gpu_variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: environ[name] for name in sorted(environ) if name in MASKS + _OTHERS or is_override(name)}


def override_variable(gpu: Gpu, variables: Mapping[str, str]) -> str:
    """The name of the override that applies to this GPU; empty if none does."""
    return next((name for name in (f"{OVERRIDE}_{gpu.node}", OVERRIDE) if name in variables), "")


def masks_in_force(variables: Mapping[str, str]) -> list[str]:
    """The names of the masks that are set, in the order that they act. HIP's own hides CUDA's."""
    second = HIP_MASK if HIP_MASK in variables else CUDA_MASK
    return [name for name in (ROCR_MASK, second) if name in variables]


def after_masks(gpus: Sequence[Gpu], variables: Mapping[str, str], system: System = "linux") -> list[Gpu]:
    """The GPUs that the masks leave. A mask ends at its first bad entry. On Linux it reorders, and "" hides all."""
    left, hip_places = list(gpus), _windows_places if system == "windows" else _hip_places
    for name in masks_in_force(variables):
        places = (_rocr_places if name == ROCR_MASK else hip_places)(left, variables[name].split(","))
        left = [left[place] for place in places]
    return left


def _rocr_places(gpus: list[Gpu], entries: list[str]) -> list[int]:
    """The GPUs that ROCr's mask picks. It is loose about spaces and case, and strict about repeats and ambiguity."""
    places: dict[int, None] = {}
    for entry in (entry.strip().upper() for entry in entries):
        if re.fullmatch(r"\+?[0-9]{1,9}", entry):
            found = [int(entry)] if int(entry) < len(gpus) else []
        else:
            found = [place for place, gpu in enumerate(gpus) if _abbreviates(entry, gpu.uuid.upper())]
        if len(found) != 1 or found[0] in places:
            break
        places[found[0]] = None
    return list(places)


def _hip_places(gpus: list[Gpu], entries: list[str]) -> list[int]:
    """The GPUs that HIP's mask picks. It is strict about spaces and case, and loose about repeats and ambiguity."""
    numbers = {str(place): place for place in range(len(gpus))}
    places: dict[int, None] = {}
    for entry in entries:
        by_uuid = (place for place, gpu in enumerate(gpus) if _abbreviates(entry, gpu.uuid))
        place = numbers[entry] if entry in numbers else next(by_uuid, None)
        if place is None:
            break
        places[place] = None
    return list(places)


def _windows_places(gpus: list[Gpu], entries: list[str]) -> list[int]:
    """The GPUs that HIP's mask picks on Windows, where it keeps their order (clr's pal/paldevice.cpp)."""
    places = {name: place for place, gpu in enumerate(gpus) for name in (str(gpu.index), gpu.uuid)}
    names = (entry.lstrip("0") or "0" if entry.isdecimal() else entry for entry in entries if entry)
    return sorted({places[name] for name in takewhile(places.__contains__, names)})


def _abbreviates(entry: str, uuid: str) -> bool:
    return len(entry) > len("GPU-") and uuid.startswith(entry)
