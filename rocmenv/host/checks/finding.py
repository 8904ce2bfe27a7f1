"""Turns an entry of the fault catalog into a finding, with the evidence that several checks give."""

import shlex
from collections.abc import Iterable, Mapping
from string import Template

from rocmenv.base.results import Finding
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.faults import Fault, FaultCase
from rocmenv.host.facts import HostFacts
from rocmenv.host.machine import Gpu, Machine


def finding(
    catalog: Catalog, id: str, machine: Machine, evidence: Iterable[str], *, case: str = "", **values: str
) -> Finding:
    """`values` fill the texts' `${name}`s. The caller quotes those that land in a command."""
    fault = catalog.faults[id]
    variant = fault.cases[case] if case else FaultCase()
    fix = _fix_for(variant if variant.fix else fault, machine)
    summary = variant.summary or fault.summary
    severity = variant.severity or fault.severity
    return Finding(id, severity, filled(summary, fault, values), tuple(evidence), filled(fix, fault, values))


def filled(text: str, fault: Fault, values: Mapping[str, str]) -> str:
    # Safe substitution leaves a shell's own $USER alone.
    return Template(text).safe_substitute(fault.defaults, **values).strip()


def _fix_for(entry: Fault | FaultCase, machine: Machine) -> str:
    return next((entry.fix_on[name] for name in machine.distribution if name in entry.fix_on), entry.fix)


def described(gpu: Gpu) -> str:
    details = ", ".join(filter(None, (gpu.name, gpu.address)))
    chip = gpu.gfx or f"AMD device {gpu.pci_id:04x}"
    return f"{chip} ({details})" if details else chip


def rocminfo_said(machine: Machine) -> list[str]:
    return [f"rocminfo: {machine.rocminfo_said}"] if machine.rocminfo_said else []


def settings(facts: HostFacts, names: Iterable[str]) -> list[str]:
    return [f"{name}={shlex.quote(facts.machine.variables[name])}{set_in(facts, name)}" for name in names]


def set_in(facts: HostFacts, name: str) -> str:
    return f", set in {', '.join(facts.setters[name])}" if name in facts.setters else ""


def where_set(facts: HostFacts, names: Iterable[str]) -> dict[str, str]:
    """The value for a fix's `${where}`, if a start-up file is to blame."""
    places = [place for name in names for place in facts.setters.get(name, ())]
    return {"where": " and ".join(dict.fromkeys(places))} if places else {}


def gib(size: int) -> str:
    return f"{size / (1 << 30):.1f} GiB"
