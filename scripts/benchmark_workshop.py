"""The benchmark's contenders, and the clock. Each contender gets a folder of its own for its venvs and its cache."""

# The bench is not annotated.
# mypy: allow-untyped-calls

import io
import json
import os
import re
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import NamedTuple
from urllib.parse import quote

from benchmark_wheels import heavy_wheels
from msgspec.structs import replace
from uv import find_uv_bin

from rocmenv.base import process
from rocmenv.base.results import Reporter
from rocmenv.catalog.catalog import Catalog
from rocmenv.verify.runner import Verification, run_probes
from rocmenv.verify.selection import app_probes, stack_probes
from tests.bench import index_stacks
from tests.bench.index import BenchIndex
from tests.bench.index_files import name_and_version
from tests.bench.index_server import Answer, Request
from tests.bench.index_upstream import CACHE

APP, RELEASE, PYTHON, GFX = "axolotl", "axolotl==0.19.0", "3.11", "gfx1100"
STACK, ALL_GPU_STACK = "2.13.0+rocm10.1.0", "2.13.0+rocm7.2"
ROCMENV = Path(sys.executable).with_name("rocmenv")
_OWN_SETTINGS = re.compile(r"UV_|PIP_|ROCMENV_|VIRTUAL_ENV$|PYTHON(PATH|DONTWRITEBYTECODE)$")
_OFFLINE = {"AXOLOTL_DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "UV_PYTHON_DOWNLOADS": "never"}
_PAGES: dict[tuple[str, str], tuple[bytes, dict[str, str]]] = {}


class RowError(Exception):
    """A contender failed, so the row has no figure."""


class Cost(NamedTuple):
    seconds: float
    bytes: float
    requests: float = 0
    depth: float = 0  # round trips in a row


class Workshop(BenchIndex):
    def __init__(self, folder: Path, repeat: int, scale: float) -> None:
        super().__init__(real_pypi=True)
        self.root, self.repeat, self.scale = folder, repeat, scale
        self.computing_wheels: Sequence[Path] = ()

    def prime(self) -> None:
        """Has the server read the real PyPI's pages, or the first contender would pay for that."""
        self.uv_compile(self.place("cold"))

    def answer(self, request: Request) -> Answer:
        """Writes each real page once for all rows: the server shares the cores with the contenders."""
        key = (request.path, request.headers.get("accept", ""))
        if key not in _PAGES:
            answer: Answer = super().answer(request)
            if request.filename or "Cache-Control" not in answer.headers:
                return answer
            _PAGES[key] = answer.body.read(), answer.headers
        body, headers = _PAGES[key]
        return Answer(200, io.BytesIO(body), dict(headers))

    def weigh(self, stack: str) -> None:
        """Gives the stack's wheels real content, of the size that the catalog states."""
        with _standin() as standin:
            source = standin.cpu_torch()
        for wheel, digest in heavy_wheels(self.stack(stack), PYTHON, GFX, self.scale, source).items():
            self.publish(wheel, stack).sha256 = digest

    def make_stack_compute(self) -> None:
        with _standin() as standin:
            self.computing_wheels = standin.serve(self, STACK)
        for name in ("torchvision", "torchaudio"):  # no real build of these imports beside the stand-in
            self.remove(name, STACK)

    def rocm_bytes(self) -> int:
        names = set(self.rocm_downloads())
        return sum(request.sent for request in self.downloads() if request.filename in names)

    def place(self, name: str) -> Path:
        """An empty folder, and so an empty cache."""
        shutil.rmtree(self.root / name, ignore_errors=True)
        (self.root / name).mkdir()
        return self.root / name

    def timed(self, work: Callable[[], object]) -> Cost:
        os.sync()  # or the last contender's writes would slow this one
        self.requests.clear()
        started = time.perf_counter()
        work()
        return Cost(time.perf_counter() - started, self.bytes_sent(), len(self.requests), self.depth())

    def medians(self, *contenders: Callable[[], Cost]) -> list[Cost]:
        """The contenders take turns. A turn that had to wait for the real PyPI is taken again."""
        rounds = [[_from_loopback(contender) for contender in contenders] for _ in range(self.repeat)]
        return [Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*rounds, strict=True)]

    def variables(self, place: Path) -> dict[str, str]:
        kept = {name: value for name, value in os.environ.items() if not _OWN_SETTINGS.match(name)}
        ours = {"ROCMENV_HOME": str(place / "rocmenv"), "XDG_CONFIG_HOME": str(place), **self.environ()}
        uvs = {"UV_NO_CONFIG": "1", "UV_CACHE_DIR": str(place / "uv"), "UV_DEFAULT_INDEX": self.pypi_url}
        pips = {"PIP_CONFIG_FILE": os.devnull, "PIP_CACHE_DIR": str(place / "pip"), "PIP_INDEX_URL": self.pypi_url}
        return kept | ours | uvs | pips | _OFFLINE | {"PIP_DISABLE_PIP_VERSION_CHECK": "1"}

    def run(self, place: Path, command: Sequence[str | Path], statuses: Sequence[int] = (0,)) -> str:
        done = process.run(command, env=self.variables(place), cwd=place)
        if done.returncode not in statuses:
            shown = " ".join(map(str, command))[-200:]
            raise RowError(f"`{shown}` gave {done.returncode}:\n{(done.stdout + done.stderr)[-3000:]}")
        return done.stdout

    def rocmenv(self, place: Path, *options: str, subject: str = RELEASE, venv: str = "venv") -> Path:
        command = ["setup", subject, "--python", PYTHON, "--venv", str(place / venv), "--json", *options]
        chosen = json.loads(self.run(place, [ROCMENV, *command]))["stack"]
        if not STACK.endswith(chosen["rocm"]) or not STACK.startswith(chosen["torch"]):
            raise RowError(f"setup chose {chosen}, but the benchmark models {STACK}.")
        return place / venv

    def uv(self, place: Path, *options: str, stack: str = STACK, venv: str = "venv") -> Path:
        self.run(place, [find_uv_bin(), "venv", "--python", PYTHON, venv])
        self.run(place, [find_uv_bin(), "pip", "install", "--python", venv, *options, *self._answer(place, stack)])
        return place / venv

    def uv_compile(self, place: Path) -> None:
        self.run(place, [find_uv_bin(), "pip", "compile", "--python", PYTHON, *self._answer(place, STACK)[1:]])

    def _answer(self, place: Path, stack: str) -> list[str]:
        """Arguments that tell uv the right answer: the URL of each ROCm wheel, and what to leave out."""
        known, url = self.stack(stack), self.index_url(stack)
        packages = [*index_stacks.wheels_of(known, PYTHON), *index_stacks.sdk_of(known)]
        files = {p.name: f"{p.stem}.tar.gz" if p.name == "rocm" else p.wheel_name for p in packages}
        files |= {name_and_version(wheel.name)[0]: wheel.name for wheel in self.computing_wheels}
        (place / "pins.txt").write_text("".join(f"{name} @ {url}/{quote(file)}\n" for name, file in files.items()))
        (place / "drop.txt").write_text("xformers\n" + ("" if known.triton == "triton" else "triton\n"))
        torch = f"torch[device-{GFX}]" if known.layout == "per-gpu" else "torch"
        (place / "wanted.txt").write_text(f"{RELEASE}\n{torch}\n")
        return ["-r", "wanted.txt", "-c", "pins.txt", "--excludes", "drop.txt"]

    def pip_recipe(self, place: Path) -> Path:
        """Install with the CUDA wheels, take those out, and install ROCm's over the hole."""
        self.run(place, [self.run(place, [find_uv_bin(), "python", "find", PYTHON]).strip(), "-m", "venv", "venv"])
        pip = place / "venv/bin/pip"
        self.run(place, [pip, "install", RELEASE])
        bitsandbytes = next(
            line for line in self.run(place, [pip, "freeze"]).split() if line.startswith("bitsandbytes")
        )
        self.run(place, [pip, "uninstall", "--yes", "torch", "xformers", "bitsandbytes"])
        self.run(place, [pip, "install", "--index-url", self.index_url(STACK), f"torch[device-{GFX}]=={STACK}"])
        self.run(place, [pip, "install", bitsandbytes])
        return place / "venv"

    def probe_one_by_one(self, venv: Path) -> None:
        """Setup's own checks, each in a process of its own."""
        verification = Verification(venv, STACK, (GFX,), env=_OFFLINE)
        probes = stack_probes({"torch", "triton", "bitsandbytes"}, gpu_count=1)
        for probe in probes + app_probes(Catalog().profiles[APP].checks, probes):
            check = run_probes(verification, [replace(probe, after="")], Reporter())[probe.id]
            if check.status == "failed":
                raise RowError(f"After the pip recipe, {check.id} failed: {check.detail}")


@contextmanager
def _standin() -> Iterator[ModuleType]:
    """The bench's stand-in, which says what it lacks by skipping a test."""
    import pytest

    from tests.bench import standin

    try:
        yield standin
    except pytest.skip.Exception as missing:
        raise RowError(missing.msg) from None


def _from_loopback(contender: Callable[[], Cost]) -> Cost:
    def last_fetch() -> float:
        return max(
            (path.stat().st_mtime for path in map(CACHE.joinpath, ("files", "metadata", "pages")) if path.exists()),
            default=0,
        )

    before = last_fetch()
    cost = contender()
    return cost if last_fetch() == before else contender()
