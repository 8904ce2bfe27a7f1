"""Chooses an environment's run-time settings from the catalog, and writes them into it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.run_settings import RunSetting
from rocmenv.environment.drift import site_of
from rocmenv.environment.receipt import LOCK_NAME, Receipt, Setting
from rocmenv.environment.variables import write_hook
from rocmenv.files import replace_file
from rocmenv.install.locks import as_text, read_lock, with_variables
from rocmenv.plan.app_situation import Situation, holds, situation_of
from rocmenv.workflows.unchanged import settings_digest


def with_catalog_settings(receipt: Receipt, catalog: Catalog, earlier: Sequence[Setting]) -> Receipt:
    """The receipt, with the settings that the catalog has for it now. What the checks found of `earlier` is kept."""
    chosen: list[Setting] = []
    taken = set(receipt.own_env)
    now = _situation(receipt, catalog)
    # Of two entries for one variable the later wins, and so the user's over a shipped one.
    for id, entry in reversed(catalog.run_settings.items()):
        applies = any((not when.apps or receipt.app in when.apps) and holds(when, now) for when in entry.conditions)
        if applies and taken.isdisjoint(entry.env):
            chosen.insert(0, _setting(id, entry, earlier))
            taken.update(entry.env)
    return replace(with_settings(receipt, chosen), settings_digest=settings_digest(catalog))


def _setting(id: str, entry: RunSetting, earlier: Iterable[Setting]) -> Setting:
    new = Setting(id=id, env=entry.env, why=entry.why, proved_by=entry.proved_by, env_if_failed=entry.env_if_failed)
    if not entry.proved_by:
        return new
    states = (old.state for old in earlier if (old.id, old.env, old.proved_by) == (id, new.env, new.proved_by))
    return replace(new, state=next(states, "untried"))


def with_settings(receipt: Receipt, settings: Iterable[Setting]) -> Receipt:
    changed = replace(receipt, settings=tuple(settings))
    return replace(changed, env=receipt.own_env | changed.settings_env)


def with_warnings(receipt: Receipt, catalog: Catalog) -> Receipt:
    """The receipt, with what its settings have to say about the results of its checks."""
    now = _situation(receipt, catalog)
    said = {id: entry.warning for id, entry in catalog.run_settings.items() if holds(entry.warn_when, now)}
    return replace(receipt, settings=tuple(replace(one, warning=said.get(one.id, "")) for one in receipt.settings))


def _situation(receipt: Receipt, catalog: Catalog) -> Situation:
    names = [package.name for package in receipt.packages]
    return situation_of(catalog, receipt.candidate, receipt.hardware, packages=names, checks=receipt.checks)


def write_variables(venv: Path, receipt: Receipt) -> None:
    """Makes the hook and the generation's lock agree with the receipt."""
    write_hook(venv, site_of(venv, receipt.candidate.python), receipt)
    if (path := venv / LOCK_NAME).exists():
        lock = read_lock(path)
        replace_file(path, as_text(replace(lock, tool=with_variables(lock.tool, receipt))))
