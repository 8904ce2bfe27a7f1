"""What every step of a workflow is given."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from rocmenv.base.results import Reporter
from rocmenv.catalog.catalog import Catalog
from rocmenv.config.config import IndexConfig
from rocmenv.host.detect import read_machine
from rocmenv.host.machine import Machine
from rocmenv.indexes.client import IndexClient
from rocmenv.install.resolution import Resolution
from rocmenv.uv.runner import Uv


class Session:
    """The parts are made when first used: a run with nothing to do needs few of them."""

    def __init__(self, catalog: Catalog, sources: IndexConfig, reporter: Reporter) -> None:
        self.catalog = catalog
        self.config = sources
        self.reporter = reporter
        self.refresh = False  # ask the stack's index again, whatever is cached
        # Gets each plan and its Python before the plan's stack is downloaded, and may refuse them.
        self.before_download: Callable[[Resolution, Path | None], None] = lambda plan, python: None

    @cached_property
    def machine(self) -> Machine:
        return read_machine(self.catalog)

    @cached_property
    def index(self) -> "IndexClient":
        return IndexClient(self.config)

    @cached_property
    def uv(self) -> "Uv":
        return Uv(self.config, self.reporter)
