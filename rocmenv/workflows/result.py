"""What setup, add and a repair report."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal

from msgspec import Struct

from rocmenv.base.results import IMPORTS, Change, Check, Framework, Move, Note, Problem
from rocmenv.config.config import IndexConfig
from rocmenv.environment.locate import name_of
from rocmenv.environment.receipt import Package, Receipt, Setting, Status
from rocmenv.environment.variables import shown_variables
from rocmenv.plan.models import Reason

Action = Literal["planned", "installed", "unchanged", "rejected"]
_LEFT_OUT = "This plug-in's requirements are left out, so it may not load. "


class ChosenStack(Struct, frozen=True):
    torch: str
    rocm: str
    python: str
    index: str
    name: str


class Difference(Struct, frozen=True):
    name: str
    before: str | None
    after: str | None


class SetupResult(Struct, frozen=True, kw_only=True, omit_defaults=True):
    action: Action
    environment: str  # as ENV is typed
    path: str
    gpus: tuple[str, ...]
    stack: ChosenStack
    reasons: tuple[Reason, ...]
    packages: tuple[Package, ...]
    changes: tuple[Change, ...]
    frameworks: tuple[Framework, ...]
    notes: tuple[Note, ...]
    difference: tuple[Difference, ...]  # from the environment as it was
    env: dict[str, str]
    settings: tuple[Setting, ...]
    checks: tuple[Check, ...]
    status: Status
    warnings: tuple[str, ...]
    next_steps: tuple[str, ...]
    cautions: tuple[str, ...] = ()  # those of the warnings that are about the user's files and processes
    new_changes: tuple[Change, ...] = ()  # in a plan, those that the present environment does not have
    source_builds: tuple[str, ...] = ()  # in a plan, the packages that have no wheel
    checkouts: tuple[Move, ...] = ()  # in an upgrade, the application's and its plug-ins'
    error: Problem | None = None


def result_of(
    action: Action,
    link: Path,
    receipt: Receipt,
    sources: IndexConfig,
    *,
    warnings: Iterable[str] = (),
    cautions: tuple[str, ...] = (),
    error: Problem | None = None,
) -> SetupResult:
    candidate, stack = receipt.candidate, receipt.candidate.stack
    name = stack.label
    left_out = (Note(it.name, _LEFT_OUT + it.left_out) for it in receipt.plugins if it.left_out)
    return SetupResult(
        action=action,
        environment=name_of(link),
        path=str(link),
        gpus=receipt.hardware.targets,
        stack=ChosenStack(stack.torch, stack.rocm, candidate.python, sources.mirrored(stack.index), name),
        reasons=candidate.reasons,
        packages=receipt.packages,
        changes=receipt.changes,
        frameworks=receipt.frameworks,
        notes=(*_notes(receipt), *left_out),
        difference=(),
        env=shown_variables(link, receipt),
        settings=receipt.settings,
        checks=receipt.checks,
        status=receipt.status,
        warnings=(*candidate.warnings, *warnings, *cautions, *(one.warning for one in receipt.settings if one.warning)),
        cautions=cautions,
        next_steps=() if error else receipt.next_steps,
        error=error,
    )


def _notes(receipt: Receipt) -> tuple[Note, ...]:
    """For each package the plan's, or else what its files tell; and then what the import check remarked."""
    details = (check.detail for check in receipt.checks if check.id == IMPORTS and check.status != "failed")
    remarks = (Note(*line.partition(": ")[::2]) for detail in details for line in detail.splitlines()[1:])
    notes: dict[str, Note] = {}
    for note in (*receipt.notes, *receipt.file_notes):
        notes.setdefault(note.package, note)
    return (*notes.values(), *remarks)


def difference_between(
    before: dict[str, str], after: Iterable[Package], again: Collection[str] = ()
) -> tuple[Difference, ...]:
    """The packages whose versions differ, and those that are installed `again`.

    A local project's version is not known until it is built, and then counts as unchanged.
    """
    versions = {package.name: package.version or before.get(package.name, "") for package in after}
    changed = (name for name in sorted(before | versions) if name in again or before.get(name) != versions.get(name))
    return tuple(Difference(name, before.get(name), versions.get(name)) for name in changed)
