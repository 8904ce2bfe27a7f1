"""Which stacks run on some GPUs, and which of those the profile and the command line allow."""

import re
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from rocmenv.base.errors import UsageError
from rocmenv.base.requirements import (
    distance,
    glob_matches,
    named_version,
    numbers,
    typed_python,
    typed_range,
    version_matches,
)
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.gpus import Combination, GpuTarget, KnownBad, matching, override_value
from rocmenv.catalog.profile_schema import ProfileLimits
from rocmenv.catalog.stacks import Stack
from rocmenv.plan.cards import target_of_card
from rocmenv.plan.models import Candidate, Hardware, StackRequest

NIGHTLY = "nightly"


class Compatible(Struct, frozen=True, kw_only=True):
    stack: Stack
    kernel_targets: tuple[str, ...] = ()
    override: str = ""
    warnings: tuple[str, ...] = ()
    avoided: bool = False  # a known fault makes it the last resort


class Incompatible(Struct, frozen=True):
    stack: Stack
    why: str  # a sentence, without its full stop
    instead: str = ""


def compatibility(catalog: Catalog, stack: Stack, hardware: Hardware) -> Compatible | Incompatible:
    """Whether a stack runs on this hardware, natively or through an override, and if not, why."""
    if (stack.layout == "cpu") == bool(hardware.targets):
        return Incompatible(stack, "CPU torch is used with --gpu cpu, and only then")
    if hardware.glibc and numbers(hardware.glibc) < numbers(stack.glibc):
        why = f"{stack.name} needs glibc {stack.glibc}, and this system has {hardware.glibc}"
        return Incompatible(stack, why, "A container with a newer distribution can run it.")
    uncovered = [target for target in hardware.targets if not has_kernels(stack, target)]
    runs_as = next(_override_targets(catalog, stack, hardware.targets), "") if uncovered else ""
    entries = _known_bad(catalog, stack, hardware, overridden=bool(runs_as))
    if fatal := next((entry for entry in entries if entry.effect == "exclude"), None):
        return Incompatible(stack, fatal.summary, fatal.instead)
    if uncovered and not runs_as:
        return Incompatible(stack, _why_uncovered(stack, uncovered), _gpu(catalog, uncovered[0]).unsupported)
    warnings = [f"{entry.summary}. {entry.instead}".strip() for entry in entries]
    warnings += filter(None, (_gpu(catalog, target).override_warning for target in uncovered))
    return Compatible(
        stack=stack,
        kernel_targets=(runs_as,) if runs_as else hardware.targets,
        override=override_value(runs_as) if runs_as else "",
        warnings=tuple(warnings),
        avoided=any(entry.effect == "avoid" for entry in entries),
    )


def has_kernels(stack: Stack, target: str) -> bool:
    return target in stack.targets and target in stack.math_targets


def _gpu(catalog: Catalog, target: str) -> GpuTarget:
    return catalog.targets.get(target) or GpuTarget()


def _override_targets(catalog: Catalog, stack: Stack, targets: tuple[str, ...]) -> Iterator[str]:
    """The targets that the override could name. It applies to every GPU, so each must be able to run as that one."""
    if stack.system == "windows":  # its runtime does not read the variable
        return iter(())
    allowed = [(target, *_gpu(catalog, target).overrides) for target in targets]
    return (other for other in allowed[0] if has_kernels(stack, other) and all(other in each for each in allowed))


def _known_bad(catalog: Catalog, stack: Stack, hardware: Hardware, *, overridden: bool) -> list[KnownBad]:
    combination = Combination(
        targets=hardware.targets,
        torch=stack.torch,
        rocm=stack.rocm,
        overridden=overridden,
        gpu_count=max(hardware.gpu_count, len(hardware.targets)),
        other_targets=hardware.other_targets,
        glibc=hardware.glibc,
        wsl=hardware.wsl,
    )
    return list(matching(catalog.known_bad, combination).values())


def _why_uncovered(stack: Stack, uncovered: list[str]) -> str:
    names = ", ".join(uncovered)
    if all(target in stack.targets for target in uncovered):
        return f"{stack.name} lists {names}, but its math libraries have no kernels for it"
    return f"{stack.name} has no kernels for {names}"


class StackFilter(Struct, frozen=True, kw_only=True):
    torch: str = ""  # version ranges
    rocm: str = ""
    nightly: bool = False
    typed: str = ""  # the options as the user gave them
    with_torch: bool = True  # if not, only the stack's ROCm will be installed

    def holds(self, stack: Stack) -> bool:
        return (
            stack.nightly == self.nightly
            and version_matches(stack.torch, self.torch)
            and version_matches(stack.rocm, self.rocm)
        )

    def is_exactly(self, stack: Stack) -> bool:
        """Whether --rocm names this very release: 6.2 also holds 6.2.4, but means 6.2 where there is one."""
        named = named_version(self.rocm)
        return self.rocm.endswith("*") and "." in named and numbers(named) == numbers(stack.rocm)


