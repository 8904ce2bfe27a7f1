"""What can be known about the machine is checked before the stack is downloaded."""

import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from rocmenv.base.errors import RocmenvError
from rocmenv.base.results import Check
from rocmenv.catalog.profile_schema import ProfileLimits
from rocmenv.contents.loader import Loader
from rocmenv.host.detect import read_machine
from rocmenv.installables.base import available_pythons
from rocmenv.plan.limits import by_preference
from rocmenv.plan.models import Candidate, Hardware, Release
from rocmenv.uv import pythons
from rocmenv.workflows import transaction
from rocmenv.workflows.state import SetupOptions
from tests.bench.cli import PYTHON
from tests.bench.machines import SimulatedMachine
from tests.doctor.venvs import BUNDLED, CATALOG, PER_GPU, put

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
STACKS = {stack.name: stack for stack in CATALOG.stacks}


def candidate(stack=PER_GPU, targets=("gfx1100",)):
    return Candidate(release=Release(name="app"), stack=STACKS[stack], python=PYTHON, kernel_targets=targets)


@pytest.fixture
def context_on(tmp_path):
    def context_on(gpus, distribution="ubuntu debian", **variables):
        simulated = SimulatedMachine(gpus, distribution)
        root = simulated.write(tmp_path / "root")
        machine = read_machine(CATALOG, root, simulated.environ(root) | variables)
        return SimpleNamespace(catalog=CATALOG, machine=machine, config=SimpleNamespace(uv_options={}))

    return context_on


def judged(context, chosen=None, files=("torch", "triton"), gpus=None, python=Path(sys.executable), **conduct):
    """The error that stops the setup, or else its warnings."""
    from rocmenv.workflows.readiness import Readiness

    chosen = chosen or candidate()
    plan = SimpleNamespace(candidate=chosen, python=python, stack=[SimpleNamespace(name=name) for name in files])
    readiness = Readiness(
        Hardware(targets=gpus or chosen.kernel_targets), SetupOptions(**conduct), context, Path("venv")
    )
    try:
        readiness.require(plan)
    except RocmenvError as error:
        return error
    return readiness.warnings(plan)


@pytest.fixture
def bare_python(tmp_path):
    """A real Python without its headers."""
    real, copy = Path(os.path.realpath(sys.executable)), tmp_path / "bare/bin" / f"python{PYTHON}"
    copy.parent.mkdir(parents=True)
    shutil.copy(real, copy)
    (tmp_path / "bare/lib").symlink_to(real.parent.parent / "lib")
    return copy


@pytest.mark.long
def test_setup_stops_before_any_download_and_names_every_cause(rocmenv, index, bare_python):
    rocmenv.machine = SimulatedMachine(["gfx1031"], "ubuntu debian")
    put(Path.home() / ".bashrc", f"export {OVERRIDE}=10.3.0\n")
    error = rocmenv.json(
        "setup", "wants-torch", "--venv", ".venv", "--python", bare_python, env={OVERRIDE: "10.3.0"}, status=1
    )["error"]
    assert error["id"] == "wrong-gfx-override"
    assert f"unset {OVERRIDE}`, and remove it from ~/.bashrc:1" in error["hint"]
    assert f"sudo apt install gcc python{PYTHON}-dev" in error["hint"]
    assert not any(Path.home().rglob("torch-*.whl*"))
    assert not (rocmenv.cwd / ".venv").exists()
    rocmenv.setup("wants-torch", "--python", bare_python, env={OVERRIDE: "10.3.0"}, gpu=None)
    assert any(Path.home().rglob("torch-*.whl*"))


@pytest.mark.long
def test_a_lock_is_checked_too(rocmenv, bare_python):
    warnings = rocmenv.setup("wants-torch", "--venv", ".venv", "--python", bare_python)["warnings"]
    assert any("has no Python.h" in warning for warning in warnings)
    rocmenv("lock", "-o", "pylock.toml")
    rocmenv.machine = SimulatedMachine(["gfx1100"])
    error = rocmenv.json("setup", "pylock.toml", "--venv", "again", "--python", bare_python, status=1)["error"]
    assert error["id"] == "missing-python-headers"


@pytest.mark.parametrize(
    ("gpus", "conduct"), [(["gfx942"], {}), (["gfx1100"], {"verify": False}), (["gfx1100"], {"dry_run": True})]
)
def test_it_only_warns_where_nothing_will_be_verified(context_on, monkeypatch, tmp_path, gpus, conduct):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(Loader, "_system_folders", [])
    override, library, compiler = judged(context_on(gpus, "fedora", **{OVERRIDE: "10.3.0"}), **conduct)
    assert f"unset {OVERRIDE}" in override
    assert "sudo dnf install libatomic`" in library
    assert "sudo dnf install gcc`" in compiler


