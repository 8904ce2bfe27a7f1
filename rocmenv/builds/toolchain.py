"""Checks that the machine has what a build needs, and says how to install all that it lacks."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING

from rocmenv import process
from rocmenv.builds.rocm import Rocm, best_for, system_rocms, try_compiling
from rocmenv.catalog.builds import Builds, Distribution, Part
from rocmenv.errors import RocmenvError
from rocmenv.plan.build_order import Order
from rocmenv.text import read_text

if TYPE_CHECKING:
    from rocmenv.workflows.context import Context

SYSTEM_INCLUDES = (Path("/usr/local/include"), Path("/usr/include"))
DISTRIBUTION_ROOT = Path("/usr")
_DEVICE_LIBRARIES = "device-libraries"
_MAX_HEADER_BYTES = 32 << 20


def find_toolchain(order: Order, python: Path | None, context: Context) -> Rocm | None:
    """The system's ROCm to compile with. None where the build needs none, or the stack's index has it in wheels."""
    from_system = order.compiles_hip and not _index_has_sdk(order, context)
    installed = system_rocms() if from_system else []
    rocm = best_for(order, installed) if installed else None
    names = (*order.recipe.system, *(["git"] if order.recipe.git and not order.own_source else []))
    parts = {name: context.catalog.builds.parts[name] for name in names}
    missing = {name: part for name, part in parts.items() if not _present(part, rocm, python)}
    no_rocm = _rocm_wanted(order, installed) if from_system and not rocm else ""
    advice = _Advice(order, context.catalog.builds, context.machine.distribution)
    if missing or no_rocm:
        lacking = [*filter(None, [no_rocm]), *(_describe(name, part) for name, part in missing.items())]
        summary = f"Building {order.name} needs {'; '.join(lacking)}."
        raise RocmenvError("toolchain-missing", summary, "\n".join(advice.lines(missing, rocm, bool(no_rocm))))
    if rocm:
        libraries = {_DEVICE_LIBRARIES: context.catalog.builds.parts[_DEVICE_LIBRARIES]}
        try_compiling(rocm, order, "\n".join(advice.lines(libraries, rocm, no_rocm=False)))
    return rocm


def _index_has_sdk(order: Order, context: Context) -> bool:
    index = context.sources.mirrored(order.stack.index)
    return order.stack_has_sdk and bool(context.index.files(index, context.catalog.builds.sdk.devel))


def _rocm_wanted(order: Order, installed: list[Rocm]) -> str:
    limit = f" and {order.recipe.hip}" if order.recipe.hip else ""
    found = ", ".join(f"HIP {rocm.hip} in {rocm.root}" for rocm in installed) or "none"
    return f"ROCm's compiler, with HIP {order.stack.hip.split('.')[0]}.x{limit} (found: {found})"


def _describe(name: str, part: Part) -> str:
    if part.contains:
        return f"{name} (a {part.header} that has {part.contains})"
    return f"{name} ({part.header})" if part.header else name


def _present(part: Part, rocm: Rocm | None, python: Path | None) -> bool:
    if part.program:
        return bool(shutil.which([*os.environ.get(part.variable, "").split(), part.program][0]))
    if part.in_rocm:
        return not rocm or (rocm.root / "include" / part.header).is_file()
    if part.in_python:
        return not python or (_python_includes(python) / part.header).is_file()
    header = next((path for folder in _includes() if (path := folder / part.header).is_file()), None)
    return header is not None and part.contains in read_text(header, _MAX_HEADER_BYTES)


def _python_includes(python: Path) -> Path:
    script = "import sysconfig; print(sysconfig.get_path('include'))"
    return Path(process.run([python, "-I", "-S", "-c", script], timeout=60).stdout.strip())


def _includes() -> Iterator[Path]:
    """In the order in which CMake looks."""
    for name in ("VULKAN_SDK", "CMAKE_PREFIX_PATH"):
        yield from (Path(prefix, "include") for prefix in os.environ.get(name, "").split(os.pathsep) if prefix)
    yield from SYSTEM_INCLUDES


class _Advice:
    def __init__(self, order: Order, builds: Builds, ids: tuple[str, ...]) -> None:
        self._order, self._ids = order, ids
        known = (builds.distributions[id] for id in ids if id in builds.distributions)
        self._distribution: Distribution | None = next(known, None)

    def lines(self, missing: dict[str, Part], rocm: Rocm | None, no_rocm: bool) -> Iterator[str]:
        # The distribution's packages complete its own ROCm, never one of AMD's under /opt.
        from_amd = bool(rocm and rocm.root != DISTRIBUTION_ROOT)
        ordinary = {name: part for name, part in missing.items() if not (part.in_rocm and from_amd)}
        if ordinary:
            yield self._install(ordinary)
            yield from (part.otherwise for part in ordinary.values() if part.otherwise)
        if no_rocm or len(ordinary) < len(missing):
            yield from self._install_rocm(rocm.hip if rocm else self._order.stack.rocm)

    def _install(self, parts: dict[str, Part]) -> str:
        packages = [next((part.packages[id] for id in self._ids if id in part.packages), "") for part in parts.values()]
        if not self._distribution or not all(packages):
            return f"Install your distribution's packages for: {', '.join(parts)}."
        return f"Run: {self._distribution.install} {self._filled(' '.join(packages), self._order.stack.rocm)}"

    def _install_rocm(self, version: str) -> Iterator[str]:
        if self._distribution and self._distribution.rocm:
            yield f"To install ROCm {version}'s development files beside any other version:"
            yield self._filled(self._distribution.rocm, version)
        else:
            yield f"Install ROCm {version}'s HIP SDK."
        yield "Set ROCM_PATH if it is installed elsewhere. Stacks that bring the SDK in wheels need none of this."

    def _filled(self, text: str, version: str) -> str:
        full = ".".join([*version.split("."), "0"][:3])
        values = {"rocm": version, "rocm_full": full, "major": version.split(".")[0], "python": self._order.python}
        return Template(text).safe_substitute(values)
