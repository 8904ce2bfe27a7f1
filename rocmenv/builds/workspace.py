"""A throwaway venv for one build, and the commands that run in it. It sees the real environment's torch."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil
import pyproject_hooks
from msgspec import structs
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rocmenv.base import process
from rocmenv.base.credentials import without_credentials
from rocmenv.base.errors import RocmenvError, UsageError, disk_full
from rocmenv.base.files import cache_dir, replace_file
from rocmenv.base.results import Reporter
from rocmenv.base.text import convert, read_text, read_toml
from rocmenv.base.venv import Venv
from rocmenv.builds.toolchain import RocmInstallation, rocm_at, rocm_variables
from rocmenv.contents.distributions import read_distributions
from rocmenv.indexes.git import GIT_LOCATING_VARIABLES, Mirrors, git_variables
from rocmenv.indexes.wheel_cache import Downloads, StackFile
from rocmenv.install.resolution import TargetPython, bans
from rocmenv.install.stack import StackIndex
from rocmenv.plan.builds import BuildSpec
from rocmenv.plan.models import Candidate, Release
from rocmenv.projects.metadata import BuildSystem
from rocmenv.session import Session
from rocmenv.uv.runner import write_lines

_BYTES_PER_JOB = 3 << 30
_SHOWN_LINES = 12
_CAUSE = re.compile(r"\berror\b:|CMake Error|^\w*(Error|Exception)\b")
_NOT_INHERITED = ("PYTHONPATH", "PYTHONHOME", "PYTHONSAFEPATH", "PIP_", "UV_", *GIT_LOCATING_VARIABLES)


class Workspace:
    """A venv of build tools in `folder`, beside the environment `venv` that the wheel is for."""

    def __init__(self, folder: Path, venv: Path, session: Session) -> None:
        self.folder, self._session = folder, session
        self._site = Venv(venv).site_packages
        self.tools = folder / "tools"
        self.python = Venv(self.tools).python
        self._requested: list[str] = []
        self._excluded = session.catalog.rules.kept_from_builds
        session.uv.run(["venv", "--python", Venv(venv).python, self.tools], doing="making a build environment")

    def expose_environment(self) -> None:
        """Let the tools import the environment's packages, and so its torch."""
        line = f"import site; site.addsitedir({os.fspath(self._site)!a})\n"
        (Venv(self.tools).site_packages / "zz-environment.pth").write_text(line, encoding="ascii")

    def install(self, requirements: Iterable[str]) -> None:
        """Add tools. torch and its family are the environment's, and CUDA packages are left out."""
        new = [text for text in requirements if text not in self._requested and self._allowed(text)]
        if not new:
            return
        self._requested += new
        banned = write_lines(self.folder / "banned.txt", bans(sorted(self._excluded)))
        common: list[str | Path] = ["--python", self.python, "--build-constraints", banned]
        # Resolved apart, so that a CUDA package which only a pattern knows is caught before it is installed.
        chosen = write_lines(self.folder / "chosen.txt", list(filter(self._allowed, self._resolve(common))))
        self._session.uv.run(["pip", "install", *common, "--no-deps", "-r", chosen], doing="installing build tools")

    def install_sdk(self, spec: BuildSpec) -> RocmInstallation:
        """Install ROCm's compiler here, not in the environment: it is gigabytes, and rewrites its own files."""
        sdk = self._session.catalog.builds.sdk
        installed = {found.name: found.version for found in read_distributions(self._site)}
        wanted = f"{sdk.package}[{','.join(sdk.build_extras)}]=={installed.get(sdk.package, f'{spec.stack.rocm}.*')}"
        self._session.reporter.step(f"Fetching the ROCm {spec.stack.rocm} compiler")
        files = self._download(wanted, spec)
        wheels = write_lines(self.folder / "sdk.txt", [f"{file.name} @ {file.wheel.as_uri()}" for file in files])
        install: list[str | Path] = ["pip", "install", "--python", self.python, "--no-deps", "-r", wheels]
        self._session.uv.run(install, doing="installing the ROCm SDK")
        self.install(need for file in files for need in file.requires)
        done = process.run([self.python, "-I", *sdk.root_command])
        if done.returncode or not (rocm := rocm_at(Path(done.stdout.strip().rpartition("\n")[2]))):
            cause = done.stderr.strip().rpartition("\n")[2] or "it holds no hipcc"
            hint = "Check the free space in rocmenv's cache, or choose another stack with --rocm."
            raise RocmenvError("toolchain-broken", f"{wanted} did not unpack: {cause}", hint)
        return rocm

    def _download(self, wanted: str, spec: BuildSpec) -> tuple[StackFile, ...]:
        """Fetch the SDK's wheels into the cache that setup uses, which already has all but the compiler's own."""
        session, alone = self._session, structs.replace(spec.stack, torch="", companions={})
        candidate = Candidate(release=Release(name=""), stack=alone, python=spec.python, kernel_targets=spec.targets)
        target = TargetPython(session.uv, candidate, self.python)
        files, _ = StackIndex(session.index, session.catalog.rules, target).files([wanted])
        downloads = Downloads(session.index, session.reporter)
        try:
            return downloads.finish(files)
        finally:
            downloads.abandon()

    def _resolve(self, common: list[str | Path]) -> list[str]:
        asked = write_lines(self.folder / "asked.txt", self._requested)
        excludes = write_lines(self.folder / "excludes.txt", sorted(self._excluded))
        resolved = self.folder / "resolved.txt"
        options = [*common, "--excludes", excludes, "--no-header", "--no-annotate", "-o", resolved]
        self._session.uv.run(["pip", "compile", *options, asked], doing="resolving build tools")
        return [line for line in resolved.read_text(encoding="utf-8").splitlines() if line and line[0] != "#"]

    def _allowed(self, text: str) -> bool:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            hint = "Correct build-system.requires in its pyproject.toml."
            raise UsageError("invalid-source", f"The build requirement {text!r} is not valid.", hint) from None
        rules, name = self._session.catalog.rules, canonicalize_name(requirement.name)
        return not (rules.could_bring_cuda(name) or rules.is_cuda_url(requirement.url or ""))


