"""`rocmenv export uv`: a project's stack as an extra in its own pyproject.toml."""

import difflib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from rocmenv.base import shell
from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.base.files import replace_file, scratch_folder
from rocmenv.base.text import convert, read_text, read_toml
from rocmenv.environment.environment import LOCK_NAME, Environment
from rocmenv.environment.receipt import Request, read_receipt
from rocmenv.install.lockfile import needs_build
from rocmenv.install.resolution import Resolution
from rocmenv.locks.format import read_lock, resolution_of
from rocmenv.projects.managers import EXTRA, MARK
from rocmenv.projects.pyproject import read_metadata
from rocmenv.projects.rocm_extra import (
    OPPOSITE,
    STUBS,
    RocmExtra,
    UvSettings,
    rivals_of,
    stub_text,
    with_rocm_extra,
)
from rocmenv.projects.uv_table import workspace_of
from rocmenv.session import Session
from rocmenv.workflows.create import resolve_request
from rocmenv.workflows.export_extra import python_floor, require_no_cuda_pins, rocm_extra, stub_versions
from rocmenv.workflows.state import SetupOptions, changed_inputs


class Exported(Struct, frozen=True, kw_only=True):
    action: Literal["planned", "written", "unchanged"]
    path: str
    gpus: tuple[str, ...]
    torch: str
    files: tuple[str, ...]  # those that change, relative to the project
    diff: str
    warnings: tuple[str, ...]
    next_steps: tuple[str, ...]


class Export(Struct, frozen=True):
    """A change to a project's files that is worked out, and not yet made."""

    plan: Exported
    edits: dict[Path, tuple[bytes, bytes]]  # before and after; empty where there is no file

    def write(self) -> Exported:
        if changed := [path for path, (before, _) in self.edits.items() if _content(path) != before]:
            raise RocmenvError("file-changed", f"{changed[0]} has changed meanwhile.", "Run this command again.")
        # The stubs come before pyproject.toml names them, and go after it has ceased to.
        for path, (before, after) in sorted(self.edits.items(), key=lambda edit: not edit[1][1]):
            if after:
                replace_file(path.resolve(), after, mode=stat.S_IMODE(path.stat().st_mode) if before else 0)
            else:
                path.unlink()
                if not any(path.parent.iterdir()):
                    os.removedirs(path.parent)
        return replace(self.plan, action="written")


