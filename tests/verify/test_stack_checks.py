"""Which probes run and how they hold each other back, with a torch that only answers questions."""

import ast
from pathlib import Path

import pytest

from rocmenv.base.results import Reporter
from rocmenv.catalog.profile_schema import ProfileCheck
from rocmenv.verify import probes
from rocmenv.verify.runner import Verification, not_run, probes_for, run_probes, verify
from tests.bench.index_stacks import torch_files

STACK = "2.13.0+rocm7.2"
CUDA = """
from types import SimpleNamespace
GPUS = {!r}
is_available, device_count = lambda: bool(GPUS), lambda: len(GPUS)
get_device_name = lambda index: "Radeon"
get_device_properties = lambda index: SimpleNamespace(**({{"gcnArchName": GPUS[index]}} if GPUS[index] else {{}}))
def init(): raise RuntimeError("No HIP GPUs are available")
"""


def rocm_torch(*gpus):
    return torch_files(STACK, hip="7.2.0") | {"torch/cuda.py": CUDA.format(gpus)}


def run_one(id, verification):
    chosen = [probe for probe in probes_for(verification) if probe.id == id]
    return run_probes(verification, chosen, Reporter())[id]


def ids(verification):
    return [check.id for check in not_run(verification, "")]


def test_the_checks_follow_what_is_installed_and_the_gpus(make_venv):
    bare = make_venv(rocm_torch())
    full = make_venv(rocm_torch() | {"triton/__init__.py": "", "bitsandbytes/__init__.py": ""}, "full")
    on_cpu, on_one = set(ids(Verification(full))), set(ids(Verification(full, STACK, ("gfx1100",))))
    assert on_one - on_cpu == {"gpu-visible", "gpu-kernel", "attention-flash", "attention-efficient", "triton"}
    assert set(ids(Verification(full, STACK, ("gfx1100",), 2))) - on_one == {"gpu-copy"}
    assert on_cpu - set(ids(Verification(bare))) == {
        f"bitsandbytes-{part}" for part in ("library", "4bit", "optimizer")
    }


def test_an_application_cannot_replace_a_probe_by_taking_its_id(make_venv):
    verification = Verification(make_venv(rocm_torch()), app_checks=(ProfileCheck(id="torch", script=""),))
    assert [id for id in ids(verification) if "torch" in id] == ["torch", "app-torch"]


@pytest.mark.parametrize(
    ("build", "status", "detail"),
    [
        ({"version": STACK, "hip": "7.2.0"}, "passed", f"torch {STACK} is a ROCm build (HIP 7.2.0)"),
        ({"version": "2.13.0.dev20270101+rocm7.2", "hip": "7.2.0"}, "passed", "is a ROCm build"),
        ({"version": "2.13.0+git8907517", "hip": "7.2.0"}, "passed", "is a ROCm build"),
        ({"version": "2.13.0+rocm7.1", "hip": "7.1.0"}, "failed", f"(HIP 7.1.0), not {STACK}"),
        ({"version": "2.12.0+rocm7.2", "hip": "7.2.0"}, "failed", f"not {STACK}"),
        ({"version": "2.13.0", "cuda": "13.0"}, "failed", "is a CUDA 13.0 build, not a ROCm one"),
        ({"version": "2.13.0+cpu"}, "failed", "is a CPU build, not a ROCm one"),
    ],
)
def test_torch_must_be_the_stacks_own(make_venv, build, status, detail):
    check = run_one("torch", Verification(make_venv(torch_files(**build)), STACK, ("gfx1100",)))
    assert check.status == status
    assert detail in check.detail


def test_a_torch_that_shadows_the_venvs_is_named(make_venv):
    (elsewhere,) = make_venv(torch_files("2.16.0", cuda="13.0"), "other").glob("lib/*/site-packages")
    verification = Verification(make_venv(rocm_torch()), STACK, ("gfx1100",), env={"PYTHONPATH": str(elsewhere)})
    assert f"imported from {elsewhere}/torch, not a ROCm one" in run_one("torch", verification).detail


@pytest.mark.parametrize(
    ("gpus", "count", "status", "detail"),
    [
        (["gfx90a:sramecc+:xnack-"], 1, "passed", "torch sees Radeon (gfx90a)"),
        (["gfx90a", "gfx1036"], 1, "passed", "torch sees Radeon (gfx90a), Radeon (gfx1036)"),
        ([""], 1, "passed", "torch sees Radeon"),
        ([], 1, "failed", "torch sees no GPU with HIP_VISIBLE_DEVICES=1: No HIP GPUs are available"),
        (["gfx1030"], 1, "failed", "torch sees Radeon (gfx1030), not 1 of gfx90a"),
        (["gfx90a"], 2, "failed", "torch sees Radeon (gfx90a), not 2 of gfx90a"),
        (["gfx1036", "gfx90a"], 1, "failed", "torch would use Radeon (gfx1036) by default"),
    ],
)
def test_torch_must_see_the_chosen_gpus(make_venv, gpus, count, status, detail):
    venv = make_venv(rocm_torch(*gpus))
    check = run_one("gpu-visible", Verification(venv, STACK, ("gfx90a",), count, env={"HIP_VISIBLE_DEVICES": "1"}))
    assert check.status == status
    assert check.detail.startswith(detail)


