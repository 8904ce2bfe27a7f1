"""`rocmenv lock`, and what rocmenv and plain uv make of its file."""

import shutil
from dataclasses import replace

import pytest

from tests.bench.cli import Rocmenv, versions
from tests.bench.index import BenchIndex, make_wheel
from tests.cluster import support
from tests.cluster.support import elsewhere, entry, plain_uv_sync, says, set_up, standard

pytestmark = pytest.mark.pypi


def test_a_per_gpu_stack_is_rebuilt_elsewhere_by_rocmenv_and_by_plain_uv(rocmenv, index, tmp_path, home):
    made = set_up(rocmenv, "wants-triton", "builds-with-torch", "plain<2", gpu="gfx90a,gfx942", options=())
    written = rocmenv.json("lock")
    lock = rocmenv.cwd / "pylock.toml"
    text, data = lock.read_text(), standard(lock)
    assert data["tool"]["rocmenv"]["gpus"] == ["gfx90a", "gfx942"]
    assert str(tmp_path) not in text and str(home) not in text
    assert "sdist" in entry(data, "rocm")
    assert written["wheels"] == [str(rocmenv.cwd / "pylock-wheels" / "builds_with_torch-1.0-py3-none-any.whl")]
    rocmenv("lock")
    assert lock.read_text() == text

    index.add("plain", "1.5")  # a resolution would now take this one
    index.publish(make_wheel(tmp_path, "plain", "1.0"))
    assert plain_uv_sync(lock, tmp_path, index, **written["build_env"]) == versions(made)
    built = "import builds_with_torch as b, rocm_sdk; print(b.built_with, rocm_sdk.target_family)"
    assert says(tmp_path / "plain", built) == f"{made['stack']['name']} gfx90a"

    there = elsewhere(rocmenv, tmp_path / "there")
    shutil.copy(lock, there.cwd)  # without its wheel, which is then built again
    assert versions(there.setup("pylock.toml", gpu="gfx942")) == versions(made)
    assert says(there.cwd / ".venv", built) == says(tmp_path / "plain", built)
    assert there.setup("pylock.toml", gpu="gfx942")["action"] == "unchanged"
    assert index.cuda_downloads() == []


@pytest.mark.long
def test_a_lock_is_followed_by_add_by_another_lock_and_by_repair(rocmenv, index, tmp_path):
    made = set_up(rocmenv, "wants-triton", "wants-xformers", gpu="gfx1031")
    rocmenv("lock")
    lock = rocmenv.cwd / "pylock.toml"
    assert standard(lock)["tool"]["rocmenv"]["env"] == made["env"]
    assert made["env"]["HSA_OVERRIDE_GFX_VERSION"] == "10.3.0"
    assert plain_uv_sync(lock, tmp_path, index).items() <= versions(made).items()

    there = elsewhere(rocmenv, tmp_path / "there")
    again = there.setup(lock, gpu="gfx1031")
    assert [again[key] for key in ("packages", "changes", "env")] == [
        made[key] for key in ("packages", "changes", "env")
    ]
    there("lock")
    assert (there.cwd / "pylock.toml").read_text() == lock.read_text()

    venv = there.cwd / ".venv"
    support.uv(tmp_path, index, "pip", "uninstall", "--python", venv, "wants-triton")
    index.requests.clear()
    assert versions(there.setup(lock, gpu=None)) == versions(made)
    assert [request.path for request in index.requests if not request.filename] == []

    more = versions(there.json("add", "plain<2", "--no-verify"))
    assert more == versions(made) | {"plain": "1.0"}
    support.uv(tmp_path, index, "pip", "uninstall", "--python", venv, "torch")
    assert there.json("lock", status=1)["error"]["id"] == "damaged-environment"
    assert versions(there.setup(lock, gpu=None)) == more
    there("lock")
    assert entry(standard(there.cwd / "pylock.toml"), "plain")["version"] == "1.0"
    assert index.cuda_downloads() == []