def test_only_what_the_plan_needs_is_asked_for(context_on, monkeypatch):
    context = context_on(["gfx1100"])
    assert judged(context) == ()
    monkeypatch.setattr(Loader, "_system_folders", [])
    assert judged(context).id == "libatomic-missing"
    assert judged(context, candidate(BUNDLED)) == ()
    monkeypatch.setenv("CC", "ccache gcc")
    assert "unset CC" in judged(context, candidate(BUNDLED)).hint
    assert judged(context, candidate(BUNDLED), files=("torch",)) == judged(context, files=()) == ()


def test_a_wrapper_script_has_its_pythons_headers(context_on, tmp_path):
    wrapper = put(tmp_path / "bin/python", f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    wrapper.chmod(0o755)
    assert judged(context_on(["gfx1100"]), python=wrapper) == ()


@pytest.mark.parametrize(
    ("gpus", "kernels", "variables", "stops"),
    [
        (("gfx1031",), ("gfx1030",), {OVERRIDE: "10.3.0"}, False),
        (("gfx1100",), ("gfx1100",), {OVERRIDE: "11.0.0"}, False),
        (("gfx1101",), ("gfx1101",), {OVERRIDE: "11.0.0"}, True),
        (("gfx1101",), ("gfx1101",), {f"{OVERRIDE}_1": "11.0.0"}, True),
        (("gfx1100",), ("gfx1100",), {OVERRIDE: ""}, True),
        (("gfx1100", "gfx1030"), ("gfx1100", "gfx1030"), {OVERRIDE: "10.3.0"}, True),
    ],
)
def test_an_override_must_name_the_planned_kernels(context_on, gpus, kernels, variables, stops):
    verdict = judged(context_on(list(gpus), **variables), candidate(targets=kernels), gpus=gpus)
    assert verdict.id == "wrong-gfx-override" if stops else verdict == ()


@pytest.mark.parametrize(
    ("detail", "variables", "advice"),
    [
        ("the product is off by 0.5", {}, "The next stack worth trying"),
        ("ImportError: libatomic.so.1: cannot open shared object file", {}, "sudo apt install libatomic1"),
        ("RuntimeError: Failed to find C compiler.", {}, "sudo apt install gcc"),
        ("fatal error: Python.h: No such file or directory", {}, f"python{PYTHON}-dev"),
        ("RuntimeError: gfx1100 is not supported", {}, "The next stack worth trying"),
        ("the product is off by 0.5", {OVERRIDE: "10.3.0"}, f"unset {OVERRIDE}"),
    ],
)
def test_a_fault_of_the_host_suggests_no_other_stack(context_on, detail, variables, advice):
    proposal = SimpleNamespace(other_candidates=lambda: iter([candidate(BUNDLED)]))
    hardware = Hardware(targets=("gfx1100",))
    failed = SimpleNamespace(candidate=candidate(), hardware=hardware, checks=(Check("torch", "failed", detail),))
    hint = transaction._advice(failed, proposal, context_on(["gfx1100"], **variables))
    assert advice in hint
    assert ("next stack" in hint) == ("next stack" in advice)


def installation(prefix, version, headers=True):
    if headers:
        put(prefix / f"include/python{version}/Python.h")
    put(prefix / f"bin/python{version}").chmod(0o755)
    return prefix / f"bin/python{version}"


def test_a_python_with_headers_comes_first(tmp_path, monkeypatch):
    bare, whole = installation(tmp_path / "a", "3.12", headers=False), installation(tmp_path / "b", "3.12")
    monkeypatch.setenv("PATH", f"{bare.parent}:{whole.parent}")
    assert pythons.installed_pythons()["3.12"] == whole
    interpreters = {"3.12": bare, "3.13": installation(tmp_path / "c", "3.13")}
    available = available_pythons(interpreters, SimpleNamespace(uv_options={}))
    assert by_preference(STACKS[PER_GPU], ProfileLimits(), available, "")[:2] == ["3.13", "3.12"]


def test_a_free_threaded_python_is_known_as_one(tmp_path, monkeypatch):
    python = installation(tmp_path / "cpython-3.14.0+freethreaded-linux-x86_64-gnu", "3.14t")
    pretend = "import sys; sys.version += ' free-threading build'; exec(sys.argv[-1])"
    put(python, f'#!/bin/sh\nexec "{sys.executable}" -c "{pretend}" "$@"\n')
    assert pythons.python_version(python) == f"{PYTHON}t"
    assert pythons.python_version(Path(sys.executable)) == PYTHON
    python.with_name("python3.14").symlink_to(python)
    monkeypatch.setenv("UV_PYTHON_INSTALL_DIR", str(tmp_path))
    found = pythons.installed_pythons()
    assert [version for version, path in found.items() if path.parent == python.parent] == ["3.14t"]
