"""Applies a profile: its variant for this machine, its candidates and its requirements."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.base.requirements import is_requirement
from rocmenv.base.requirements import name_of as name_of
from rocmenv.base.results import Change
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.profile_schema import Checkout, Install, Profile, ProfileLimits, Variant, When
from rocmenv.plan.candidates import rank_candidates
from rocmenv.plan.conditions import ProfileContext, applicable, fill, profile_context
from rocmenv.plan.frameworks import without_rocm
from rocmenv.plan.models import (
    BuildRequest,
    Candidate,
    Hardware,
    LocalProject,
    Pythons,
    Reason,
    Release,
    RequirementSet,
    StackRequest,
)

_URL = re.compile(r"(?:https?|file)://\S+")

Mirror = Callable[[str], str]


class ResolvedProfile(Struct, frozen=True, kw_only=True):
    """A profile with one variant laid over it."""

    name: str
    folder_name: str  # of its checkout
    package: str
    versions: str
    index: str
    version_index: str
    checkout: Checkout | None
    needs: ProfileLimits
    has_torch: bool
    has_rocm: bool
    installs: tuple[Install, ...]
    extras: tuple[str, ...]  # those typed, then the variant's name
    package_extras: tuple[str, ...]  # those that the profile does not know, and so are the package's
    reasons: tuple[Reason, ...]


def select_variant(profile: Profile, context: ProfileContext, request: StackRequest) -> ResolvedProfile:
    """Lays the variant that is named, or else the first that fits, over a profile. Raises if the profile refuses."""
    for refusal in applicable(profile.refusals, context):
        raise RocmenvError("unsupported", fill(refusal.why, context), fill(refusal.instead, context))
    variant = _named_variant(profile, context.extras) or _fitting_variant(profile, context, request)
    top = variant or Variant(name=profile.name, why="")
    source = top if top.package or top.checkout else profile
    default_extra = source.checkout.default_extra if source.checkout else ""
    typed = context.extras or ((default_extra,) if default_extra else ())
    has_rocm = _last_given(profile.rocm, top.rocm)
    return ResolvedProfile(
        name=profile.name,
        folder_name=profile.name if _is_one_clone(profile.checkout, source.checkout) else f"{profile.name}-{top.name}",
        package=source.package,
        versions=top.versions or source.versions,
        index=top.index or source.index,
        version_index=top.version_index if top.index else source.version_index,
        checkout=source.checkout,
        needs=top.needs or profile.needs or ProfileLimits(),
        has_torch=has_rocm and _last_given(profile.torch, top.torch),
        has_rocm=has_rocm,
        installs=(profile, replace(top, when=When(), otherwise=False), *profile.installs),
        extras=tuple(dict.fromkeys((*typed, *([variant.name] if variant else [])))),
        package_extras=tuple(extra for extra in typed if extra not in own_extras(profile)),
        reasons=(Reason("application", f"{profile.name}[{variant.name}]: {variant.why}"),) if variant else (),
    )


def own_extras(profile: Profile) -> list[str]:
    """The names that the profile gives a meaning to."""
    named = [canonicalize_name(extra) for install in profile.installs for extra in install.when.extras]
    return list(dict.fromkeys([*(variant.name for variant in profile.variants), *named]))


def unknown_extra(name: str, extra: str, known: Iterable[str]) -> UsageError:
    listed = ", ".join(sorted(known))
    hint = f"It has: {listed}." if listed else "It has none, so leave the brackets out."
    return UsageError("unknown-extra", f"{name} has no [{extra}].", hint)


def _named_variant(profile: Profile, extras: tuple[str, ...]) -> Variant | None:
    named = [variant for variant in profile.variants if variant.name in extras]
    if len(named) > 1:
        summary = f"[{named[0].name}] and [{named[1].name}] are two ways to install {profile.name}."
        raise UsageError("conflicting-extras", summary, "Choose one, or set up each with its own --venv.")
    return named[0] if named else None


def _fitting_variant(profile: Profile, context: ProfileContext, request: StackRequest) -> Variant | None:
    """The first variant whose condition holds. With --rocm, one that has ROCm is taken in place of one without."""
    offered = [variant for variant in profile.variants if not variant.on_request]
    fitting = next(iter(applicable(offered, context)), None)
    if request.rocm and fitting and fitting.rocm is False:
        return next((variant for variant in offered if variant.rocm is not False), fitting)
    return fitting


def _is_one_clone(one: Checkout | None, other: Checkout | None) -> bool:
    return not one or not other or (one.url, one.ref) == (other.url, other.ref)


def _last_given(*values: bool | None) -> bool:
    return next((value for value in reversed(values) if value is not None), True)


def app_candidates(
    catalog: Catalog,
    resolved: ResolvedProfile,
    releases: Iterable[Release],
    hardware: Hardware,
    request: StackRequest,
    pythons: Pythons,
) -> Iterator[Candidate]:
    """The candidates for a profile, best first, with the profile's own reasons and warnings."""
    _reject_needless_options(resolved, request)
    # Where ROCm plays no part, any card will do, and the CPU stack serves only to choose a Python.
    planned_for = hardware if resolved.has_rocm else replace(hardware, targets=())
    ranked = rank_candidates(catalog, releases, resolved.needs, planned_for, request, pythons, torch=resolved.has_torch)
    if not resolved.has_rocm:
        ranked = (without_rocm(candidate, hardware.targets) for candidate in ranked)
    return (_annotated(catalog, candidate, resolved, hardware) for candidate in ranked)


