"""The ways to serve one release, best first and each with its reasons; or why there is none."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property, partial

from msgspec import Struct, structs
from packaging.requirements import Requirement

from rocmenv.base.errors import RocmenvError
from rocmenv.base.platform import PLATFORM
from rocmenv.base.requirements import name_of, numbers, parse_requirements
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.stacks import COMPANIONS
from rocmenv.plan.bitsandbytes import BITSANDBYTES, Verdict, choose_route
from rocmenv.plan.frameworks import unserved
from rocmenv.plan.limits import (
    accepts_python,
    by_preference,
    format_ranges,
    installed_version,
    is_available,
    stack_requirements,
    unmet,
)
from rocmenv.plan.messages import python_refusal, sentences, title, torch_refusal
from rocmenv.plan.models import BitsandbytesChoice, Candidate, Pythons, Reason, Release, StackRequest
from rocmenv.plan.stacks import Compatible, StackChoices, place_among, rank

_LAYOUTS = {
    "per-gpu": "in wheels for {gpus} alone (from about {gigabytes:.1f} GB)",
    "all-devices": "in wheels for every GPU (about {gigabytes:.1f} GB)",
    "bundled": "inside torch's wheel, which serves every GPU (about {gigabytes:.1f} GB)",
}


class StackPythons(Struct, frozen=True):
    """A stack, with the Pythons on which it can serve a release."""

    fit: Compatible
    pythons: list[str]  # best first


class Refusal(Struct, frozen=True):
    error: RocmenvError
    final: bool = False  # an older release is then only named: the user must choose it


class ReleasePlan:
    """Narrows the requested stacks and their Pythons to those that can serve one release."""

    def __init__(
        self, catalog: Catalog, choices: StackChoices, release: Release, request: StackRequest, pythons: Pythons
    ) -> None:
        self.choices, self.release, self.request, self.pythons = choices, release, request, pythons
        self._catalog = catalog
        # What the release asks of torch, its companions and bitsandbytes, which can depend on the Python.
        self.ranges = cache(lambda python: stack_requirements(release, python, ("torch", *COMPANIONS, BITSANDBYTES)))

    def needs_bitsandbytes(self, python: str) -> bool:
        return BITSANDBYTES in self.ranges(python) or self.request.bitsandbytes != "auto"

    def bare_candidate(self, fit: Compatible, python: str) -> Candidate:
        return Candidate(
            release=self.release,
            stack=fit.stack,
            python=python,
            override=fit.override,
            kernel_targets=fit.kernel_targets,
        )

    def bitsandbytes(self, fit: Compatible, python: str) -> Verdict:
        pin = self.ranges(python).get(BITSANDBYTES, "")
        return choose_route(self._catalog, self.bare_candidate(fit, python), pin, self.request.bitsandbytes)

    def options(self) -> list[StackPythons] | Refusal:
        """What is left, best first; or a refusal from the first step that leaves nothing, which is the true reason."""
        with_torch = self._with_torch()
        if not with_torch:
            return Refusal(torch_refusal(self.choices, self.release, self.ranges(self._likely_python())))
        with_python = self._with_python(with_torch, self.request.python)
        if not with_python:
            return self._no_python(with_torch)
        served = _narrowed(with_python, self._has_bitsandbytes_if_needed)
        if not served:
            return self._no_bitsandbytes(with_python)
        available = _narrowed(served, lambda _, python: is_available(python, self.pythons))
        return self._ranked(self._soundest(available)) or self._python_missing(served)

    def _likely_python(self) -> str:
        stack = self.choices.requested[0].stack
        order = by_preference(stack, self.choices.limits, self.pythons, "")
        return self.request.python or next(filter(self._accepts, order), order[0])

    def _accepts(self, python: str) -> bool:
        ranges = (self.release.requires_python, self.choices.limits.python)
        return all(accepts_python(each, python, self.pythons) for each in ranges)

    def _with_torch(self) -> list[Compatible]:
        """The stacks whose torch the release takes. Markers can tie a pin to a Python, so only accepted ones count."""

        def suits(fit: Compatible) -> bool:
            pythons = list(filter(self._accepts, fit.stack.pythons)) or [self._likely_python()]
            return any(not unmet(self.ranges(python), fit.stack) for python in pythons)

        return list(filter(suits, self.choices.requested))

    def _with_python(self, fits: list[Compatible], requested: str) -> list[StackPythons]:
        limits = self.choices.limits
        options = (StackPythons(fit, by_preference(fit.stack, limits, self.pythons, requested)) for fit in fits)
        return _narrowed(options, self._suits)

    def _suits(self, fit: Compatible, python: str) -> bool:
        return self._accepts(python) and not unmet(self.ranges(python), fit.stack)

    def _has_bitsandbytes_if_needed(self, fit: Compatible, python: str) -> bool:
        return not self.needs_bitsandbytes(python) or bool(self.bitsandbytes(fit, python).route)

    def _soundest(self, options: list[StackPythons]) -> list[StackPythons]:
        """Drops those with a flawed bitsandbytes or a known fault, unless there is nothing else."""

        def faults(option: StackPythons) -> tuple[bool, bool]:
            python = option.pythons[0]
            flawed = self.needs_bitsandbytes(python) and bool(self.bitsandbytes(option.fit, python).warning)
            return flawed, option.fit.avoided

        least = min(map(faults, options), default=None)
        return [option for option in options if faults(option) == least]

    def _ranked(self, options: list[StackPythons]) -> list[StackPythons]:
        def key(option: StackPythons) -> tuple[int, ...]:
            python = option.pythons[0]
            route = self.bitsandbytes(option.fit, python).route if self.needs_bitsandbytes(python) else None
            compiles = bool(route and route.kind != "wheel")
            asked, tested, *rest = rank(option.fit, self.choices.limits, self.choices.wanted, compiles=compiles)
            return asked, tested, self._unserved(option.fit, python), *rest

        by_frameworks = (
            StackPythons(it.fit, sorted(it.pythons, key=partial(self._unserved, it.fit))) for it in options
        )
        return sorted(by_frameworks, key=key)

    def _unserved(self, fit: Compatible, python: str) -> int:
        """How many of the frameworks that are asked for would stay on the CPU."""
        needs = [need for need in self._framework_needs if PLATFORM.applies(need, python, self.release.extras)]
        return unserved(self._catalog, self.bare_candidate(fit, python), needs) if needs else 0

    @cached_property
    def _framework_needs(self) -> list[Requirement]:
        itself = [f"{self.release.name}=={self.release.version}"] if self.release.version else []
        lines = (*itself, *self.release.requires_dist, *self.request.frameworks)
        return list(parse_requirements(line for line in lines if self._catalog.frameworks.concerns(name_of(line))))

    def _no_python(self, fits: list[Compatible]) -> Refusal:
        usable = list(dict.fromkeys(python for option in self._with_python(fits, "") for python in option.pythons))
        return Refusal(python_refusal(self.choices, self.release, fits, self.request.python, usable))

    def _no_bitsandbytes(self, options: list[StackPythons]) -> Refusal:
        fit, python, choice = options[0].fit, options[0].pythons[0], self.request.bitsandbytes
        pin = self.ranges(python).get(BITSANDBYTES, "")
        what = f"{BITSANDBYTES}{pin}" if choice == "auto" else f"--bitsandbytes {choice}"
        why = self.bitsandbytes(fit, python).text
        summary = sentences(f"{title(self.release)} cannot have {what} on {self.choices.gpus}", why)
        error = RocmenvError("no-bitsandbytes", summary, self._bitsandbytes_hint(options, pin))
        return Refusal(error, final=choice != "auto")

    def _bitsandbytes_hint(self, options: list[StackPythons], pin: str) -> str:
        candidates = [self.bare_candidate(option.fit, option.pythons[0]) for option in options]
        tries: list[tuple[str, BitsandbytesChoice]] = [(pin, "auto"), (pin, "wheel"), ("", "auto")]
        for tried_pin, choice in tries:
            verdicts = (choose_route(self._catalog, each, tried_pin, choice) for each in candidates)
            verdict = next((each for each in verdicts if each.route), None)
            if verdict and (route := verdict.route):
                if tried_pin != pin:
                    return f"Without that pin, {BITSANDBYTES} {route.version} would work, from its {route.kind}."
                taken = f"--bitsandbytes {choice} would take {route.version}, from its {route.kind}"
                return sentences(self._sound_stack(pin), f"{taken}, flaw and all") if verdict.warning else f"{taken}."
        return self.choices.limits.instead or f"It can be set up only without {BITSANDBYTES}, or with a newer torch."

    def _sound_stack(self, pin: str) -> str:
        """Names the oldest stack whose wheel has no flaw, whatever the pins on torch say."""

        def has_wheel(fit: Compatible) -> bool:
            route = choose_route(self._catalog, self.bare_candidate(fit, fit.stack.pythons[-1]), pin, "auto").route
            return bool(route and route.kind == "wheel" and not fit.avoided)

        fit = min(filter(has_wheel, self.choices.allowed), key=lambda each: numbers(each.stack.torch), default=None)
        return f"The oldest torch with a sound wheel is {fit.stack.name}" if fit else ""

    def _python_missing(self, options: list[StackPythons]) -> Refusal:
        wanted = " or ".join(options[0].pythons)
        have = ", ".join(self.pythons.installed) or "none"
        summary = f"{title(self.release)} needs Python {wanted}, and uv may not fetch one (installed: {have})."
        hint = f"Install Python {options[0].pythons[0]}, or allow uv's Python downloads."
        return Refusal(RocmenvError("python-unavailable", summary, hint), final=True)


def _narrowed(options: Iterable[StackPythons], keep: Callable[[Compatible, str], bool]) -> list[StackPythons]:
    """Each stack with only the Pythons to keep. One that is left with none is dropped."""
    kept = ((each.fit, [python for python in each.pythons if keep(each.fit, python)]) for each in options)
    return [StackPythons(fit, pythons) for fit, pythons in kept if pythons]


def explained_candidate(plan: ReleasePlan, fit: Compatible, python: str, why_release: str) -> Candidate:
    """A candidate with its warnings, and the reason for each choice."""
    verdict, needed = plan.bitsandbytes(fit, python), plan.needs_bitsandbytes(python)
    texts = {
        "application": why_release,
        "python": _why_python(plan, python),
        "torch": _why_torch(plan, fit, python),
        "rocm": _why_rocm(plan, fit),
        "override": _why_override(plan, fit),
        "bitsandbytes": verdict.text if needed else "",
    }
    return structs.replace(
        plan.bare_candidate(fit, python),
        bitsandbytes=verdict.route,
        reasons=tuple(Reason(topic, text) for topic, text in texts.items() if text),
        warnings=tuple(filter(None, (*fit.warnings, *_warnings(plan, fit), needed and verdict.warning))),
    )


def _why_python(plan: ReleasePlan, python: str) -> str:
    allowed = " and ".join(filter(None, (plan.release.requires_python, plan.choices.limits.python)))
    source = "is installed" if installed_version(python, plan.pythons) else "will be fetched by uv"
    asked = "was asked for, and " if plan.request.python else ""
    return sentences(f"Python {python} {asked}{source}", allowed and f"{title(plan.release)} needs {allowed}")


def _why_torch(plan: ReleasePlan, fit: Compatible, python: str) -> str:
    stack, limits, name = fit.stack, plan.choices.limits, title(plan.release)
    asks = format_ranges(plan.ranges(python), stack.versions) or (limits.torch and f"torch{limits.torch}")
    if _is_tested(plan, fit):
        standing = f"is what {plan.release.name} is tested on"
    elif not stack.catalogued:
        standing = "was found on the index, and is not in the catalog"
    else:
        standing = "is a set that its owner documents" if stack.documented else "is known only from users' reports"
    return sentences(
        f"torch {stack.name} {standing}",
        plan.request.torch and f"--torch {plan.request.torch} was asked for",
        f"{name} needs {asks}" if asks else f"{name} sets no limit on it",
        "" if _is_tested(plan, fit) else _passed_over(plan, fit, python),
    )


def _passed_over(plan: ReleasePlan, fit: Compatible, python: str) -> str:
    """Why the newest torch that would do is not the one chosen."""
    suited = (each for each in plan.choices.requested if not unmet(plan.ranges(python), each.stack))
    newest = max(suited, key=lambda each: numbers(each.stack.torch))
    drawbacks = {
        "has a known fault on this GPU": newest.avoided and not fit.avoided,
        "needs an override": newest.override and not fit.override,
        "comes in far larger wheels": fit.stack.layout == "per-gpu" != newest.stack.layout,
        "is not documented by its owner": fit.stack.documented and not newest.stack.documented,
    }
    drawback = next((text for text, holds in drawbacks.items() if holds), "")
    return f"The newer {newest.stack.name} {drawback}" if drawback and newest.stack.torch != fit.stack.torch else ""


def _why_rocm(plan: ReleasePlan, fit: Compatible) -> str:
    stack, targets = fit.stack, " and ".join(fit.kernel_targets)
    if stack.layout == "cpu":
        return "--gpu cpu takes CPU torch, and no ROCm."
    where = _LAYOUTS[stack.layout].format(gpus=targets, gigabytes=stack.download_mb / 1000)
    system = plan.choices.hardware.system_rocm
    return sentences(
        f"ROCm {stack.rocm} has kernels for {targets}, {where}",
        plan.request.rocm and f"--rocm {plan.request.rocm} was asked for",
        system and f"The system's ROCm {system} is not needed",
    )


def _why_override(plan: ReleasePlan, fit: Compatible) -> str:
    if not fit.override:
        return ""
    lacking = " and ".join(target for target in plan.choices.hardware.targets if target not in fit.kernel_targets)
    return f"HSA_OVERRIDE_GFX_VERSION={fit.override} runs {lacking} as {fit.kernel_targets[0]} on this stack."


def _is_tested(plan: ReleasePlan, fit: Compatible) -> bool:
    tested = plan.choices.limits.prefer_stacks
    return place_among(fit.stack, tested) < len(tested)


def _warnings(plan: ReleasePlan, fit: Compatible) -> Iterator[str]:
    stack, tested = fit.stack, plan.choices.limits.prefer_stacks
    if tested and not _is_tested(plan, fit):
        yield f"{plan.release.name} is untested on torch {stack.name}: it is tested on {', '.join(tested)}."
    if not stack.catalogued:
        kind = "a nightly build" if stack.nightly else "not in the catalog"
        yield f"torch {stack.name} is {kind}, so only the checks can tell whether it runs on {plan.choices.gpus}."
    if len(plan.choices.hardware.targets) > 1:
        yield "Unlike GPUs in one process are reported to give memory faults. If so, expose one kind at a time."
