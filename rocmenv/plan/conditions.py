"""A profile's conditions and placeholders, and the next steps that follow from them."""

import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from rocmenv.base.requirements import glob_matches, version_matches
from rocmenv.base.results import Check
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.profile_schema import Conditional, Profile, Setting, Value, When
from rocmenv.catalog.profiles import PLACEHOLDER
from rocmenv.plan.models import Candidate, Hardware

Entry = TypeVar("Entry", bound=Conditional)


class ProfileContext(Struct, frozen=True, kw_only=True):
    """What is not known is left empty, and then no condition on it holds."""

    targets: tuple[str, ...] = ()  # the selected GPUs' own; empty for the CPU
    kernel_targets: tuple[str, ...] = ()
    integrated: bool = False
    gpu_count: int = 1
    version: str = ""  # the application's
    python: str = ""
    torch: str = ""
    rocm: str = ""
    system_rocm: str = ""
    stack: str = ""
    extras: tuple[str, ...] = ()  # those typed, then the variant in use
    packages: frozenset[str] = frozenset()  # canonical names
    checks: tuple[Check, ...] = ()
    env: str = ""  # the environment's name or path, as `rocmenv run` takes it
    venv: str = ""
    checkout: str = ""


def hardware_context(catalog: Catalog, hardware: Hardware, extras: Iterable[str] = ()) -> ProfileContext:
    known = [catalog.targets.get(target) for target in hardware.targets]
    integrated = bool(known) and all(target and target.integrated for target in known)
    return ProfileContext(
        targets=hardware.targets,
        integrated=integrated,
        gpu_count=hardware.gpu_count,
        system_rocm=hardware.system_rocm,
        extras=tuple(extras),
    )


def profile_context(
    catalog: Catalog,
    candidate: Candidate,
    hardware: Hardware,
    *,
    env: str = "",
    venv: Path | None = None,
    checkout: Path | None = None,
    checks: Iterable[Check] = (),
    packages: Iterable[str] = (),
) -> ProfileContext:
    stack, release = candidate.stack, candidate.release
    return replace(
        hardware_context(catalog, hardware, release.extras),
        kernel_targets=candidate.kernel_targets,
        version=release.version,
        python=candidate.python,
        torch=stack.torch,
        rocm=stack.rocm,
        stack=stack.name,
        packages=frozenset(canonicalize_name(name) for name in packages),
        checks=tuple(checks),
        env=env,
        venv=str(venv or ""),
        checkout=str(checkout or ""),
    )


def applicable(entries: Sequence[Entry], situation: ProfileContext) -> list[Entry]:
    found, settled = [], False
    for entry in entries:
        settled = settled and entry.otherwise
        if not settled and holds(entry.when, situation):
            found.append(entry)
            settled = True
    return found


def holds(when: When, now: ProfileContext) -> bool:
    return (
        _any_matches(when.gpus, now.targets or ("cpu",))
        and when.integrated in (None, now.integrated)
        and when.multi_gpu in (None, now.gpu_count > 1)
        and version_matches(now.version, when.version)
        and version_matches(now.python, when.python)
        and version_matches(now.torch, when.torch)
        and version_matches(now.rocm, when.rocm)
        and version_matches(now.system_rocm, when.system_rocm)
        and _any_matches(when.stacks, [now.stack])
        and _any_matches([canonicalize_name(name) for name in when.extras], now.extras)
        and _any_matches([canonicalize_name(name) for name in when.installed], now.packages)
        and _any_matches(when.passed, [check.id for check in now.checks if check.status == "passed"])
        and _any_matches(when.lacking, [c.id for c in now.checks if c.status == "failed" or c.unavailable])
        and all(_any_matches([glob], [c.detail for c in now.checks if c.id == id]) for id, glob in when.says.items())
        and not any(holds(exception, now) for exception in when.unless)
    )


def _any_matches(globs: Sequence[str], names: Collection[str]) -> bool:
    return not globs or any(glob_matches(name, globs) for name in names)


def fill(text: str, now: ProfileContext, *, shell: bool = False) -> str:
    """In one pass, so a value that looks like a placeholder stays as it is. For a shell, each is one quoted word."""
    derived = {
        "python_tag": "cp" + "".join(now.python.split(".")[:2]),
        "targets": ";".join(now.kernel_targets),
        "extra": now.extras[0] if now.extras else "",
    }

    def value(name: str) -> str:
        found: str = derived[name] if name in derived else getattr(now, name)
        return shlex.quote(found) if shell else found

    return PLACEHOLDER.sub(lambda match: value(match[1]), text)


def next_steps(app: Profile, situation: ProfileContext) -> tuple[str, ...]:
    """Commands are indented by two spaces, and can be pasted into a shell."""
    return (*_starting(app, situation), *_updating(app, situation), *_unusable_settings(app, situation))


def _starting(app: Profile, situation: ProfileContext) -> Iterator[str]:
    for step in applicable(app.steps, situation):
        yield from fill(step.text, situation).strip().splitlines()
        yield from (f"  {fill(command, situation, shell=True)}" for command in step.commands)


def _updating(app: Profile, situation: ProfileContext) -> Iterator[str]:
    routes = (*(variant for variant in app.variants if variant.name in situation.extras), app)
    checkout = next((route.checkout for route in routes if route.checkout), None)
    if checkout and situation.checkout and not situation.version:
        yield "rocmenv never updates or deletes the checkout. To update it, run this and then setup again:"
        pull = ["pull", "--ff-only", "--recurse-submodules", "origin", checkout.ref or "HEAD"]
        yield f"  {shlex.join(['git', '-C', situation.checkout, *pull])}"


def _unusable_settings(app: Profile, situation: ProfileContext) -> Iterator[str]:
    settings = [setting for setting in applicable(app.settings, situation) if not setting.quiet]
    if settings:
        yield "Settings that will not work here:"
    for setting in settings:
        yield f"- {_spelled(setting)}: {fill(setting.problem, situation)} {fix_of(setting, situation)}"


def _spelled(setting: Setting) -> str:
    return f"{setting.key} {' or '.join(map(spelled_value, setting.values))}".strip()


def spelled_value(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def fix_of(setting: Setting, situation: ProfileContext) -> str:
    """What stands between backticks is meant for a shell."""
    parts = re.split(r"(`[^`]*`)", setting.fix)
    return "".join(fill(part, situation, shell=part.startswith("`")) for part in parts)
