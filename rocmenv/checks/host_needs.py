"""What a stack needs from the machine and its wheels do not bring. setup and doctor both use these."""

from collections.abc import Iterator, Sequence

from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.faults import HOST_LAYERS
from rocmenv.catalog.gpus import override_target
from rocmenv.catalog.stacks import Stack
from rocmenv.checks.contents import Interpreter
from rocmenv.checks.finding import finding
from rocmenv.checks.host_evidence import settings, where_set
from rocmenv.host.facts import HostFacts
from rocmenv.host.machine import Gpu, Machine
from rocmenv.host.variables import OVERRIDE, override_variable
from rocmenv.results import Finding

_TRITON_CANNOT_BUILD = "missing-python-headers"


def is_of_host(id: str, catalog: Catalog) -> bool:
    """Whether the fault is mended on the machine, and not in the environment."""
    return catalog.faults[id].layer in HOST_LAYERS or id == _TRITON_CANNOT_BUILD


def system_libraries(catalog: Catalog) -> dict[str, str]:
    """Each library that the distribution supplies, by soname, with the fault of lacking it."""
    return {fault.looks_for["soname"]: id for id, fault in catalog.faults.items() if "soname" in fault.looks_for}


def libraries_for(stack: Stack, catalog: Catalog) -> dict[str, str]:
    """Those without which this stack's torch cannot be imported."""
    return {
        soname: id
        for soname, id in system_libraries(catalog).items()
        if stack.layout in catalog.faults[id].looks_for.get("layouts", "").split()
    }


def triton_build(python: Interpreter, machine: Machine, catalog: Catalog) -> Iterator[Finding]:
    lacking = [] if python.has_headers else [f"Python {python.version} has no Python.h"]
    if not python.has_compiler:
        lacking.append(f"CC is {python.cc}" if python.cc else "There is no gcc or clang on PATH, and CC is not set")
    if lacking:
        # The distribution may have no package for this Python, so the fix names one only if it must.
        case = "" if not python.has_headers else "variable" if python.cc else "compiler"
        yield finding(catalog, _TRITON_CANNOT_BUILD, machine, lacking, case=case, **python_names(python.version))


def python_names(version: str) -> dict[str, str]:
    """The version as distributions spell it in the name of the headers' package."""
    plain = version.removesuffix("t")
    return {"python": plain, "tag": plain.replace(".", "")}


def unserved_overrides(
    targets: Sequence[str], gpus: Sequence[Gpu], facts: HostFacts, catalog: Catalog
) -> Iterator[Finding]:
    """`targets` are the planned kernels, and `gpus` those here that will run them: none for another machine."""
    variables = facts.machine.variables
    for name in dict.fromkeys([override_variable(gpu, variables) for gpu in gpus] or [OVERRIDE]):
        if name in variables and (asked := override_target(variables[name])) not in targets:
            evidence = [*settings(facts, [name]), f"The environment is for the kernels of {' and '.join(targets)}"]
            case, values = "planned" if asked else "malformed", {"variable": name, **where_set(facts, [name])}
            yield finding(catalog, "wrong-gfx-override", facts.machine, evidence, case=case, **values)
