"""Runs a build's commands, keeps their log, and says why one failed."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from rocmenv import process
from rocmenv.builds import rocm as rocm_tools
from rocmenv.builds.rocm import Rocm
from rocmenv.builds.workspace import Workspace
from rocmenv.errors import RocmenvError
from rocmenv.files import replace_file
from rocmenv.folders import cache_dir
from rocmenv.git_access import Mirrors, git_variables
from rocmenv.plan.build_order import Order
from rocmenv.progress import Progress
from rocmenv.projects.declared import BuildSystem
from rocmenv.text import read_text, without_credentials
from rocmenv.tomlfile import convert, read_toml

_BYTES_PER_JOB = 3 << 30
_SHOWN_LINES = 12
_CAUSE = re.compile(r"\berror\b:|CMake Error|^\w*(Error|Exception)\b")
_NOT_INHERITED = re.compile(r"PYTHON(PATH|HOME|SAFEPATH)$|PIP_|UV_|GIT_(DIR|WORK_TREE|INDEX_FILE)$")


def read_build_system(root: Path) -> BuildSystem:
    path = root / "pyproject.toml"
    if not path.is_file():
        return BuildSystem()
    # `root` is a copy, and build backends refuse a byte order mark.
    replace_file(path, read_text(path).encode())
    return convert(read_toml(path).get("build-system", {}), BuildSystem, Path(path.name), "build-system")


def build_environ(order: Order, workspace: Workspace, rocm: Rocm | None, mirrors: Mirrors) -> dict[str, str]:
    jobs = os.environ.get("MAX_JOBS") or str(_jobs())
    env = {"MAX_JOBS": jobs, "CMAKE_BUILD_PARALLEL_LEVEL": jobs}
    env |= {name: value for name, value in os.environ.items() if not _NOT_INHERITED.match(name)}
    # Some setup.py files run pip themselves, which would fetch CUDA torch.
    env |= {"PIP_NO_INDEX": "1", "UV_OFFLINE": "1", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}
    env |= {"VIRTUAL_ENV": str(workspace.tools), "TMPDIR": str(workspace.folder)}
    env |= git_variables(mirrors)  # some builds fetch their own dependencies
    if rocm:
        env |= rocm_tools.variables(rocm, order)
        _prepend(env, "PATH", rocm.root / "bin")
        _prepend(env, "CMAKE_PREFIX_PATH", rocm.root)
    _prepend(env, "PATH", workspace.tools / "bin")
    own = {name: order.filled(value) for name, value in order.recipe.env.items()}
    if "CMAKE_ARGS" in own:
        own["CMAKE_ARGS"] = f"{env.get('CMAKE_ARGS', '')} {own['CMAKE_ARGS']}".strip()
    return env | own


def _prepend(env: dict[str, str], name: str, folder: Path) -> None:
    env[name] = os.pathsep.join(filter(None, [str(folder), env.get(name)]))


def _jobs() -> int:
    """A compiler for each core runs most desktops out of memory."""
    return max(1, min(len(os.sched_getaffinity(0)), psutil.virtual_memory().available // _BYTES_PER_JOB))


class Steps:
    def __init__(self, name: str, root: Path, workspace: Workspace, env: dict[str, str], progress: Progress) -> None:
        self._name, self._root, self._workspace, self._env, self._progress = name, root, workspace, env, progress
        self._log: list[str] = []

    def run(self, command: Sequence[str | Path]) -> None:
        done = process.run(command, env=self._env, cwd=self._root, on_line=self._show)
        self._log += [f"$ {' '.join(map(str, command))}\n", done.stdout]
        if done.returncode:
            raise self._error(without_credentials(done.stdout), done.returncode)

    def call_backend(self, system: BuildSystem, hook: str, *arguments: str) -> Any:
        exchange = self._workspace.folder / "hook.json"
        request = {"backend": system.build_backend, "backend_path": system.backend_path}
        exchange.write_text(json.dumps(request | {"hook": hook, "arguments": arguments}), encoding="utf-8")
        self.run([self._workspace.python, Path(__file__).with_name("hook.py"), exchange])
        return json.loads(exchange.read_text(encoding="utf-8"))

    def _show(self, line: str) -> None:
        self._progress.detail(without_credentials(line))

    def _error(self, output: str, returncode: int) -> RocmenvError:
        if "No space left on device" in output:
            hint = "Free some space, or set ROCMENV_HOME to a folder on a larger disk."
            return RocmenvError("no-disk-space", f"The disk filled up while building {self._name}.", hint)
        log = cache_dir() / "builds" / "logs" / (re.sub(r"[^\w.-]", "_", Path(self._name).name)[:100] + ".log")
        replace_file(log, without_credentials("".join(self._log)))
        hint = f"The whole log is in {log}."
        if returncode == -9 or re.search(r"\bKilled\b", output):
            hint = f"The compiler was killed, most likely for want of memory: try MAX_JOBS=1. {hint}"
        return RocmenvError("build-failed", f"{self._name} did not build:\n{_cause(output)}", hint)


def _cause(output: str) -> str:
    """From the first error on: the last lines are only the build tools' tracebacks."""
    lines = [line for line in output.splitlines() if line.strip()]
    start = next((number for number, line in enumerate(lines) if _CAUSE.search(line)), len(lines) - _SHOWN_LINES)
    return "\n".join(f"  {line[:300]}" for line in lines[max(start, 0) :][:_SHOWN_LINES])
