"""ROCm builds of torch, each with the packages that must come with it, joined from the tables of stacks.toml."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from rocmenv.base.requirements import minor_of
from rocmenv.base.system import System
from rocmenv.catalog.load import CatalogFile, Gfx, Number, Sourced, Table, Url

# bundled: ROCm is inside torch's wheel. all-devices: torch needs the SDK's wheels for every GPU.
# per-gpu: `torch[device-gfxNNNN]` brings one GPU's kernels.
Layout = Literal["bundled", "all-devices", "per-gpu", "cpu"]

Python = Annotated[str, Meta(pattern=r"^3\.\d{1,2}t?$")]
Pin = Annotated[str, Meta(pattern=r"^(\d{1,4}(\.\d{1,4}){1,3}((a|b|rc)\d+)?)?$")]
CPU = "cpu"
COMPANIONS = ("torchvision", "torchaudio")


class AdoptedPackage(Struct, frozen=True, kw_only=True):
    """A package of a stack that someone else installed. It is known by its metadata, and needs no index."""

    name: str
    version: str
    filename: str  # of the wheel that it would be packed into
    record: str  # a hash of its RECORD, which tells two builds of one version apart
    requires: tuple[str, ...] = ()  # those that the ordinary index serves


class Stack(Struct, frozen=True, kw_only=True):
    torch: str  # "2.13.0"
    rocm: str  # "10.1.0", as the index spells it; "cpu" for CPU torch
    local: str  # the wheels' local version: "rocm10.1.0" or "cpu"
    hip: str  # major.minor of torch.version.hip; empty for CPU torch
    index: str  # before any mirror is applied
    layout: Layout
    pythons: tuple[str, ...]
    glibc: str
    targets: tuple[str, ...]  # compiled into torch
    math_targets: tuple[str, ...]  # covered by the math libraries
    companions: dict[str, str]  # torchvision and torchaudio, without the local version
    triton: str  # the name under which torch asks for Triton; empty if it asks for none
    triton_version: str
    download_mb: int  # for one GPU
    installed_mb: int
    documented: bool = False
    nightly: bool = False
    catalogued: bool = True  # if not, it was read from the index, which must also supply the versions left empty
    nightly_index: str = ""
    free_threaded: tuple[str, ...] = ()  # further Pythons, such as "3.14t", used only on request
    python_preference: tuple[str, ...] = ()  # best first
    system: System = "linux"
    adopted: tuple[AdoptedPackage, ...] = ()  # `index` serves only what these lack, and may be empty

    @property
    def name(self) -> str:
        return f"{self.torch}+{self.local}"

    @property
    def label(self) -> str:
        """The version of its torch, or nothing for a stack without one."""
        return self.name if self.has_torch else ""

    @property
    def has_torch(self) -> bool:
        """False for an application that needs only ROCm's libraries, or only a Python."""
        return bool(self.torch)

    @property
    def versions(self) -> dict[str, str]:
        """The versions that it fixes, of torch and its companions."""
        return {"torch": self.torch} | {name: version for name, version in self.companions.items() if version}

    def root_requirements(self) -> tuple[str, ...]:
        """What is installed from its index even if nothing asks for it."""
        return ("torch",) if self.has_torch else ()


class Channel(Sourced, frozen=True, kw_only=True):
    index: Url  # "{local}" stands for the wheels' local version
    nightly_index: Url | None = None
    triton: str | None = None  # these three replace what the torch release says
    glibc: Number | None = None
    targets: str | None = None
    pythons: tuple[Python, ...] | None = None  # of the release's, it builds only these
    system: System = "linux"
    enabled: bool = True


class TargetSet(Sourced, frozen=True, kw_only=True):
    targets: tuple[Gfx, ...]


class RocmRelease(Sourced, frozen=True, kw_only=True):
    channel: str
    layout: Layout
    math_targets: str
    hip: Number | None = None  # by default, the first two numbers of its name
    download_mb: int
    installed_mb: int
    documented: bool = True


class TorchRelease(Sourced, frozen=True, kw_only=True):
    rocm: tuple[str, ...]
    pythons: Annotated[tuple[Python, ...], Meta(min_length=1)]
    glibc: Number = "2.28"
    targets: str
    torchvision: Pin
    torchaudio: Pin
    triton: str = ""
    triton_version: Pin = ""
    documented: bool = True


