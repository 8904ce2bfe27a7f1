"""Chooses release, Python, torch, ROCm and bitsandbytes together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from urllib.parse import urlsplit

from msgspec import structs

from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.base.requirements import distance, minor_of, typed_python
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.profile_schema import ProfileLimits
from rocmenv.plan.frameworks import built_first, each_without_torch
from rocmenv.plan.messages import require_some_stack, sentences, title
from rocmenv.plan.models import Candidate, Hardware, Pythons, Release, StackRequest
from rocmenv.plan.release import Refusal, ReleasePlan, StackPythons, explained_candidate
from rocmenv.plan.stacks import Compatible, filter_stacks, options_for, stack_filter

# Reaching a release costs a request for its metadata.
MAX_RELEASES = 60
# How many tries a release gets before the next older one has its turn. What is left comes after them all.
_TRIES_FOR_FIRST, _TRIES_FOR_OLDER = 8, 2
# The places in the order at which the best stack is tried again, on its next Python.
_PYTHON_PLACES = (2, 6, 10)
_LOOKED_AT = 8  # candidates, for the next stack to suggest

_Try = tuple[ReleasePlan, Compatible, str, str]  # with a Python, and why this release


def rank_candidates(
    catalog: Catalog,
    releases: Iterable[Release],
    limits: ProfileLimits,
    hardware: Hardware,
    request: StackRequest,
    pythons: Pythons,
    *,
    torch: bool = True,
) -> Iterator[Candidate]:
    """Yields the candidates, best first. `releases`, newest first, is read only as far as the caller goes.

    Where there is no candidate, the first `next` raises, naming the nearest thing that works.
    Without `torch`, each has ROCm alone.
    """
    if not hardware.targets and request.bitsandbytes not in ("auto", "wheel"):
        raise UsageError("usage", f"--bitsandbytes {request.bitsandbytes} builds for a GPU.", "Drop it or --gpu cpu.")
    request = structs.replace(request, python=typed_python(request.python))
    wanted = structs.replace(stack_filter(request, cpu=not hardware.targets), with_torch=torch)
    choices = filter_stacks(catalog, limits, hardware, wanted)
    recent = islice(releases, MAX_RELEASES)
    remaining = built_first(catalog, recent) if hardware.targets else recent
    newest = next(remaining, None)
    if newest is None:
        raise RocmenvError("no-release", "There is no release to install.", "Check the name and the version.")
    require_some_stack(catalog, choices, newest.name)
    # An old release that lists no dependencies has only left them out of its metadata.
    judged = chain([newest], (release for release in remaining if release.requires_dist or not newest.requires_dist))
    plans = (ReleasePlan(catalog, choices, release, request, pythons) for release in judged)
    ranked = (explained_candidate(*each) for each in _tries(plans))
    yield from ranked if torch else each_without_torch(ranked)


def _tries(plans: Iterator[ReleasePlan]) -> Iterator[_Try]:
    first_refusal: Refusal | None = None
    first_served: Release | None = None
    later: list[_Try] = []
    for plan in plans:
        options = plan.options()
        if isinstance(options, Refusal):
            if options.final and not first_served:
                raise _with_older_release(options.error, plans)
            first_refusal = first_refusal or options
            continue
        why = _why_release(plan.release, first_served, first_refusal)
        tries = [(plan, fit, python, why) for fit, python in _diversified(options)]
        share = _TRIES_FOR_OLDER if first_served else _TRIES_FOR_FIRST
        first_served = first_served or plan.release
        yield from tries[:share]
        later += tries[share:]
    if first_refusal and not first_served:
        raise first_refusal.error
    yield from later


def _why_release(release: Release, tried: Release | None, refusal: Refusal | None) -> str:
    if not release.version:
        return ""
    if tried:
        return f"{title(release)} is not the newest release: {tried.version} did not work on the stacks tried."
    if refusal:
        return sentences(f"{title(release)} is the newest release that can be served", refusal.error.summary)
    return f"{title(release)} is the newest release that matches."


def _with_older_release(error: RocmenvError, older: Iterator[ReleasePlan]) -> RocmenvError:
    """Adds to the hint the newest older release that can be served."""
    try:
        release = next((plan.release for plan in older if not isinstance(plan.options(), Refusal)), None)
    except RocmenvError:
        return error  # The search is a courtesy, and an index that fails now must not hide the real answer.
    if release is None:
        return error
    extras = f"[{','.join(release.extras)}]" if release.extras else ""
    works = f"The newest release that works as things are is {release.name}{extras}=={release.version}"
    return type(error)(error.id, error.summary, sentences(error.hint, works))


def _diversified(options: list[StackPythons]) -> list[tuple[Compatible, str]]:
    """Orders every pair of stack and Python so that early tries differ from each other. The best stays first."""
    distinct = _distinct(options)
    ordered = [*distinct, *(option for option in options if option not in distinct)]
    tries = [(option.fit, option.pythons[0]) for option in ordered]
    for place, python in zip(_PYTHON_PLACES, options[0].pythons[1:], strict=False):
        tries.insert(place, (options[0].fit, python))
    early = {(fit.stack.name, python) for fit, python in tries}
    return tries + [(o.fit, python) for o in ordered for python in o.pythons if (o.fit.stack.name, python) not in early]


def _distinct(options: list[StackPythons]) -> list[StackPythons]:
    """From each source the best, and then torch releases ever further apart: one minor away, two, three."""
    taken: dict[tuple[str, str], list[str]] = defaultdict(list)
    distinct = []
    for option in options:
        stack = option.fit.stack
        earlier = taken[urlsplit(stack.index).netloc, stack.layout]
        if all(distance(stack.torch, other)[0] >= len(earlier) for other in earlier):
            earlier.append(stack.torch)
            distinct.append(option)
    return distinct


def next_stack(failed: Candidate, candidates: Iterable[Candidate]) -> str:
    """A sentence that suggests another stack, or nothing. Rank `candidates` without --rocm and --torch."""
    if not failed.stack.rocm:
        return ""
    candidates = candidates if failed.stack.has_torch else each_without_torch(candidates)
    try:
        others = [each for each in islice(candidates, _LOOKED_AT) if each.stack.name != failed.stack.name]
    except RocmenvError:
        return ""
    chosen = min(others, key=lambda each: _likeness(each, failed), default=None)
    if chosen is None:
        return ""
    older = f", with {chosen.release.name}=={chosen.release.version}" if chosen.release != failed.release else ""
    name = f"torch {chosen.stack.name}" if chosen.stack.has_torch else f"ROCm {chosen.stack.rocm}"
    return f"The next stack worth trying is {name}: {options_for(chosen.stack)}{older}."


def _likeness(other: Candidate, failed: Candidate) -> tuple[bool, ...]:
    """A sort key that puts another ROCm before another torch, since most faults come from ROCm's libraries."""
    return (
        other.release != failed.release,
        bool(other.override) and not failed.override,
        minor_of(other.stack.rocm) == minor_of(failed.stack.rocm),
    )
