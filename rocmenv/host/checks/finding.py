"""What each check of the host is given, and how it turns an entry of the fault catalog into a finding."""

import shlex
from collections.abc import Iterable, Mapping
from string import Template

from rocmenv.base.results import Finding
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.faults import Fault
from rocmenv.catalog.gpus import GpuTarget
from rocmenv.host.facts import HostFacts
from rocmenv.host.machine import Gpu, Machine


class HostContext:
    def __init__(self, facts: HostFacts, catalog: Catalog) -> None:
        self.facts = facts
        self.machine = facts.machine
        self.catalog = catalog

    def found(self, id: str, evidence: Iterable[str], *, case: str = "", framework: str = "", **values: str) -> Finding:
        """The finding for a fault. `values` fill its texts' `${name}`s; the caller quotes those in a command."""
        fault = self.catalog.faults[id]
        variant = fault.variant(case, framework, (*["wsl"] * self.machine.wsl, *self.machine.distribution))
        summary, fix = (filled(text, fault, values) for text in (variant.summary, variant.fix))
        return Finding(id, variant.severity or fault.severity, summary, tuple(evidence), fix)

    def target(self, gfx: str) -> GpuTarget:
        """The catalog's entry, or an empty one for a target that it does not know."""
        return self.catalog.targets.get(gfx, GpuTarget())

    def is_good_card(self, gpu: Gpu) -> bool:
        return not gpu.integrated and not self.target(gpu.gfx).unsupported

    def assignments(self, *names: str) -> list[str]:
        """Each variable with its value, and where it is set."""
        return [f"{name}={shlex.quote(self.machine.variables[name])}{self.set_in(name)}" for name in names]

    def set_in(self, name: str) -> str:
        return f", set in {', '.join(self.facts.setters[name])}" if name in self.facts.setters else ""

    def where_set(self, *names: str) -> dict[str, str]:
        """The value for a fix's `${where}`, if a start-up file is to blame."""
        places = [place for name in names for place in self.facts.setters.get(name, ())]
        return {"where": " and ".join(dict.fromkeys(places))} if places else {}

    def wrong_override(self, name: str, case: str, *evidence: str) -> Finding:
        """The finding for an override variable. Saved rocminfo output shows its effect, and not its value."""
        lines = evidence if self.machine.saved else (*self.assignments(name), *evidence)
        return self.found("wrong-gfx-override", lines, case=case, variable=name, **self.where_set(name))


def filled(text: str, fault: Fault, values: Mapping[str, str]) -> str:
    """A fault's text with its `${name}`s filled in. A shell's own $USER is left alone."""
    return Template(text).safe_substitute(fault.defaults, **values).strip()


def described(gpu: Gpu) -> str:
    details = ", ".join(filter(None, (gpu.name, gpu.address)))
    chip = gpu.gfx or f"AMD device {gpu.pci_id:04x}"
    return f"{chip} ({details})" if details else chip


def rocminfo_said(machine: Machine) -> list[str]:
    return [f"rocminfo: {machine.rocminfo_said}"] if machine.rocminfo_said else []