def plan_export(folder: Path, venv: Path, options: SetupOptions, session: Session) -> Export:
    """`venv` gives the GPUs and the stack where `options` do not. It need not exist."""
    path = folder / "pyproject.toml"
    original, data = _read_project(path)
    project, uv = data["project"], data.get("tool", {}).get("uv", {})
    resolution = _resolve(folder, venv, _joint_extras(folder, uv), options, session)
    candidate = resolution.candidate
    stubs = stub_versions(resolution, folder, session)
    extra = rocm_extra(resolution, stubs, project, uv, session)
    require_no_cuda_pins(project, uv, resolution, stubs)

    wanted = {folder / STUBS / name / path.name: stub_text(name, version).encode() for name, version in stubs.items()}
    stale = {file: b"" for file in folder.glob(f"{STUBS}/*/{path.name}") if MARK in read_text(file)}
    wanted = stale | wanted | {path: with_rocm_extra(original.decode(), extra).encode()}
    edits = {file: (_content(file), new) for file, new in wanted.items() if _content(file) != new}
    sync = _sync_command(uv, extra)
    go_there = [] if folder == Path.cwd() else [f"cd {shell.quote(str(folder))}"]
    plan = Exported(
        action="planned" if edits else "unchanged",
        path=str(path),
        gpus=candidate.kernel_targets,
        torch=candidate.stack.name,
        files=tuple(str(file.relative_to(folder)) for file in edits),
        diff="".join(line for file, edit in edits.items() for line in _diff(file.relative_to(folder), *edit)),
        warnings=tuple(_warnings(resolution, extra, project)),
        next_steps=(*go_there, "uv lock", sync),
    )
    return Export(plan, edits)


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _diff(name: Path, before: bytes, after: bytes) -> Iterator[str]:
    old, new = (data.decode("utf-8-sig", "replace").splitlines() for data in (before, after))
    return (f"{line}\n" for line in difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", n=2, lineterm=""))


def _read_project(path: Path) -> tuple[bytes, dict[str, Any]]:
    data = read_toml(path)
    read_metadata(path.parent)  # reports entries of the wrong type
    convert(data.get("tool", {}).get("uv", {}), UvSettings, path, "tool.uv")
    project, instead = data.get("project", {}), "`rocmenv setup` takes the project as it is."
    if "name" not in project or {"dependencies", "optional-dependencies"} & {*project.get("dynamic", ())}:
        summary = f"{path} does not state its name and dependencies in a [project] table, where the extra would go."
        raise UsageError("not-a-uv-project", summary, instead)
    if (root := workspace_of(path.parent)) != path.parent:
        hint = f"Run `rocmenv export uv {shell.quote(str(root))}`."
        raise UsageError("not-a-uv-project", f"{path} belongs to a workspace, whose root holds uv's settings.", hint)
    try:
        path.read_bytes().decode()
    except UnicodeError as error:
        raise UsageError("invalid-toml", f"{path} is not UTF-8, which uv needs.", "Save it as UTF-8.") from error
    return path.read_bytes(), data


def _joint_extras(folder: Path, uv: dict[str, Any]) -> tuple[str, ...]:
    """The extras and groups that uv resolves together with the new one."""
    rivals = (item.get("extra") or item.get("group", "") for items in uv.get("conflicts", ()) for item in items)
    return tuple(sorted(read_metadata(folder).extras.keys() - {EXTRA, OPPOSITE, *map(canonicalize_name, rivals)}))


def _resolve(folder: Path, venv: Path, extras: tuple[str, ...], options: SetupOptions, session: Session) -> Resolution:
    """The environment's lock if it covers the whole project as it is now. Else a new resolution, on its stack."""
    request, receipt = Request(kind="folder", paths=(str(folder),), extras=extras), read_receipt(venv)
    if receipt and receipt.hardware.targets:
        has_wishes, lock = options.gpu or options.python or options.rocm or options.torch, venv / LOCK_NAME
        is_exact = receipt.request == request and not (receipt.added.requirements or receipt.kept)
        if is_exact and not (has_wishes or changed_inputs(receipt)) and lock.exists():
            return _with_rocm_torch(resolution_of(read_lock(lock)))
        if not (options.gpu or options.rocm or options.torch):
            options = replace(options, torch=receipt.candidate.stack.label)
        gpu, python = ",".join(receipt.hardware.targets), receipt.candidate.python
        options = replace(options, gpu=options.gpu or gpu, python=options.python or python)
    with scratch_folder() as scratch:
        proposal = resolve_request(request, Environment(scratch / "venv"), replace(options, dry_run=True), session)
    assert proposal  # an empty folder is never as it should be
    return _with_rocm_torch(proposal.resolution)


def _with_rocm_torch(resolution: Resolution) -> Resolution:
    if not (resolution.candidate.stack.has_torch and resolution.candidate.kernel_targets):
        raise UsageError("no-stack", "The plan has no ROCm torch to export.", "Name an AMD GPU with --gpu.")
    return resolution


def _sync_command(uv: dict[str, Any], extra: RocmExtra) -> str:
    rivals, default = rivals_of(uv, [*extra.indexes, *extra.stubs]), uv.get("default-groups", ["dev"])
    groups = (name for kind, name in rivals if kind == "group" and (default == "all" or name in default))
    return shell.join(["uv", "sync", "--extra", EXTRA, *(word for name in groups for word in ("--no-group", name))])


def _warnings(resolution: Resolution, extra: RocmExtra, project: dict[str, Any]) -> Iterator[str]:
    yield (
        f"On AMD, `uv sync` and `uv run` need `--extra {EXTRA}` each time. On NVIDIA they stay as they are, except "
        f"that `--all-extras` now needs `--no-extra {EXTRA}`."
    )
    if extra.note:
        yield f"{extra.note} The file does not enforce this, since `required-version` would stop NVIDIA's users too."
    if extra.stubs:
        yield f"The extra leaves out {', '.join(extra.stubs)}. Commit {STUBS}/ too: every `uv lock` reads it."
    if any("#" not in url for urls in extra.urls.values() for url in urls.values()):
        yield f"`uv lock` will download {', '.join(extra.urls)} once for each Python, since the index gives no hashes."
    if built := [it.package for it in resolution.changes if it.action == "build"]:
        yield f"Only `rocmenv setup` compiles {', '.join(built)} for ROCm."
    if sdists := [package.name for package in resolution.locked if needs_build(package)]:
        yield f"uv builds {', '.join(sdists)} from source. A build that asks for torch gets the CUDA one."
    if floor := python_floor(resolution, project):
        yield f"Below Python {floor} the extra does nothing, since this torch has no wheel there."
    variables = {"HSA_OVERRIDE_GFX_VERSION": resolution.candidate.override} | resolution.env
    if names := [shell.quote(f"{name}={value}") for name, value in variables.items() if value]:
        yield f"uv sets no variables. In a venv that rocmenv did not make, set {' '.join(names)} yourself."
