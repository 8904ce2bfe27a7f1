"""`rocmenv list`."""

from msgspec import Struct

from rocmenv.base.errors import RocmenvError
from rocmenv.environment.environment import Environment
from rocmenv.environment.locate import name_of, own_receipt
from rocmenv.environment.receipt import drift
from rocmenv.workflows.starts import start_of


class Listed(Struct, frozen=True, kw_only=True):
    name: str
    path: str
    application: str = ""
    torch: str = ""
    python: str = ""
    gpus: tuple[str, ...] = ()
    start: tuple[str, ...] = ()  # the command that `rocmenv start` runs
    size: int | None = None  # of its packages in bytes, at its last change
    shared: int | None = None  # the part of that which is stored once for all environments
    status: str  # the receipt's, `changed`, or the id of the error that reading the receipt gave


def listed(environment: Environment) -> Listed:
    path = environment.path
    try:
        receipt = own_receipt(environment)
        start = start_of(path, receipt)
    except RocmenvError as error:
        return Listed(name=name_of(path), path=str(path), status=error.id)
    release, stack = receipt.candidate.release, receipt.candidate.stack
    return Listed(
        name=name_of(path),
        path=str(path),
        application=f"{release.name} {release.version}".strip(),
        torch=stack.label,
        python=receipt.candidate.python,
        gpus=receipt.hardware.targets,
        start=start.command,
        size=sum(total for total, _ in receipt.sizes.values()) if receipt.sizes else None,
        shared=sum(shared for _, shared in receipt.sizes.values()) if receipt.sizes else None,
        status="changed" if drift(path, receipt) else receipt.status,
    )
