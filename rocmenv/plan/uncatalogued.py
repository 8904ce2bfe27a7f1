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
    catalog: Catalog, wishes: StackRequest, holdings: AvailableBuilds, *, cpu: bool = False
) -> tuple[Stack, ...]:
    """To be added to `catalog.stacks`. No index is asked where the catalog can meet the wishes."""
    wish = stack_filter(wishes, cpu=cpu)
    if not wish.typed:
        return ()
    known = [stack for stack in catalog.stacks if (stack.layout == "cpu") == cpu]
    if any(map(wish.holds, known)):
        return ()
    found: dict[tuple[tuple[int, ...], str, str], Stack] = {}
    for url, kin in _indexes(known, wish).items():
        for version, pythons in holdings(url):
            stack = _modelled(kin, url, version, pythons, nightly=wish.nightly)
            if stack and wish.holds(stack):
                found.setdefault((numbers(stack.torch), stack.rocm, url), stack)  # of a nightly, only the latest
    return tuple(found.values())


def _indexes(known: list[Stack], wish: StackFilter) -> dict[str, list[Stack]]:
    """Each address worth asking, with the catalog's stacks from the same owner."""
    owners: dict[str, list[Stack]] = {}
    for stack in known:
        if stack.nightly_index:  # an index with no nightlies is frozen
            owners.setdefault(urlsplit(stack.nightly_index).netloc, []).append(stack)
    return {url: kin for kin in owners.values() for url in _addresses(kin, wish)}


def _addresses(kin: list[Stack], wish: StackFilter) -> Iterator[str]:
    """Some owners keep an index for each ROCm version."""
    newest = max(kin, key=lambda stack: (numbers(stack.torch), numbers(stack.rocm)))
    template = newest.nightly_index if wish.nightly else newest.index
    if newest.layout == "cpu" or newest.local not in template:
        yield template
        return
    yield from (template.replace(newest.local, f"rocm{rocm}") for rocm in _rocm_versions(kin, newest, wish))


def _rocm_versions(kin: list[Stack], newest: Stack, wish: StackFilter) -> list[str]:
    major, minor, _ = numbers(newest.rocm)
    series = (minor_of(newest.torch), minor_of(named_version(wish.torch)))
    likely = [stack.rocm for stack in kin if wish.rocm or minor_of(stack.torch) in series]
    # A torch newer than the catalog has usually moved on to the next ROCm too.
    upcoming = [f"{major}.{minor + step}" for step in (1, 2)]
    named = [minor_of(named_version(wish.rocm))] if "." in named_version(wish.rocm) else []
    return [rocm for rocm in dict.fromkeys((*named, *upcoming, *likely)) if version_matches(rocm, wish.rocm)]


def _modelled(kin: list[Stack], url: str, version: str, pythons: tuple[str, ...], *, nightly: bool) -> Stack | None:
    """The index gives the versions and the Pythons. The rest is assumed from the owner's nearest catalogued stack."""
    torch, _, local = version.partition("+")
    if not (match := _LOCAL.match(local)):
        return None
    rocm = match[1] or match[2]
    model = min(kin, key=lambda stack: (distance(stack.rocm, rocm)[0], distance(stack.torch, torch)))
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
