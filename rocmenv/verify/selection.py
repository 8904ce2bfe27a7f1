"""Which checks an environment gets, and the check that a probe's report makes."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from rocmenv.base.results import Check, Framework
from rocmenv.base.text import read_text
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.profile_schema import ProfileCheck
from rocmenv.catalog.stacks import COMPANIONS
from rocmenv.contents.code_objects import gpu_targets, has_code_for
from rocmenv.verify.child import check_detail

_COMPILING = 300  # seconds, where a first use compiles kernels or reads gigabytes from a cold network disk
_PRECISIONS = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}

Affected = Literal["all", "application", "none"]  # the checks whose results a change puts in doubt


class Expected(Struct, frozen=True):
    """What the probes hold the environment to."""

    stack_name: str
    targets: tuple[str, ...]
    gpu_count: int


class Probe(Struct, frozen=True):
    id: str
    call: tuple[str, ...] = ()  # a module in probes/, a function in it, and that function's arguments
    script: str = ""  # or else an application's own check
    after: str = ""  # the check without which this one would say nothing
    needs_gpu: bool = True
    seconds: float = 120


def stack_probes(installed: Collection[str], gpu_count: int) -> list[Probe]:
    """In the order in which they run. A `gpu_count` of 0 is the CPU stack."""
    if "torch" not in installed:
        return []
    probes = [Probe("torch", ("builds", "torch_build"), needs_gpu=False, seconds=_COMPILING)]
    probes += [
        Probe(name, ("builds", "companion", name), after="torch", needs_gpu=False)
        for name in COMPANIONS
        if name in installed
    ]
    if gpu_count:
        probes.append(Probe("gpu-visible", ("devices", "visible"), after="torch"))
        probes.append(Probe("gpu-kernel", ("devices", "kernel"), after="gpu-visible"))
    ready = "gpu-kernel" if gpu_count else "torch"
    probes += _numerics(ready)
    if "bitsandbytes" in installed:
        probes += _bitsandbytes(ready)
    return probes + (_gpu_only(installed, gpu_count) if gpu_count else [])


def app_probes(checks: Sequence[ProfileCheck], stack: Sequence[Probe]) -> list[Probe]:
    ids = {probe.id for probe in stack}
    return [
        Probe(
            f"app-{check.id}" if check.id in ids else check.id,
            script=check.script,
            after=next((id for id in ("gpu-kernel" if check.needs_gpu else "torch", "torch") if id in ids), ""),
            needs_gpu=check.needs_gpu,
            seconds=check.timeout,
        )
        for check in checks
    ]


def still_valid(earlier: Sequence[Check], affected: Affected, app_checks: Sequence[ProfileCheck]) -> dict[str, Check]:
    """The earlier results that a change leaves standing, by id."""
    of_app = {id for check in app_checks for id in (check.id, f"app-{check.id}")} if affected == "application" else ()
    return {check.id: check for check in earlier if affected != "all" and check.id not in of_app}


def _numerics(ready: str) -> list[Probe]:
    return [
        Probe(f"{operation}-{short}", ("numerics", operation, dtype), after=ready, seconds=_COMPILING)
        for operation in ("matmul", "convolution", "attention")
        for short, dtype in _PRECISIONS.items()
    ]


def _bitsandbytes(ready: str) -> list[Probe]:
    library = "bitsandbytes-library"
    return [
        Probe(library, ("quantization", "library"), after=ready),
        Probe("bitsandbytes-4bit", ("quantization", "four_bit"), after=library),
        Probe("bitsandbytes-optimizer", ("quantization", "optimizer"), after=library),
    ]


def _gpu_only(installed: Collection[str], gpu_count: int) -> list[Probe]:
    probes = [
        Probe(f"attention-{kernel}", ("numerics", "fused_attention", kernel), after="gpu-kernel")
        for kernel in ("flash", "efficient")
    ]
    if "triton" in installed:
        probes.append(Probe("triton", ("triton_kernel", "kernel"), after="gpu-kernel", seconds=_COMPILING))
    if gpu_count > 1:  # last, because a bad link between GPUs can hang them both
        probes.append(Probe("gpu-copy", ("devices", "copies"), after="gpu-kernel"))
    return probes


class ProbeReport(Struct, frozen=True):
    outcome: Literal["passed", "failed", "unavailable"]
    detail: str
    printed: dict[str, int]  # bytes written to each stream so far
    evidence: str = ""
    library: str = ""  # a HIP library that was loaded, which succeeds whatever GPUs it holds code for
    last: bool = False  # the process runs no more probes


def judge(id: str, report: ProbeReport, expected: Expected) -> Check:
    if report.library:
        return _judge_library(id, report, expected.targets)
    text = check_detail(report.detail, report.evidence)
    if report.outcome == "unavailable":
        return Check(id, "not-run", text, unavailable=True)
    return Check(id, report.outcome, text)


def _judge_library(id: str, report: ProbeReport, targets: tuple[str, ...]) -> Check:
    held = gpu_targets(Path(report.library))
    if missing := [target for target in targets if not has_code_for(held, target)]:
        others = f", only for {', '.join(sorted(held))}" if held else ", or for any GPU"
        return Check(id, "failed", f"{report.detail}, but it holds no code for {', '.join(missing)}{others}")
    return Check(id, "passed", f"{report.detail}, with code for {', '.join(targets)}")


def framework_checks(frameworks: Iterable[Framework], catalog: Catalog) -> tuple[ProfileCheck, ...]:
    """A check for each framework other than torch. Each has a process to itself, since they may not share one."""
    known = (it for it in frameworks if it.name != "torch" and it.name in catalog.frameworks.entries)
    return tuple(
        ProfileCheck(
            id=it.name,
            script=f"{read_text(catalog.frameworks.check_file(it.name))}\n\ncheck({it.device == 'gpu'})\n",
            timeout=_COMPILING,
            needs_gpu=it.device == "gpu",
        )
        for it in known
    )
