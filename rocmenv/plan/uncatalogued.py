"""Stacks that the catalog does not list, nightlies among them. They are read from the indexes, and only on request."""

import re
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import urlsplit

from msgspec import structs

from rocmenv.base.requirements import distance, minor_of, named_version, numbers, version_matches
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.stacks import Stack
from rocmenv.plan.models import StackRequest
from rocmenv.plan.stacks import StackFilter, stack_filter

# An index's address, before any mirror -> its builds of torch: ("2.16.0+rocm10.3.0", ("3.12", "3.13")), newest first.
AvailableBuilds = Callable[[str], Iterable[tuple[str, tuple[str, ...]]]]

_LOCAL = re.compile(r"rocm(\d+(?:\.\d+)+)|(cpu)$")


def uncatalogued_stacks(
    catalog: Catalog, request: StackRequest, available_builds: AvailableBuilds, *, cpu: bool = False
) -> tuple[Stack, ...]:
    """The stacks on the indexes that meet the request. None is asked if the catalog can meet it."""
    wanted = stack_filter(request, cpu=cpu)
    if not wanted.typed:
        return ()
    known = [stack for stack in catalog.stacks if (stack.layout == "cpu") == cpu]
    if any(map(wanted.holds, known)):
        return ()
    found: dict[tuple[tuple[int, ...], str, str], Stack] = {}
    for url, siblings in _indexes(known, wanted).items():
        for version, pythons in available_builds(url):
            stack = _modelled(siblings, url, version, pythons, nightly=wanted.nightly)
            if stack and wanted.holds(stack):
                found.setdefault((numbers(stack.torch), stack.rocm, url), stack)  # of a nightly, only the latest
    return tuple(found.values())


def _indexes(known: list[Stack], wanted: StackFilter) -> dict[str, list[Stack]]:
    """Each address worth asking, with the catalog's stacks from the same owner."""
    owners: dict[str, list[Stack]] = {}
    for stack in known:
        if stack.nightly_index:  # an index with no nightlies is frozen
            owners.setdefault(urlsplit(stack.nightly_index).netloc, []).append(stack)
    return {url: siblings for siblings in owners.values() for url in _addresses(siblings, wanted)}


def _addresses(siblings: list[Stack], wanted: StackFilter) -> Iterator[str]:
    """One owner's indexes that could hold the stack. Some owners keep one for each ROCm version."""
    newest = max(siblings, key=lambda stack: (numbers(stack.torch), numbers(stack.rocm)))
    template = newest.nightly_index if wanted.nightly else newest.index
    if newest.layout == "cpu" or newest.local not in template:
        yield template
        return
    yield from (template.replace(newest.local, f"rocm{rocm}") for rocm in _rocm_versions(siblings, newest, wanted))


def _rocm_versions(siblings: list[Stack], newest: Stack, wanted: StackFilter) -> list[str]:
    major, minor, _ = numbers(newest.rocm)
    series = (minor_of(newest.torch), minor_of(named_version(wanted.torch)))
    likely = [stack.rocm for stack in siblings if wanted.rocm or minor_of(stack.torch) in series]
    # A torch newer than the catalog has usually moved on to the next ROCm too.
    upcoming = [f"{major}.{minor + step}" for step in (1, 2)]
    named = [minor_of(named_version(wanted.rocm))] if "." in named_version(wanted.rocm) else []
    return [rocm for rocm in dict.fromkeys((*named, *upcoming, *likely)) if version_matches(rocm, wanted.rocm)]


def _modelled(
    siblings: list[Stack], url: str, version: str, pythons: tuple[str, ...], *, nightly: bool
) -> Stack | None:
    """A stack with the index's versions and Pythons, and otherwise like the owner's nearest catalogued one."""
    torch, _, local = version.partition("+")
    if not (match := _LOCAL.match(local)):
        return None
    rocm = match[1] or match[2]
    model = min(siblings, key=lambda stack: (distance(stack.rocm, rocm)[0], distance(stack.torch, torch)))
    return structs.replace(
        model,
        torch=torch,
        rocm=rocm,
        local=local,
        index=url,
        pythons=pythons,
        free_threaded=(),
        companions=dict.fromkeys(model.companions, ""),
        triton_version="",
        documented=False,
        nightly=nightly,
        catalogued=False,
    )
