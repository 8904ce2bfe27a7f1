"""`rocmenv list`."""

from msgspec import Struct

from rocmenv.base.errors import RocmenvError
from rocmenv.environment.environment import Environment
from rocmenv.environment.locate import name_of, own_receipt
from rocmenv.environment.receipt import drift


class Listed(Struct, frozen=True, kw_only=True):
    name: str
    path: str
    application: str = ""
    torch: str = ""
    python: str = ""
    gpus: tuple[str, ...] = ()
    status: str  # the receipt's, `changed`, or the id of the error that reading the receipt gave


def listed(environment: Environment) -> Listed:
    path = environment.path
    try:
        receipt = own_receipt(environment)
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
        status="changed" if drift(path, receipt) else receipt.status,
    )
