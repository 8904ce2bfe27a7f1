"""Finds the options with which a setup that has stopped at a pin gets further."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from rocmenv.base.errors import RocmenvError
from rocmenv.base.platform import PLATFORM
from rocmenv.base.requirements import name_of, named_version, parse_requirements, version_matches
from rocmenv.indexes.client import IndexClient
from rocmenv.indexes.releases import wheels_for
from rocmenv.installables.base import Installable
from rocmenv.installables.overrides import TORCH_AND_COMPANIONS, Overrides
from rocmenv.installables.preferences import nearest_torches
from rocmenv.plan.bitsandbytes import BITSANDBYTES
from rocmenv.plan.models import Candidate, StackRequest
from rocmenv.session import Session
from rocmenv.uv.failures import RequirementError, unmet_pins
from rocmenv.workflows.state import COMMIT
from rocmenv.workflows.wishes import old_commit_time

MAX_ATTEMPTS = 6

_ABOUT_PINS = ("no-stack", "no-rocm-build", "no-bitsandbytes", "unsolvable", "build-failed")
_DEPENDENCY = re.compile(
    r"depends? on(?: one of:(?:\n +\S+[<>=]\S+(?=\n))*)?\s+([\w.-]+)(?:\{[^}]*\})?((?:,?[=<>~!]=?\d[\w.*+]*)+)"
)
_NOT_BUILT = re.compile(r"Failed to (?:download and )?build `([\w.-]+==[\w.+!]+)`")


def add_way_out(
    error: RocmenvError, installable: Installable, attempt: Callable[[Installable], object], session: Session
) -> None:
    """Give the error the options for another run. `attempt` resolves and installs nothing, and proves them."""
    asked, request = installable.goal.wishes, installable.goal.request
    first = _next_wishes(error, installable, session) if error.id in _ABOUT_PINS else asked
    is_project = installable.profile is None and request.kind != "application"
    is_about_torch = error.id == "no-stack" or "torch" in map(name_of, {*first.overrides} - {*asked.overrides})
    if first == asked or not (is_project or is_about_torch):
        return
    proved = None
    if is_project:
        session.reporter.step("That cannot be set up as it is. Looking for options with which it can")
        # Pins that no longer hold are a sign of old code, which today's packages are likely to break.
        era = "" if asked.as_of or installable.preferences.versions else old_commit_time(request)
        tries = (replace(first, as_of=as_of) for as_of in dict.fromkeys((era or asked.as_of, asked.as_of)))
        proved = next(filter(None, (_proved(wishes, installable, attempt, session) for wishes in tries)), None)
    if wishes := proved or (first if is_about_torch else None):
        error.retry = tuple(_options(asked, wishes))
        nearest = f"The nearest that does is torch {wishes.torch}." if wishes.torch != asked.torch else error.hint
        error.hint = f"{nearest} The options below take the place of the pins, and change none of your files."


def _proved(
    wishes: StackRequest, installable: Installable, attempt: Callable[[Installable], object], session: Session
) -> StackRequest | None:
    """These wishes, and as many more overrides as it takes to resolve."""
    for _ in range(MAX_ATTEMPTS):
        tried = installable.with_wishes(wishes)
        try:
            # Such a release would be compiled, for minutes, only to fail.
            wishes = _overriding(wishes, *_with_wheels(_pins(tried, session), _best(tried).python, session.index))
            attempt(tried := installable.with_wishes(wishes))
        except RocmenvError as error:
            if error.id not in _ABOUT_PINS or wishes == (wishes := _next_wishes(error, tried, session)):
                return None
        else:
            return wishes
    return None


def _next_wishes(error: RocmenvError, installable: Installable, session: Session) -> StackRequest:
    """The wishes that would get past this error. The same ones if there are none."""
    wishes = installable.goal.wishes
    if error.retry:
        return _overriding(wishes, *error.retry[1::2])
    try:
        if error.id == "no-stack":
            needs = parse_requirements(next(iter(installable.releases())).requires_dist)
            torch = "" if wishes.torch else _nearest_torch(list(needs), installable, session)
            if torch and installable.has_releases:
                return _overriding(wishes, f"torch=={torch}")
            return replace(wishes, torch=torch or wishes.torch)
        if error.id == "no-bitsandbytes":
            return _overriding(wishes, BITSANDBYTES) if wishes.bitsandbytes == "auto" else wishes
        return _overriding(wishes, *_past_failure(error, installable, session))
    except RocmenvError:
        return wishes  # the search is a courtesy, and must not hide the first error


def _past_failure(error: RocmenvError, installable: Installable, session: Session) -> list[str]:
    """Overrides for the pins that uv blames."""
    best, pins, summary, cause = _best(installable), _pins(installable, session), error.summary, error.__cause__
    # Where two pins on torch contradict each other, no choice of torch is the right one.
    unmet = unmet_pins(cause, best.stack) if isinstance(cause, RequirementError) and cause.may_be_the_stack else []
    if torch := _nearest_torch(unmet, installable, session):
        return [f"torch=={installable.goal.wishes.torch.partition('+')[0] or torch}"]
    blamed = [pin for pin in pins if pin.name in re.findall(r"[\w.-]+", summary)]
    not_built = parse_requirements(_NOT_BUILT.findall(summary))
    instead = list(
        filter(None, (_first_with_wheel(it, best.python, session.index, has_failed=True) for it in not_built))
    )
    if newer := instead or _with_wheels(blamed, best.python, session.index):
        return newer
    # Of a pin and a package that needs another version, the package knows better.
    needed = parse_requirements(name + specifier.rstrip(".") for name, specifier in _DEPENDENCY.findall(summary))
    return [str(need) for need in needed if need.name in {pin.name for pin in blamed}][:1]


def _best(installable: Installable) -> Candidate:
    return next(installable.candidates(installable.goal.wishes, uncatalogued=True))


def _pins(installable: Installable, session: Session) -> list[Requirement]:
    """The project's limits on ordinary packages."""
    best = _best(installable)
    recipe = installable.recipe(best)
    needs = parse_requirements((*recipe.requirements, *recipe.constraints))
    limited = (need for need in needs if need.specifier and PLATFORM.applies(need, best.python))
    return [need for need in limited if not session.catalog.rules.could_bring_cuda(need.name)]


