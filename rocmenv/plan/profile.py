"""Applies a profile: its variant for this machine, its candidates and its requirements."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from msgspec import Struct, structs
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.base.results import Change
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.profile_schema import Checkout, Install, Profile, ProfileLimits, Variant, When
from rocmenv.plan.candidates import rank_candidates
from rocmenv.plan.conditions import ProfileContext, applicable, fill, profile_context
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

_NAME = re.compile(r"(?P<name>[\w.-]+)\s*(?P<extras>\[[^\]]*\])?")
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


def select_variant(app: Profile, here: ProfileContext, wishes: StackRequest) -> ResolvedProfile:
    for refusal in applicable(app.refusals, here):
        raise RocmenvError("unsupported", fill(refusal.why, here), fill(refusal.instead, here))
    variant = _named_variant(app, here.extras) or _fitting_variant(app, here, wishes)
    top = variant or Variant(name=app.name, why="")
    source = top if top.package or top.checkout else app
    typed = here.extras or _default_extras(source.checkout)
    has_rocm = _last_given(app.rocm, top.rocm)
    return ResolvedProfile(
        name=app.name,
        folder_name=app.name if _is_one_clone(app.checkout, source.checkout) else f"{app.name}-{top.name}",
        package=source.package,
        versions=top.versions or source.versions,
        index=top.index or source.index,
        version_index=top.version_index if top.index else source.version_index,
        checkout=source.checkout,
        needs=top.needs or app.needs or ProfileLimits(),
        has_torch=has_rocm and _last_given(app.torch, top.torch),
        has_rocm=has_rocm,
        installs=(app, structs.replace(top, when=When(), otherwise=False), *app.installs),
        extras=tuple(dict.fromkeys((*typed, *([variant.name] if variant else [])))),
        package_extras=tuple(extra for extra in typed if extra not in own_extras(app)),
        reasons=(Reason("application", f"{app.name}[{variant.name}]: {variant.why}"),) if variant else (),
    )


def own_extras(app: Profile) -> list[str]:
    """The names that the profile gives a meaning to."""
    conditions = [install.when for install in app.installs]
    named = [canonicalize_name(extra) for when in conditions for extra in when.extras]
    return list(dict.fromkeys([*(variant.name for variant in app.variants), *named]))


def unknown_extra(name: str, extra: str, known: Iterable[str]) -> UsageError:
    listed = ", ".join(sorted(known))
    hint = f"It has: {listed}." if listed else "It has none, so leave the brackets out."
    return UsageError("unknown-extra", f"{name} has no [{extra}].", hint)


def _named_variant(app: Profile, extras: tuple[str, ...]) -> Variant | None:
    named = [variant for variant in app.variants if variant.name in extras]
    if len(named) > 1:
        summary = f"[{named[0].name}] and [{named[1].name}] are two ways to install {app.name}."
        raise UsageError("conflicting-extras", summary, "Choose one, or set up each with its own --venv.")
    return named[0] if named else None


def _fitting_variant(app: Profile, here: ProfileContext, wishes: StackRequest) -> Variant | None:
    """With --rocm, a variant that has ROCm is taken even where its condition would pass it over."""
    offered = [variant for variant in app.variants if not variant.on_request]
    fitting = next(iter(applicable(offered, here)), None)
    if wishes.rocm and fitting and fitting.rocm is False:
        return next((variant for variant in offered if variant.rocm is not False), fitting)
    return fitting


def _default_extras(checkout: Checkout | None) -> tuple[str, ...]:
    return (checkout.default_extra,) if checkout and checkout.default_extra else ()


def _is_one_clone(one: Checkout | None, other: Checkout | None) -> bool:
    return not one or not other or (one.url, one.ref) == (other.url, other.ref)


def _last_given(*values: bool | None) -> bool:
    return next((value for value in reversed(values) if value is not None), True)


def app_candidates(
    catalog: Catalog,
    route: ResolvedProfile,
    releases: Iterable[Release],
    hardware: Hardware,
    wishes: StackRequest,
    pythons: Pythons,
) -> Iterator[Candidate]:
    _reject_needless_wishes(route, wishes)
    # Where ROCm plays no part, any card will do, and the CPU stack serves only to choose a Python.
    planned_for = hardware if route.has_rocm else replace(hardware, targets=())
    ranked = rank_candidates(catalog, releases, route.needs, planned_for, wishes, pythons)
    if not route.has_torch:
        ranked = _without_torch(ranked, route, hardware)
    return (_annotated(catalog, candidate, route, hardware) for candidate in ranked)


def _reject_needless_wishes(route: ResolvedProfile, wishes: StackRequest) -> None:
    for option, wish, used in ("torch", wishes.torch, route.has_torch), ("rocm", wishes.rocm, route.has_rocm):
        if wish and not used:
            named = f"{route.name}[{','.join(route.extras)}]" if route.extras else route.name
            raise UsageError("needless-option", f"{named} has no use for --{option}.", "Leave that option out.")


def _without_torch(ranked: Iterable[Candidate], route: ResolvedProfile, hardware: Hardware) -> Iterator[Candidate]:
    """Stacks that differ only in their torch become one."""
    seen = set()
    try:
        for candidate in ranked:
            key = (candidate.release.version, candidate.stack.rocm, candidate.python)
            if key not in seen:
                seen.add(key)
                yield _stripped(candidate, route, hardware)
    except RocmenvError as error:
        error.hint = re.sub(r" --torch [\d.]*\d", "", error.hint)
        raise


def _stripped(candidate: Candidate, route: ResolvedProfile, hardware: Hardware) -> Candidate:
    stack = replace(candidate.stack, torch="", companions={}, triton="", triton_version="")
    if stack.layout in ("bundled", "cpu"):  # their sizes are torch's
        stack = replace(stack, download_mb=0, installed_mb=0)
    if not route.has_rocm:
        stack = replace(stack, rocm="", local="")
    return replace(
        candidate,
        stack=stack,
        kernel_targets=candidate.kernel_targets if route.has_rocm else hardware.targets,
        bitsandbytes=None,
        reasons=tuple(_reasons_left(candidate)),
    )


def _reasons_left(candidate: Candidate) -> Iterator[Reason]:
    stack = candidate.stack
    for reason in candidate.reasons:
        if reason.topic == "rocm" and stack.layout == "bundled":
            yield Reason("rocm", f"ROCm {stack.rocm} has no wheels without torch, so it must be on the system.")
        elif reason.topic not in ("torch", "bitsandbytes") and (reason.topic != "rocm" or stack.layout != "cpu"):
            yield reason


def _annotated(catalog: Catalog, candidate: Candidate, route: ResolvedProfile, hardware: Hardware) -> Candidate:
    now = profile_context(catalog, candidate, hardware)
    warnings = [fill(install.warning, now) for install in applicable(route.installs, now) if install.warning]
    return replace(
        candidate,
        stack=replace(candidate.stack, index=route.index) if route.index and route.has_torch else candidate.stack,
        reasons=(*route.reasons, *candidate.reasons),
        warnings=(*candidate.warnings, *warnings),
    )


def name_of(requirement: str) -> str:
    match = _NAME.match(requirement.strip())
    return canonicalize_name(match["name"]) if match else ""


def with_installs(
    recipe: RequirementSet, installs: Sequence[Install], now: ProfileContext, mirrored: Mirror
) -> RequirementSet:
    def filled(pick: Callable[[Install], Iterable[str]]) -> tuple[str, ...]:
        return with_mirrors((fill(line, now) for install in installs for line in pick(install)), mirrored)

    return replace(
        recipe,
        requirements=recipe.requirements + filled(lambda install: install.requirements),
        constraints=recipe.constraints + filled(lambda install: install.constraints),
        overrides=recipe.overrides + filled(lambda install: install.overrides),
        from_stack_index=recipe.from_stack_index + filled(lambda install: install.from_stack_index),
        projects=recipe.projects + tuple(map(_alone, filled(lambda install: install.without_dependencies))),
        builds=recipe.builds + tuple(BuildRequest(recipe=name) for name in filled(lambda install: install.builds)),
        drop=recipe.drop | {canonicalize_name(name): why for install in installs for name, why in install.drop.items()},
        env=recipe.env | {name: fill(value, now) for install in installs for name, value in install.env.items()},
    )


def _alone(requirement: str) -> LocalProject:
    return LocalProject(name=name_of(requirement), location=requirement.partition("@")[2].strip(), editable=False)


def with_mirrors(lines: Iterable[str], mirrored: Mirror) -> tuple[str, ...]:
    return tuple(_URL.sub(lambda url: mirrored(url[0]), line, count=1) for line in lines)


def loosened(lines: Iterable[str], checkout: Checkout) -> tuple[str, ...]:
    """Without the versions that the profile lets go."""
    unpinned = _names(checkout.unpin)
    return tuple(_bare(line) if name_of(line) in unpinned else line for line in lines)


def loosening(lines: Iterable[str], checkout: Checkout) -> tuple[Change, ...]:
    unpinned = _names(checkout.unpin)
    pins = {name_of(line): line for line in lines if name_of(line) in unpinned and line != _bare(line)}
    return tuple(
        Change(name, "translate", f"the profile lets the version of {line} go", ("the checkout",))
        for name, line in pins.items()
    )


def _names(names: Iterable[str]) -> Collection[str]:
    return {canonicalize_name(name) for name in names}


def _bare(requirement: str) -> str:
    named, semicolon, marker = requirement.partition(";")
    match = _NAME.match(named.strip())
    return f"{match[0].strip()}{semicolon}{marker}" if match else requirement
