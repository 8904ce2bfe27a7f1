"""Gathers what doctor judges: the host, an environment's contents, the self-test and a config file."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from rocmenv.catalog.catalog import Catalog
from rocmenv.checks.contents import Contents
from rocmenv.checks.crashes import Crashes
from rocmenv.checks.diagnosis import Facts, nvidia_machine
from rocmenv.checks.examined import Examined
from rocmenv.environment.locate import default_environment, locate
from rocmenv.environment.receipt import read_receipt
from rocmenv.environment.variables import run_environ
from rocmenv.errors import UsageError
from rocmenv.host.facts import read_host_facts
from rocmenv.host.user_facts import MIOPEN_FOLDERS
from rocmenv.host.variables import gpu_variables
from rocmenv.progress import Progress
from rocmenv.results import Check
from rocmenv.workflows.doctor_contents import ContentsReader

if TYPE_CHECKING:
    from rocmenv.catalog.apps import App


def environment_to_examine(typed: str | None) -> Path | None:
    """None where nothing was named and nothing is active: then only the host is examined."""
    if typed:
        return locate(typed)
    conda = os.environ.get("CONDA_PREFIX", "")
    return default_environment() or (Path(conda) if any(Path(conda, "lib").glob("python3*")) and conda else None)


def gather(venv: Path | None, catalog: Catalog, progress: Progress, *, quick: bool) -> Facts:
    crashes, facts = Crashes(), Facts()
    receipt, environ = None, dict(os.environ)
    if venv:
        with crashes.noted("reading the receipt"):
            receipt = read_receipt(venv)
            environ = run_environ(venv, receipt)
    with crashes.noted("reading the host"):
        facts = Facts(host=read_host_facts(catalog, environ=_harmless(environ) if quick else environ))
    if venv:
        contents = ContentsReader(venv, environ, catalog, crashes).read(facts.machine, receipt)
        facts = structs.replace(facts, contents=contents)
    env = facts.examined(catalog)
    if env and not quick and _can_run(env.contents) and not nvidia_machine(facts, catalog):
        with crashes.noted("the self-test"):
            facts = structs.replace(facts, checks=_self_test(env, environ, progress))
    return structs.replace(facts, crashes=tuple(crashes))


def _harmless(environ: dict[str, str]) -> dict[str, str]:
    """The user's own variables, with those of the environment's that cannot choose a program or a library to run.

    The venv may have come with a cloned repository, and its receipt can set any variable.
    """
    names = {*gpu_variables(environ), *MIOPEN_FOLDERS, "VIRTUAL_ENV"} - {"ROCM_PATH", "HIP_PATH"}
    return dict(os.environ) | {name: value for name, value in environ.items() if name in names}


def _can_run(contents: Contents) -> bool:
    """Running a CUDA or CPU torch that was not asked for would only repeat what its files say."""
    if not contents.interpreter.exists:
        return False
    if contents.torch is None:
        return bool(contents.recorded or contents.package("torch"))
    return bool(contents.torch.hip or (contents.recorded and contents.recorded.for_cpu))


def _self_test(env: Examined, environ: dict[str, str], progress: Progress) -> tuple[Check, ...]:
    from rocmenv.verify.runner import Verification, verify

    recorded, app = env.contents.recorded, _app(env.contents, env.catalog)
    # No targets would mean the CPU, so a machine without a GPU names one that is absent.
    targets = () if recorded and recorded.for_cpu else env.kernel_targets or ("absent",)
    verification = Verification(
        venv=Path(env.contents.path),
        kernel_targets=targets,
        gpu_count=len(env.machine.selected) or 1,
        app_checks=app.checks if app else (),
        env=environ,
        gpu_absent="" if env.kernel_targets else "there is no usable AMD GPU",
        leave_bytecode=recorded is not None,
    )
    progress.step("Running the self-test")
    return verify(verification, progress)


def _app(contents: Contents, catalog: Catalog) -> "App | None":
    from rocmenv.catalog.apps import find_app

    name = contents.recorded.app if contents.recorded else ""
    is_gone = "/" in name and not Path(name).exists()
    return find_app(catalog.apps, name) if name and not is_gone else None


def with_config(facts: Facts, config: Path, catalog: Catalog) -> Facts:
    from rocmenv.checks.config import check_config

    contents = facts.contents
    if not contents:
        raise UsageError("no-environment", "--config needs an environment to judge it by.", "Name one.")
    installed = {package.name: package.version for package in contents.packages}
    here = tuple(dict.fromkeys(gpu.gfx for gpu in facts.machine.selected))
    targets = contents.recorded.targets if contents.recorded else here
    app = _app(contents, catalog)
    found = check_config(config, catalog, installed, targets, contents.name, app=app, checks=facts.checks)
    return structs.replace(facts, config=found)
