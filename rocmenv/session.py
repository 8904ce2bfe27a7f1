"""What every step of a workflow is given."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rocmenv.base.results import Reporter
from rocmenv.catalog.catalog import Catalog
from rocmenv.config.config import IndexConfig
from rocmenv.host.detect import read_machine
from rocmenv.host.machine import Machine

if TYPE_CHECKING:
    from rocmenv.indexes.client import IndexClient
    from rocmenv.indexes.wheel_cache import Downloads
    from rocmenv.uv.runner import Uv


class Session:
    """One run's catalog, settings and connections. A run with nothing to do imports none of the last three parts."""

    def __init__(self, catalog: Catalog, config: IndexConfig, reporter: Reporter) -> None:
        self.catalog = catalog
        self.config = config
        self.reporter = reporter

    @cached_property
    def machine(self) -> Machine:
        return read_machine(self.catalog)

    @cached_property
    def index(self) -> IndexClient:
        from rocmenv.indexes.client import IndexClient  # noqa: PLC0415
        from rocmenv.uv.runner import default_index  # noqa: PLC0415

        return IndexClient(replace(self.config, index_url=self.config.index_url or default_index()))

    @cached_property
    def downloads(self) -> Downloads:
        from rocmenv.indexes.wheel_cache import Downloads  # noqa: PLC0415

        return Downloads(self.index, self.reporter)

    @cached_property
    def uv(self) -> Uv:
        from rocmenv.uv.runner import Uv  # noqa: PLC0415

        return Uv(self.config, self.reporter)
