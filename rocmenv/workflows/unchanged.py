"""Whether an environment is already what setup is asked for. This path is kept free of slow imports."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from rocmenv.catalog.catalog import Catalog
from rocmenv.environment.drift import drift, installed_versions, site_of
from rocmenv.environment.receipt import Receipt, Request, Setting
from rocmenv.environment.variables import own_files
from rocmenv.names import canonical
from rocmenv.plan.recipe import merged
from rocmenv.plan.values import Wishes
from rocmenv.workflows.context import Context
from rocmenv.workflows.hardware import present_gpus

GPU_ABSENT = "this machine lacks the GPU"


def digests(paths: Iterable[Path]) -> dict[str, str]:
    return {str(path): hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else "" for path in paths}


def changed_inputs(receipt: Receipt) -> list[str]:
    now = digests(map(Path, receipt.inputs))
    return [path for path, digest in receipt.inputs.items() if now[path] != digest]


def covers(receipt: Receipt, request: Request) -> bool:
    """`setup app` is satisfied by what `setup app[extra]==1.0` made."""
    made = receipt.request
    if (made.kind, made.paths) != (request.kind, request.paths) or request.checkout not in ("", made.checkout):
        return False
    same_name = request.name.lower() in (made.name.lower(), receipt.app, receipt.candidate.release.name)
    return (same_name or not request.name) and set(request.extras) <= set(made.extras) and _in_range(receipt, request)


def _in_range(receipt: Receipt, request: Request) -> bool:
    if request.specifier in ("", receipt.request.specifier):
        return True
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    version = receipt.candidate.release.version
    try:
        return bool(version) and SpecifierSet(request.specifier).contains(version, prereleases=True)
    except InvalidSpecifier:
        return False


def granted(receipt: Receipt, wishes: Wishes) -> bool:
    if "/" in wishes.python or wishes.bitsandbytes != receipt.wishes.bitsandbytes:
        return False
    if wishes == receipt.wishes:
        return True
    from rocmenv.plan.wishes import unmet_options

    return not unmet_options(receipt.candidate, wishes)


def damage(venv: Path, receipt: Receipt) -> tuple[str, ...]:
    """Drift, and packages that the application has lost. What the user added is the user's to remove."""
    now = installed_versions(site_of(venv, receipt.candidate.python))
    spared = {*receipt.guarded, *receipt.kept, *_added_names(receipt)}
    lost = [package.name for package in receipt.packages if package.name not in now and package.name not in spared]
    needed = [*own_files(venv, receipt), *map(Path, filter(None, [receipt.checkout]))]
    gone = (f"{path} is gone" for path in needed if not path.exists())
    return (*drift(venv, receipt), *(f"{name} has been removed" for name in lost), *gone)


def _added_names(receipt: Receipt) -> set[str]:
    names = (re.split(r"[^\w.-]", line)[0] for line in receipt.added.requirements)
    return {*map(canonical, names), *(project.name for project in receipt.added.projects)}


def is_same(venv: Path, earlier: Receipt, planned: Receipt) -> bool:
    """An upgrade that finds nothing newer. Whatever is not pinned to a version may have moved, so it is rebuilt."""
    fields = ("request", "wishes", "recipe", "own_env", "banned")
    everything = merged(planned.recipe, planned.added)
    return (
        all(getattr(earlier, name) == getattr(planned, name) for name in fields)
        and set(earlier.added.requirements) == set(planned.added.requirements)
        and set(earlier.added.constraints) == set(planned.added.constraints)
        and (earlier.hardware.targets, earlier.candidate.python) == (planned.hardware.targets, planned.candidate.python)
        and not (everything.projects or any("://" in line for line in everything.requirements))
        and not (changed_inputs(earlier) or damage(venv, earlier))
    )


def settings_digest(catalog: Catalog) -> str:
    """It spares a setup with nothing to do from reading the settings."""
    found = digests(folder / "settings.toml" for folder in catalog.folders)
    return " ".join(filter(None, found.values()))


def has_old_settings(receipt: Receipt, context: Context) -> bool:
    return receipt.settings_digest != settings_digest(context.catalog)


def settings_to_try(venv: Path, receipt: Receipt) -> list[Setting]:
    """Those that the checks can prove here: no value of the user's is in the way, and the result can be recorded."""
    return [
        setting
        for setting in receipt.settings
        if setting.proved_by
        and setting.state != "failed"
        and all(os.environ.get(name, value) == value for name, value in setting.env.items())
        and os.access(venv, os.W_OK)
    ]


def has_checks_left(receipt: Receipt, context: Context, venv: Path) -> bool:
    if receipt.status == "verified" and any(one.state == "untried" for one in settings_to_try(venv, receipt)):
        return bool(present_gpus(receipt.hardware.targets, context.machine))
    if receipt.checks and receipt.status != "unverified":
        return receipt.status == "failed"
    only_for_the_gpu = any(check.detail == GPU_ABSENT for check in receipt.checks)
    return not only_for_the_gpu or bool(present_gpus(receipt.hardware.targets, context.machine))
