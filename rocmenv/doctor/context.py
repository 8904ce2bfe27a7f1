"""What each of doctor's checks is given: an environment on a machine."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from string import Template

from rocmenv.base import shell
from rocmenv.base.results import Finding
from rocmenv.base.text import in_units
from rocmenv.base.venv import Venv
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.faults import OTHER_FRAMEWORKS
from rocmenv.catalog.gpus import override_target
from rocmenv.catalog.stacks import Stack
from rocmenv.contents.models import Contents, InstalledPackage, Torch
from rocmenv.host.checks.finding import HostContext
from rocmenv.host.facts import HostFacts
from rocmenv.host.machine import Gpu, override_variable


class Repairable(Finding, frozen=True):
    """A finding that doctor --fix can remove."""


class DoctorContext(HostContext):
    def __init__(self, contents: Contents, facts: HostFacts, catalog: Catalog) -> None:
        super().__init__(facts, catalog)
        self.contents = contents
        self.torch = contents.torch or Torch(version="")
        self.python = quoted(str(Venv(Path(contents.path)).python))

    @cached_property
    def torch_version(self) -> str:
        """torch's version with its local part, which torch/version.py or the package's name may lack."""
        installed = self.contents.package("torch")
        return installed.version if installed and "+" in installed.version else self.torch.version

    @cached_property
    def rocm(self) -> str:
        named = re.search(r"rocm(\d+(?:\.\d+)*)", self.torch_version)
        return named[1] if named else self.hip

    @cached_property
    def hip(self) -> str:
        return ".".join(self.torch.hip.split(".")[:2])

    @cached_property
    def stack(self) -> Stack | None:
        return next((stack for stack in self.catalog.stacks if stack.name == self.torch_version), None)

    def kernel_target(self, gpu: Gpu) -> str:
        """The target whose kernels the runtime would ask for."""
        variables = self.machine.variables
        return override_target(variables.get(override_variable(gpu, variables), "")) or gpu.gfx

    @cached_property
    def targets(self) -> tuple[str, ...]:
        """The true targets of the selected GPUs."""
        return tuple(dict.fromkeys(gpu.gfx for gpu in self.machine.selected))

    @cached_property
    def kernel_targets(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.kernel_target(gpu) for gpu in self.machine.selected))

    @cached_property
    def cuda_runtime(self) -> list[InstalledPackage]:
        return [package for package in self.contents.packages if self.catalog.rules.is_cuda_runtime(package.name)]

    @property
    def cuda_runtime_size(self) -> str:
        return in_units(sum(package.size for package in self.cuda_runtime))

    def looks_for(self, id: str) -> dict[str, str]:
        return self.catalog.faults[id].looks_for

    def found(self, id: str, evidence: Iterable[str], *, case: str = "", framework: str = "", **values: str) -> Finding:
        """The finding for a fault, with the command that repairs it if there is one."""
        known = {"gfx": listed(self.targets) or "the GPU"}
        known |= self._advice(framework, known)
        found = super().found(id, evidence, case=case, framework=framework, **known | values)
        fault = self.catalog.faults[id]
        if not fault.repairable or found.severity == "info" or fault.variant(case, framework).by_hand:
            return found
        return Repairable(id, found.severity, found.summary, found.evidence, f"{found.fix}\n{self._repair}")

    def _advice(self, framework: str, values: dict[str, str]) -> dict[str, str]:
        advice = self.catalog.advice.get(framework) or self.catalog.advice[OTHER_FRAMEWORKS]
        install = advice.install_on.get(self.machine.system, advice.install)
        return {"program": advice.title, "install": Template(install).safe_substitute(values)}

    def framework_of(self, package: InstalledPackage) -> str:
        """The name under which the catalog has advice for a package other than torch."""
        held = (name for name, parts in self.frameworks.items() if package in parts)
        named = (name for name in self.catalog.advice if package.name.startswith(name))
        return next(chain(held, named), OTHER_FRAMEWORKS)

    @cached_property
    def frameworks(self) -> dict[str, list[InstalledPackage]]:
        """The installed frameworks other than torch, each with its packages."""
        parts = {
            name: [
                it
                for it in self.contents.packages
                if it.name in (*entry.packages, *entry.own_names) or entry.is_asked_by([it.name])
            ]
            for name, entry in self.catalog.frameworks.entries.items()
        }
        return {name: packages for name, packages in parts.items() if packages}

    @property
    def _repair(self) -> str:
        if self.contents.conda:
            return (
                "doctor does not change conda environments. For a ROCm venv with the same packages, run "
                f"`{self.python} -m pip list --format=freeze > frozen.txt; rocmenv setup -r frozen.txt`."
            )
        return f"`rocmenv doctor {quoted(self.contents.name)} --fix` repairs this."


def quoted(*paths: str) -> str:
    """Quote paths for a shell. A report spells the home folder `~`, which must stay outside the quotes."""
    return " ".join(f"~/{shell.quote(path[2:])}" if path.startswith("~/") else shell.quote(path) for path in paths)


def listed(names: Iterable[str], limit: int = 6) -> str:
    names = list(names)
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


class Crashes(list[str]):
    """The steps that raised, so that one of them does not end the diagnosis."""

    @contextmanager
    def catch(self, step: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.append(f"{step}: {type(error).__name__}: {error}")