def stack_filter(request: StackRequest, *, cpu: bool) -> StackFilter:
    """Parses --torch and --rocm. A local version such as 2.9.1+rocm6.4 stands for both."""
    torch, _, local = request.torch.strip().lower().partition("+")
    if local and not (local == "cpu" if cpu else local.startswith("rocm")):
        summary = f"--torch {request.torch} is not a {'CPU' if cpu else 'ROCm'} build."
        raise UsageError("invalid-version", summary, f"Leave out +{local}. CPU torch goes with --gpu cpu.")
    rocm = request.rocm.strip().lower() or local.removeprefix("cpu")
    options = (f"--{name} {text}" for name, text in (("rocm", request.rocm), ("torch", request.torch)) if text)
    return StackFilter(
        torch="" if torch == NIGHTLY else typed_range(torch, "torch"),
        rocm="" if rocm == NIGHTLY else typed_range(rocm, "rocm"),
        nightly=NIGHTLY in (torch, rocm) or ".dev" in torch,
        typed=" ".join(options),
    )


def unmet_options(candidate: Candidate, request: StackRequest) -> list[str]:
    """Those of --python, --rocm and --torch that the candidate does not meet. `request.python` is no path."""
    stack = candidate.stack
    wanted = stack_filter(request, cpu=stack.layout == "cpu")
    met = {
        "--python": typed_python(request.python) in ("", candidate.python),
        "--rocm": not request.rocm or replace(wanted, torch="").holds(stack),
        "--torch": not request.torch or (replace(wanted, rocm="") if request.rocm else wanted).holds(stack),
    }
    return [option for option, is_met in met.items() if not is_met]


def meets_limits(stack: Stack, limits: ProfileLimits) -> bool:
    on_cpu = stack.layout == "cpu"
    return (
        version_matches(stack.torch, limits.torch)
        and (on_cpu or version_matches(stack.rocm, limits.rocm))
        and (not limits.stacks or place_among(stack, limits.stacks) < len(limits.stacks))
    )


def place_among(stack: Stack, globs: tuple[str, ...]) -> int:
    """The index of the first glob that names a stack, or else the length. CPU torch is matched by torch alone."""
    name = stack.name
    if stack.layout == "cpu":
        name, globs = stack.torch, tuple(glob.partition("+")[0] for glob in globs)
    return next((place for place, glob in enumerate(globs) if glob_matches(name, [glob])), len(globs))


def options_for(stack: Stack, *, with_torch: bool = True) -> str:
    if not (with_torch and stack.has_torch):
        return f"--rocm {stack.rocm}"
    return f"--torch {stack.torch}" if stack.layout == "cpu" else f"--rocm {stack.rocm} --torch {stack.torch}"


class StackChoices(Struct, frozen=True, kw_only=True):
    """The stacks, narrowed in three steps. Each step is a part of the one before it, best first."""

    hardware: Hardware
    limits: ProfileLimits
    wanted: StackFilter
    incompatible: tuple[Incompatible, ...]  # newest first
    runnable: tuple[Compatible, ...]  # on this hardware
    allowed: tuple[Compatible, ...]  # by the profile
    requested: tuple[Compatible, ...]  # by the user

    @property
    def gpus(self) -> str:
        return " and ".join(self.hardware.targets) or "the CPU"


def filter_stacks(catalog: Catalog, limits: ProfileLimits, hardware: Hardware, wanted: StackFilter) -> StackChoices:
    stacks = (stack for stack in catalog.stacks if (stack.layout == "cpu") != bool(hardware.targets))
    newest_first = sorted(stacks, key=lambda stack: (numbers(stack.torch), numbers(stack.rocm)), reverse=True)
    results = [compatibility(catalog, stack, hardware) for stack in newest_first]
    runnable = [each for each in results if isinstance(each, Compatible)]
    runnable.sort(key=lambda each: rank(each, limits, wanted))
    allowed = [each for each in runnable if meets_limits(each.stack, limits)]
    return StackChoices(
        hardware=hardware,
        limits=limits,
        wanted=wanted,
        incompatible=tuple(each for each in results if isinstance(each, Incompatible)),
        runnable=tuple(runnable),
        allowed=tuple(allowed),
        requested=tuple(each for each in allowed if wanted.holds(each.stack)),
    )


def rank(each: Compatible, limits: ProfileLimits, wanted: StackFilter, *, compiles: bool = False) -> tuple[int, ...]:
    """A sort key, lowest first. Ties are left in their order, which is newest first."""
    stack = each.stack
    # Building for a bundled stack needs a system ROCm that few have, so being tested does not count.
    needs_toolchain = compiles and stack.layout == "bundled"
    return (
        not wanted.is_exactly(stack),
        len(limits.prefer_stacks) if needs_toolchain else place_among(stack, limits.prefer_stacks),
        bool(each.override),
        compiles,
        stack.layout != "per-gpu",
        not stack.documented,
    )


def nearest(fits: Iterable[Compatible], versions: dict[str, str]) -> Compatible | None:
    """The stack closest to these versions of "torch", "rocm" or a companion, compared in the order given."""

    def gap(each: Compatible) -> list[tuple[int, ...]]:
        own = each.stack.versions | {"rocm": each.stack.rocm}
        return [distance(own.get(name, ""), version) for name, version in versions.items() if version]

    return min((each for each in fits if not each.stack.nightly), key=gap, default=None)


def typed_targets(text: str, catalog: Catalog) -> tuple[str, ...]:
    """The distinct targets that --gpu names: "gfx1100,gfx1030", "1100", "gfx90a:sramecc+:xnack-" or a card's name."""
    targets: list[str] = []
    for part in re.split(r"[,;]", text):
        words = (word.partition(":")[0] for word in part.lower().split())
        named = [f"gfx{word}" if word[:1].isdigit() else word for word in words]
        targets += named if all(it in catalog.targets for it in named) else [target_of_card(part.strip(), catalog)]
    return tuple(dict.fromkeys(targets))
