"""Whether a stack runs on some GPUs, and with which override."""

from collections.abc import Iterator

from msgspec import Struct

from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.gpus import Target, override_value
from rocmenv.catalog.known_bad import Combination, KnownBad, matching
from rocmenv.catalog.stacks import Stack
from rocmenv.plan.values import Hardware
from rocmenv.plan.versions import numbers


class Fit(Struct, frozen=True, kw_only=True):
    stack: Stack
    kernel_targets: tuple[str, ...] = ()
    override: str = ""
    warnings: tuple[str, ...] = ()
    avoided: bool = False  # a known fault makes it the last resort


class Misfit(Struct, frozen=True):
    stack: Stack
    why: str  # a sentence, without its full stop
    instead: str = ""


def fit(catalog: Catalog, stack: Stack, hardware: Hardware) -> Fit | Misfit:
    if (stack.layout == "cpu") == bool(hardware.targets):
        return Misfit(stack, "CPU torch is used with --gpu cpu, and only then")
    if hardware.glibc and numbers(hardware.glibc) < numbers(stack.glibc):
        why = f"{stack.name} needs glibc {stack.glibc}, and this system has {hardware.glibc}"
        return Misfit(stack, why, "A container with a newer distribution can run it.")
    uncovered = [target for target in hardware.targets if not covers(stack, target)]
    stand_in = next(_stand_ins(catalog, stack, hardware.targets), "") if uncovered else ""
    entries = _known_bad(catalog, stack, hardware, overridden=bool(stand_in))
    if fatal := next((entry for entry in entries if entry.effect == "exclude"), None):
        return Misfit(stack, fatal.summary, fatal.instead)
    if uncovered and not stand_in:
        return Misfit(stack, _lack(stack, uncovered), _facts(catalog, uncovered[0]).unsupported)
    warnings = [f"{entry.summary}. {entry.instead}".strip() for entry in entries]
    warnings += filter(None, (_facts(catalog, target).override_warning for target in uncovered))
    return Fit(
        stack=stack,
        kernel_targets=(stand_in,) if stand_in else hardware.targets,
        override=override_value(stand_in) if stand_in else "",
        warnings=tuple(warnings),
        avoided=any(entry.effect == "avoid" for entry in entries),
    )


def covers(stack: Stack, target: str) -> bool:
    return target in stack.targets and target in stack.math_targets


def _facts(catalog: Catalog, target: str) -> Target:
    return catalog.targets.get(target) or Target()


def _stand_ins(catalog: Catalog, stack: Stack, targets: tuple[str, ...]) -> Iterator[str]:
    """The override applies to every GPU, so all of them must be able to run as the same target."""
    choices = [(target, *_facts(catalog, target).overrides) for target in targets]
    return (other for other in choices[0] if covers(stack, other) and all(other in choice for choice in choices))


def _known_bad(catalog: Catalog, stack: Stack, hardware: Hardware, *, overridden: bool) -> list[KnownBad]:
    now = Combination(
        targets=hardware.targets,
        torch=stack.torch,
        rocm=stack.rocm,
        overridden=overridden,
        gpu_count=max(hardware.gpu_count, len(hardware.targets)),
        other_targets=hardware.other_targets,
        glibc=hardware.glibc,
        wsl=hardware.wsl,
    )
    return list(matching(catalog.known_bad, now).values())


def _lack(stack: Stack, uncovered: list[str]) -> str:
    names = ", ".join(uncovered)
    if all(target in stack.targets for target in uncovered):
        return f"{stack.name} lists {names}, but its math libraries have no kernels for it"
    return f"{stack.name} has no kernels for {names}"
