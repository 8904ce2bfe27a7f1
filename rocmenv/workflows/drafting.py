"""The parts of a receipt that follow from a plan."""

from msgspec.structs import replace

from rocmenv.catalog.catalog import Catalog
from rocmenv.environment.receipt import Receipt
from rocmenv.install.plan import Plan


def drafted(receipt: Receipt, plan: Plan, catalog: Catalog) -> Receipt:
    return replace(
        receipt,
        candidate=plan.candidate,
        packages=plan.packages,
        guarded=(*plan.stack_names, *plan.builds),
        banned=plan.banned,
        changes=plan.changes,
        env=plan.env,
        checks=(),
        status="unverified",
        next_steps=(),
    )
