"""`rocmenv setup`: decides how much there is to do."""

import contextlib
from pathlib import Path

from rocmenv.environment.generations import Generations
from rocmenv.environment.receipt import Request, read_receipt
from rocmenv.session import Session
from rocmenv.workflows.checking import report_unchanged
from rocmenv.workflows.create import set_up_afresh
from rocmenv.workflows.result import SetupResult
from rocmenv.workflows.state import SetupOptions, find_damage, is_as_asked


def setup(request: Request, link: Path, options: SetupOptions, session: Session) -> SetupResult:
    generations = Generations(link)
    generations.require_free()
    # Without the lock, so that this also works on a read-only file system.
    if outcome := _if_unchanged(request, generations, options, session):
        return outcome
    with contextlib.nullcontext() if options.conduct.dry_run else generations.locked(session.reporter):
        generations.require_free()
        return _if_unchanged(request, generations, options, session) or set_up_afresh(
            request, generations, options, session
        )


def _if_unchanged(
    request: Request, generations: Generations, options: SetupOptions, session: Session
) -> SetupResult | None:
    venv = generations.current
    receipt = read_receipt(venv) if venv else None
    if not venv or not receipt or not is_as_asked(request, venv, receipt, options, session):
        return None
    return (
        None
        if find_damage(venv, receipt)
        else report_unchanged(generations.link, venv, receipt, options.conduct, session)
    )
