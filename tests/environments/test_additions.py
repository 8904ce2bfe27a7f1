"""add and uninstall: what comes, what goes, and what is refused."""

import json
from types import SimpleNamespace

import pytest

from rocmenv.environment.receipt import Request
from rocmenv.workflows.state import other_project
from tests.bench.cli import PYTHON, changes
from tests.environments.support import TORCH, add, difference, installed, make_project, output, says, set_up, site

OPENCV, HEADLESS = "opencv-python", "opencv-python-headless"


def uninstall(rocmenv, *args, **options):
    return rocmenv.json("uninstall", *args, "--no-verify", **options)


def test_uninstall_takes_what_came_only_for_the_package(rocmenv, venv, index, outside):
    for name, needs in {"tool": ["own", "shared", "wanted", "plain"], "other": ["shared"], "theirs": []}.items():
        index.add(name, requires=needs)
    for name in ("own", "shared", "wanted"):
        index.add(name)
    before = installed(venv)
    add(rocmenv, "tool", "other")
    index.requests.clear()
    done = rocmenv("add", "wanted", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "is up to date" in done.stdout and "rocmenv.install." not in done.stderr
    gone = {"tool": ("1.0", None), "own": ("1.0", None)}
    assert difference(uninstall(rocmenv, "Tool", "--dry-run")) == gone
    assert difference(uninstall(rocmenv, "tool")) == gone
    assert index.requests == []
    assert not (site(venv) / "own").exists()
    assert 'name = "own"' not in next(venv.glob("pylock*.toml")).read_text()
    rocmenv("rollback", ".venv")
    assert gone.keys() < installed(venv).keys()
    outside(venv, "install", "theirs")
    uninstall(rocmenv, "tool", "other", "wanted", "theirs")
    assert (installed(venv), says(venv)) == (before, f"1.0 {TORCH}")
    assert set_up(rocmenv, "--upgrade")["action"] == "unchanged"


@pytest.mark.long
def test_uninstall_forgets_a_clone_and_what_the_rules_did_for_a_package(rocmenv, venv):
    before = installed(venv)
    add(rocmenv, "wants-xformers", "-e", make_project(rocmenv.cwd / "clone", "mine"))
    assert "xformers" not in changes(uninstall(rocmenv, "wants-xformers"))
    uninstall(rocmenv, "mine")
    set_up(rocmenv, "--upgrade")
    assert installed(venv) == before
    assert (rocmenv.cwd / "clone" / "mine" / "__init__.py").exists()


@pytest.mark.long
def test_a_lock_holds_what_was_added(rocmenv, venv, index):
    index.add("small", requires=["torch", "plain"])
    add(rocmenv, "small")
    rocmenv("lock", ".venv")
    rocmenv.json("setup", "pylock.toml", "--venv", "copy", "--gpu", "gfx1100", "--no-verify")
    assert installed(rocmenv.cwd / "copy") == installed(venv)


@pytest.mark.long
def test_uninstall_says_why_a_package_has_to_stay(rocmenv, venv):
    before = installed(venv)
    for name, reason in {
        "torch": "part of the ROCm stack",
        "plain": "needed by app",
        "app": "what the environment was set up for",
        "absent": "has no absent",
        "plain==1.0": "not a package's name",
    }.items():
        assert reason in uninstall(rocmenv, name, status=None)["error"]["summary"]
    assert installed(venv) == before


@pytest.mark.long
def test_several_requirement_files_follow_one_option(rocmenv, index):
    for name in "abcde":
        index.add(name)
        (rocmenv.cwd / f"{name}.txt").write_text(f"{name}\n")
    rocmenv.setup("-r", "a.txt", "b.txt", "--torch", TORCH)
    add(rocmenv, "-r", "c.txt", "d.txt", "e")
    assert {*"abcde"} <= installed(rocmenv.cwd / ".venv").keys()


@pytest.mark.long
def test_an_addition_that_does_not_fit_moves_only_what_it_must(rocmenv, venv, index):
    index.add("older", requires=["plain<2"])
    assert difference(add(rocmenv, "older")) == {"older": (None, "1.0"), "plain": ("2.0", "1.0")}
    index.add("newer", requires=["plain>=2"])
    assert "plain" in add(rocmenv, "newer", status=1)["error"]["summary"]


@pytest.mark.long
def test_one_package_serves_for_those_that_own_the_same_files(rocmenv, venv, index, outside):
    def cv2():
        assert len(installed(venv).keys() & {OPENCV, HEADLESS}) == 1
        return output(venv / "bin" / "python", "-c", "import cv2; print(cv2.NAME)")

    for name in (OPENCV, HEADLESS):
        index.add(name, files={"cv2/__init__.py": f"NAME = {name!r}\n"})
        index.add(f"wants-{name}", requires=[name])
    index.add("unrelated")
    assert changes(add(rocmenv, f"wants-{OPENCV}", f"wants-{HEADLESS}"))[HEADLESS][0] == "swap"
    assert cv2() == OPENCV
    outside(venv, "uninstall", OPENCV)
    outside(venv, "install", HEADLESS)
    add(rocmenv, "unrelated")
    set_up(rocmenv, "--upgrade")
    assert cv2() == HEADLESS
    add(rocmenv, OPENCV)
    assert cv2() == OPENCV
    outside(venv, "install", HEADLESS)  # over the other's files
    set_up(rocmenv, "--upgrade")
    assert cv2() == HEADLESS


def test_the_plan_names_what_is_built_from_source(rocmenv, venv, index):
    index.add_sdist("source-only", static=True)
    done = rocmenv("add", "source-only", "--dry-run")
    assert "Built from source, which can take long: source-only" in done.stdout


@pytest.mark.long
def test_setup_asks_before_it_replaces_another_project(rocmenv, index):
    for name in "ab":
        index.add(name)
        (rocmenv.cwd / name).mkdir()
        (rocmenv.cwd / name / "requirements.txt").write_text(f"{name}\n")
    venv = rocmenv.cwd / ".venv"
    rocmenv.setup("./a", "--torch", TORCH)
    error = rocmenv.setup("./b", status=2)["error"]
    assert error["id"] == "needs-consent" and str(rocmenv.cwd / "a") in error["summary"]
    assert "a" in installed(venv)
    rocmenv("lock", ".venv")
    rocmenv.setup("./b", "--yes")
    assert rocmenv.json("setup", "pylock.toml", "--gpu", "gfx1100", status=2)["error"]["id"] == "needs-consent"
    assert json.loads((venv / "rocmenv-receipt.json").read_text())["request"]["paths"] == [str(rocmenv.cwd / "b")]


@pytest.mark.parametrize(
    ("made", "asked", "is_other"),
    [
        ("folder /a", "folder /a", False),
        ("folder /a", "folder /a/b", True),
        ("folder /a", "requirements /a/requirements/dev.txt", False),
        ("requirements /a/one.txt", "requirements /a/one.txt /b/two.txt", False),
        ("requirements /a/one.txt", "requirements /b/one.txt", True),
        ("application My_App", "application my-app", False),
        ("application app", "application other", True),
        ("application app", "folder /a", True),
        ("folder /a", "application app", True),
    ],
)
def test_what_counts_as_another_project(made, asked, is_other):
    def request(text):
        kind, *words = text.split()
        return Request(kind=kind, name=words[0]) if kind == "application" else Request(kind=kind, paths=tuple(words))

    candidate = SimpleNamespace(release=SimpleNamespace(name=""))
    receipt = SimpleNamespace(request=request(made), app="", inputs={}, candidate=candidate)
    assert bool(other_project(receipt, request(asked))) == is_other


PROFILE = """summary = "Counts the runs of its check"
torch = false
rocm = false
requirements = ["host"]
[[check]]
id = "imports"
needs_gpu = false
script = "open({runs!r}, 'a').write('x'); import host"
"""
HOST = "import base, importlib.util\nif importlib.util.find_spec('plugin'): import plugin\n"


def test_a_change_runs_the_checks_that_it_can_affect_and_a_failure_leaves_the_environment(rocmenv, index):
    runs, venv = rocmenv.cwd / "runs", rocmenv.cwd / ".venv"
    needs = ["base", "plugin; extra == 'fast'", "unrelated; extra == 'tests'"]
    index.add("host", requires=needs, files={"host/__init__.py": HOST})
    index.add("base")
    index.add("unrelated")
    (rocmenv.cwd / "mine.toml").write_text(PROFILE.format(runs=str(runs)))
    rocmenv("setup", "mine.toml", "--venv", venv, "--gpu", "cpu", "--python", PYTHON)
    before = installed(venv)
    assert rocmenv.json("add", "unrelated")["status"] == "verified"
    assert rocmenv.json("uninstall", "unrelated")["status"] == "verified"
    assert runs.read_text() == "x"

    index.add("base", "2.0", files={"base/__init__.py": "1 / 0"})
    index.add("plugin", files={"plugin/__init__.py": "1 / 0"})
    index.add("intruder", files={"base/__init__.py": "1 / 0"})
    index.add("hook", files={"hook.pth": "import sys; sys.modules['base'] = None"})
    for breaking in ("base==2.0", "plugin", "intruder", "hook"):
        assert rocmenv.json("add", breaking, status=1)["action"] == "rejected"
        assert installed(venv) == before
    output(venv / "bin" / "python", "-c", "import host")