def _with_wheels(pins: list[Requirement], python: str, index: IndexClient) -> list[str]:
    with ThreadPoolExecutor(8) as pool:
        return list(filter(None, pool.map(partial(_first_with_wheel, python=python, index=index), pins)))


def _first_with_wheel(pin: Requirement, python: str, index: IndexClient, *, has_failed: bool = False) -> str:
    """For a pin whose wheels are for other Pythons or whose build failed, the next release with one for this Python."""
    files = index.ordinary_files(pin.name)
    pinned = [file for file in files if version_matches(file.version, str(pin.specifier))]
    if any(PLATFORM.supports(file.wheel_tags, python) for file in pinned):
        return ""
    if pinned and not (has_failed or any(file.suits_platform for file in pinned)):  # all build it from source
        return ""
    floor = Version(named_version(str(pin.specifier)) or "0")
    versions = (Version(file.version) for file in wheels_for(python, files))
    first = min((version for version in versions if version >= floor), default=None)
    return f"{pin.name}=={first}" if first else ""


def _nearest_torch(needs: list[Requirement], installable: Installable, session: Session) -> str:
    """Of the releases of torch on which it could be planned, the one closest to what these pin."""
    named = {need.name: named_version(str(need.specifier)) for need in needs if need.specifier}
    pins = {name: named[name] for name in TORCH_AND_COMPANIONS if name in named}
    for torch in nearest_torches(pins, session.catalog.stacks) if pins else ():
        wishes = replace(installable.goal.wishes, torch=torch)
        try:
            next(installable.candidates(wishes, overrides=Overrides(wishes, torch_wins=True)))
        except RocmenvError as error:
            if error.id != "no-bitsandbytes":  # that is the next step's to mend
                continue
        return torch
    return ""


def _overriding(wishes: StackRequest, *lines: str) -> StackRequest:
    return replace(wishes, overrides=tuple({name_of(line): line for line in (*wishes.overrides, *lines)}.values()))


def _options(asked: StackRequest, wishes: StackRequest) -> Iterator[str]:
    if wishes.torch != asked.torch:
        yield from ("--torch", wishes.torch)
    if wishes.as_of != asked.as_of:
        yield from ("--as-of", COMMIT)
    for line in wishes.overrides:
        yield from () if line in asked.overrides else ("--override", line)