class StackOverride(Sourced, frozen=True, kw_only=True):
    """Where one stack differs from what its torch and its ROCm say."""

    torchvision: Pin | None = None
    torchaudio: Pin | None = None
    targets: str | None = None
    index: Url | None = None
    enabled: bool = True


class Preference(Table, frozen=True, kw_only=True):
    order: tuple[Python, ...]


class StackTables:
    """The tables of stacks.toml, checked against each other."""

    def __init__(self, folders: tuple[Path, ...]) -> None:
        self._file = file = CatalogFile(
            folders, "stacks.toml", "channel", "target_set", "rocm", "torch", "stack", "prefer"
        )
        self._channels = file.entries("channel", Channel)
        self._sets = file.entries("target_set", TargetSet)
        self._rocms = file.entries("rocm", RocmRelease)
        self._torches = file.entries("torch", TorchRelease)
        self._overrides = file.entries("stack", StackOverride)
        self._preferences = file.entries("prefer", Preference)
        self._check_references()

    def stacks(self) -> tuple[Stack, ...]:
        pairs = {f"{torch}+{_local(rocm)}": (torch, rocm) for torch, e in self._torches.items() for rocm in e.rocm}
        for name in sorted(self._overrides.keys() - pairs.keys()):
            hint = "Add its ROCm version to the `rocm` list of its [torch] table."
            raise self._file.error("stack", name, "", "There is no such stack", hint)
        overrides = {name: self._overrides.get(name, StackOverride()) for name in pairs}
        served = (name for name, (_, rocm) in pairs.items() if self._channels[self._rocms[rocm].channel].enabled)
        return tuple(self._join(*pairs[name], overrides[name]) for name in served if overrides[name].enabled)

    def _check_references(self) -> None:
        self._file.check_version_names("torch", self._torches)
        self._file.check_version_names("rocm", self._rocms.keys() - {CPU})
        for name in self._preferences:
            self._file.check_reference("prefer", name, "", name, ("python",))
        check = self._file.check_reference
        for name, rocm in self._rocms.items():
            check("rocm", name, "channel", rocm.channel, self._channels)
            check("rocm", name, "math_targets", rocm.math_targets, self._sets)
        for name, torch in self._torches.items():
            for version in torch.rocm:
                check("torch", name, "rocm", version, self._rocms)
        for table, entries in (("channel", self._channels), ("torch", self._torches), ("stack", self._overrides)):
            for name in entries:
                if (targets := entries[name].targets) is not None:
                    check(table, name, "targets", targets, self._sets)

    def _join(self, torch_version: str, rocm_version: str, override: StackOverride) -> Stack:
        torch, rocm = self._torches[torch_version], self._rocms[rocm_version]
        channel, local = self._channels[rocm.channel], _local(rocm_version)
        triton = torch.triton if channel.triton is None else channel.triton
        pythons = [python for python in torch.pythons if python in (channel.pythons or torch.pythons)]
        return Stack(
            torch=torch_version,
            rocm=rocm_version,
            local=local,
            hip="" if rocm_version == CPU else rocm.hip or minor_of(rocm_version),
            index=(override.index or channel.index).replace("{local}", local),
            nightly_index=(channel.nightly_index or "").replace("{local}", local),
            layout=rocm.layout,
            pythons=tuple(python for python in pythons if not python.endswith("t")),
            free_threaded=tuple(python for python in pythons if python.endswith("t")),
            python_preference=self._preferences["python"].order,
            glibc=channel.glibc or torch.glibc,
            targets=self._sets[override.targets or channel.targets or torch.targets].targets,
            math_targets=self._sets[rocm.math_targets].targets,
            companions={name: getattr(override, name) or getattr(torch, name) for name in COMPANIONS},
            triton=triton,
            triton_version=torch.triton_version if triton else "",
            download_mb=rocm.download_mb,
            installed_mb=rocm.installed_mb,
            documented=torch.documented and rocm.documented,
            system=channel.system,
        )


def _local(rocm: str) -> str:
    return CPU if rocm == CPU else f"rocm{rocm}"
