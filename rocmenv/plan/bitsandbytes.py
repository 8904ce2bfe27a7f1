"""Which library bitsandbytes' loader opens, and whether a candidate gets it from a wheel or a build."""

import re
from collections.abc import Collection
from typing import Literal, cast

from msgspec import Struct, structs

from rocmenv.base.requirements import numbers, version_matches
from rocmenv.catalog.builds import Bitsandbytes, BitsandbytesWheel, Flaw, LoaderRule
from rocmenv.catalog.catalog import Catalog
from rocmenv.plan.builds import build_obstacle
from rocmenv.plan.limits import stack_requirements
from rocmenv.plan.models import BitsandbytesChoice, BitsandbytesRoute, BuildRequest, Candidate

BITSANDBYTES = "bitsandbytes"
_MINORS = range(100)
_BuildKind = Literal["source", "rocm_enabled"]


def wanted_library(data: Bitsandbytes, version: str, hip: str) -> str:
    """The name that this release tries first, for `torch.version.hip`. Empty for a release with no known loader."""
    loader = _loader(data, version)
    return _library_name(loader, *numbers(hip)[:2]) if loader else ""


def loader_choice(data: Bitsandbytes, version: str, hip: str, present: Collection[str]) -> str | None:
    """The one of the `present` file names that it opens, its fallback included."""
    loader = _loader(data, version)
    if loader is None:
        return None
    major, minor = numbers(hip)[:2]
    minors = [*reversed(_MINORS[: minor + 1]), *_MINORS[minor + 1 :]] if loader.falls_back else [minor]
    return next((name for other in minors if (name := _library_name(loader, major, other)) in present), None)


def built_with(library: str) -> str:
    """The HIP version in a library's name; empty if it has none."""
    named = re.search(r"rocm(\d)(\d+)", library)
    return f"{named[1]}.{named[2]}" if named else ""


def flaw_of(
    data: Bitsandbytes, version: str, library: str, targets: Collection[str], *, own_build: bool
) -> Flaw | None:
    """What is known to be wrong with this release's library on any of these targets."""
    wheel = data.wheels.get(version)
    if wheel and wheel.flaw is not None:
        return Flaw(summary=wheel.flaw, versions=f"=={version}") if wheel.flaw else None
    holding = (
        flaw
        for flaw in data.flaws.values()
        if flaw.matches(versions=version, built_with=built_with(library), gpus=targets)
        and not (own_build and flaw.patched)
    )
    return next(holding, None)


def _loader(data: Bitsandbytes, version: str) -> LoaderRule | None:
    return next((rule for rule in reversed(data.loaders.values()) if rule.matches(versions=version)), None)


def _library_name(loader: LoaderRule, major: int, minor: int) -> str:
    early = loader.hipblaslt_from and (major, minor) < numbers(loader.hipblaslt_from)[:2]
    name = loader.before_hipblaslt if early else loader.library
    return name.replace("{major}", str(major)).replace("{minor}", str(minor)).replace("{sum}", str(major * 10 + minor))


class Verdict(Struct, frozen=True):
    route: BitsandbytesRoute | None
    text: str  # why this route, or why none
    warning: str = ""  # the route's flaw, which only an explicit choice accepts


def choose_route(catalog: Catalog, candidate: Candidate, pin: str, choice: BitsandbytesChoice) -> Verdict:
    """Chooses between a wheel and a build. `pin` is the application's range for bitsandbytes, if it has one."""
    if not candidate.kernel_targets:
        return Verdict(BitsandbytesRoute(kind="wheel", version="", library=""), "Any wheel runs on the CPU.")
    obstacles: list[str] = []
    for kind in ("wheel", *catalog.bitsandbytes.routes) if choice == "auto" else (choice,):
        if kind == "wheel":
            verdict = _by_wheel(catalog, candidate, pin, accept_flaws=choice == "wheel")
        else:
            verdict = _by_build(catalog, candidate, pin, cast(_BuildKind, kind))
        if verdict.route:
            return Verdict(verdict.route, " ".join((*obstacles, verdict.text)), verdict.warning)
        obstacles.append(verdict.text)
    return Verdict(None, " ".join(obstacles))


