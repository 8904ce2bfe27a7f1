"""Plain answers where nothing can be planned, each with the nearest thing that works."""

from collections.abc import Iterable, Sequence

from msgspec import structs

from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.base.requirements import glob_matches, named_version, numbers
from rocmenv.catalog.catalog import Catalog
from rocmenv.plan.limits import format_ranges, unmet
from rocmenv.plan.models import Release
from rocmenv.plan.stacks import (
    Compatible,
    Incompatible,
    StackChoices,
    compatibility,
    meets_limits,
    nearest,
    options_for,
)


def sentences(*parts: str) -> str:
    """Joins the parts that are not empty as sentences, each once."""
    return " ".join(dict.fromkeys(part if part.endswith(".") else f"{part}." for part in parts if part))


def title(release: Release) -> str:
    return f"{release.name} {release.version}".strip()


def require_some_stack(catalog: Catalog, choices: StackChoices, name: str) -> None:
    """Raises if no stack is left, and blames the first step that left none."""
    limits, targets = choices.limits, choices.hardware.targets
    if not targets and choices.wanted.rocm:
        raise UsageError("usage", f"--gpu cpu takes CPU torch, so {choices.wanted.typed} cannot apply.", "Drop one.")
    if refused := [target for target in targets if limits.targets and not glob_matches(target, limits.targets)]:
        summary = sentences(f"{name} does not run on {' or '.join(refused)}", limits.why)
        raise RocmenvError("unsupported-gpu", summary, limits.instead or f"It runs on {', '.join(limits.targets)}.")
    if not choices.runnable:
        raise _nothing_runs(catalog, choices)
    if not choices.allowed:
        raise _profile_allows_none(choices, name)
    if not choices.requested:
        raise _request_unmet(choices, name)


def _nothing_runs(catalog: Catalog, choices: StackChoices) -> RocmenvError:
    alone = [target for target in choices.hardware.targets if _runs_alone(catalog, choices, target)]
    if alone:
        summary = f"No ROCm build of torch runs on {choices.gpus} together."
        return RocmenvError("mixed-gpus", summary, f"Set up for one kind at a time: --gpu {' or --gpu '.join(alone)}.")
    facts = [catalog.targets[target] for target in choices.hardware.targets if target in catalog.targets]
    if not facts and choices.hardware.targets:
        hint = "Check the name with `rocmenv detect`. For a GPU that is newer than rocmenv, upgrade rocmenv."
        return UsageError("unknown-target", f"The catalog has no GPU target named {choices.gpus}.", hint)
    advice = next((each.unsupported for each in facts if each.unsupported), "")
    why, instead = _first_reason(() if advice else choices.incompatible)
    summary = sentences(f"No ROCm build of torch runs on {choices.gpus}", why)
    hint = sentences(advice, instead, choices.limits.instead, "--gpu cpu sets it up without the GPU")
    return RocmenvError("unsupported-gpu", summary, hint)


def _runs_alone(catalog: Catalog, choices: StackChoices, target: str) -> bool:
    hardware = structs.replace(choices.hardware, targets=(target,))
    return any(isinstance(compatibility(catalog, stack, hardware), Compatible) for stack in catalog.stacks)


def _profile_allows_none(choices: StackChoices, name: str) -> RocmenvError:
    why, instead = _first_reason(each for each in choices.incompatible if meets_limits(each.stack, choices.limits))
    summary = sentences(f"No stack that {name} can use runs on {choices.gpus}", choices.limits.why, why)
    fallback = f"Other applications can use torch {choices.runnable[0].stack.name} there"
    return RocmenvError("no-stack", summary, sentences(choices.limits.instead or fallback, instead))


def _request_unmet(choices: StackChoices, name: str) -> RocmenvError:
    wanted = choices.wanted
    closest = nearest(choices.allowed, {"torch": named_version(wanted.torch), "rocm": named_version(wanted.rocm)})
    hint = f"The nearest that works is {options_for(closest.stack, with_torch=wanted.with_torch)}." if closest else ""
    if any(wanted.holds(each.stack) for each in choices.runnable):
        return RocmenvError("no-stack", sentences(f"{name} cannot use {wanted.typed}", choices.limits.why), hint)
    if other := next((each for each in choices.incompatible if wanted.holds(each.stack)), None):
        return RocmenvError("no-stack", sentences(f"{wanted.typed} does not run on {choices.gpus}", other.why), hint)
    summary = f"No build of torch was found for {wanted.typed}."
    return UsageError("unknown-stack", summary, sentences(hint, "`rocmenv matrix` lists them"))


def torch_refusal(choices: StackChoices, release: Release, ranges: dict[str, str]) -> RocmenvError:
    """The error for a release whose torch and companions are in no requested stack."""
    names = choices.requested[0].stack.versions
    asks = f"{title(release)} needs {format_ranges(ranges, names)}"
    if suited := next((each for each in choices.allowed if not unmet(ranges, each.stack)), None):
        summary = f"{asks}, which {choices.wanted.typed} does not have on {choices.gpus}."
        return RocmenvError("no-stack", summary, f"{options_for(suited.stack)} has it.")
    why, instead = _first_reason(each for each in choices.incompatible if not unmet(ranges, each.stack))
    limited = any(not unmet(ranges, each.stack) for each in choices.runnable)
    lack = "its profile allows no such stack" if limited else f"no such build is known to run on {choices.gpus}"
    summary = sentences(f"{asks}, and {lack}", choices.limits.why if limited else why)
    versions = {name: named_version(ranges.get(name, "")) for name in names}
    hint = sentences(_nearest_build(choices, versions), choices.limits.instead, instead)
    apart = "One kind of GPU alone, chosen with --gpu, may have it" if len(choices.hardware.targets) > 1 else ""
    return RocmenvError("no-stack", summary, sentences(hint, apart))


def _nearest_build(choices: StackChoices, versions: dict[str, str]) -> str:
    closest = nearest(choices.allowed, versions)
    if closest is None:
        return ""
    stack = closest.stack
    companions = [f"{name} {stack.companions[name]}" for name in stack.companions if versions.get(name)]
    text = f"The nearest that does is torch {stack.name}" + (f", with {' and '.join(companions)}" if companions else "")
    stacks = [fit.stack for fit in choices.runnable] + [other.stack for other in choices.incompatible]
    unlisted = numbers(versions["torch"]) > max(numbers(known.torch) for known in stacks)
    return sentences(text, f"--torch {versions['torch']} looks for it on the indexes" if unlisted else "")


def python_refusal(
    choices: StackChoices, release: Release, fits: Sequence[Compatible], requested: str, usable: list[str]
) -> RocmenvError:
    allowed = " and ".join(filter(None, (release.requires_python, choices.limits.python)))
    if usable:
        summary = f"{title(release)} cannot be set up on Python {requested} for {choices.gpus}"
        summary += f": it needs Python {allowed}." if allowed else ": torch has no such build."
        return RocmenvError("no-python", summary, f"Use --python {' or '.join(usable)}.")
    have = sorted({python for each in fits for python in each.stack.pythons}, key=numbers)
    summary = f"{title(release)} needs Python {allowed}, and its stacks for {choices.gpus} have {', '.join(have)}."
    return RocmenvError("no-python", summary, choices.limits.instead or "Its Python limit or its torch pin must give.")


def _first_reason(stacks: Iterable[Incompatible]) -> tuple[str, str]:
    """Why the first of these stacks does not run, and what to do instead."""
    return next(((each.why, each.instead) for each in stacks), ("", ""))
