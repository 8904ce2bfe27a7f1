"""--override and --as-of: what they stand for, what they lead to, and which of them would get past a failure."""

from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path

from msgspec.structs import replace

from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.base.platform import PLATFORM
from rocmenv.base.requirements import distance, name_of, named_version, numbers, parse_requirements, version_matches
from rocmenv.environment.receipt import Request
from rocmenv.indexes.git import git_output
from rocmenv.install.as_of import newer_than
from rocmenv.install.resolution import Resolution
from rocmenv.installables.base import Installable
from rocmenv.installables.overrides import TORCH_AND_COMPANIONS, Overrides, checked_override
from rocmenv.plan.models import RequirementSet, StackRequest
from rocmenv.session import Session
from rocmenv.workflows.state import COMMIT


def settled_wishes(wishes: StackRequest, request: Request, session: Session) -> StackRequest:
    """With the overrides translated, and with the time that `--as-of commit` stands for."""
    overrides = tuple(checked_override(line, session.catalog.rules) for line in wishes.overrides)
    as_of = commit_time(request) if wishes.as_of == COMMIT else wishes.as_of
    if wishes.as_of and not as_of:
        summary = f"--as-of commit needs a git clone, and {request.name or request.paths[0]} is not in one."
        raise UsageError("no-commit", summary, "Give a date instead, such as --as-of 2024-03-01.")
    return replace(wishes, overrides=overrides, as_of=as_of)


def commit_time(request: Request) -> str:
    """When the commit that is checked out was made. Empty if what was asked for is in no clone."""
    for path in map(Path, filter(None, (request.checkout, *request.paths[:1]))):
        top = next((folder for folder in (path, *path.parents) if (folder / ".git").exists()), None)
        if top and (seconds := git_output(top, "log", "-1", "--no-show-signature", "--format=%ct")).isdigit():
            return f"{datetime.fromtimestamp(int(seconds), timezone.utc):%Y-%m-%dT%H:%M:%SZ}"
    return ""


def as_of_warnings(resolution: Resolution) -> Iterator[str]:
    time = resolution.recipe.as_of
    if time and (newer := newer_than(time, resolution.locked)):
        yield (
            f"Packages are as of {time[:10]}, but for these, of which the stack, a requirement or Python "
            f"{resolution.candidate.python} needs a later release, or whose index gives no dates: {', '.join(newer)}."
        )


def require_additions_met(adding: RequirementSet, resolution: Resolution) -> None:
    """Stop where an override has won over what is being added, of which uv says nothing."""
    held = {name_of(line): line for line in resolution.recipe.overrides}
    versions = {package.name: package.version for package in resolution.packages}
    for need in parse_requirements(adding.requirements):
        version = versions.get(need.name) if need.name in held else ""
        applies = PLATFORM.applies(need, resolution.candidate.python)
        if version and applies and not version_matches(version, str(need.specifier)):
            hint = f"To change it, run the environment's `rocmenv setup` command with --override '{need}'."
            raise RocmenvError("overridden", f"{need} cannot be added: {held[need.name]} overrides it.", hint)


def with_way_out(error: RocmenvError, installable: Installable, session: Session) -> RocmenvError:
    """The error, with the options that get past it if a pin on torch is its cause."""
    if error.id != "no-stack" or installable.goal.wishes.torch:
        return error
    needs = parse_requirements(next(iter(installable.releases())).requires_dist)
    pins = {need.name: named_version(str(need.specifier)) for need in needs if need.name in TORCH_AND_COMPANIONS}
    if any(pins.values()) and (torch := _nearest_torch(pins, installable, session)):
        error.retry = ("--override", f"torch=={torch}") if installable.has_releases else ("--torch", torch)
        error.hint = f"The nearest that does is torch {torch}, which can take the place of the pin."
    return error


def _nearest_torch(pins: dict[str, str], installable: Installable, session: Session) -> str:
    """Of the releases of torch on which it could be planned, the one closest to the pinned versions."""
    wishes, pins = installable.goal.wishes, {name: pins[name] for name in TORCH_AND_COMPANIONS if pins.get(name)}
    newest_first = sorted(session.catalog.stacks, key=lambda stack: numbers(stack.torch), reverse=True)
    by_distance = sorted(newest_first, key=lambda it: [distance(it.versions.get(n, ""), pins[n]) for n in pins])
    for torch in dict.fromkeys(stack.torch for stack in by_distance):
        tried = replace(wishes, torch=torch)
        try:
            next(installable.candidates(tried, overrides=Overrides(tried, torch_wins=True)))
        except RocmenvError:
            continue
        return torch
    return ""