def read_build_system(root: Path) -> BuildSystem:
    path = root / "pyproject.toml"
    if not path.is_file():
        return BuildSystem()
    # `root` is a copy, and build backends refuse a byte order mark.
    replace_file(path, read_text(path).encode())
    return convert(read_toml(path).get("build-system", {}), BuildSystem, Path(path.name), "build-system")


def build_environ(
    spec: BuildSpec, workspace: Workspace, rocm: RocmInstallation | None, mirrors: Mirrors
) -> dict[str, str]:
    jobs = os.environ.get("MAX_JOBS") or str(_default_jobs())
    env = {"MAX_JOBS": jobs, "CMAKE_BUILD_PARALLEL_LEVEL": jobs}
    env |= {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
    # Some setup.py files run pip themselves, which would fetch CUDA torch.
    env |= {"PIP_NO_INDEX": "1", "UV_OFFLINE": "1", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}
    env |= {"VIRTUAL_ENV": str(workspace.tools), "TMPDIR": str(workspace.folder)}
    env |= git_variables(mirrors)  # some builds fetch their own dependencies
    if rocm:
        env |= rocm_variables(rocm, spec)
        _prepend(env, "PATH", rocm.root / "bin")
        _prepend(env, "CMAKE_PREFIX_PATH", rocm.root)
    _prepend(env, "PATH", Venv(workspace.tools).scripts)
    own = {name: spec.filled(value) for name, value in spec.recipe.env.items()}
    if "CMAKE_ARGS" in own:
        own["CMAKE_ARGS"] = f"{env.get('CMAKE_ARGS', '')} {own['CMAKE_ARGS']}".strip()
    return env | own


def _prepend(env: dict[str, str], name: str, folder: Path) -> None:
    env[name] = os.pathsep.join(filter(None, [str(folder), env.get(name)]))


def _default_jobs() -> int:
    """How many compilers to run at once. One for each core runs most desktops out of memory."""
    return max(1, min(len(os.sched_getaffinity(0)), psutil.virtual_memory().available // _BYTES_PER_JOB))


class BuildRunner:
    """Runs one build's commands in its source folder, and keeps their output for the log of a failure."""

    def __init__(self, name: str, root: Path, env: dict[str, str], reporter: Reporter) -> None:
        self._name, self._root, self._env, self._reporter = name, root, env, reporter
        self._log: list[str] = []

    def run(
        self, cmd: Sequence[str | Path], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        """Run a command. The parameters are those of a runner for pyproject_hooks."""
        env = {**self._env, **(extra_environ or {})}
        done = process.run(cmd, env=env, cwd=Path(cwd or self._root), on_line=self._show)
        self._log += [f"$ {' '.join(map(str, cmd))}\n", done.stdout]
        if done.returncode:
            raise self._error(without_credentials(done.stdout), done.returncode)

    @contextmanager
    def backend(self, system: BuildSystem, python: Path) -> Iterator[pyproject_hooks.BuildBackendHookCaller]:
        """The project's build backend. One that cannot be loaded is a failed build like any other."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)  # the backend's, which the library would print here
                yield pyproject_hooks.BuildBackendHookCaller(
                    str(self._root), system.build_backend, system.backend_path, self.run, str(python)
                )
        except (pyproject_hooks.BackendUnavailable, pyproject_hooks.HookMissing, ValueError) as error:
            self._log.append(f"error: the build backend {system.build_backend} cannot be used: {error}\n")
            raise self._error(without_credentials(self._log[-1]), 1) from error

    def _show(self, line: str) -> None:
        self._reporter.detail(without_credentials(line))

    def _error(self, output: str, returncode: int) -> RocmenvError:
        if "No space left on device" in output:
            return disk_full(f"The disk filled up while building {self._name}.")
        log = cache_dir() / "builds" / "logs" / (re.sub(r"[^\w.-]", "_", Path(self._name).name)[:100] + ".log")
        replace_file(log, without_credentials("".join(self._log)))
        hint = f"The whole log is in {log}."
        if returncode == -9 or re.search(r"\bKilled\b", output):
            hint = f"The compiler was killed, most likely for want of memory: try MAX_JOBS=1. {hint}"
        return RocmenvError("build-failed", f"{self._name} did not build:\n{_cause(output)}", hint)


def _cause(output: str) -> str:
    """The lines of a log from its first error on: the last ones are only the build tools' tracebacks."""
    lines = [line for line in output.splitlines() if line.strip()]
    start = next((number for number, line in enumerate(lines) if _CAUSE.search(line)), len(lines) - _SHOWN_LINES)
    return "\n".join(f"  {line[:300]}" for line in lines[max(start, 0) :][:_SHOWN_LINES])
