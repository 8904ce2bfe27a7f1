"""The parts of a receipt that follow from a plan."""

from msgspec.structs import replace

from rocmenv.catalog.catalog import Catalog
from rocmenv.environment.receipt import Receipt
from rocmenv.install.plan import Plan
from rocmenv.workflows.run_settings import with_catalog_settings


def drafted(receipt: Receipt, plan: Plan, catalog: Catalog) -> Receipt:
    is_same_stack = receipt.candidate.stack == plan.candidate.stack
    draft = replace(
        receipt,
        candidate=plan.candidate,
        packages=plan.packages,
        guarded=(*plan.stack_names, *plan.builds),
        banned=plan.banned,
        changes=plan.changes,
        env=plan.env,
        settings=(),
        checks=(),
        status="unverified",
        next_steps=(),
    )
    return with_catalog_settings(draft, catalog, receipt.settings if is_same_stack else ())
