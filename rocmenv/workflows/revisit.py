"""Setup where every package stays: brings the settings up to date, and runs the checks that are left."""

import contextlib
import os
from pathlib import Path

from rocmenv.environment.receipt import Receipt, write_receipt
from rocmenv.workflows.checking import checked, failure
from rocmenv.workflows.context import Context
from rocmenv.workflows.outcome import Outcome, outcome_of
from rocmenv.workflows.run_settings import with_catalog_settings, with_warnings, write_variables
from rocmenv.workflows.setup import Conduct
from rocmenv.workflows.unchanged import has_checks_left


def revisited(link: Path, venv: Path, earlier: Receipt, conduct: Conduct, context: Context) -> Outcome:
    receipt, warnings = with_catalog_settings(earlier, context.catalog, earlier.settings), []
    is_changed = receipt.env != earlier.env
    if conduct.dry_run:
        return outcome_of("planned" if is_changed else "unchanged", link, receipt, context.sources)
    if is_changed and not os.access(venv, os.W_OK):  # a compute node may only read it
        warnings.append("Its run-time settings are out of date. Run this setup where the environment can be written.")
        context.progress.note(f"warning: {warnings[0]}")
        receipt, is_changed = earlier, False
    if is_changed:
        if conduct.announce:
            conduct.announce(outcome_of("planned", link, receipt, context.sources))
        write_variables(venv, receipt)
        receipt = checked(link, venv, receipt, context, run=False)
        write_receipt(venv, receipt)
    if conduct.verify and has_checks_left(receipt, context, venv):
        receipt = checked(link, venv, receipt, context, run=True)
    receipt = with_warnings(receipt, context.catalog)
    with contextlib.suppress(OSError):
        write_receipt(venv, receipt)
    error = failure(link, receipt, replaced=True)
    return outcome_of(
        "installed" if is_changed else "unchanged", link, receipt, context.sources, warnings=warnings, error=error
    )
