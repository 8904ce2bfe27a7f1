"""What a change would do to the user's own files, and to the results of earlier checks."""

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from packaging.requirements import Requirement

from rocmenv.base.requirements import parse_requirements
from rocmenv.catalog.rules import Rules
from rocmenv.contents.dependencies import follow, needs_of
from rocmenv.contents.distributions import Distribution, distributions_in
from rocmenv.contents.records import changed_files, is_own_build
from rocmenv.environment.environment import Environment
from rocmenv.environment.receipt import Receipt
from rocmenv.install.delta import Delta
from rocmenv.plan.bitsandbytes import BITSANDBYTES
from rocmenv.verify.selection import Affected

_FILES_NAMED = 3


def users_files_warnings(environment: Environment, delta: Delta, ours: Collection[str]) -> Iterator[str]:
    """One for each outgoing package that the user has built or edited."""
    kept = f"are kept in {environment.store}, and `rocmenv rollback` puts them back"
    for found in delta.outgoing:
        edited = [os.path.relpath(path, found.path.parent) for path in changed_files(found) if os.path.lexists(path)]
        if edited:
            more = f" and {len(edited) - _FILES_NAMED} more" if edited[_FILES_NAMED:] else ""
            names = ", ".join(edited[:_FILES_NAMED])
            yield f"{found.name} goes, with files that you changed ({names}{more}). They {kept}."
        elif found.name not in ours and is_own_build(found):
            yield f"{found.name} {found.version} goes, which you built or installed yourself. Its files {kept}."


def stale_build_warnings(installed: Sequence[Distribution], delta: Delta, ours: Collection[str]) -> Iterator[str]:
    """One for each of the user's compiled extensions that stays while torch is replaced."""
    if any(found.name == "torch" for found in delta.outgoing):
        for found in (found for found in installed if found.name not in ours and found.name not in delta.names):
            if is_own_build(found) and found.libraries and any(line.startswith("torch") for line in found.requires):
                yield f"{found.name} stays as you built it, for the earlier torch. Build it again if it does not load."


def affected_checks(venv: Path, previous: Receipt | None, receipt: Receipt, delta: Delta, rules: Rules) -> Affected:
    """Which of the earlier results a change puts in doubt. `venv` holds what the environment will."""
    same = ("candidate", "hardware", "recipe", "app", "env")
    if not previous or previous.status == "failed" or any(getattr(previous, it) != getattr(receipt, it) for it in same):
        return "all"
    python, installed = receipt.candidate.python, {found.name: found for found in distributions_in(venv)}
    of_gpu = [name for name in {*installed, *delta.names} if name in (*receipt.guarded, BITSANDBYTES)]
    if delta.names & _reached(map(Requirement, of_gpu), installed, python):
        return "all"
    # Applications import GPU libraries wherever they find them, declared or not.
    arrived = [installed[name] for name in delta.incoming if name in installed]
    if any(name in rules.packages for name in delta.names) or any(
        rules.is_family(need.name) for found in (*arrived, *delta.outgoing) for need in needs_of(found, python)
    ):
        return "application"
    changed = {found.name for found in delta.outgoing}
    roots = parse_requirements(receipt.recipe.requirements)
    return "application" if changed and changed & _reached(roots, installed, python) else "none"


def _reached(roots: Iterator[Requirement], installed: dict[str, Distribution], python: str) -> set[str]:
    return {need.name for need in follow(roots, installed, python)}