def rerouted(catalog: Catalog, candidate: Candidate, choice: BitsandbytesChoice) -> Candidate:
    """A recorded candidate with the route that today's catalog gives it, since flaws are found after a setup."""
    if not candidate.stack.has_torch:
        return candidate
    pin = stack_requirements(candidate.release, candidate.python, (BITSANDBYTES,)).get(BITSANDBYTES, "")
    return structs.replace(candidate, bitsandbytes=choose_route(catalog, candidate, pin, choice).route)


def with_flaw(data: Bitsandbytes, flaw: Flaw) -> Bitsandbytes:
    """The catalog, with a flaw that a check has shown in the one release that it names."""
    version, last = flaw.versions.removeprefix("=="), data.newest
    is_beyond = numbers(version) > numbers(last) and re.fullmatch(r"\d+(\.\d+)+", version)
    wheels = data.wheels | ({version: data.wheels[last]} if is_beyond else {})
    return structs.replace(data, wheels=wheels, flaws={"shown-by-a-check": flaw} | data.flaws)


def build_job(catalog: Catalog, route: BitsandbytesRoute) -> BuildRequest:
    recipe = catalog.bitsandbytes.routes[route.kind].recipe
    return BuildRequest(recipe=recipe, version=route.version, library=route.library)


def _releases(catalog: Catalog, pin: str) -> dict[str, BitsandbytesWheel]:
    """The releases that a pin allows, newest first. One beyond the catalog is taken to be like the last."""
    wheels = catalog.bitsandbytes.wheels
    last = catalog.bitsandbytes.newest
    newest_first = sorted(wheels, key=numbers, reverse=True)
    known = {version: wheels[version] for version in newest_first if version_matches(version, pin)}
    named = (".".join(map(str, numbers(text))) for text in re.findall(r"\d+(?:\.\d+)+", pin))
    nearby = (f"{version[: version.rindex('.')]}.{numbers(version)[2] + n}" for version in named for n in (0, 1))
    later = (version for version in nearby if numbers(version) > numbers(last) and version_matches(version, pin))
    return known or dict.fromkeys(later, wheels[last])


def _by_wheel(catalog: Catalog, candidate: Candidate, pin: str, *, accept_flaws: bool) -> Verdict:
    releases = _releases(catalog, pin)
    if not releases:
        wanted, first = BITSANDBYTES + pin, min(catalog.bitsandbytes.wheels, key=numbers)
        return Verdict(None, f"No wheel that matches {wanted} holds a ROCm library: those begin with {first}.")
    obstacles = {version: _wheel_obstacle(catalog, candidate, version, wheel) for version, wheel in releases.items()}
    hip = candidate.stack.hip
    libraries = {version: _loaded(catalog, version, wheel, hip)[0] for version, wheel in releases.items()}
    flaws = {version: _flaw_on(catalog, candidate, version, libraries[version]) for version in releases}
    fitting = [version for version in releases if not obstacles[version]]
    usable = [version for version in fitting if not flaws[version]] or (fitting if accept_flaws else [])
    version = (usable or fitting or list(releases))[0]
    library, flaw = libraries[version], flaws[version]
    if not usable:
        flawed = f"would load {library}, and is taken only with --bitsandbytes wheel, since {flaw and flaw.summary}"
        return Verdict(None, f"The {version} wheel {obstacles[version] or flawed}.")
    route = BitsandbytesRoute(kind="wheel", version=version, library=library, constraint=_range_of(catalog, usable))
    text = f"The {version} wheel loads {library}, which holds code for {', '.join(candidate.kernel_targets)}."
    if (newest := fitting[0]) != version and (its_flaw := flaws[newest]):
        text += f" {newest} is passed over, since {its_flaw.summary}."
    return Verdict(route, text, f"Check what {BITSANDBYTES} {version} computes: {flaw.summary}." if flaw else "")


