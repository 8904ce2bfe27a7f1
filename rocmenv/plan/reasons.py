"""A candidate, with the reason for each of its choices."""

from collections.abc import Iterator

from msgspec import structs

from rocmenv.plan.coverage import Fit
from rocmenv.plan.demands import provided, spelled, unmet
from rocmenv.plan.interpreters import installed_version
from rocmenv.plan.options import ReleasePlan
from rocmenv.plan.refusals import sentences, title
from rocmenv.plan.values import Candidate, Reason
from rocmenv.plan.versions import numbers
from rocmenv.plan.wishes import place_among

_LAYOUTS = {
    "per-gpu": "in wheels for {gpus} alone (from about {gigabytes:.1f} GB)",
    "all-devices": "in wheels for every GPU (about {gigabytes:.1f} GB)",
    "bundled": "inside torch's wheel, which serves every GPU (about {gigabytes:.1f} GB)",
}


def explained_candidate(plan: ReleasePlan, fit: Fit, python: str, why_release: str) -> Candidate:
    verdict, needed = plan.bitsandbytes(fit, python), plan.needs_bitsandbytes(python)
    texts = {
        "application": why_release,
        "python": _python(plan, python),
        "torch": _torch(plan, fit, python),
        "rocm": _rocm(plan, fit),
        "override": _override(plan, fit),
        "bitsandbytes": verdict.text if needed else "",
    }
    return structs.replace(
        plan.bare_candidate(fit, python),
        bitsandbytes=verdict.route,
        reasons=tuple(Reason(topic, text) for topic, text in texts.items() if text),
        warnings=tuple(filter(None, (*fit.warnings, *_warnings(plan, fit), needed and verdict.warning))),
    )


def _python(plan: ReleasePlan, python: str) -> str:
    limits = " and ".join(filter(None, (plan.release.requires_python, plan.field.needs.python)))
    source = "is installed" if installed_version(python, plan.pythons) else "will be fetched by uv"
    asked = "was asked for, and " if plan.wishes.python else ""
    return sentences(f"Python {python} {asked}{source}", limits and f"{title(plan.release)} needs {limits}")


def _torch(plan: ReleasePlan, fit: Fit, python: str) -> str:
    stack, needs, name = fit.stack, plan.field.needs, title(plan.release)
    asks = spelled(plan.demands(python), provided(stack)) or (needs.torch and f"torch{needs.torch}")
    if _is_tested(plan, fit):
        standing = f"is what {plan.release.name} is tested on"
    elif not stack.catalogued:
        standing = "was found on the index, and is not in the catalog"
    else:
        standing = "is a set that its owner documents" if stack.documented else "is known only from users' reports"
    return sentences(
        f"torch {stack.name} {standing}",
        plan.wishes.torch and f"--torch {plan.wishes.torch} was asked for",
        f"{name} needs {asks}" if asks else f"{name} sets no limit on it",
        "" if _is_tested(plan, fit) else _passed_over(plan, fit, python),
    )


def _passed_over(plan: ReleasePlan, fit: Fit, python: str) -> str:
    """Why the newest torch that would do is not the one chosen."""
    suited = (each for each in plan.field.wished if not unmet(plan.demands(python), each.stack))
    newest = max(suited, key=lambda each: numbers(each.stack.torch))
    drawbacks = {
        "has a known fault on this GPU": newest.avoided and not fit.avoided,
        "needs an override": newest.override and not fit.override,
        "comes in far larger wheels": fit.stack.layout == "per-gpu" != newest.stack.layout,
        "is not documented by its owner": fit.stack.documented and not newest.stack.documented,
    }
    drawback = next((text for text, holds in drawbacks.items() if holds), "")
    return f"The newer {newest.stack.name} {drawback}" if drawback and newest.stack.torch != fit.stack.torch else ""


def _rocm(plan: ReleasePlan, fit: Fit) -> str:
    stack, targets = fit.stack, " and ".join(fit.kernel_targets)
    if stack.layout == "cpu":
        return "--gpu cpu takes CPU torch, and no ROCm."
    where = _LAYOUTS[stack.layout].format(gpus=targets, gigabytes=stack.download_mb / 1000)
    system = plan.field.hardware.system_rocm
    return sentences(
        f"ROCm {stack.rocm} has kernels for {targets}, {where}",
        plan.wishes.rocm and f"--rocm {plan.wishes.rocm} was asked for",
        system and f"The system's ROCm {system} is not needed",
    )


def _override(plan: ReleasePlan, fit: Fit) -> str:
    if not fit.override:
        return ""
    lacking = " and ".join(target for target in plan.field.hardware.targets if target not in fit.kernel_targets)
    return f"HSA_OVERRIDE_GFX_VERSION={fit.override} runs {lacking} as {fit.kernel_targets[0]} on this stack."


def _is_tested(plan: ReleasePlan, fit: Fit) -> bool:
    tested = plan.field.needs.prefer_stacks
    return place_among(fit.stack, tested) < len(tested)


def _warnings(plan: ReleasePlan, fit: Fit) -> Iterator[str]:
    stack, tested = fit.stack, plan.field.needs.prefer_stacks
    if tested and not _is_tested(plan, fit):
        yield f"{plan.release.name} is untested on torch {stack.name}: it is tested on {', '.join(tested)}."
    if not stack.catalogued:
        kind = "a nightly build" if stack.nightly else "not in the catalog"
        yield f"torch {stack.name} is {kind}, so only the checks can tell whether it runs on {plan.field.gpus}."
    if len(plan.field.hardware.targets) > 1:
        yield "Unlike GPUs in one process are reported to give memory faults. If so, expose one kind at a time."
