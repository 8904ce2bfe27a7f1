"""`rocmenv list`, `remove` and `rollback`."""

from pathlib import Path

from msgspec import Struct

from rocmenv.base.errors import RocmenvError
from rocmenv.base.locking import in_use
from rocmenv.base.results import Reporter
from rocmenv.environment.cleanup import clean_up, clear_store, previous_of
from rocmenv.environment.generations import ORIGINAL, Generations
from rocmenv.environment.locate import name_of, not_ours, own_receipt
from rocmenv.environment.receipt import Package, drift, versions_in
from rocmenv.environment.user_files import carry_over
from rocmenv.workflows.result import Difference, difference_between


class Listed(Struct, frozen=True, kw_only=True):
    name: str
    path: str
    application: str = ""
    torch: str = ""
    python: str = ""
    gpus: tuple[str, ...] = ()
    status: str  # the receipt's, `changed`, or the id of the error that reading the receipt gave


def listed(generations: Generations) -> Listed:
    link = generations.link
    try:
        receipt = own_receipt(generations)
    except RocmenvError as error:
        return Listed(name=name_of(link), path=str(link), status=error.id)
    release, stack = receipt.candidate.release, receipt.candidate.stack
    return Listed(
        name=name_of(link),
        path=str(link),
        application=f"{release.name} {release.version}".strip(),
        torch=stack.label,
        python=receipt.candidate.python,
        gpus=receipt.hardware.targets,
        status="changed" if drift(link, receipt) else receipt.status,
    )


class Removed(Struct, frozen=True):
    path: str
    kept: tuple[str, ...]  # folders that hold the user's own files


def remove(link: Path, reporter: Reporter) -> Removed:
    """The link may be gone already: deleted by the user, or by a removal that was cut short."""
    generations = Generations(link)
    if not generations.is_managed and (link.exists() or link.is_symlink()):
        raise not_ours(generations)
    with generations.locked(reporter):
        if any(map(in_use, generations.all())):
            raise RocmenvError("in-use", f"A running process is using {name_of(link)}.", "Stop it, then try again.")
        checkout = _checkout_of(generations)
        generations.settle()
        link.unlink(missing_ok=True)
        kept = clear_store(generations)
    return Removed(str(link), (*map(str, kept), *checkout))


def _checkout_of(generations: Generations) -> list[str]:
    try:
        return list(filter(None, [own_receipt(generations).checkout]))
    except RocmenvError:
        return []  # a damaged receipt must not block the removal


class RolledBack(Struct, frozen=True):
    environment: str
    path: str
    difference: tuple[Difference, ...]


def rollback(link: Path, reporter: Reporter) -> RolledBack:
    generations = Generations(link)
    own_receipt(generations)
    with generations.locked(reporter):
        before = versions_in(link)
        _step_back(generations)
        after = (Package(*item) for item in versions_in(link).items())
        return RolledBack(name_of(link), str(link), difference_between(before, after))


def _step_back(generations: Generations) -> None:
    current, previous = generations.current, previous_of(generations)
    if not (current and previous):
        hint = "Each setup, upgrade, `add` or repair keeps the state before it, and no older one."
        raise RocmenvError("nothing-earlier", f"{name_of(generations.link)} has no earlier state to go back to.", hint)
    if previous.name == ORIGINAL:
        generations.restore_original()
        clear_store(generations)
    else:
        carry_over(current, previous, current.name, own_receipt(generations).written)
        generations.switch(previous)
        clean_up(generations)
