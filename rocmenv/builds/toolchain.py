"""Finds a ROCm that can compile, and says how to install whatever else a build lacks."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from string import Template
from typing import NamedTuple

from rocmenv.base import process
from rocmenv.base.errors import RocmenvError
from rocmenv.base.files import scratch_folder
from rocmenv.base.requirements import version_matches
from rocmenv.base.text import read_text
from rocmenv.catalog.builds import Part
from rocmenv.plan.builds import BuildSpec
from rocmenv.session import Session

SIDE_BY_SIDE = Path("/opt")
_TRIAL = "#include <hip/hip_runtime.h>\n#include <cmath>\n__global__ void trial(float* x) { *x = sqrtf(*x); }\n"

SYSTEM_INCLUDES = (Path("/usr/local/include"), Path("/usr/include"))
DISTRIBUTION_ROOT = Path("/usr")
_DEVICE_LIBRARIES = "device-libraries"
_MAX_HEADER_BYTES = 32 << 20


class RocmInstallation(NamedTuple):
    root: Path
    hip: str  # major.minor

    @property
    def hipcc(self) -> Path:
        return self.root / "bin" / "hipcc"


def rocm_at(root: Path) -> RocmInstallation | None:
    """The ROCm installed at `root`. None for a runtime without its compiler and headers."""
    header = root / "include" / "hip" / "hip_version.h"
    if not header.is_file() or not os.access(root / "bin" / "hipcc", os.X_OK):
        return None
    numbers = re.findall(r"#define\s+HIP_VERSION_M(?:AJ|IN)OR\s+(\d+)", read_text(header))
    return RocmInstallation(root, ".".join(numbers)) if len(numbers) == 2 else None


def system_rocms() -> list[RocmInstallation]:
    roots = dict.fromkeys(root.resolve() for root in _roots())
    return [rocm for rocm in map(rocm_at, roots) if rocm]


def best_for(spec: BuildSpec, installed: list[RocmInstallation]) -> RocmInstallation | None:
    """The ROCm nearest to the stack's, older first. HIP's major version must match, since sonames change with it."""
    major, minor = map(int, spec.stack.hip.split("."))

    def distance(rocm: RocmInstallation) -> tuple[int, bool]:
        own = int(rocm.hip.split(".")[1])
        return abs(own - minor), own > minor

    usable = (
        rocm for rocm in installed if rocm.hip.startswith(f"{major}.") and version_matches(rocm.hip, spec.recipe.hip)
    )
    return min(usable, key=distance, default=None)


def rocm_variables(rocm: RocmInstallation, spec: BuildSpec) -> dict[str, str]:
    """Point hipcc, CMake and torch at this installation and these targets, whatever else the machine has."""
    found = dict.fromkeys(("ROCM_PATH", "ROCM_HOME", "HIP_PATH"), str(rocm.root)) | {
        "HIP_PLATFORM": "amd",  # where nvcc is installed too, hipcc may choose that
        "HCC_AMDGPU_TARGET": ",".join(spec.targets),
        "PYTORCH_ROCM_ARCH": ";".join(spec.targets),
    }
    compiler = _clang(rocm, os.environ | found)
    if compiler:
        found["HIPCXX"] = str(compiler)
    if folder := _device_libraries(rocm, compiler):
        # clang reads the first. hipcc reads the second, and passes it on in an option that outranks the first.
        found |= dict.fromkeys(("HIP_DEVICE_LIB_PATH", "DEVICE_LIB_PATH"), str(folder))
    return found


def _clang(rocm: RocmInstallation, env: dict[str, str]) -> Path | None:
    """The compiler behind hipcc, which CMake wants in its place."""
    printed = process.run([rocm.hipcc, "--version"], env=env, timeout=120).stdout
    folder, major = re.search(r"(?m)^InstalledDir: (.+)", printed), re.search(r"clang version (\d+)", printed)
    paths = (Path(folder[1], f"clang++{suffix}") for suffix in (f"-{major[1]}", "")) if folder and major else ()
    return next((path for path in paths if path.exists()), None)


def try_compiling(rocm: RocmInstallation, spec: BuildSpec, to_complete: str) -> None:
    """Compile one kernel. That takes seconds, where the real build might fail after a download of gigabytes.

    `to_complete` is the hint for an installation that lacks its device libraries.
    """
    with scratch_folder() as folder:
        (folder / "trial.hip").write_text(_TRIAL)
        command: list[str | Path] = [rocm.hipcc, "-fsyntax-only", "-c", "trial.hip"]
        done = process.run(command, env=os.environ | rocm_variables(rocm, spec), cwd=folder, timeout=600)
    if done.returncode:
        raise _trial_error(rocm, spec, done.stderr, to_complete)


def _trial_error(rocm: RocmInstallation, spec: BuildSpec, output: str, to_complete: str) -> RocmenvError:
    lines = [line for line in output.splitlines() if "error" in line] or output.splitlines()
    summary = "\n  ".join([f"{rocm.hipcc} (HIP {rocm.hip}) cannot compile for {', '.join(spec.targets)}:", *lines[:3]])
    if re.search(r"'(cmath|cstdlib)' file not found|standard C\+\+ header", output):
        hint = (
            "clang takes the newest GCC's C++ headers. Install those: libstdc++-N-dev for the highest /usr/lib/gcc/*/N."
        )
    elif re.search(r"cannot find ROCm device library(?! for gfx)", output):
        hint = f"{to_complete}\nIf the device libraries are elsewhere, set HIP_DEVICE_LIB_PATH to their folder."
    else:
        hint = "Install a ROCm that knows this GPU, or set up with --rocm a stack whose compiler comes in wheels."
    return RocmenvError("toolchain-broken", summary, hint)


def _roots() -> Iterator[Path]:
    yield from (Path(os.environ[name]) for name in ("ROCM_PATH", "ROCM_HOME") if os.environ.get(name))
    if hipcc := shutil.which("hipcc"):
        yield Path(hipcc).resolve().parent.parent
    for pattern in ("rocm", "rocm-*", "rocm/core-*"):
        yield from sorted(SIDE_BY_SIDE.glob(pattern), reverse=True)


def _device_libraries(rocm: RocmInstallation, compiler: Path | None) -> Path | None:
    """The folder of the bitcode that clang links into every kernel. Under ROCM_PATH, clang looks in few places.

    Bitcode suits one version of clang, so that which is in the compiler's own resource folder comes first.
    """
    printed = process.run([compiler, "-print-resource-dir"], timeout=120).stdout.strip() if compiler else ""
    places = [(Path(printed), below) for below in ("lib*", ".") if printed]
    places += [(rocm.root, below) for below in (".", "lib*", "lib*/*")]
    files = (file for place, below in places for file in sorted(place.glob(f"{below}/amdgcn/bitcode/ocml.bc")))
    return next((file.parent for file in files), None)


def find_toolchain(spec: BuildSpec, python: Path | None, session: Session) -> RocmInstallation | None:
    """The system's ROCm to compile with. None where the build needs none, or the stack's index has it in wheels."""
    from_system = spec.compiles_hip and not _index_has_sdk(spec, session)
    installed = system_rocms() if from_system else []
    rocm = best_for(spec, installed) if installed else None
    names = (*spec.recipe.system, *(["git"] if spec.recipe.git and not spec.own_source else []))
    parts = {name: session.catalog.builds.parts[name] for name in names}
    missing = {name: part for name, part in parts.items() if not _is_present(part, rocm, python)}
    no_rocm = _rocm_wanted(spec, installed) if from_system and not rocm else ""
    if missing or no_rocm:
        lacking = [*filter(None, [no_rocm]), *(_describe(name, part) for name, part in missing.items())]
        hint = _install_hint(missing, spec, rocm, session, no_rocm=bool(no_rocm))
        raise RocmenvError("toolchain-missing", f"Building {spec.name} needs {'; '.join(lacking)}.", hint)
    if rocm:
        libraries = {_DEVICE_LIBRARIES: session.catalog.builds.parts[_DEVICE_LIBRARIES]}
        try_compiling(rocm, spec, _install_hint(libraries, spec, rocm, session))
    return rocm


def _index_has_sdk(spec: BuildSpec, session: Session) -> bool:
    index = session.config.mirrored(spec.stack.index)
    return spec.stack_has_sdk and bool(session.index.files(index, session.catalog.builds.sdk.devel))


def _rocm_wanted(spec: BuildSpec, installed: list[RocmInstallation]) -> str:
    limit = f" and {spec.recipe.hip}" if spec.recipe.hip else ""
    found = ", ".join(f"HIP {rocm.hip} in {rocm.root}" for rocm in installed) or "none"
    return f"ROCm's compiler, with HIP {spec.stack.hip.split('.')[0]}.x{limit} (found: {found})"


def _describe(name: str, part: Part) -> str:
    if part.contains:
        return f"{name} (a {part.header} that has {part.contains})"
    return f"{name} ({part.header})" if part.header else name


def _is_present(part: Part, rocm: RocmInstallation | None, python: Path | None) -> bool:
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
    """The folders of headers, in the order in which CMake looks."""
    for name in ("VULKAN_SDK", "CMAKE_PREFIX_PATH"):
        yield from (Path(prefix, "include") for prefix in os.environ.get(name, "").split(os.pathsep) if prefix)
    yield from SYSTEM_INCLUDES


def _install_hint(
    missing: dict[str, Part], spec: BuildSpec, rocm: RocmInstallation | None, session: Session, *, no_rocm: bool = False
) -> str:
    """The commands that install the missing parts, and ROCm itself, on this Linux distribution."""
    ids, known = session.machine.distribution, session.catalog.builds.distributions
    distribution = next((known[id] for id in ids if id in known), None)
    # The distribution's packages complete its own ROCm, never one of AMD's under /opt.
    from_amd = rocm and rocm.root != DISTRIBUTION_ROOT
    ordinary = {name: part for name, part in missing.items() if not (part.in_rocm and from_amd)}
    packages = [next((part.packages[id] for id in ids if id in part.packages), "") for part in ordinary.values()]
    lines = []
    if ordinary and distribution and all(packages):
        lines.append(f"Run: {distribution.install} {_fill(' '.join(packages), spec.stack.rocm, spec.python)}")
    elif ordinary:
        lines.append(f"Install your distribution's packages for: {', '.join(ordinary)}.")
    lines += [part.otherwise for part in ordinary.values() if part.otherwise]
    if no_rocm or len(ordinary) < len(missing):
        version = rocm.hip if rocm else spec.stack.rocm
        if distribution and distribution.rocm:
            lines.append(f"To install ROCm {version}'s development files beside any other version:")
            lines.append(_fill(distribution.rocm, version, spec.python))
        else:
            lines.append(f"Install ROCm {version}'s HIP SDK.")
        lines.append(
            "Set ROCM_PATH if it is installed elsewhere. Stacks that bring the SDK in wheels need none of this."
        )
    return "\n".join(lines)


def _fill(command: str, rocm: str, python: str) -> str:
    full = ".".join([*rocm.split("."), "0"][:3])
    return Template(command).safe_substitute(rocm=rocm, rocm_full=full, major=rocm.split(".")[0], python=python)
