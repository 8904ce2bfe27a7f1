"""A flawed bitsandbytes library is named, replaced and kept out; and a repair installs the plan that it showed."""

import argparse
import json
import subprocess
import sys
import venv
from types import SimpleNamespace

import pytest
from msgspec import structs

from rocmenv.base.errors import NetworkError
from rocmenv.base.results import Check, Reporter
from rocmenv.catalog.catalog import Catalog
from rocmenv.cli import doctor
from rocmenv.cli import doctor as doctor_fix
from rocmenv.contents.distributions import EDITS_FILE
from rocmenv.doctor.diagnosis import diagnose
from rocmenv.indexes.wheel_cache import store_folder
from rocmenv.session import Session
from rocmenv.workflows.repair import Repair, repair_venv
from rocmenv.workflows.state import SetupOptions
from tests.bench.index_pypi import LINUX
from tests.bench.machines import SimulatedMachine
from tests.doctor.venvs import CATALOG, Venv, facts_of, findings_of, hip_library, put, said
from tests.environments.support import add, edit_receipt, installed, needs_namespaces, output

pytestmark = pytest.mark.pypi
OLD, MIDDLE, SOUND = "2.9.1+rocm6.4", "2.10.0+rocm7.1", "2.13.0+rocm7.2"


def libraries():
    code = hip_library("gfx90a", "gfx1100")
    return {f"bitsandbytes/libbitsandbytes_rocm{number}.so": code for number in (64, 70, 71, 72, 714, 715)}


@pytest.fixture
def index(index):
    for version in ("0.50.2", "0.51.0"):
        index.add("bitsandbytes", version, ["torch"], files=libraries(), tag=LINUX)
    return index


def install(index, folder, *lines, stack=None):
    url = index.index_url(stack) if stack else index.pypi_url
    options = ["-q", "--no-config", "--python", folder, "--index-url", url, *(() if stack else ("--no-deps",))]
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", *options, *lines], check=True)


def foreign(index, tmp_path, stack, *lines):
    venv.create(tmp_path / "foreign", symlinks=True)
    install(index, tmp_path / "foreign", f"torch=={stack}", stack=stack)
    install(index, tmp_path / "foreign", *lines)
    return tmp_path / "foreign"


def own(rocmenv, stack, *options):
    rocmenv.setup("wants-torch", "--venv", ".venv", "--torch", stack, *options)
    return rocmenv.cwd / ".venv"


@pytest.mark.parametrize(
    ("stack", "version", "gpu", "variables", "severity", "text"),
    [
        (OLD, "0.50.2", "gfx90a", {}, "error", "libbitsandbytes_rocm64.so has a known flaw"),
        (MIDDLE, "0.51.0", "gfx1100", {}, "error", "Not confirmed on a real card"),
        (OLD, "0.50.1+rocm6.4", "gfx1100", {}, "error", "known flaw"),
        (SOUND, "0.51.0", "gfx1100", {"BNB_ROCM_VERSION": "70"}, "error", "unset BNB_ROCM_VERSION"),
        (MIDDLE, "0.51.0", "gfx90a", {}, None, ""),
        (MIDDLE, "0.50.2", "gfx1100", {}, None, ""),
    ],
)
def test_doctor_names_the_library(tmp_path, stack, version, gpu, variables, severity, text):
    planted = Venv(tmp_path).stack(stack).add("bitsandbytes", version, ["torch"], libraries())
    findings = findings_of(planted, SimulatedMachine([gpu]), **variables)
    assert [(found.id, found.severity) for found in findings] == ([("bnb-bad-build", severity)] if severity else [])
    assert all(text in said(found) for found in findings)


def test_a_build_with_the_recipes_edit_is_sound(tmp_path):
    planted = Venv(tmp_path).stack(OLD).add("bitsandbytes", "0.50.1+rocm6.4", ["torch"], libraries())
    put(next(planted.site.glob("bitsandbytes-*.dist-info")) / EDITS_FILE, "csrc/gemm_4bit_simt.cu\n")
    assert findings_of(planted) == ()