def test_no_gpu_fails_and_the_application_is_neither_waited_for_nor_believed(make_venv):
    app = (ProfileCheck(id="quick", script="pass"), ProfileCheck(id="slow", script="import time; time.sleep(300)"))
    checks = verify(Verification(make_venv(rocm_torch()), STACK, ("gfx1100",), app_checks=app), Reporter())
    assert [check.status for check in checks[:2]] == ["passed", "failed"]
    assert {(check.status, check.detail) for check in checks[2:]} == {("not-run", "the gpu-visible check failed")}


def test_for_another_machine_only_the_imports_are_checked(make_venv):
    broken = {"torchvision/__init__.py": "raise RuntimeError('operator torchvision::nms does not exist')"}
    venv = make_venv(rocm_torch() | broken | {"torchaudio/__init__.py": "__version__ = '2.11.0'"})
    checks = verify(Verification(venv, STACK, ("gfx942",), gpu_absent="no gfx942 here"), Reporter())
    assert [(check.id, check.status, check.detail.splitlines()[0]) for check in checks[1:3]] == [
        ("torchvision", "failed", "RuntimeError: operator torchvision::nms does not exist"),
        ("torchaudio", "passed", "torchaudio 2.11.0 imports"),
    ]
    assert {(check.status, check.detail) for check in checks[3:]} == {("not-run", "no gfx942 here")}


@pytest.mark.parametrize(
    ("on_import", "reason"),
    [
        ("raise ImportError('libamdhip64.so: cannot enable executable stack')", "ImportError: libamdhip64.so: cannot"),
        ("import ctypes; ctypes.string_at(0)", "crashed (Segmentation fault)"),
        (
            "raise ImportError('no _C\\nadvice') from OSError('no libhip')",
            "ImportError: no _C; caused by OSError: no lib",
        ),
        ("import os; os._exit(0)", "exited with 0"),
        ("raise OSError('/opt/caf\\udce9/lib')", "OSError: /opt/caf?/lib"),
    ],
)
def test_a_torch_that_does_not_import_fails_once(make_venv, on_import, reason):
    torch, *rest = verify(Verification(make_venv({"torch/__init__.py": on_import}), STACK, ("gfx1100",)), Reporter())
    assert torch.status == "failed"
    assert torch.detail.startswith(reason)
    assert {check.detail for check in rest} == {"the torch check failed"}


def test_a_hang_is_not_blamed_on_what_earlier_probes_printed(make_venv):
    files = {
        "torchvision/__init__.py": "import os; os.write(2, b'amdgpu.ids: No such file')",
        "torchaudio/__init__.py": "import os, time; os.write(2, b'waiting'); time.sleep(60)",
    }
    verification = Verification(make_venv(rocm_torch() | files))
    *earlier, audio = probes_for(verification)[:3]
    checks = run_probes(verification, [*earlier, type(audio)(audio.id, audio.call, seconds=0.5)], Reporter())
    assert (
        checks["torchaudio"].detail
        == "hung in <module> (torchaudio/__init__.py:1), and was stopped after 0.5 s\nwaiting"
    )


def test_torch_is_imported_once_while_the_application_runs_beside_it(make_venv, tmp_path):
    meeting = "import os, time\nopen({0!r}, 'a').write('x')\nwhile not os.path.exists({1!r}): time.sleep(0.01)\n"
    imports, started = str(tmp_path / "imports"), str(tmp_path / "started")
    files = rocm_torch() | {"torchvision/__init__.py": "", "torchaudio/__init__.py": ""}
    files["torch/__init__.py"] += meeting.format(imports, started)
    app = ProfileCheck(id="app", script=meeting.format(started, imports), needs_gpu=False, timeout=20)
    checks = verify(Verification(make_venv(files), STACK, ("gfx942",), 1, (app,), gpu_absent="none"), Reporter())
    assert [check.id for check in checks if check.status == "passed"] == ["torch", "torchvision", "torchaudio", "app"]
    assert Path(imports).read_text() == "x"


@pytest.mark.parametrize("path", sorted(Path(probes.__file__).parent.glob("*.py")), ids=lambda path: path.name)
def test_probes_are_python_3_8_and_do_not_need_rocmenv(path):
    tree = ast.parse(path.read_text(), feature_version=(3, 8))
    modules = [alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    assert not [module for module in modules if module.startswith("rocmenv")]
