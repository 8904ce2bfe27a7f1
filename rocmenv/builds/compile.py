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
from rocmenv.builds.workspace import BuildRunner, Workspace, build_environ, read_build_system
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
    spec: BuildSpec, source: SourceTree, venv: Path, session: Session
) -> Iterator[tuple[Path, WheelContents]]:
    """Build a wheel against the torch in `venv`. It is deleted at the end of the block, unless it is moved."""
    system_rocm = find_toolchain(spec, Venv(venv).python, session)
    with scratch_folder() as folder:
        session.reporter.step(f"Fetching {source.label}")
        root = source.place(folder / "source")
        require_project(root, source.label)
        edited = edit_source(spec, root, session.reporter)
        if system_rocm:
            session.reporter.note(f"Using HIP {system_rocm.hip} in {system_rocm.root}.")
        workspace = Workspace(folder, venv, session)
        rocm = system_rocm
        if spec.compiles_hip and not rocm:
            rocm = workspace.install_sdk(spec)
            try_compiling(rocm, spec, "These wheels lack the device libraries. Choose another stack with --rocm.")
        env = build_environ(spec, workspace, rocm, session.config.mirrors)
        runner = BuildRunner(spec.name, root, env, session.reporter)
        wheel = UnpackedWheel(_build(spec, root, workspace, runner, session), folder / "unpacked")
        _require_release(wheel, spec)
        if edited:
            replace_file(next(wheel.folder.glob("*.dist-info")) / EDITS_FILE, "".join(f"{file}\n" for file in edited))
        if spec.compiles_hip and not spec.recipe.uses_torch:
            _add_runtime_paths(wheel, system_rocm, workspace, runner, session)
        contents = inspect_wheel(wheel.folder, wheel.files, spec, session.catalog.rules)
        yield wheel.pack(spec.local_version, spec.recipe.without, folder), contents


def edit_source(spec: BuildSpec, root: Path, reporter: Reporter) -> list[str]:
    """Make the recipe's edits in `root`, the build's own copy of the source. Returns the files that changed."""
    edited = []
    for edit in spec.edits:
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


def _build(spec: BuildSpec, root: Path, workspace: Workspace, runner: BuildRunner, session: Session) -> Path:
    system = read_build_system(root)
    session.reporter.step("Installing build tools")
    workspace.install([*system.requires, *spec.recipe.tools])
    workspace.expose_environment()
    session.reporter.step(f"Compiling {spec.name} for {', '.join(spec.targets) if spec.compiles_hip else 'any GPU'}")
    if spec.recipe.cmake:
        _run_cmake(spec, root, workspace.folder / "cmake", runner)
    output = workspace.folder / "output"
    output.mkdir()
    with runner.backend(system, workspace.python) as backend:
        workspace.install(backend.get_requires_for_build_wheel())
        return output / backend.build_wheel(str(output))


def _run_cmake(spec: BuildSpec, root: Path, folder: Path, runner: BuildRunner) -> None:
    pattern = spec.recipe.library
    for stale in root.glob(pattern) if pattern else ():
        stale.unlink()
    options = [spec.filled(option) for option in spec.recipe.cmake]
    runner.run(["cmake", "-S", root, "-B", folder, "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release", *options])
    runner.run(["cmake", "--build", folder])
    if pattern:
        _rename_library(list(root.glob(pattern)), spec)


def _rename_library(made: list[Path], spec: BuildSpec) -> None:
    """Give the library the name that torch's ROCm calls for. CMake names it after the compiler's."""
    if len(made) != 1:
        summary = f"The build of {spec.name} made {len(made)} files like {spec.recipe.library}, not one."
        raise RocmenvError("no-gpu-code", summary, "This version may take other options than the recipe gives it.")
    made[0].rename(made[0].with_name(spec.library or made[0].name))


def _require_release(wheel: UnpackedWheel, spec: BuildSpec) -> None:
    """Refuse a wheel of another name or version than the recipe's, for which the environment was resolved."""
    package, version = spec.recipe.package, "" if spec.own_source else spec.recipe.version
    other_package = package and wheel.name != canonicalize_name(package)
    if other_package or (version and Version(wheel.version.public) != Version(version)):
        summary = f"The source gave {wheel.name} {wheel.version}, not {package} {version}".rstrip() + "."
        raise RocmenvError("wrong-source", summary, "Check the recipe, and any mirror of its source.")


def _add_runtime_paths(
    wheel: UnpackedWheel, rocm: RocmInstallation | None, workspace: Workspace, runner: BuildRunner, session: Session
) -> None:
    """Add ROCm's folders to each GPU library's run path, since no torch loads ROCm's libraries first."""
    workspace.install(["patchelf"])
    for path in filter(gpu_targets, wheel.files):
        site = Path("$ORIGIN", os.path.relpath(wheel.folder, path.parent))
        folders = [site / folder for folder in session.catalog.builds.sdk.library_folders]
        folders += [rocm.root / "lib"] if rocm else []
        runner.run(["patchelf", "--add-rpath", os.pathsep.join(map(str, folders)), path])


def inspect_wheel(folder: Path, files: list[Path], spec: BuildSpec, rules: Rules) -> WheelContents:
    """Read an unpacked wheel's targets and glibc, and refuse one that links CUDA or lacks GPU code."""
    binaries = {path: elf for path in files if (elf := read_elf(path))}
    for path, elf in binaries.items():
        if cuda := [soname for soname in elf.needed if rules.is_cuda_library(soname)]:
            summary = f"{spec.name} was built for CUDA: {path.relative_to(folder)} links {', '.join(cuda)}."
            raise RocmenvError("built-for-cuda", summary, "Unset CMAKE_ARGS and its other switches for CUDA.")
    if spec.recipe.holds and not any(folder.glob(spec.recipe.holds)):
        summary = f"The wheel of {spec.name} has no {spec.recipe.holds}, so it would run on the CPU."
        raise RocmenvError("no-gpu-code", summary, "This version may take other options than the recipe gives it.")
    code = {path.relative_to(folder): targets for path in binaries if (targets := gpu_targets(path))}
    if spec.compiles_hip:
        _require_targets(code, spec)
    return WheelContents(
        targets=tuple(sorted(frozenset.intersection(*code.values()))) if code else (),
        glibc=max(filter(None, map(glibc_floor, binaries)), key=Version, default=""),
    )


def glibc_allows(available: str, floor: str) -> bool:
    return not available or not floor or Version(floor) <= Version(available)


def _require_targets(code: dict[Path, frozenset[str]], spec: BuildSpec) -> None:
    if not code:
        hint = "Its build skipped the extension, or has no ROCm support. A known package may need --recipe."
        raise RocmenvError("no-gpu-code", f"The wheel of {spec.name} holds no GPU code.", hint)
    for path, targets in code.items():
        if lacking := [target for target in spec.targets if not has_code_for(targets, target)]:
            summary = f"The wheel lacks code for {', '.join(lacking)}: {path} has only {', '.join(sorted(targets))}."
            hint = "The project chooses its own targets and ignores PYTORCH_ROCM_ARCH. Change that in its build files."
            raise RocmenvError("missing-target", summary, hint)