def _flaw_on(
    catalog: Catalog, candidate: Candidate, version: str, library: str, *, own_build: bool = False
) -> Flaw | None:
    """A release's flaw on this candidate. One beyond the catalog is taken to have those of the last."""
    data = catalog.bitsandbytes
    like = min(version, data.newest, key=numbers)
    return flaw_of(data, like, library, candidate.kernel_targets, own_build=own_build)


def _loaded(catalog: Catalog, version: str, wheel: BitsandbytesWheel, hip: str) -> tuple[str, tuple[str, ...]]:
    """The library that the loader picks, and the targets that it holds."""
    data = catalog.bitsandbytes
    libraries = {wanted_library(data, version, built_for): targets for built_for, targets in wheel.libraries.items()}
    name = loader_choice(data, version, hip, libraries)
    return (name, libraries[name]) if name else ("", ())


def _wheel_obstacle(catalog: Catalog, candidate: Candidate, version: str, wheel: BitsandbytesWheel) -> str:
    library, held = _loaded(catalog, version, wheel, candidate.stack.hip)
    if not library:
        return f"has no library for ROCm {candidate.stack.rocm}"
    if missing := [target for target in candidate.kernel_targets if target not in held]:
        return f"would load {library}, which has no code for {', '.join(missing)}"
    return _release_obstacle(candidate, wheel)


def _release_obstacle(candidate: Candidate, wheel: BitsandbytesWheel) -> str:
    if not version_matches(candidate.stack.torch, wheel.torch):
        return f"needs torch{wheel.torch}"
    return "" if version_matches(candidate.python, wheel.python) else f"needs Python {wheel.python}"


def _range_of(catalog: Catalog, usable: list[str]) -> str:
    """A range that holds the usable releases and no other known one. It is open if the newest is usable."""
    known = catalog.bitsandbytes.wheels
    newest, oldest = numbers(usable[0]), numbers(usable[-1])
    holes = [f"!={version}" for version in known if oldest < numbers(version) < newest and version not in usable]
    top = [f"<={usable[0]}"] if newest < numbers(catalog.bitsandbytes.newest) else []
    return f"=={usable[0]}" if top and newest == oldest else ",".join((f">={usable[-1]}", *holes, *top))


def _by_build(catalog: Catalog, candidate: Candidate, pin: str, kind: _BuildKind) -> Verdict:
    what = "Upstream's source" if kind == "source" else f"The {kind} branch"
    data, wanted = catalog.bitsandbytes, BITSANDBYTES + pin
    recipe = catalog.builds.recipe(data.routes[kind].recipe)
    if data.routes[kind].releases:
        releases = _releases(catalog, pin)
    elif version_matches(recipe.version, pin):
        releases = {recipe.version: BitsandbytesWheel(libraries={})}
    else:
        return Verdict(None, f"{what} is version {recipe.version}, and {candidate.release.name} pins {wanted}.")
    obstacles = []
    # A release whose commit the recipe pins comes before one that is known only by its tag.
    for version in sorted(releases, key=lambda version: version not in recipe.pins):
        library = wanted_library(data, version, candidate.stack.hip)
        route = BitsandbytesRoute(kind=kind, version=version, library=library)
        if _flaw_on(catalog, candidate, version, library, own_build=True):
            continue
        build = build_job(catalog, route)
        if obstacle := _release_obstacle(candidate, releases[version]) or build_obstacle(catalog, candidate, build):
            obstacles.append(obstacle)
            continue
        return Verdict(route, f"{what} ({version}) is built for {', '.join(candidate.kernel_targets)}, as {library}.")
    unsound = f"has no release with working ROCm support that matches {wanted}"
    return Verdict(None, f"{what} {next(iter(obstacles), unsound)}.")