def _reject_needless_options(resolved: ResolvedProfile, request: StackRequest) -> None:
    for option, value, used in ("torch", request.torch, resolved.has_torch), ("rocm", request.rocm, resolved.has_rocm):
        if value and not used:
            named = f"{resolved.name}[{','.join(resolved.extras)}]" if resolved.extras else resolved.name
            raise UsageError("needless-option", f"{named} has no use for --{option}.", "Leave that option out.")


def _annotated(catalog: Catalog, candidate: Candidate, resolved: ResolvedProfile, hardware: Hardware) -> Candidate:
    context = profile_context(catalog, candidate, hardware)
    warnings = [fill(install.warning, context) for install in applicable(resolved.installs, context) if install.warning]
    return replace(
        candidate,
        stack=replace(candidate.stack, index=resolved.index)
        if resolved.index and resolved.has_torch
        else candidate.stack,
        reasons=(*resolved.reasons, *candidate.reasons),
        warnings=(*candidate.warnings, *warnings),
    )


def with_installs(
    base: RequirementSet, installs: Sequence[Install], context: ProfileContext, mirrored: Mirror
) -> RequirementSet:
    """Adds what a profile's `installs` ask for, with placeholders filled and mirrors applied."""

    def filled(key: str) -> tuple[str, ...]:
        return with_mirrors((fill(line, context) for install in installs for line in getattr(install, key)), mirrored)

    return replace(
        base,
        requirements=base.requirements + filled("requirements"),
        constraints=base.constraints + filled("constraints"),
        overrides=base.overrides + filled("overrides"),
        from_stack_index=base.from_stack_index + filled("from_stack_index"),
        projects=base.projects + tuple(map(_without_dependencies, filled("without_dependencies"))),
        builds=base.builds + tuple(BuildRequest(recipe=name) for name in filled("builds")),
        drop=base.drop | {canonicalize_name(name): why for install in installs for name, why in install.drop.items()},
        env=base.env | {name: fill(value, context) for install in installs for name, value in install.env.items()},
    )


def _without_dependencies(requirement: str) -> LocalProject:
    return LocalProject(name=name_of(requirement), location=requirement.partition("@")[2].strip(), editable=False)


def with_mirrors(lines: Iterable[str], mirrored: Mirror) -> tuple[str, ...]:
    return tuple(_URL.sub(lambda url: mirrored(url[0]), line, count=1) for line in lines)


def loosened(lines: Iterable[str], checkout: Checkout) -> tuple[str, ...]:
    """A checkout's requirements, without the versions of the packages that the profile unpins."""
    return tuple(_unpinned(line, checkout) for line in lines)


def loosening(lines: Iterable[str], checkout: Checkout) -> tuple[Change, ...]:
    """What `loosened` changes, for the plan."""
    pins = {name_of(line): line for line in lines if line != _unpinned(line, checkout)}
    return tuple(
        Change(name, "translate", f"the profile lets the version of {line} go", ("the checkout",))
        for name, line in pins.items()
    )


def _unpinned(line: str, checkout: Checkout) -> str:
    if name_of(line) not in set(map(canonicalize_name, checkout.unpin)) or not is_requirement(line):
        return line
    requirement = Requirement(line)
    if not requirement.specifier and not requirement.url:
        return line
    requirement.specifier, requirement.url = SpecifierSet(), None
    return str(requirement)
