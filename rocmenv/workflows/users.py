"""The programs that may be using an environment while its packages are replaced."""

from collections.abc import Collection, Iterator

from rocmenv.base.locking import in_use
from rocmenv.catalog.catalog import Catalog
from rocmenv.environment.environment import Environment
from rocmenv.host.system import on_network


def others_warnings(environment: Environment, replaced: Collection[str]) -> Iterator[str]:
    """What to say before these packages are replaced."""
    if replaced and in_use(environment.path):
        yield "A running process uses this environment. It keeps the packages that it has imported, until it ends."
    elif replaced and on_network(environment.path):
        yield "Jobs on other machines may use this environment. Start them again, and only then run `rocmenv prune`."


def stack_question(environment: Environment, replaced: Collection[str], catalog: Catalog) -> str:
    """What to ask before the stack is replaced under a process, which loads GPU kernels from files as it goes."""
    if replaced and in_use(environment.path) and any(map(catalog.rules.is_family, replaced)):
        return "A running process uses this environment's torch, and may fail once that is replaced. Go on?"
    return ""
