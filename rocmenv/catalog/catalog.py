"""The whole catalog. Each part is read when first used, so a command pays only for what it needs."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rocmenv.catalog.load import SHIPPED
from rocmenv.folders import config_dir

if TYPE_CHECKING:
    from rocmenv.catalog.apps import Apps
    from rocmenv.catalog.bitsandbytes import Bitsandbytes
    from rocmenv.catalog.builds import Builds
    from rocmenv.catalog.faults import Fault
    from rocmenv.catalog.gpus import Target
    from rocmenv.catalog.known_bad import KnownBad
    from rocmenv.catalog.rules import Rules
    from rocmenv.catalog.run_settings import RunSetting
    from rocmenv.catalog.stacks import Stack


class Catalog:
    def __init__(self, folders: tuple[Path, ...] | None = None) -> None:
        self.folders = folders or (SHIPPED, config_dir() / "profiles")

    @cached_property
    def targets(self) -> dict[str, Target]:
        from rocmenv.catalog.gpus import load_targets

        return load_targets(self.folders)

    @cached_property
    def stacks(self) -> tuple[Stack, ...]:
        from rocmenv.catalog.stacks import load_stacks

        return load_stacks(self.folders)

    @cached_property
    def known_bad(self) -> dict[str, KnownBad]:
        from rocmenv.catalog.known_bad import load_known_bad

        return load_known_bad(self.folders)

    @cached_property
    def run_settings(self) -> dict[str, RunSetting]:
        from rocmenv.catalog.run_settings import load_run_settings

        return load_run_settings(self.folders)

    @cached_property
    def rules(self) -> Rules:
        from rocmenv.catalog.rules import load_rules

        return load_rules(self.folders)

    @cached_property
    def bitsandbytes(self) -> Bitsandbytes:
        from rocmenv.catalog.bitsandbytes import load_bitsandbytes

        return load_bitsandbytes(self.folders)

    @cached_property
    def apps(self) -> Apps:
        from rocmenv.catalog.apps import load_apps

        return load_apps(self.folders)

    @cached_property
    def faults(self) -> dict[str, Fault]:
        from rocmenv.catalog.faults import load_faults

        return load_faults(self.folders)

    @cached_property
    def builds(self) -> Builds:
        from rocmenv.catalog.builds import load_builds

        return load_builds(self.folders)
