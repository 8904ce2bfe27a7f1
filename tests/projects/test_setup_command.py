"""Projects through the real command, with real uv and the bench's indexes."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from rocmenv.base import process
from rocmenv.cli.main import main
from tests.bench.index import BenchIndex, make_wheel

pytestmark = pytest.mark.pypi
PLAN = ("--gpu", "gfx1100", "--dry-run")
INSTALL = ("--gpu", "gfx1100", "--no-verify")


@pytest.fixture
def index():
    with BenchIndex() as index:
        yield index
        assert index.cuda_downloads() == []


@pytest.fixture
def rocmenv(index, write, tmp_path, monkeypatch, capsys):
    """Gives the JSON result, with all that was printed under `output`."""
    for name, value in {"ROCMENV_HOME": str(tmp_path / "rocmenv"), **index.environ()}.items():
        monkeypatch.setenv(name, value)

    def rocmenv(command, *arguments, exits=0):
        code = main([command, "--json", *arguments])
        out, err = capsys.readouterr()
        assert code == exits, out + err
        return json.loads(out) | {"output": out + err}

    return rocmenv


def versions(result):
    return {package["name"]: package["version"] for package in result["packages"]}


def python_says(code):
    done = process.run([Path(".venv/bin/python").absolute(), "-IBc", code])
    return done.stdout.strip() or done.stderr


def test_a_freeze_from_an_nvidia_machine_saved_by_powershell(rocmenv, write, contents):
    lines = [
        "--extra-index-url https://download.pytorch.org/whl/cu128",
        "nvidia-cublas-cu12==12.8.4.1",
        "nvidia-ml-py",
        "plain==1.0",
        "pywin32==306",
        "torch==2.9.1+cu128",
        "torchvision @ https://download.pytorch.org/whl/cu128/torchvision-0.24.1%2Bcu128-cp312-cp312-win_amd64.whl",
        "triton==3.5.0",
        "xformers==0.0.33+cu128",
    ]
    write("in/requirements.txt", "\r\n".join(lines).encode("utf-16"))
    before = contents("in")
    result = rocmenv("setup", "-r", "in/requirements.txt", *INSTALL)
    found = versions(result)
    assert found["torch"].startswith("2.9.1+rocm") and found["torchvision"].startswith("0.24.1+rocm")
    assert found["plain"] == "1.0" and "nvidia-ml-py" in found
    assert not {"nvidia-cublas-cu12", "pywin32", "xformers"} & set(found)
    shown = {change["package"] for change in result["changes"]}
    assert shown >= {"nvidia-cublas-cu12", "pywin32", "torch", "torchvision", "triton", "xformers"}
    assert python_says("import plain, torch; print(torch.__version__)") == found["torch"]
    assert contents("in") == before


def test_a_change_to_a_nested_file_is_work_to_do_and_nothing_else_is(rocmenv, write, index):
    write("requirements.txt", "plain\n-c more/pins.txt")
    write("more/pins.txt", "plain<2")
    assert versions(rocmenv("setup", "-r", "requirements.txt", *INSTALL))["plain"] == "1.0"
    index.requests.clear()
    rocmenv("setup", "-r", "requirements.txt", *INSTALL)
    assert index.requests == []
    write("more/pins.txt", "plain>=2")
    assert versions(rocmenv("setup", "-r", "requirements.txt", *INSTALL))["plain"] == "2.0"


def test_a_torch_pin_without_a_rocm_build_names_the_nearest(rocmenv, write):
    write("requirements.txt", "torch==2.1.2+cu121")
    error = rocmenv("setup", "-r", "requirements.txt", *PLAN, exits=1)["error"]
    assert "torch==2.1.2" in error["summary"] and "2.3.1" in error["hint"]


def test_hashes_are_checked_except_torch_s(rocmenv, write, index, tmp_path):
    wheel = make_wheel(tmp_path, "hashed", "1.0")
    index.publish(wheel)
    text = f"torch==2.9.1 --hash=sha256:{'0' * 64}\nhashed==1.0 --hash=sha256:"
    write("requirements.txt", text + hashlib.sha256(wheel.read_bytes()).hexdigest())
    assert "hashed" in versions(rocmenv("setup", "-r", "requirements.txt", *PLAN))
    write("requirements.txt", text + "0" * 64)
    assert rocmenv("setup", "-r", "requirements.txt", *PLAN, exits=1)["error"]["id"] == "hash-mismatch"


@pytest.mark.long
def test_a_project_with_uv_s_cuda_index_is_installed_editable_with_its_extra(rocmenv, write, index):
    write(
        "my $app é/pyproject.toml",
        f"""
        [project]
        name = "app"
        version = "1"
        dependencies = ["torch>=2.9"]
        optional-dependencies.more = ["wants-xformers"]
        [tool.uv]
        sources.torch = {{index = "cuda"}}
        index = [{{name = "cuda", url = "{index.url}/whl/cu128"}}]
        """,
    )
    write("my $app é/app.py", "SAYS = 'old'")
    found = versions(rocmenv("setup", "./my $app é[more]", *INSTALL))
    assert "wants-xformers" in found and "xformers" not in found
    write("my $app é/app.py", "SAYS = 'edited'")
    assert python_says("import app; print(app.SAYS)") == "edited"
    assert not [request for request in index.requests if "/whl/cu128" in request.path]


@pytest.mark.long
def test_a_setup_py_that_imports_torch_is_built_against_the_stack(rocmenv, write, contents):
    script = """
        import setuptools, torch
        open("kernels.py", "w").write(f"BUILT_WITH = {torch.__version__!r}")
        setuptools.setup(name="kernels", version="1", py_modules=["kernels"], install_requires=["plain"])
    """
    write("kernels/setup.py", script)
    before = contents(".")
    rocmenv("setup", "./kernels", *PLAN)
    assert contents(".") == before
    result = rocmenv("setup", "./kernels", *INSTALL)
    assert python_says("import plain, kernels; print(kernels.BUILT_WITH)") == versions(result)["torch"]


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_and_editable_lines(rocmenv, write):
    script = "import setuptools\nsetuptools.setup(name='{0}', py_modules=['{0}'], install_requires=['wants-nvidia'])"
    for name in ("cloned", "edited"):
        write(f"src/{name}/setup.py", script.format(name))
        write(f"src/{name}/{name}.py")
    repository = Path("src/cloned").absolute()
    for args in (["init"], ["add", "."], ["commit", "-m", "a"], ["tag", "v1"]):
        process.run(["git", "-c", "user.name=a", "-c", "user.email=a@example.org", *args], cwd=repository)
    write("requirements.txt", f"git+{repository.as_uri()}@v1\n-e src/edited")
    assert {"cloned", "edited", "wants-nvidia"} <= set(versions(rocmenv("setup", "-r", "requirements.txt", *INSTALL)))
    assert python_says("import cloned, edited; print(edited.__file__)") == str(Path("src/edited/edited.py").absolute())


def test_a_private_index_works_and_its_password_is_neither_shown_nor_stored(rocmenv, write, monkeypatch, contents):
    monkeypatch.setenv("TOKEN", "s3cret")
    with BenchIndex(auth=("me", "s3cret")) as private:
        private.add("ours")
        private.add("more")
        line = f"--extra-index-url {private.pypi_url.replace('s3cret', '${TOKEN}')}\n"
        write("requirements.txt", line + "ours")
        write("more.txt", line + "more")
        results = [
            rocmenv("setup", "-r", "requirements.txt", *INSTALL),
            rocmenv("add", "-r", "more.txt", "--no-verify"),
        ]
        assert private.cuda_downloads() == []
    assert {"ours", "more"} <= set(versions(results[1]))
    assert not any("s3cret" in result["output"] for result in results)
    assert [path for path, data in contents(".").items() if data and b"s3cret" in data] == []


def test_add_translates_what_is_typed(rocmenv, write, tmp_path):
    write("requirements.txt", "torch==2.9.1")
    rocmenv("setup", "-r", "requirements.txt", *INSTALL)
    wheel = make_wheel(tmp_path, "local", "1.0")
    result = rocmenv("add", "torchvision==0.24.1+cu128", "nvidia-cublas-cu12", str(wheel), "--no-verify")
    found = versions(result)
    assert "+rocm" in found["torchvision"] and "local" in found and "nvidia-cublas-cu12" not in found
    assert {"torchvision", "nvidia-cublas-cu12"} <= {change["package"] for change in result["changes"]}
    assert rocmenv("add", "plain\n--target=elsewhere", exits=2)["error"]["id"] == "invalid-requirement"
