"""`rocmenv build`, with the real hipcc and the real uv."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rocmenv.base.errors import RocmenvError
from rocmenv.base.files import cache_dir
from rocmenv.base.results import Reporter
from rocmenv.base.venv import Venv
from rocmenv.builds.workspace import BuildRunner, read_build_system
from rocmenv.cli.main import main
from rocmenv.contents.code_objects import gpu_targets
from rocmenv.contents.elf import read_elf
from tests.builds import samples

pytestmark = pytest.mark.pypi
PYTHON_TAG = "cp{}{}".format(*sys.version_info)


def snapshot(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


def test_compiles_tags_reports_and_caches(tmp_path, index, hipcc, make_venv, rocmenv, capsys):
    env, source, out = make_venv(), samples.extension(tmp_path / "my ext"), tmp_path / "my ext" / "wheels"
    untouched = snapshot(env) | snapshot(source)

    code, built = rocmenv("build", source, "--env", env, "--gpu", "gfx1030,GFX90A")
    assert code == 0, built
    wheel = Path(built["wheel"])
    assert wheel.name == f"tiny_ext-1.2+rocm5.2.torch2.4.0-{PYTHON_TAG}-{PYTHON_TAG}-linux_x86_64.whl"
    assert (built["targets"], built["cached"]) == (["gfx1030", "gfx90a"], False)
    assert snapshot(env) | snapshot(source) == untouched
    assert list((cache_dir() / "scratch").iterdir()) == []

    samples.install(wheel, env)
    (library,) = env.glob("lib/*/site-packages/tiny/*.so")
    assert gpu_targets(library) == {"gfx1030", "gfx90a"}
    assert samples.python_says(env, f"import ctypes; print(ctypes.CDLL({str(library)!r}).answer())") == "42"
    versions = subprocess.run(["objdump", "-p", library], capture_output=True, text=True, check=True).stdout.split()
    assert f"GLIBC_{built['glibc']}" in versions

    index.requests.clear()
    for _ in range(2):  # the second time, the wheel lies inside the source
        assert main(["build", str(source), "--env", str(env), "--gpu", "gfx1030", "-o", str(out)]) == 0
        assert capsys.readouterr().out.startswith("Cached: tiny-ext 1.2+rocm5.2.torch2.4.0\n")
    assert [path.name for path in out.iterdir()] == [wheel.name]
    assert index.requests == []

    code, result = rocmenv("build", source, "--env", env, "--gpu", "gfx1030", "--glibc", "2.1", "-o", tmp_path / "old")
    assert (code, result["error"]["id"]) == (1, "glibc-too-new")
    assert built["glibc"] in result["error"]["summary"]
    assert list((tmp_path / "old").iterdir()) == []
    assert rocmenv("build", source, "--env", env, "--gpu", "gfx1030", "--glibc", built["glibc"])[0] == 0


@pytest.mark.long
def test_a_wheel_that_lacks_a_target_is_rejected_and_not_cached(tmp_path, index, hipcc, make_venv, rocmenv):
    source = samples.extension(tmp_path / "ext", targets='["gfx906"]')
    code, result = rocmenv("build", source, "--env", make_venv(), "--gpu", "gfx1030,gfx906")
    assert (code, result["error"]["id"]) == (1, "missing-target")
    assert "lacks code for gfx1030" in result["error"]["summary"]
    assert "has only gfx906" in result["error"]["summary"]
    assert list(cache_dir().glob("builds/**/*.whl")) == []


@pytest.mark.long
def test_a_compiler_error_is_shown_and_the_log_kept(tmp_path, index, hipcc, make_venv, rocmenv):
    source = samples.extension(tmp_path / "ext")
    (source / "kernel.hip").write_text("int broken = undeclared_name;\n")
    code, result = rocmenv("build", source, "--env", make_venv(), "--gpu", "gfx1030")
    assert (code, result["error"]["id"]) == (1, "build-failed")
    assert "undeclared_name" in result["error"]["summary"].splitlines()[1]
    (log,) = cache_dir().glob("builds/logs/*")
    assert str(log) in result["error"]["hint"]
    assert "CalledProcessError" in log.read_text()


def test_no_build_requirement_brings_cuda(tmp_path, index, make_venv, rocmenv, monkeypatch):
    """The index's fixture checks the request log. Without GPU code, this wheel is rejected at the very end."""
    monkeypatch.setenv("ROCM_PATH", str(samples.install_rocm(tmp_path / "rocm", "6.4")))
    index.add("nvidia-unheard-of", tag="py3-none-manylinux_2_17_x86_64")
    index.add("wants-unheard-of", requires=["nvidia-unheard-of"])
    index.add("asked-for-late", requires=["wants-torch"])
    requires = ["setuptools", "torch==2.16.0", "Triton", "xformers", "wants-cuda-indirectly", "wants-unheard-of"]
    script = """import sys, torch, wants_cuda_indirectly, wants_unheard_of
from setuptools import setup
assert torch.__version__ == "2.9.0+rocm6.4"
if "bdist_wheel" in sys.argv:
    import asked_for_late
setup(name="pure", version="1", py_modules=[], setup_requires=["asked-for-late", "nvidia-cublas-cu12"])
"""
    source = samples.extension(tmp_path / "ext", requires=requires)
    (source / "setup.py").write_text(script)
    (source / "pyproject.toml").write_text((source / "pyproject.toml").read_text(), "utf-8-sig", newline="\r\n")
    code, result = rocmenv("build", source, "--env", make_venv("2.9.0+rocm6.4", "6.4.43482"), "--gpu", "gfx1100")
    assert (code, result["error"]["id"]) == (1, "no-gpu-code")


