"""What every step of a workflow is given."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rocmenv.catalog.catalog import Catalog
from rocmenv.host.machine import Machine
from rocmenv.progress import Progress
from rocmenv.settings import Sources

if TYPE_CHECKING:
    from rocmenv.indexes.client import IndexClient
    from rocmenv.install.plan import Plan
    from rocmenv.install.uv import Uv


class Context:
    """The parts are made when first used: a run with nothing to do needs few of them."""

    def __init__(self, catalog: Catalog, sources: Sources, progress: Progress) -> None:
        self.catalog = catalog
        self.sources = sources
        self.progress = progress
        self.refresh = False  # ask the stack's index again, whatever is cached
        # Gets each plan and its Python before the plan's stack is downloaded, and may refuse them.
        self.before_download: Callable[[Plan, Path | None], None] = lambda plan, python: None

    @cached_property
    def machine(self) -> Machine:
        from rocmenv.host.detect import read_machine

        return read_machine(self.catalog)

    @cached_property
    def index(self) -> "IndexClient":
        from rocmenv.indexes.client import IndexClient

        return IndexClient(self.sources)

    @cached_property
    def uv(self) -> "Uv":
        from rocmenv.install.uv import Uv

        return Uv(self.sources, self.progress)
