"""Plain answers where nothing can be planned, each with the nearest thing that works."""

from collections.abc import Iterable, Sequence

from msgspec import structs

from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.base.requirements import glob_matches, named_version, numbers
from rocmenv.catalog.catalog import Catalog
from rocmenv.plan.limits import provided, spelled, unmet
from rocmenv.plan.models import Release
from rocmenv.plan.stacks import Compatible, Incompatible, StackChoices, compatibility, meets_needs, nearest, options_for


def sentences(*parts: str) -> str:
    return " ".join(dict.fromkeys(part if part.endswith(".") else f"{part}." for part in parts if part))


def title(release: Release) -> str:
    return f"{release.name} {release.version}".strip()


def require_some_stack(catalog: Catalog, field: StackChoices, name: str) -> None:
    needs, targets = field.needs, field.hardware.targets
    if not targets and field.wish.rocm:
        raise UsageError("usage", f"--gpu cpu takes CPU torch, so {field.wish.typed} cannot apply.", "Drop one.")
    if refused := [target for target in targets if needs.targets and not glob_matches(target, needs.targets)]:
        summary = sentences(f"{name} does not run on {' or '.join(refused)}", needs.why)
        raise RocmenvError("unsupported-gpu", summary, needs.instead or f"It runs on {', '.join(needs.targets)}.")
    if not field.runnable:
        raise _nothing_runs(catalog, field)
    if not field.allowed:
        raise _profile_allows_none(field, name)
    if not field.wished:
        raise _wish_unmet(field, name)


def _nothing_runs(catalog: Catalog, field: StackChoices) -> RocmenvError:
    alone = [target for target in field.hardware.targets if _runs_alone(catalog, field, target)]
    if alone:
        summary = f"No ROCm build of torch runs on {field.gpus} together."
        return RocmenvError("mixed-gpus", summary, f"Set up for one kind at a time: --gpu {' or --gpu '.join(alone)}.")
    facts = [catalog.targets[target] for target in field.hardware.targets if target in catalog.targets]
    if not facts and field.hardware.targets:
        hint = "Check the name with `rocmenv detect`. For a GPU that is newer than rocmenv, upgrade rocmenv."
        return UsageError("unknown-target", f"The catalog has no GPU target named {field.gpus}.", hint)
    advice = next((each.unsupported for each in facts if each.unsupported), "")
    misfit = None if advice else _first(field.misfits)
    summary = sentences(f"No ROCm build of torch runs on {field.gpus}", _why(misfit))
    hint = sentences(advice, _instead(misfit), field.needs.instead, "--gpu cpu sets it up without the GPU")
    return RocmenvError("unsupported-gpu", summary, hint)


def _runs_alone(catalog: Catalog, field: StackChoices, target: str) -> bool:
    hardware = structs.replace(field.hardware, targets=(target,))
    return any(isinstance(compatibility(catalog, stack, hardware), Compatible) for stack in catalog.stacks)


def _profile_allows_none(field: StackChoices, name: str) -> RocmenvError:
    misfit = _first(each for each in field.misfits if meets_needs(each.stack, field.needs))
    summary = sentences(f"No stack that {name} can use runs on {field.gpus}", field.needs.why, _why(misfit))
    fallback = f"Other applications can use torch {field.runnable[0].stack.name} there"
    return RocmenvError("no-stack", summary, sentences(field.needs.instead or fallback, _instead(misfit)))


def _wish_unmet(field: StackChoices, name: str) -> RocmenvError:
    wish = field.wish
    closest = nearest(field.allowed, {"torch": named_version(wish.torch), "rocm": named_version(wish.rocm)})
    hint = f"The nearest that works is {options_for(closest.stack)}." if closest else ""
    if any(wish.holds(each.stack) for each in field.runnable):
        return RocmenvError("no-stack", sentences(f"{name} cannot use {wish.typed}", field.needs.why), hint)
    if misfit := _first(each for each in field.misfits if wish.holds(each.stack)):
        return RocmenvError("no-stack", sentences(f"{wish.typed} does not run on {field.gpus}", misfit.why), hint)
    summary = f"No build of torch was found for {wish.typed}."
    return UsageError("unknown-stack", summary, sentences(hint, "`rocmenv matrix` lists them"))


def torch_refusal(field: StackChoices, release: Release, demands: dict[str, str]) -> RocmenvError:
    """No wished stack has the torch, torchvision and torchaudio that the release asks for."""
    names = provided(field.wished[0].stack)
    asks = f"{title(release)} needs {spelled(demands, names)}"
    if suited := next((each for each in field.allowed if not unmet(demands, each.stack)), None):
        summary = f"{asks}, which {field.wish.typed} does not have on {field.gpus}."
        return RocmenvError("no-stack", summary, f"{options_for(suited.stack)} has it.")
    misfit = _first(each for each in field.misfits if not unmet(demands, each.stack))
    limited = any(not unmet(demands, each.stack) for each in field.runnable)
    lack = "its profile allows no such stack" if limited else f"no such build is known to run on {field.gpus}"
    summary = sentences(f"{asks}, and {lack}", field.needs.why if limited else _why(misfit))
    versions = {name: named_version(demands.get(name, "")) for name in names}
    hint = sentences(_nearest_build(field, versions), field.needs.instead, _instead(misfit))
    apart = "One kind of GPU alone, chosen with --gpu, may have it" if len(field.hardware.targets) > 1 else ""
    return RocmenvError("no-stack", summary, sentences(hint, apart))


def _nearest_build(field: StackChoices, versions: dict[str, str]) -> str:
    closest = nearest(field.allowed, versions)
    if closest is None:
        return ""
    stack = closest.stack
    companions = [f"{name} {stack.companions[name]}" for name in stack.companions if versions.get(name)]
    text = f"The nearest that does is torch {stack.name}" + (f", with {' and '.join(companions)}" if companions else "")
    stacks = [fit.stack for fit in field.runnable] + [misfit.stack for misfit in field.misfits]
    unlisted = numbers(versions["torch"]) > max(numbers(known.torch) for known in stacks)
    return sentences(text, f"--torch {versions['torch']} looks for it on the indexes" if unlisted else "")


def python_refusal(
    field: StackChoices, release: Release, fits: Sequence[Compatible], wished: str, usable: list[str]
) -> RocmenvError:
    limits = " and ".join(filter(None, (release.requires_python, field.needs.python)))
    if usable:
        summary = f"{title(release)} cannot be set up on Python {wished} for {field.gpus}"
        summary += f": it needs Python {limits}." if limits else ": torch has no such build."
        return RocmenvError("no-python", summary, f"Use --python {' or '.join(usable)}.")
    have = sorted({python for each in fits for python in each.stack.pythons}, key=numbers)
    summary = f"{title(release)} needs Python {limits}, and its stacks for {field.gpus} have {', '.join(have)}."
    return RocmenvError("no-python", summary, field.needs.instead or "Its Python limit or its torch pin must give.")


def _first(misfits: Iterable[Incompatible]) -> Incompatible | None:
    return next(iter(misfits), None)


def _why(misfit: Incompatible | None) -> str:
    return misfit.why if misfit else ""


def _instead(misfit: Incompatible | None) -> str:
    return misfit.instead if misfit else ""