def test_a_tool_that_needs_torch_to_build_fails_rather_than_fetch_it(tmp_path, index, make_venv, rocmenv, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(samples.install_rocm(tmp_path / "rocm", "5.2")))
    source = samples.extension(tmp_path / "ext", requires=["setuptools", "builds-with-torch"])
    code, result = rocmenv("build", source, "--env", make_venv(), "--gpu", "gfx1030")
    assert code == 1
    assert "builds-with-torch" in result["error"]["summary"]


@pytest.mark.long
def test_a_package_without_torch_finds_the_sdks_libraries_by_itself(tmp_path, real_index, hipcc, make_venv, rocmenv):
    """Of llama-cpp-python's shape, with its recipe and no system ROCm."""
    stack = "2.13.0+rocm10.1.0"
    samples.serve_sdk(real_index, stack, hipcc)
    env, source = make_venv(stack, "7.16.0"), samples.llama_cpp(tmp_path / "llama")
    untouched = snapshot(env)
    code, built = rocmenv("build", source, "--recipe", "llama-cpp-python-hip", "--env", env, "--gpu", "gfx1030")
    assert code == 0, built
    assert (built["version"], built["targets"]) == ("0.1+rocm10.1.0", ["gfx1030"])
    fetched = {name.split("-")[0] for name in real_index.rocm_downloads()}
    assert fetched - {"setuptools"} == {"rocm", "rocm_sdk_core", "rocm_sdk_devel", "rocm_sdk_libraries"}
    assert snapshot(env) == untouched

    samples.install(built["wheel"], env)
    site = Venv(env).site_packages
    library = site / "llama_cpp/lib/libggml-hip.so"
    runtime = site / "_rocm_sdk_core/lib" / next(name for name in read_elf(library).needed if "amdhip64" in name)
    runtime.parent.mkdir(parents=True)
    shutil.copy(next(hipcc.parent.parent.glob(f"lib/*/{runtime.name}")), runtime)
    load = f"import ctypes; ctypes.CDLL({str(library)!r}); print(open('/proc/self/maps').read())"
    assert str(runtime) in samples.python_says(env, load)


@pytest.mark.parametrize(
    ("args", "code", "error"),
    [
        (["nothing-like-it"], 2, "unknown-source"),
        ([""], 2, "unknown-source"),
        (["--", "--upload-pack=touch x"], 2, "unknown-source"),
        (["ssh://-oProxyCommand=x/repo"], 2, "unknown-source"),
        (["empty"], 2, "invalid-source"),
        (["ext", "--recipe", "typo"], 2, "unknown-recipe"),
        (["ext", "--gpu", "gfx9999"], 2, "unknown-target"),
        (["ext", "--glibc", "new"], 2, "usage"),
        (["ext", "--env", "cuda"], 1, "no-rocm-torch"),
        (["ext", "--env", "empty"], 2, "not-an-environment"),
        (["exllamav3"], 1, "build-unsupported"),
        (["bitsandbytes-rocm_enabled==0.44"], 2, "unknown-version"),
    ],
)
def test_bad_input_is_refused_before_any_download(tmp_path, index, make_venv, rocmenv, monkeypatch, args, code, error):
    monkeypatch.chdir(tmp_path)
    samples.extension(tmp_path / "ext")
    (tmp_path / "empty").mkdir()
    make_venv("2.13.0+cu130", None, name="cuda")
    result = rocmenv("build", "--env", make_venv(), "--gpu", "gfx1030", *args)
    assert (result[0], result[1]["error"]["id"]) == (code, error)
    assert result[1]["error"]["hint"]
    assert index.requests == []


@pytest.mark.parametrize("system", ['build-backend = "absent"', 'build-backend = "os"', 'backend-path = [".."]'])
def test_a_backend_that_cannot_be_used_is_a_failed_build(tmp_path, system):
    (tmp_path / "pyproject.toml").write_text(f"[build-system]\n{system}")
    runner = BuildRunner("app", tmp_path, {}, Reporter())
    with pytest.raises(RocmenvError) as raised, runner.backend(read_build_system(tmp_path), sys.executable) as backend:
        backend.build_wheel(str(tmp_path))
    assert raised.value.id == "build-failed" and "error" in raised.value.summary.lower()