@pytest.mark.long
@needs_namespaces
@pytest.mark.parametrize("is_own", [False, True], ids=["foreign", "own"])
@pytest.mark.parametrize("stack", [MIDDLE, OLD], ids=["another-release", "another-stack"])
def test_fix_replaces_a_planted_library(rocmenv, index, tmp_path, stack, is_own):
    folder = own(rocmenv, stack) if is_own else foreign(index, tmp_path, stack, "plain")
    install(index, folder, "bitsandbytes==0.51.0")
    rocmenv.machine = SimulatedMachine(["gfx1100"])
    result = rocmenv.json("doctor", folder, "--quick", "--fix", "--yes", env={"CC": "cc"})
    assert (result["findings"], result["repaired"][0]) == ([], "bnb-bad-build")
    now = installed(folder)
    assert (now["torch"] == stack, now["bitsandbytes"]) == ((True, "0.50.2") if stack == MIDDLE else (False, "0.51.0"))


@pytest.mark.long
@pytest.mark.parametrize("is_own", [False, True], ids=["foreign", "own"])
def test_fix_replaces_a_library_that_fails_the_4_bit_check(rocmenv, index, tmp_path, monkeypatch, is_own):
    folder = own(rocmenv, SOUND) if is_own else foreign(index, tmp_path, SOUND, "plain")
    install(index, folder, "bitsandbytes==0.51.0")
    failed = Check("bitsandbytes-4bit", "failed", "the product is off by 1.3")
    facts = structs.replace(facts_of(SimpleNamespace(path=folder)), checks=(failed,))
    for name, value in index.environ().items():
        monkeypatch.setenv(name, value)
    doctor.configure(parser := argparse.ArgumentParser())
    args = parser.parse_args(["--fix", "--quick", "--yes", "--gpu", "gfx1100"])
    doctor_fix.repair(args, folder, facts, diagnose(facts, CATALOG))
    assert (installed(folder)["torch"], installed(folder)["bitsandbytes"]) == (SOUND, "0.50.2")


def test_add_avoids_it_though_the_receipt_is_older_than_the_flaw(rocmenv, index):
    folder = own(rocmenv, MIDDLE)
    route = {"kind": "wheel", "version": "0.51.0", "library": "libbitsandbytes_rocm71.so", "constraint": ">=0.50.0"}
    candidate = rocmenv_receipt(folder)["candidate"]
    edit_receipt(folder, candidate=candidate | {"bitsandbytes": route})
    index.add("wants-bitsandbytes", requires=["bitsandbytes"])
    add(rocmenv, "wants-bitsandbytes")
    assert installed(folder)["bitsandbytes"] == "0.50.2"


def rocmenv_receipt(folder):
    return json.loads((folder / "rocmenv-receipt.json").read_text())


@pytest.mark.long
@pytest.mark.parametrize(("stack", "version"), [(MIDDLE, "0.50.2"), (OLD, None)])
def test_the_guard_keeps_pip_off_it(rocmenv, index, stack, version):
    folder = own(rocmenv, stack)
    command = [folder / "bin/python", "-m", "pip", "install", "--index-url", index.pypi_url, "bitsandbytes"]
    output(*command, status=0 if version else 1, env={"PIP_FIND_LINKS": ""})
    assert installed(folder).get("bitsandbytes") == version


def repaired(index, folder, ask):
    options = SetupOptions(gpu="gfx1100", verify=False, approve=ask)
    return repair_venv(folder, Repair(), options, Session(Catalog(), index.sources(), Reporter()))


def test_the_plan_that_was_agreed_to_is_the_one_installed(index, tmp_path):
    index.add("lacking", "1.0")
    index.add("wants-lacking", requires=["lacking"])
    folder = foreign(index, tmp_path, MIDDLE, "wants-lacking")
    shown = []

    def ask(planned):
        assert not list(store_folder().glob("**/torch-*"))
        shown.append({package.name: package.version for package in planned.packages})
        index.add("lacking", "2.0")

    repaired(index, folder, ask)
    assert shown == [installed(folder)]
    assert installed(folder)["lacking"] == "1.0"


def test_an_index_out_of_reach_does_not_move_torch(index, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    beyond = structs.replace(index.stack(SOUND), torch="2.19.0")
    index.add_stack(beyond)
    folder = foreign(index, tmp_path, beyond.name, "plain")
    index.fail(r"/whl/rocm7\.2/", 500)
    with pytest.raises(NetworkError):
        repaired(index, folder, lambda planned: pytest.fail("another torch was offered"))
