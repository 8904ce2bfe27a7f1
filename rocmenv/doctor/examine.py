"""Gathers what doctor judges: the host, an environment's contents, the self-test and a config file."""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from msgspec import structs
from msgspec.structs import replace

from rocmenv.base.errors import UsageError
from rocmenv.base.results import Check, Reporter
from rocmenv.base.text import read_text
from rocmenv.base.venv import Venv
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.profiles import recorded_profile
from rocmenv.contents.distributions import read_distributions
from rocmenv.contents.loader import Loader, read_amdsmi, read_libraries
from rocmenv.contents.models import Contents, Interpreter, ReceiptFacts
from rocmenv.contents.packages import PackageReader, bitsandbytes_libraries, triton_damage
from rocmenv.contents.torch import read_torch
from rocmenv.doctor.config import check_config
from rocmenv.doctor.context import Crashes, DoctorContext
from rocmenv.doctor.diagnosis import Facts, nvidia_machine
from rocmenv.environment.locate import default_environment, locate, name_of
from rocmenv.environment.receipt import Receipt, drift, read_receipt
from rocmenv.environment.variables import run_environ
from rocmenv.host.checks.preflight import has_compiler, has_headers, system_libraries
from rocmenv.host.facts import MIOPEN_FOLDERS, read_host_facts
from rocmenv.host.machine import Machine, gpu_variables
from rocmenv.verify.runner import Verification, verify


def environment_to_examine(typed: str | None) -> Path | None:
    """None where nothing was named and nothing is active: then only the host is examined."""
    if typed:
        return locate(typed)
    conda = os.environ.get("CONDA_PREFIX", "")
    return default_environment() or (Path(conda) if any(Path(conda, "lib").glob("python3*")) and conda else None)


def gather(venv: Path | None, catalog: Catalog, reporter: Reporter, *, quick: bool) -> Facts:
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
            facts = structs.replace(facts, checks=_self_test(env, environ, reporter))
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


def _self_test(env: DoctorContext, environ: dict[str, str], reporter: Reporter) -> tuple[Check, ...]:
    recorded, app = (
        env.contents.recorded,
        recorded_profile(env.catalog.profiles, env.contents.recorded.app if env.contents.recorded else ""),
    )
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
    reporter.step("Running the self-test")
    return verify(verification, reporter)


def with_config(facts: Facts, config: Path, catalog: Catalog) -> Facts:
    contents = facts.contents
    if not contents:
        raise UsageError("no-environment", "--config needs an environment to judge it by.", "Name one.")
    installed = {package.name: package.version for package in contents.packages}
    here = tuple(dict.fromkeys(gpu.gfx for gpu in facts.machine.selected))
    targets = contents.recorded.targets if contents.recorded else here
    app = recorded_profile(catalog.profiles, contents.recorded.app if contents.recorded else "")
    found = check_config(config, catalog, installed, targets, contents.name, app=app, checks=facts.checks)
    return structs.replace(facts, config=found)


class ContentsReader:
    def __init__(self, venv: Path, environ: Mapping[str, str], catalog: Catalog, crashes: Crashes) -> None:
        self._link, self._venv = venv, venv.resolve()
        self._environ, self._catalog, self._crashes = environ, catalog, crashes
        self._python = Path(os.path.realpath(Venv(self._venv).python))
        self._base = self._python.parent.parent
        self._site = Venv(self._venv).site_packages
        self._distributions = read_distributions(self._site)
        self._torch_site = self._site
        if not (self._site / "torch").is_dir():
            self._inherit()

    def _inherit(self) -> None:
        """Clusters and AMD's images often keep torch in the base Python, and let the venv see it."""
        config = self._venv / "pyvenv.cfg"
        if config.is_file() and re.search(r"(?mi)^include-system-site-packages *= *true", read_text(config)):
            for site in self._system_sites():
                if (site / "torch").is_dir():
                    own = {found.name for found in self._distributions}
                    self._distributions += tuple(found for found in read_distributions(site) if found.name not in own)
                    self._torch_site = site
                    return

    def _system_sites(self) -> Iterator[Path]:
        for prefix in (self._base / "local", self._base):
            yield from sorted(prefix.glob(f"lib*/{self._site.parent.name}/*-packages"))

    def read(self, machine: Machine, receipt: Receipt | None) -> Contents:
        path, site = str(self._venv), self._torch_site
        conda = (self._venv / "conda-meta").is_dir()
        contents = Contents(name=name_of(self._link), path=path, has_space=" " in path, conda=conda)
        contents = self._with(
            contents,
            interpreter=self._interpreter,
            torch=lambda: read_torch(site, self._distributions),
            recorded=lambda: self._recorded(receipt) if receipt else None,
        )
        rocm = bool(contents.torch and contents.torch.hip)
        reader = PackageReader(site, self._catalog.rules, binaries=rocm)
        contents = self._with(contents, packages=lambda: tuple(map(reader.read, self._distributions)))
        return self._with_rocm_parts(contents, machine) if rocm else contents

    def _with_rocm_parts(self, contents: Contents, machine: Machine) -> Contents:
        sites = (self._site, self._torch_site)
        loader = Loader(self._torch_site, (self._venv, self._base), self._environ)
        tritons = [found for found in self._distributions if found.name in self._catalog.rules.triton_names]
        return self._with(
            contents,
            libraries=lambda: read_libraries(loader, system_libraries(self._catalog)),
            amdsmi=lambda: read_amdsmi(loader, machine.system_rocm_path),
            triton_damage=lambda: tuple(triton_damage(tritons)),
            bitsandbytes=lambda: next(filter(None, map(bitsandbytes_libraries, sites)), {}),
            modules=lambda: tuple(sorted({path.name for site in sites for path in site.glob("*.so")})),
            rocm_toolkit=lambda: self._toolkit(machine),
            variables=self._variables,
        )

    def _with(self, contents: Contents, **readers: Callable[[], object]) -> Contents:
        """A part that cannot be read keeps its default, and the rest are still read."""
        for part, read in readers.items():
            with self._crashes.noted(f"reading {part}"):
                contents = replace(contents, **{part: read()})
        return contents

    def _interpreter(self) -> Interpreter:
        named = re.fullmatch(r"python(3\.\d+)t?", self._python.name)
        version, compiler = self._site.parent.name.removeprefix("python"), has_compiler(self._environ)
        copied = self._base == self._venv and not (self._venv / "conda-meta").is_dir()  # `venv --copies`
        return Interpreter(
            version=version.removesuffix("t"),
            target=str(self._python),
            exists=self._python.exists(),
            running_version=named[1] if named else "",
            has_headers=copied or has_headers(self._base, version),
            has_compiler=compiler,
            cc="" if compiler else self._environ.get("CC", ""),
        )

    def _recorded(self, receipt: Receipt) -> ReceiptFacts:
        stack = receipt.candidate.stack
        torch = stack.label
        return ReceiptFacts(
            torch=torch, targets=receipt.hardware.targets, app=receipt.app, drift=drift(self._venv, receipt)
        )

    def _toolkit(self, machine: Machine) -> str:
        """The places that torch.utils.cpp_extension tries."""
        sdk = next(self._torch_site.glob("_rocm_sdk_core"), "")
        named = self._environ.get("ROCM_HOME") or self._environ.get("ROCM_PATH")
        return str(named or sdk or shutil.which("hipcc", path=self._environ.get("PATH")) or machine.system_rocm_path)

    def _variables(self) -> dict[str, str]:
        names = (fault.looks_for.get("variable", "") for fault in self._catalog.faults.values())
        return {name: self._environ[name] for name in names if name in self._environ}
