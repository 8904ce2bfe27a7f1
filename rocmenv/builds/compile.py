"""One build, from the source to a wheel that is checked to be the GPU build that was asked for."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct
from packaging.utils import canonicalize_name
from packaging.version import Version

from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.base.files import replace_file, scratch_folder
from rocmenv.base.results import Reporter
from rocmenv.base.venv import Venv
from rocmenv.builds.sources import SourceTree, require_project
from rocmenv.builds.toolchain import RocmInstallation, find_toolchain, try_compiling
from rocmenv.builds.workspace import Steps, Workspace, build_environ, read_build_system
from rocmenv.catalog.rules import Rules
from rocmenv.contents.code_objects import gpu_targets, has_code_for
from rocmenv.contents.distributions import EDITS_FILE
from rocmenv.contents.elf import glibc_floor, read_elf
from rocmenv.contents.wheels import UnpackedWheel
from rocmenv.plan.builds import BuildSpec
from rocmenv.session import Session


class WheelContents(Struct, frozen=True, kw_only=True):
    targets: tuple[str, ...]  # those that every library with GPU code has code for
    glibc: str  # the oldest that loads it; empty if any does


@contextmanager
def compile_wheel(
    order: BuildSpec, source: SourceTree, venv: Path, session: Session
) -> Iterator[tuple[Path, WheelContents]]:
    """The wheel is deleted at the end of the block, unless it is moved."""
    system_rocm = find_toolchain(order, Venv(venv).python, session)
    with scratch_folder() as folder:
        session.reporter.step(f"Fetching {source.label}")
        root = source.place(folder / "source")
        require_project(root, source.label)
        edited = edit_source(order, root, session.reporter)
        if system_rocm:
            session.reporter.note(f"Using HIP {system_rocm.hip} in {system_rocm.root}.")
        workspace = Workspace(folder, venv, session)
        rocm = system_rocm or _sdk(order, workspace)
        env = build_environ(order, workspace, rocm, session.config.mirrors)
        steps = Steps(order.name, root, workspace, env, session.reporter)
        wheel = UnpackedWheel(_build(order, root, workspace, steps, session), folder / "unpacked")
        _require_release(wheel, order)
        if edited:
            replace_file(next(wheel.folder.glob("*.dist-info")) / EDITS_FILE, "".join(f"{file}\n" for file in edited))
        if order.compiles_hip and not order.recipe.uses_torch:
            _point_at_runtime(wheel, system_rocm, workspace, steps, session)
        contents = inspect_wheel(wheel.folder, wheel.files, order, session.catalog.rules)
        yield wheel.pack(order.local_version, order.recipe.without, folder), contents


def edit_source(order: BuildSpec, root: Path, reporter: Reporter) -> list[str]:
    """Make the recipe's edits in `root`, the build's own copy of the source. Returns the files that changed."""
    edited = []
    for edit in order.edits:
        path = root / edit.file
        text, count = re.subn(edit.old, edit.new, os.fsdecode(path.read_bytes()) if path.is_file() else "")
        if not count:
            continue
        if not path.parent.resolve().is_relative_to(root.resolve()):
            summary = f"The recipe must edit {edit.file}, but a link on the way to it leads out of the source."
            raise UsageError("invalid-source", summary, "Put a copy of that folder in the link's place.")
        replace_file(path, text)
        reporter.note(f"Edited {edit.file} in the build's copy of the source, as the recipe says.")
        edited.append(edit.file)
    return edited


def _sdk(order: BuildSpec, workspace: Workspace) -> RocmInstallation | None:
    if not order.compiles_hip:
        return None
    rocm = workspace.install_sdk(order)
    try_compiling(rocm, order, "These wheels lack the device libraries. Choose another stack with --rocm.")
    return rocm


def _build(order: BuildSpec, root: Path, workspace: Workspace, steps: Steps, session: Session) -> Path:
    system = read_build_system(root)
    session.reporter.step("Installing build tools")
    workspace.install([*system.requires, *order.recipe.tools])
    workspace.show_environment()
    session.reporter.step(f"Compiling {order.name} for {', '.join(order.targets) if order.compiles_hip else 'any GPU'}")
    if order.recipe.cmake:
        _run_cmake(order, root, workspace.folder / "cmake", steps)
    workspace.install(steps.call_backend(system, "get_requires_for_build_wheel"))
    output = workspace.folder / "output"
    output.mkdir()
    return output / str(steps.call_backend(system, "build_wheel", str(output)))


def _run_cmake(order: BuildSpec, root: Path, folder: Path, steps: Steps) -> None:
    pattern = order.recipe.library
    for stale in root.glob(pattern) if pattern else ():
        stale.unlink()
    options = [order.filled(option) for option in order.recipe.cmake]
    steps.run(["cmake", "-S", root, "-B", folder, "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release", *options])
    steps.run(["cmake", "--build", folder])
    if pattern:
        _name_for_loader(list(root.glob(pattern)), order)


def _name_for_loader(made: list[Path], order: BuildSpec) -> None:
    """CMake names the library after the compiler's ROCm, but the loader after torch's."""
    if len(made) != 1:
        summary = f"The build of {order.name} made {len(made)} files like {order.recipe.library}, not one."
        raise RocmenvError("no-gpu-code", summary, "This version may take other options than the recipe gives it.")
    made[0].rename(made[0].with_name(order.library or made[0].name))


def _require_release(wheel: UnpackedWheel, order: BuildSpec) -> None:
    """The environment was resolved for the recipe's name and version."""
    package, version = order.recipe.package, "" if order.own_source else order.recipe.version
    other_package = package and wheel.name != canonicalize_name(package)
    if other_package or (version and Version(wheel.version.public) != Version(version)):
        summary = f"The source gave {wheel.name} {wheel.version}, not {package} {version}".rstrip() + "."
        raise RocmenvError("wrong-source", summary, "Check the recipe, and any mirror of its source.")