@pytest.mark.long
def test_an_edited_lock_is_installed_as_it_reads_unless_a_hash_is_wrong(rocmenv):
    set_up(rocmenv, "torch", "plain", gpu="cpu", options=())
    rocmenv("lock")
    lock = rocmenv.cwd / "pylock.toml"
    good = lock.read_text()
    assert rocmenv.setup(lock, gpu=None)["gpus"] == []
    assert rocmenv.setup(lock, gpu=None)["action"] == "unchanged"

    for name in ("torch", "plain"):  # one is fetched by rocmenv and one by uv, and both are in a cache
        support.edit(lock, lambda data, name=name: entry(data, name)["wheels"][0].update(hashes={"sha256": "0" * 64}))
        error = rocmenv.setup(lock, gpu=None, status=1)["error"]
        assert error["id"] == "hash-mismatch" and name in error["summary"]
        lock.write_text(good)
    assert rocmenv.setup(lock, gpu=None)["action"] == "unchanged"

    def change(data):
        data["packages"].remove(entry(data, "plain"))
        data["tool"]["rocmenv"]["env"]["SITE"] = "a $b"

    support.edit(lock, change)
    assert rocmenv.setup(lock, gpu=None)["difference"] == [{"name": "plain", "before": "2.0", "after": None}]
    assert says(rocmenv.cwd / ".venv", "import os; print(os.environ['SITE'])") == "a $b"


