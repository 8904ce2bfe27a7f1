"""Gathers the facts of any venv or conda environment. Nothing in it is run or imported."""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from rocmenv.catalog.catalog import Catalog
from rocmenv.checks.contents import Contents, Interpreter, Recorded
from rocmenv.checks.crashes import Crashes
from rocmenv.checks.host_needs import system_libraries
from rocmenv.contents.distributions import read_distributions, site_packages
from rocmenv.environment.drift import drift
from rocmenv.environment.locate import name_of
from rocmenv.environment.receipt import Receipt
from rocmenv.host.machine import Machine
from rocmenv.host.triton_needs import has_compiler, has_headers
from rocmenv.text import read_text
from rocmenv.workflows.doctor_libraries import Loader, read_amdsmi, read_libraries
from rocmenv.workflows.doctor_packages import PackageReader, bitsandbytes_libraries, triton_damage
from rocmenv.workflows.doctor_torch import read_torch


class ContentsReader:
    def __init__(self, venv: Path, environ: Mapping[str, str], catalog: Catalog, crashes: Crashes) -> None:
        self._link, self._venv = venv, venv.resolve()
        self._environ, self._catalog, self._crashes = environ, catalog, crashes
        self._python = Path(os.path.realpath(self._venv / "bin" / "python"))
        self._base = self._python.parent.parent
        self._site = site_packages(self._venv)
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

    def _recorded(self, receipt: Receipt) -> Recorded:
        stack = receipt.candidate.stack
        torch = stack.name if stack.torch else ""
        return Recorded(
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
