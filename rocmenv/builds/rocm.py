"""A ROCm installation that can compile: the system's, or the SDK's wheels once unpacked."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rocmenv import process
from rocmenv.catalog.conditions import within
from rocmenv.errors import RocmenvError
from rocmenv.install.uv import scratch_folder
from rocmenv.plan.build_order import Order
from rocmenv.text import read_text

SIDE_BY_SIDE = Path("/opt")
_TRIAL = "#include <hip/hip_runtime.h>\n#include <cmath>\n__global__ void trial(float* x) { *x = sqrtf(*x); }\n"


class Rocm(NamedTuple):
    root: Path
    hip: str  # major.minor

    @property
    def hipcc(self) -> Path:
        return self.root / "bin" / "hipcc"


def rocm_at(root: Path) -> Rocm | None:
    """None for a runtime without its compiler and headers."""
    header = root / "include" / "hip" / "hip_version.h"
    if not header.is_file() or not os.access(root / "bin" / "hipcc", os.X_OK):
        return None
    numbers = re.findall(r"#define\s+HIP_VERSION_M(?:AJ|IN)OR\s+(\d+)", read_text(header))
    return Rocm(root, ".".join(numbers)) if len(numbers) == 2 else None


def system_rocms() -> list[Rocm]:
    roots = dict.fromkeys(root.resolve() for root in _roots())
    return [rocm for rocm in map(rocm_at, roots) if rocm]


def best_for(order: Order, installed: list[Rocm]) -> Rocm | None:
    """Libraries' sonames change with HIP's major version. Among the rest, the nearest to the stack's, older first."""
    major, minor = map(int, order.stack.hip.split("."))

    def distance(rocm: Rocm) -> tuple[int, bool]:
        own = int(rocm.hip.split(".")[1])
        return abs(own - minor), own > minor

    usable = (rocm for rocm in installed if rocm.hip.startswith(f"{major}.") and within(rocm.hip, order.recipe.hip))
    return min(usable, key=distance, default=None)


def variables(rocm: Rocm, order: Order) -> dict[str, str]:
    """Point hipcc, CMake and torch at this installation and these targets, whatever else the machine has."""
    found = dict.fromkeys(("ROCM_PATH", "ROCM_HOME", "HIP_PATH"), str(rocm.root)) | {
        "HIP_PLATFORM": "amd",  # where nvcc is installed too, hipcc may choose that
        "HCC_AMDGPU_TARGET": ",".join(order.targets),
        "PYTORCH_ROCM_ARCH": ";".join(order.targets),
    }
    compiler = _clang(rocm, os.environ | found)
    if compiler:
        found["HIPCXX"] = str(compiler)
    if folder := _device_libraries(rocm, compiler):
        # clang reads the first. hipcc reads the second, and passes it on in an option that outranks the first.
        found |= dict.fromkeys(("HIP_DEVICE_LIB_PATH", "DEVICE_LIB_PATH"), str(folder))
    return found


def _clang(rocm: Rocm, env: dict[str, str]) -> Path | None:
    """The compiler behind hipcc, which CMake wants in its place."""
    told = process.run([rocm.hipcc, "--version"], env=env, timeout=120).stdout
    folder, major = re.search(r"(?m)^InstalledDir: (.+)", told), re.search(r"clang version (\d+)", told)
    paths = (Path(folder[1], f"clang++{suffix}") for suffix in (f"-{major[1]}", "")) if folder and major else ()
    return next((path for path in paths if path.exists()), None)


def try_compiling(rocm: Rocm, order: Order, to_complete: str) -> None:
    """Compile one kernel. That takes seconds, where the real build might fail after a download of gigabytes.

    `to_complete` is the hint for an installation that lacks its device libraries.
    """
    with scratch_folder() as folder:
        (folder / "trial.hip").write_text(_TRIAL)
        command: list[str | Path] = [rocm.hipcc, "-fsyntax-only", "-c", "trial.hip"]
        done = process.run(command, env=os.environ | variables(rocm, order), cwd=folder, timeout=600)
    if done.returncode:
        raise _trial_error(rocm, order, done.stderr, to_complete)


def _trial_error(rocm: Rocm, order: Order, output: str, to_complete: str) -> RocmenvError:
    lines = [line for line in output.splitlines() if "error" in line] or output.splitlines()
    summary = "\n  ".join([f"{rocm.hipcc} (HIP {rocm.hip}) cannot compile for {', '.join(order.targets)}:", *lines[:3]])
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


def _device_libraries(rocm: Rocm, compiler: Path | None) -> Path | None:
    """The folder of the bitcode that clang links into every kernel. Under ROCM_PATH, clang looks in few places.

    Bitcode suits one version of clang, so that which is in the compiler's own resource folder comes first.
    """
    told = process.run([compiler, "-print-resource-dir"], timeout=120).stdout.strip() if compiler else ""
    places = [(Path(told), below) for below in ("lib*", ".") if told]
    places += [(rocm.root, below) for below in (".", "lib*", "lib*/*")]
    files = (file for place, below in places for file in sorted(place.glob(f"{below}/amdgcn/bitcode/ocml.bc")))
    return next((file.parent for file in files), None)