def _point_at_runtime(
    wheel: UnpackedWheel, system_rocm: RocmInstallation | None, workspace: Workspace, steps: Steps, session: Session
) -> None:
    """With no torch to load ROCm's libraries first, the wheel has to find them itself."""
    workspace.install(["patchelf"])
    for path in filter(gpu_targets, wheel.files):
        site = Path("$ORIGIN", os.path.relpath(wheel.folder, path.parent))
        folders = [site / folder for folder in session.catalog.builds.sdk.library_folders]
        folders += [system_rocm.root / "lib"] if system_rocm else []
        steps.run(["patchelf", "--add-rpath", os.pathsep.join(map(str, folders)), path])


def inspect_wheel(folder: Path, files: list[Path], order: BuildSpec, rules: Rules) -> WheelContents:
    binaries = {path: elf for path in files if (elf := read_elf(path))}
    for path, elf in binaries.items():
        if cuda := [soname for soname in elf.needed if rules.is_cuda_library(soname)]:
            summary = f"{order.name} was built for CUDA: {path.relative_to(folder)} links {', '.join(cuda)}."
            raise RocmenvError("built-for-cuda", summary, "Unset CMAKE_ARGS and its other switches for CUDA.")
    if order.recipe.holds and not any(folder.glob(order.recipe.holds)):
        summary = f"The wheel of {order.name} has no {order.recipe.holds}, so it would run on the CPU."
        raise RocmenvError("no-gpu-code", summary, "This version may take other options than the recipe gives it.")
    code = {path.relative_to(folder): targets for path in binaries if (targets := gpu_targets(path))}
    if order.compiles_hip:
        _require_targets(code, order)
    return WheelContents(
        targets=tuple(sorted(frozenset.intersection(*code.values()))) if code else (),
        glibc=max(filter(None, map(glibc_floor, binaries)), key=Version, default=""),
    )


def glibc_allows(available: str, floor: str) -> bool:
    return not available or not floor or Version(floor) <= Version(available)


def _require_targets(code: dict[Path, frozenset[str]], order: BuildSpec) -> None:
    if not code:
        hint = "Its build skipped the extension, or has no ROCm support. A known package may need --recipe."
        raise RocmenvError("no-gpu-code", f"The wheel of {order.name} holds no GPU code.", hint)
    for path, targets in code.items():
        if lacking := [target for target in order.targets if not has_code_for(targets, target)]:
            summary = f"The wheel lacks code for {', '.join(lacking)}: {path} has only {', '.join(sorted(targets))}."
            hint = "The project chooses its own targets and ignores PYTORCH_ROCM_ARCH. Change that in its build files."
            raise RocmenvError("missing-target", summary, hint)
