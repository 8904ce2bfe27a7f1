"""One build, from the source to a checked and tagged wheel."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name
from packaging.version import Version

from rocmenv.builds.inspection import Contents, inspect
from rocmenv.builds.rocm import Rocm, try_compiling
from rocmenv.builds.sources import Source, require_project
from rocmenv.builds.steps import Steps, build_environ, read_build_system
from rocmenv.builds.toolchain import find_toolchain
from rocmenv.builds.wheels import UnpackedWheel
from rocmenv.builds.workspace import Workspace
from rocmenv.contents.code_objects import gpu_targets
from rocmenv.errors import RocmenvError, UsageError
from rocmenv.files import replace_file
from rocmenv.install.uv import scratch_folder
from rocmenv.plan.build_order import EDITS_FILE, Order
from rocmenv.progress import Progress

if TYPE_CHECKING:
    from rocmenv.workflows.context import Context


@contextmanager
def compiled(order: Order, source: Source, venv: Path, context: Context) -> Iterator[tuple[Path, Contents]]:
    """The wheel is deleted at the end of the block, unless it is moved."""
    system_rocm = find_toolchain(order, venv / "bin" / "python", context)
    with scratch_folder() as folder:
        context.progress.step(f"Fetching {source.label}")
        root = source.place(folder / "source")
        require_project(root, source.label)
        edited = edit_source(order, root, context.progress)
        if system_rocm:
            context.progress.note(f"Using HIP {system_rocm.hip} in {system_rocm.root}.")
        workspace = Workspace(folder, venv, context)
        rocm = system_rocm or _sdk(order, workspace)
        env = build_environ(order, workspace, rocm, context.sources.mirrors)
        steps = Steps(order.name, root, workspace, env, context.progress)
        wheel = UnpackedWheel(_build(order, root, workspace, steps, context), folder / "unpacked")
        _require_release(wheel, order)
        if edited:
            replace_file(next(wheel.folder.glob("*.dist-info")) / EDITS_FILE, "".join(f"{file}\n" for file in edited))
        if order.compiles_hip and not order.recipe.uses_torch:
            _point_at_runtime(wheel, system_rocm, workspace, steps, context)
        contents = inspect(wheel.folder, wheel.files, order, context.catalog.rules)
        yield wheel.pack(order.local_version, order.recipe.without, folder), contents


def edit_source(order: Order, root: Path, progress: Progress) -> list[str]:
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
        progress.note(f"Edited {edit.file} in the build's copy of the source, as the recipe says.")
        edited.append(edit.file)
    return edited


def _sdk(order: Order, workspace: Workspace) -> Rocm | None:
    if not order.compiles_hip:
        return None
    rocm = workspace.install_sdk(order)
    try_compiling(rocm, order, "These wheels lack the device libraries. Choose another stack with --rocm.")
    return rocm


def _build(order: Order, root: Path, workspace: Workspace, steps: Steps, context: Context) -> Path:
    system = read_build_system(root)
    context.progress.step("Installing build tools")
    workspace.install([*system.requires, *order.recipe.tools])
    workspace.show_environment()
    context.progress.step(f"Compiling {order.name} for {', '.join(order.targets) if order.compiles_hip else 'any GPU'}")
    if order.recipe.cmake:
        _run_cmake(order, root, workspace.folder / "cmake", steps)
    workspace.install(steps.call_backend(system, "get_requires_for_build_wheel"))
    output = workspace.folder / "output"
    output.mkdir()
    return output / str(steps.call_backend(system, "build_wheel", str(output)))


def _run_cmake(order: Order, root: Path, folder: Path, steps: Steps) -> None:
    pattern = order.recipe.library
    for stale in root.glob(pattern) if pattern else ():
        stale.unlink()
    options = [order.filled(option) for option in order.recipe.cmake]
    steps.run(["cmake", "-S", root, "-B", folder, "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release", *options])
    steps.run(["cmake", "--build", folder])
    if pattern:
        _name_for_loader(list(root.glob(pattern)), order)


def _name_for_loader(made: list[Path], order: Order) -> None:
    """CMake names the library after the compiler's ROCm, but the loader after torch's."""
    if len(made) != 1:
        summary = f"The build of {order.name} made {len(made)} files like {order.recipe.library}, not one."
        raise RocmenvError("no-gpu-code", summary, "This version may take other options than the recipe gives it.")
    made[0].rename(made[0].with_name(order.library or made[0].name))


def _require_release(wheel: UnpackedWheel, order: Order) -> None:
    """The environment was resolved for the recipe's name and version."""
    package, version = order.recipe.package, "" if order.own_source else order.recipe.version
    other_package = package and wheel.name != canonicalize_name(package)
    if other_package or (version and Version(wheel.version.public) != Version(version)):
        summary = f"The source gave {wheel.name} {wheel.version}, not {package} {version}".rstrip() + "."
        raise RocmenvError("wrong-source", summary, "Check the recipe, and any mirror of its source.")


def _point_at_runtime(
    wheel: UnpackedWheel, system_rocm: Rocm | None, workspace: Workspace, steps: Steps, context: Context
) -> None:
    """With no torch to load ROCm's libraries first, the wheel has to find them itself."""
    workspace.install(["patchelf"])
    for path in filter(gpu_targets, wheel.files):
        site = Path("$ORIGIN", os.path.relpath(wheel.folder, path.parent))
        folders = [site / folder for folder in context.catalog.builds.sdk.library_folders]
        folders += [system_rocm.root / "lib"] if system_rocm else []
        steps.run(["patchelf", "--add-rpath", os.pathsep.join(map(str, folders)), path])
