"""The GPUs as Windows shows them: the registry for which there are, and HIP for their order."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from rocmenv.base.process import run
from rocmenv.base.venv import Venv
from rocmenv.host import hip_devices, registry
from rocmenv.host.chips import AMD, NVIDIA, ChipTable
from rocmenv.host.machine import CUDA_MASK, HIP_MASK, Ask, Gpu, Machine, RocminfoOutcome
from rocmenv.host.registry import Display

HIP_TIMEOUT = 10.0

# ROCR_VISIBLE_DEVICES and HSA_OVERRIDE_GFX_VERSION belong to a runtime that Windows does not use.
_VARIABLES = (CUDA_MASK, "HIP_PATH", HIP_MASK)
_HIP_LIBRARIES = "amdhip64_*.dll"
_ARCHITECTURES = {"AMD64": "x86_64"}


class HipAnswer(NamedTuple):
    outcome: RocminfoOutcome
    gpus: Sequence[Gpu] = ()
    said: str = ""


def read_gpus(chips: ChipTable, root: Path, environ: Mapping[str, str], ask: Ask, venv: Path | None) -> Machine:
    """This machine with its GPUs. One card that the catalog knows needs no HIP, which is slow to start."""
    displays = registry.read_displays()
    amd = [display for display in displays if display.vendor == AMD]
    architecture = environ.get("PROCESSOR_ARCHITECTURE", "AMD64")
    answer = HipAnswer("not-run")
    settled = len(amd) == 1 and amd[0].present is not False and chips.gpu(amd[0].adapter.pci_id).gfx
    if amd and (ask == "always" or not settled):
        answer = _first_answer(_hip_libraries(environ, venv), environ, sum(map(_has_ordinal, amd)))
    return Machine(
        gpus=tuple(_merged(amd, answer.gpus, chips)),
        system="windows",
        architecture=_ARCHITECTURES.get(architecture, architecture),
        kernel=f"10.0.{registry.build_number()}",
        distribution=("windows",),
        variables={name: environ[name] for name in _VARIABLES if environ.get(name)},  # to HIP, empty is unset
        nvidia=any(display.vendor == NVIDIA and display.present is not False for display in displays),
        rocminfo=answer.outcome,
        rocminfo_said=answer.said,
    )


def _has_ordinal(display: Display) -> bool:
    """Whether HIP's mask counts it, as it does each running adapter of AMD's, even one that HIP cannot use."""
    return display.present is not False and not display.adapter.problem


def _merged(displays: Sequence[Display], listed: Sequence[Gpu], chips: ChipTable) -> Iterator[Gpu]:
    """The GPUs that HIP lists and those that are present, in the order that a mask counts them."""
    left, gpus = sorted(displays, key=lambda display: not _has_ordinal(display)), []
    for gpu in listed:
        by_target = (each for each in left if chips.gpu(each.adapter.pci_id).gfx == gpu.gfx)
        by_name = (each for each in left if each.adapter.name == gpu.name)
        if display := next(by_target, None) or next(by_name, None):
            left.remove(display)
        known = chips.gpu(display.adapter.pci_id if display else 0, gfx=gpu.gfx, apu=gpu.integrated)
        gpus.append(replace(gpu, integrated=known.integrated, pci_id=known.pci_id))
    # The driver's HIP may lack a GPU that the wheels' HIP has, so one that is surely present still counts.
    unlisted = [each for each in left if each.present or (each.present is None and not listed)]
    free = (index for index in range(len(listed) + len(displays)) if index not in {gpu.index for gpu in listed})
    for display in unlisted:
        gpu = replace(chips.gpu(display.adapter.pci_id, name=display.adapter.name), memory_bytes=display.memory_bytes)
        gpus.append(replace(gpu, index=next(free)) if _has_ordinal(display) else replace(gpu, why_not="no-driver"))
    yield from sorted(gpus, key=lambda gpu: (gpu.index is None, gpu.index))


def _hip_libraries(environ: Mapping[str, str], venv: Path | None) -> list[Path]:
    """The venv's HIP and then the driver's, newest first."""
    folders = [*(site / "_rocm_sdk_core" / "bin" for site in (Venv(venv).sites if venv else ()))]
    folders.append(registry.system_folder(environ))
    return [path for folder in folders for path in sorted(folder.glob(_HIP_LIBRARIES), reverse=True)]


def _first_answer(libraries: Sequence[Path], environ: Mapping[str, str], adapters: int) -> HipAnswer:
    answer = HipAnswer("not-run")
    for library in libraries:
        ask = partial(ask_hip, library, environ)
        answer = ask("")
        if answer.gpus:
            return answer._replace(gpus=_numbered(answer.gpus, adapters, ask))
        if answer.outcome == "timeout":  # the next would hang in the same driver
            break
    return answer


def _numbered(gpus: Sequence[Gpu], adapters: int, ask: Callable[[str], HipAnswer]) -> list[Gpu]:
    """Give each its number in a mask. If HIP leaves an adapter out, only trying each number tells."""
    tried = range(adapters) if len(gpus) < adapters else ()
    left = {number: ask(str(number)).gpus for number in tried}
    numbers = {seen[0].uuid: number for number, seen in left.items() if len(seen) == 1 and seen[0].uuid}
    return [replace(gpu, index=numbers.get(gpu.uuid, place)) for place, gpu in enumerate(gpus)]


def ask_hip(library: Path, environ: Mapping[str, str], mask: str) -> HipAnswer:
    """What a HIP library lists under this mask, and no other."""
    plain = {name: value for name, value in environ.items() if name not in (HIP_MASK, CUDA_MASK)}
    command = [sys.executable, "-I", "-S", hip_devices.__file__, str(library)]
    done = run(command, env=plain | ({HIP_MASK: mask} if mask else {}), cwd=library.parent, timeout=HIP_TIMEOUT)
    if listing := done.stdout.partition(hip_devices.MARK)[2].partition("\n")[0]:
        gpus = msgspec.json.decode(listing, type=list[Gpu])
        return HipAnswer("whole", gpus) if gpus else HipAnswer("no-adapter", said=f"{library.name} lists no GPU")
    if done.timed_out:
        return HipAnswer("timeout", said=f"{library.name} gave no answer in {HIP_TIMEOUT:g} s")
    cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode:#x}"
    return HipAnswer("failed", said=f"{library.name} failed: {cause}")
