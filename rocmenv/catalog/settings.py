"""Run-time settings: variables that some GPUs, stacks or applications need."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from rocmenv.catalog.load import CatalogFile, Sourced, Variable
from rocmenv.catalog.profile_schema import Name, When

Variables = dict[Variable, Annotated[str, Meta(pattern=r"^[^\x00]*\Z")]]


class Where(When, frozen=True, kw_only=True):
    """A profile's condition, which can also name the profiles that it is for."""

    apps: tuple[Name, ...] = ()


class RunSetting(Sourced, frozen=True, kw_only=True):
    env: Annotated[Variables, Meta(min_length=1)]
    why: str
    when: Where | tuple[Where, ...] = Where()  # of a list, any one will do
    enabled: bool = True
    proved_by: tuple[str, ...] = ()  # globs on check ids; it is set only once they pass with it
    env_if_failed: Variables = {}
    warning: str = ""  # shown after the checks, where `warn_when` holds
    warn_when: When = When()

    def __post_init__(self) -> None:
        for condition in (*self.conditions, self.warn_when):
            _check_ranges(condition)

    @property
    def conditions(self) -> tuple[Where, ...]:
        return self.when if isinstance(self.when, tuple) else (self.when,)


def _check_ranges(when: When) -> None:
    when.check_specifiers("version", "python", "torch", "rocm", "system_rocm")
    for exception in when.unless:
        _check_ranges(exception)


def load_run_settings(folders: tuple[Path, ...]) -> dict[str, RunSetting]:
    entries = CatalogFile(folders, "settings.toml", "setting").entries("setting", RunSetting)
    return {id: entry for id, entry in entries.items() if entry.enabled}