@pytest.mark.long
def test_projects_repositories_and_local_wheels_move_with_the_lock(rocmenv, index, tmp_path, home):
    repository = support.project(tmp_path / "server" / "pure", "pure")
    first = support.commit(repository)
    support.commit(support.project(tmp_path / "server" / "heavy", "heavy", build_requires=["torch"]))
    wheel = make_wheel(tmp_path / "downloads", "loose", "1.0")
    unhashed = f"{index.pypi_url}/{index.add('by-url').filename}"
    needs = [f"pure @ git+{repository.as_uri()}", f"heavy @ git+{repository.with_name('heavy').as_uri()}"]
    support.project(rocmenv.cwd, "mine", ["torch", *needs, f"loose @ {wheel.as_uri()}", f"by-url @ {unhashed}"])
    made = rocmenv.setup(".", *support.PYTORCH_ORG)
    wheel.unlink()
    assert rocmenv.json("lock")["warnings"] == []
    text, data = (rocmenv.cwd / "pylock.toml").read_text(), standard(rocmenv.cwd / "pylock.toml")
    assert entry(data, "mine")["directory"] == {"path": ".", "editable": True}
    assert entry(data, "pure")["vcs"]["commit-id"] == first
    assert not any(str(place) in text for place in (rocmenv.cwd, home, wheel.parent))

    support.commit(support.project(repository, "pure", code="value = 2\n"))
    there = elsewhere(rocmenv, tmp_path / "there")
    shutil.copytree(rocmenv.cwd, there.cwd, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
    shutil.rmtree(rocmenv.cwd)
    assert versions(there.setup("pylock.toml")) == versions(made)
    code = "import mine, pure, heavy, loose; print(mine.__file__, pure.value)"
    assert says(there.cwd / ".venv", code) == f"{there.cwd / 'mine.py'} 1"
    assert plain_uv_sync(there.cwd / "pylock.toml", tmp_path, index).items() <= versions(made).items()

    shutil.rmtree(there.cwd / "pylock-wheels")
    error = there.setup("pylock.toml", "--venv", "other", status=2)["error"]
    assert error["id"] == "missing-file" and "loose-1.0" in error["summary"]
    assert versions(there.json("add", "plain", "--no-verify")) == versions(made) | {"plain": "2.0"}
    assert index.cuda_downloads() == []


@pytest.mark.long
def test_what_pip_or_uv_changed_is_locked_too(rocmenv, index, tmp_path):
    index.add("unwanted")
    index.add("twin", files={"twin.py": "value = 'published'"})
    index.add("extra")
    set_up(rocmenv, "torch", "plain", "unwanted", "twin")
    venv = rocmenv.cwd / ".venv"
    twin = make_wheel(tmp_path, "twin", files={"twin.py": "value = 'patched'"})
    clone = support.project(rocmenv.cwd / "clone", "clone")
    companion = next(file["url"] for file in _spare(rocmenv) if file["name"] == "torchvision")
    wanted = ["plain==1.0", "extra", twin, "-e", clone, companion]
    support.uv(tmp_path, index, "pip", "install", "--python", venv.resolve(), "--no-deps", *wanted)
    support.uv(tmp_path, index, "pip", "uninstall", "--python", venv, "unwanted")
    twin.unlink()
    rocmenv("lock")
    assert "url" in entry(standard(rocmenv.cwd / "pylock.toml"), "extra")["wheels"][0]

    there = elsewhere(rocmenv, tmp_path / "there")
    assert versions(there.setup(rocmenv.cwd / "pylock.toml")) == support.versions_in(venv)
    index.add("later")
    assert {"extra", "clone", "torchvision"} <= versions(there.json("add", "later", "--no-verify")).keys()
    assert says(there.cwd / ".venv", "import twin, plain; print(twin.value, plain.__version__)") == "patched 1.0"


def _spare(rocmenv):
    rocmenv("lock")
    return standard(rocmenv.cwd / "pylock.toml")["tool"]["rocmenv"]["spare"]


@pytest.mark.long
def test_credentials_stay_out_and_another_sites_mirror_takes_over(tmp_path):
    with BenchIndex(auth=("someone", "s3cret")) as first, BenchIndex(auth=("other", "hunter2")) as second:
        here = elsewhere(Rocmenv(tmp_path, first.environ()), tmp_path / "here")
        signed = f"signed @ {first.pypi_url}/{first.add('signed').filename}?token=s3cret"
        made = set_up(here, "torch", "plain", signed)
        here("lock")
        lock = here.cwd / "pylock.toml"
        assert "s3cret" not in lock.read_text()
        assert versions(elsewhere(here, tmp_path / "colleague").setup(lock)) == versions(made)

        first.requests.clear()
        there = elsewhere(replace(here, env=second.environ()), tmp_path / "there")
        ordinary = f"http://{first.address}/pypi={second.url}/pypi"
        assert versions(there.setup(lock, "--mirror", ordinary)) == versions(made)
        assert list(first.requests) == [] and second.rocm_downloads()
        written = (path for path in there.cwd.rglob("*") if path.is_file() and not path.is_symlink())
        assert [path for path in written if b"hunter2" in path.read_bytes()] == []


@pytest.mark.long
def test_lock_writes_only_over_its_own_files(rocmenv, index, tmp_path):
    set_up(rocmenv, "torch", f"loose @ {make_wheel(tmp_path, 'loose').as_uri()}")
    theirs = support.write(rocmenv.cwd, {"pylock.toml": 'created-by = "uv"\n'}) / "pylock.toml"
    assert rocmenv.json("lock", status=2)["error"]["id"] == "not-our-file"
    assert theirs.read_text() == 'created-by = "uv"\n'
    assert rocmenv.json("lock", "-o", "lock.toml", status=2)["error"]["id"] == "invalid-lock-name"

    folder = support.write(rocmenv.cwd / "out" / "pylock.gpu-wheels", {"notes.txt": "mine"})
    rocmenv("lock", "-o", "out/pylock.gpu.toml")
    assert sorted(path.name for path in folder.iterdir()) == ["loose-1.0-py3-none-any.whl", "notes.txt"]
    support.uv(tmp_path, index, "pip", "uninstall", "--python", rocmenv.cwd / ".venv", "loose")
    rocmenv("lock", "-o", "out/pylock.gpu.toml")
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]
