"""The frameworks' checks, on the real packages from PyPI."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from rocmenv.base.results import Framework, Reporter
from rocmenv.base.venv import Venv
from rocmenv.catalog.catalog import Catalog
from rocmenv.verify.runner import Verification, verify
from rocmenv.verify.selection import framework_checks
from tests.bench.cli import Rocmenv, versions
from tests.bench.index import BenchIndex
from tests.bench.machines import NO_NAMESPACES, SimulatedMachine, namespaces_work

pytestmark = [pytest.mark.slow, pytest.mark.pypi, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with BenchIndex(real_pypi=True) as index:
        yield index.environ() | {"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))}


@pytest.fixture
def rocmenv(shared, tmp_path):
    return Rocmenv(tmp_path, shared)


def checks_of(result):
    return {check["id"]: check for check in result["checks"]}


def demanding_gpu(venv, name, **env):
    checks = framework_checks([Framework(name, "", "gpu")], Catalog())
    return verify(Verification(venv, kernel_targets=("gfx1100",), app_checks=checks, env=env), Reporter())[0]


@pytest.mark.parametrize(
    ("what", "reasons"),
    [
        ("jax", {"jax": "JAX has no GPU"}),
        ("faster-whisper", {"ctranslate2": "sees no GPU", "onnxruntime": "has no GPU provider"}),
        ("tensorflow", {"tensorflow": "sees no GPU, and is not built with ROCm"}),
    ],
    ids=["jax", "faster-whisper", "tensorflow"],
)
def test_a_cpu_build_passes_and_fails_where_the_gpu_is_demanded(rocmenv, tmp_path, what, reasons):
    result = rocmenv.json("setup", what, "--gpu", "cpu", "--venv", "env")
    assert result["status"] == "verified" and reasons.keys() <= checks_of(result).keys()
    assert "torch" not in versions(result)
    for name, reason in reasons.items():
        check = demanding_gpu(tmp_path / "env", name)
        assert check.status == "failed" and reason in check.detail, check.detail


def test_a_provider_that_is_listed_and_cannot_load_fails(rocmenv, tmp_path):
    (tmp_path / "requirements.txt").write_text("onnxruntime-migraphx\n")
    result = rocmenv.setup("-r", "requirements.txt")
    assert [(it["name"], it["device"]) for it in result["frameworks"]] == [("onnxruntime", "gpu")]
    check = demanding_gpu(tmp_path / ".venv", "onnxruntime")
    assert check.status == "failed" and "libmigraphx_c" in check.detail, check.detail


@pytest.mark.skipif(not namespaces_work(), reason=NO_NAMESPACES)
def test_jaxs_real_plugin_is_installed_and_says_why_it_has_no_gpu(rocmenv):
    """It gets as far as ROCm's libraries, of which the bench has only the names."""
    rocmenv.machine = SimulatedMachine(["gfx1100"])
    result = rocmenv.json("setup", "jax", status=1)
    assert result["error"]["id"] == "check-failed", result["error"]
    found = versions(result)
    assert {found[name] for name in ("jax", "jaxlib", "jax-rocm10-plugin", "jax-rocm10-pjrt")} == {"0.12.0"}
    assert result["status"] == "failed" and "torch" not in found
    detail = checks_of(result)["jax"]["detail"].splitlines()[0]
    assert re.search(r"JAX has no GPU: .*xla_rocm_plugin\.so: \S*lib[\w-]+\.so", detail), detail


def test_cupys_real_rocm_build_finds_its_libraries_in_rocms_wheels(rocmenv, tmp_path):
    """The libraries are made here, with every symbol that CuPy links. Each function returns an error."""
    (tmp_path / "requirements.txt").write_text("cupy-cuda12x\n")
    rocmenv.setup("-r", "requirements.txt")
    venv = Venv(tmp_path / ".venv")
    site = venv.site_packages
    linked = subprocess.run(
        ["readelf", "-dW", "--dyn-syms", *site.glob("cupy*/**/*.so")], capture_output=True, text=True
    )
    symbols = sorted(set(re.findall(r"UND ((?:_*|_Z\d+)(?:hip|roc|nccl)\w+)(?:@(\S+))?", linked.stdout)))
    (tmp_path / "stub.c").write_text("".join(f"int {name}(void) {{ return 100; }}\n" for name in dict(symbols)))
    tags = {tag: "".join(f"{name};" for name, its in symbols if its == tag) for _, tag in symbols if tag}
    (tmp_path / "stub.map").write_text("".join(f"{tag} {{ {names} }};\n" for tag, names in tags.items()))
    for soname in set(re.findall(r"\[(lib(?:amd|hip|roc|rccl)\S+)\]", linked.stdout)):
        part = "core" if re.match("libamd|libroctr|libroctx", soname) else "libraries"
        path = site / f"_rocm_sdk_{part}" / "lib" / soname
        path.unlink(missing_ok=True)
        subprocess.run(
            [
                "gcc",
                "-shared",
                "-fPIC",
                f"-Wl,-soname,{soname},--version-script,{tmp_path}/stub.map",
                "-o",
                path,
                tmp_path / "stub.c",
            ],
            check=True,
        )

    code = "import cupy; print(cupy.cuda.runtime.is_hip, cupy.cuda.get_rocm_path())"
    done = subprocess.run([venv.python, "-c", code], capture_output=True, text=True)
    assert done.stdout.split() == ["True", str(site / "_rocm_sdk_core")], done.stderr


@pytest.mark.skipif(not os.environ.get("ROCMENV_TEST_CUPY_VENV"), reason="needs a card: set ROCMENV_TEST_CUPY_VENV")
def test_cupy_passes_on_a_card_of_any_make_and_fails_without():
    venv = Path(os.environ["ROCMENV_TEST_CUPY_VENV"])  # CuPy and no torch, whose checks would ask for ROCm
    assert demanding_gpu(venv, "cupy").status == "passed"
    assert demanding_gpu(venv, "cupy", CUDA_VISIBLE_DEVICES="").status == "failed"
