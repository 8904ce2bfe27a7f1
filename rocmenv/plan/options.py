"""The ways to serve one release, best first; or why there is none."""

from collections.abc import Iterator

from msgspec import Struct, structs

from rocmenv.catalog.catalog import Catalog
from rocmenv.errors import RocmenvError
from rocmenv.plan import interpreters
from rocmenv.plan.bitsandbytes_route import NAME as BITSANDBYTES
from rocmenv.plan.bitsandbytes_route import Verdict, choose_route
from rocmenv.plan.coverage import Fit
from rocmenv.plan.demands import demands_of, unmet
from rocmenv.plan.field import Field, rank
from rocmenv.plan.refusals import python_refusal, sentences, title, torch_refusal
from rocmenv.plan.values import BitsandbytesChoice, Candidate, Pythons, Release, Wishes
from rocmenv.plan.versions import numbers


class Option(Struct, frozen=True):
    fit: Fit
    pythons: tuple[str, ...]  # best first; never empty


class Refusal(Struct, frozen=True):
    error: RocmenvError
    final: bool = False  # an older release is then only named: the user must choose it


class ReleasePlan:
    def __init__(self, catalog: Catalog, field: Field, release: Release, wishes: Wishes, pythons: Pythons) -> None:
        self.field, self.release, self.wishes, self.pythons = field, release, wishes, pythons
        self._catalog = catalog
        self._names = ("torch", *field.wished[0].stack.companions, BITSANDBYTES)
        self._demands: dict[str, dict[str, str]] = {}

    def demands(self, python: str) -> dict[str, str]:
        if python not in self._demands:
            self._demands[python] = demands_of(self.release, python, self._names)
        return self._demands[python]

    def needs_bitsandbytes(self, python: str) -> bool:
        return BITSANDBYTES in self.demands(python) or self.wishes.bitsandbytes != "auto"

    def bare_candidate(self, fit: Fit, python: str) -> Candidate:
        return Candidate(
            release=self.release,
            stack=fit.stack,
            python=python,
            override=fit.override,
            kernel_targets=fit.kernel_targets,
        )

    def bitsandbytes(self, fit: Fit, python: str) -> Verdict:
        pin = self.demands(python).get(BITSANDBYTES, "")
        return choose_route(self._catalog, self.bare_candidate(fit, python), pin, self.wishes.bitsandbytes)

    def options(self) -> list[Option] | Refusal:
        """Each step narrows the one before, so the first that leaves nothing is the true reason."""
        with_torch = self._with_torch()
        if not with_torch:
            return Refusal(torch_refusal(self.field, self.release, self.demands(self._likely_python())))
        with_python = list(self._with_python(with_torch, self.wishes.python))
        if not with_python:
            return self._no_python(with_torch)
        served = list(self._with_bitsandbytes(with_python))
        if not served:
            return self._no_bitsandbytes(with_python)
        return self._ranked(self._soundest(list(self._available(served)))) or self._python_missing(served)

    def _likely_python(self) -> str:
        stack = self.field.wished[0].stack
        order = interpreters.by_preference(stack, self.field.needs, self.pythons, "")
        return self.wishes.python or next(filter(self._accepts, order), order[0])

    def _accepts(self, python: str) -> bool:
        limits = (self.release.requires_python, self.field.needs.python)
        return all(interpreters.accepts(limit, python, self.pythons) for limit in limits)

    def _with_torch(self) -> list[Fit]:
        """Markers can tie a pin to a Python, so a Python that the release rejects does not count."""

        def suits(fit: Fit) -> bool:
            pythons = list(filter(self._accepts, fit.stack.pythons)) or [self._likely_python()]
            return any(not unmet(self.demands(python), fit.stack) for python in pythons)

        return list(filter(suits, self.field.wished))

    def _with_python(self, fits: list[Fit], wished: str) -> Iterator[Option]:
        for fit in fits:
            order = interpreters.by_preference(fit.stack, self.field.needs, self.pythons, wished)
            if usable := tuple(p for p in order if self._accepts(p) and not unmet(self.demands(p), fit.stack)):
                yield Option(fit, usable)

    def _with_bitsandbytes(self, options: list[Option]) -> Iterator[Option]:
        for option in options:
            usable = (
                p for p in option.pythons if not self.needs_bitsandbytes(p) or self.bitsandbytes(option.fit, p).route
            )
            if pythons := tuple(usable):
                yield structs.replace(option, pythons=pythons)

    def _available(self, options: list[Option]) -> Iterator[Option]:
        for option in options:
            if pythons := tuple(p for p in option.pythons if interpreters.is_available(p, self.pythons)):
                yield structs.replace(option, pythons=pythons)

    def _soundest(self, options: list[Option]) -> list[Option]:
        """A flawed bitsandbytes, or a stack with a known fault, is left only where there is nothing else."""

        def faults(option: Option) -> tuple[bool, bool]:
            python = option.pythons[0]
            flawed = self.needs_bitsandbytes(python) and bool(self.bitsandbytes(option.fit, python).warning)
            return flawed, option.fit.avoided

        least = min(map(faults, options), default=None)
        return [option for option in options if faults(option) == least]

    def _ranked(self, options: list[Option]) -> list[Option]:
        def key(option: Option) -> tuple[int, ...]:
            python = option.pythons[0]
            route = self.bitsandbytes(option.fit, python).route if self.needs_bitsandbytes(python) else None
            return rank(option.fit, self.field.needs, self.field.wish, compiles=bool(route and route.kind != "wheel"))

        return sorted(options, key=key)

    def _no_python(self, fits: list[Fit]) -> Refusal:
        usable = list(dict.fromkeys(python for option in self._with_python(fits, "") for python in option.pythons))
        return Refusal(python_refusal(self.field, self.release, fits, self.wishes.python, usable))

    def _no_bitsandbytes(self, options: list[Option]) -> Refusal:
        fit, python, choice = options[0].fit, options[0].pythons[0], self.wishes.bitsandbytes
        pin = self.demands(python).get(BITSANDBYTES, "")
        what = f"{BITSANDBYTES}{pin}" if choice == "auto" else f"--bitsandbytes {choice}"
        summary = sentences(
            f"{title(self.release)} cannot have {what} on {self.field.gpus}", self.bitsandbytes(fit, python).text
        )
        error = RocmenvError("no-bitsandbytes", summary, self._bitsandbytes_hint(options, pin))
        return Refusal(error, final=choice != "auto")

    def _bitsandbytes_hint(self, options: list[Option], pin: str) -> str:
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
        return self.field.needs.instead or f"It can be set up only without {BITSANDBYTES}, or with a newer torch."

    def _sound_stack(self, pin: str) -> str:
        """Names the oldest stack whose wheel has no flaw, whatever the pins on torch say."""

        def has_wheel(fit: Fit) -> bool:
            route = choose_route(self._catalog, self.bare_candidate(fit, fit.stack.pythons[-1]), pin, "auto").route
            return bool(route and route.kind == "wheel" and not fit.avoided)

        fit = min(filter(has_wheel, self.field.allowed), key=lambda each: numbers(each.stack.torch), default=None)
        return f"The oldest torch with a sound wheel is {fit.stack.name}" if fit else ""

    def _python_missing(self, options: list[Option]) -> Refusal:
        wanted = " or ".join(options[0].pythons)
        have = ", ".join(self.pythons.installed) or "none"
        summary = f"{title(self.release)} needs Python {wanted}, and uv may not fetch one (installed: {have})."
        hint = f"Install Python {options[0].pythons[0]}, or allow uv's Python downloads."
        return Refusal(RocmenvError("python-unavailable", summary, hint), final=True)
