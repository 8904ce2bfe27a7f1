"""Which ROCm builds of a framework suit a candidate, and a candidate without the parts that nothing needs."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement

from rocmenv.base.requirements import numbers, version_matches
from rocmenv.base.results import Framework, Note
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.frameworks import FrameworkBuild, filled
from rocmenv.plan.models import Candidate, Reason, Release


class Offer(Struct, frozen=True):
    """One release of a ROCm build."""

    build: FrameworkBuild
    version: str
    local: str  # the stack's

    def filled(self, lines: Iterable[str]) -> list[str]:
        return [filled(line, self.version, self.local) for line in lines]


def offers(catalog: Catalog, name: str, candidate: Candidate) -> list[Offer]:
    """The releases of a framework that run on a candidate's GPUs, stack and Python, newest first."""
    found = [
        Offer(build, version, candidate.stack.local)
        for build in _on_stack(_for_gpus(catalog, name, candidate), candidate)
        for version, pythons in build.versions.items()
        if version_matches(candidate.python, pythons)
    ]
    return sorted(found, key=lambda offer: numbers(offer.version), reverse=True)


def _for_gpus(catalog: Catalog, name: str, candidate: Candidate) -> list[FrameworkBuild]:
    system = candidate.stack.system
    builds = (it for it in catalog.frameworks.builds.values() if (it.framework, it.system) == (name, system))
    return [build for build in builds if all(build.matches(gpus=[target]) for target in candidate.kernel_targets)]


def _on_stack(builds: Iterable[FrameworkBuild], candidate: Candidate) -> list[FrameworkBuild]:
    stack = candidate.stack
    return [build for build in builds if not stack.adopted and build.matches(rocm=stack.rocm, layouts=[stack.layout])]


def why_no_offer(catalog: Catalog, name: str, candidate: Candidate) -> str:
    """Why `offers` is empty, with the option that would change it."""
    stack, builds = candidate.stack, _for_gpus(catalog, name, candidate)
    if not builds:
        return f"It has no ROCm build for {' and '.join(candidate.kernel_targets)} on {stack.system.title()}."
    if stack.adopted:
        return "rocmenv adds no ROCm build of it to an adopted stack. A new environment would have one."
    if suited := _on_stack(builds, candidate):
        ranges = {pythons for build in suited for pythons in build.versions.values()}
        pythons = [it for it in stack.python_preference if any(version_matches(it, each) for each in ranges)]
        return f"It has no ROCm build for Python {candidate.python}. `--python {pythons[0]}` has one."
    others = [it.rocm for it in catalog.stacks if _on_stack(builds, replace(candidate, stack=it))]
    newest = max(others, key=numbers, default="")
    return f"It has no ROCm build for ROCm {stack.rocm}." + (f" `--rocm {newest}` has one." if newest else "")


def pins_on(catalog: Catalog, name: str, needs: Iterable[Requirement]) -> list[Requirement]:
    """The requirements that limit a framework's version. A pin on a build that is replaced does not."""
    entry, replaced = catalog.frameworks.entries[name], catalog.rules.replaced_names
    names = {*entry.asked_by, entry.packages[0]} - replaced - {*entry.rocm_names}
    return [need for need in needs if need.name in names and need.specifier]


def overrides_for(catalog: Catalog, name: str, candidate: Candidate, needs: Iterable[Requirement]) -> tuple[str, ...]:
    """Requirements for a framework's newest ROCm build, in place of the pins in `needs`. Empty if the GPU has none."""
    here = [offer.version for offer in offers(catalog, name, candidate)]
    versions = here or [version for build in _for_gpus(catalog, name, candidate) for version in build.versions]
    names = (catalog.frameworks.entries[name].packages[0], *(pin.name for pin in pins_on(catalog, name, needs)))
    return tuple(f"{each}=={max(versions, key=numbers)}" for each in dict.fromkeys(names) if versions)


def is_pinned_out(catalog: Catalog, name: str, candidate: Candidate, needs: Iterable[Requirement]) -> bool:
    """Whether these GPUs have builds of a framework, and the pins in `needs` allow none on any stack or Python."""
    pins, builds = pins_on(catalog, name, needs), _for_gpus(catalog, name, candidate)
    return bool(builds) and not any(allowed(version, pins) for build in builds for version in build.versions)


def allowed(version: str, pins: Iterable[Requirement]) -> bool:
    return all(version_matches(version, str(pin.specifier)) for pin in pins)


def unserved(catalog: Catalog, candidate: Candidate, needs: Sequence[Requirement]) -> int:
    """How many of the frameworks that `needs` ask for would stay on the CPU with this candidate."""
    asked = catalog.frameworks.asked_for(need.name for need in needs) if candidate.kernel_targets else ()
    return sum(
        not any(allowed(offer.version, pins_on(catalog, name, needs)) for offer in offers(catalog, name, candidate))
        for name in asked
    )


def built_first(catalog: Catalog, releases: Iterable[Release]) -> Iterator[Release]:
    """The releases in their order, but of a framework itself, those with a ROCm build before the others."""
    frameworks, unbuilt = catalog.frameworks, []
    for release in releases:
        builds = [
            it for it in frameworks.builds.values() if frameworks.entries[it.framework].packages[0] == release.name
        ]
        if builds and not any(release.version in build.versions for build in builds):
            unbuilt.append(release)
        else:
            yield release
    yield from unbuilt


def without_torch(candidate: Candidate) -> Candidate:
    """The candidate with ROCm alone."""
    stack = replace(candidate.stack, torch="", companions={}, triton="", triton_version="")
    reasons = [reason for reason in candidate.reasons if reason.topic not in ("torch", "bitsandbytes")]
    if stack.layout in ("bundled", "cpu"):  # their sizes are torch's
        stack = replace(stack, download_mb=0, installed_mb=0)
        reasons = [reason for reason in reasons if reason.topic != "rocm"]
    if stack.layout == "bundled":
        reasons.append(Reason("rocm", f"ROCm {stack.rocm} has no wheels without torch, so it must be on the system."))
    return replace(candidate, stack=stack, bitsandbytes=None, reasons=tuple(reasons))


def each_without_torch(ranked: Iterable[Candidate]) -> Iterator[Candidate]:
    """Each candidate with ROCm alone, less those that then repeat an earlier one."""
    seen = set()
    for candidate in ranked:
        if (key := (candidate.release.version, candidate.stack.rocm, candidate.python)) not in seen:
            seen.add(key)
            yield without_torch(candidate)


def without_rocm(candidate: Candidate, targets: tuple[str, ...]) -> Candidate:
    """A candidate that has no torch, with only its Python left. `targets` are the GPUs' own."""
    return replace(
        candidate,
        stack=replace(candidate.stack, rocm="", local="", download_mb=0, installed_mb=0),
        override="",
        kernel_targets=targets,
        reasons=tuple(reason for reason in candidate.reasons if reason.topic not in ("rocm", "override")),
    )


def installed_frameworks(candidate: Candidate) -> tuple[Framework, ...]:
    """Every framework of a resolved candidate, torch first."""
    stack = candidate.stack
    torch = [Framework("torch", stack.name.removesuffix("+"), "gpu" if candidate.kernel_targets else "cpu")]
    others = (Framework(it.name, it.version, it.device) for it in candidate.frameworks if it.version)
    return (*(torch if stack.has_torch else ()), *others)


def framework_notes(candidate: Candidate) -> tuple[Note, ...]:
    return tuple(Note(it.name, it.note) for it in candidate.frameworks if it.note)


def framework_packages(candidate: Candidate) -> list[str]:
    return [name for it in candidate.frameworks for name in it.packages]
