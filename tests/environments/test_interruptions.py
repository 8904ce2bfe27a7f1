"""Kills, a full disk and a bad index: the old environment works every time, and the next run finishes the job."""

import os
import random
import signal
import sys

import pytest

from rocmenv.base.results import Reporter
from rocmenv.environment.environment import Environment
from rocmenv.environment.undo import expire
from tests.bench.cli import PYTHON
from tests.environments.support import (
    SETUP,
    TORCH,
    dying,
    installed,
    needs_namespaces,
    other_python,
    output,
    publish_app,
    records,
    says,
    set_up,
    site,
    stored,
    upgrade,
)


def moments(rocmenv, args, count, seed):
    """Runs `args` once whole. Five moments are around the deciding rename; the rest are spread over the run."""
    assert dying(rocmenv, args) == 0
    switch, total = map(int, (rocmenv.cwd.parent / "log").read_text().split()[-2:])
    rng, spread = random.Random(seed), count - 5
    around = [(min(step, total), 0) for step in range(switch - 2, switch + 3)]
    steps = (1 + int((total - 1) * (part + rng.random()) / spread) for part in range(spread))
    others = [(step, rng.uniform(0.001, 0.04) * (step < switch)) for step in steps]
    return [(step, delay, ("group", "parent")[number % 2]) for number, (step, delay) in enumerate(around + others)]


def assert_most_died(statuses):
    """A run can end before a late moment comes."""
    assert set(statuses) <= {0, -signal.SIGKILL} and statuses.count(0) <= 2, statuses


@pytest.mark.long
def test_a_first_setup_killed_at_any_moment(rocmenv, index):
    index.add("pip", "99.0")
    publish_app(index)
    statuses = []
    for number, moment in enumerate(moments(rocmenv, SETUP, 10, seed=1)):
        home = rocmenv.cwd / f"home{number}"  # so that the cache starts empty too
        rocmenv.env["ROCMENV_HOME"], venv = str(home), home / "envs/app"
        statuses.append(dying(rocmenv, SETUP, *moment))
        assert not os.path.lexists(venv) or says(venv) == f"1.0 {TORCH}", moment
        rocmenv(*SETUP)
        assert says(venv) == f"1.0 {TORCH}", moment
    assert_most_died(statuses)


@pytest.mark.long
@pytest.mark.parametrize("job", ["add", "upgrade"])
def test_a_change_killed_at_any_moment(rocmenv, small_venv, index, job):
    venv = small_venv

    def command_for(version):
        publish_app(index, version)
        if job == "add":
            index.add("extra", version)
            return ("add", f"extra=={version}", "--no-verify")
        return (*SETUP, "--venv", ".venv", "--upgrade")

    (venv / "model.bin").write_text("precious")
    rocmenv(*command_for("3.0"))
    package, statuses = "extra" if job == "add" else "app", []
    for number, moment in enumerate(moments(rocmenv, command_for("4.0"), 9, seed=job), 5):
        old, new = f"{number - 1}.0", f"{number}.0"
        statuses.append(dying(rocmenv, command := command_for(new), *moment))
        said, now = says(venv), installed(venv)
        assert now[package] in (old, new) and said == f"{now['app']} {TORCH}", moment
        rocmenv(*command)
        assert installed(venv)[package] == new and (venv / "model.bin").read_text() == "precious", moment
    assert_most_died(statuses)
    assert (rocmenv.json("prune")["kept"], len(records(venv))) == ([], 1)
    rocmenv("rollback")
    assert installed(venv)[package] == old and says(venv)


def after_each_kill(rocmenv, *args):
    """Runs a command, and then puts in place, in turn, what a kill at each step of its commit would have left."""
    left, whole = rocmenv.cwd.with_name("left"), rocmenv.cwd.with_name("whole")
    left.mkdir()
    assert dying(rocmenv, args, "every", whom=left) == 0, (rocmenv.cwd.parent / "log").read_text()
    rocmenv.cwd.rename(whole)
    steps = sorted(os.listdir(left), key=int)
    assert len(steps) > 10
    for step in steps:
        (left / step).rename(rocmenv.cwd)
        yield step
        output("rm", "-r", rocmenv.cwd)
    whole.rename(rocmenv.cwd)
    left.rmdir()


def assert_old_or_new(rocmenv, args, old, new):
    """No rocmenv runs between the kill and the look."""
    venv, seen = rocmenv.cwd / ".venv", []
    code = "import app, mine, sys; print(app.__version__, '{}.{}'.format(*sys.version_info), mine.where, sys.prefix)"
    for step in after_each_kill(rocmenv, *args):
        said = says(venv)
        version, python, where, prefix = output(venv / "bin/python", "-B", "-c", code).split()
        assert (said, where, prefix) == (f"{version} {TORCH}", "here", str(venv)), step
        packages = venv / f"lib/python{python}/site-packages"
        assert (packages / "app/model.pt").read_text() == "precious", step
        assert [path.name for path in packages.glob("app-*")] == [f"app-{version}.dist-info"], step
        assert f"app-{version}-" in (venv / "pylock.rocmenv.toml").read_text(), step
        assert "home = " in (venv / "pyvenv.cfg").read_text() and not [*packages.glob("*changing*")], step
        seen.append((version, python))
    assert seen == [old] + [new] * (len(seen) - 1)


@pytest.mark.parametrize("job", ["upgrade", pytest.param("python", marks=pytest.mark.slow)])
def test_a_kill_at_every_step_of_a_change_and_of_its_rollback(rocmenv, small_venv, index, job):
    venv = small_venv
    python = other_python() if job == "python" else PYTHON
    (site(venv) / "mine.py").write_text("where = 'here'")
    (site(venv) / "app/model.pt").write_text("precious")
    if job == "python":  # the links that `python -m venv` makes, which lead the other way than uv's
        (venv / "bin/python").replace(venv / f"bin/python{PYTHON}")
        (venv / "bin/python").symlink_to(f"python{PYTHON}")
    publish_app(index, "2.0")
    old, new = ("1.0", PYTHON), ("2.0", python)
    assert_old_or_new(rocmenv, (*SETUP, "--venv", ".venv", "--upgrade", "--python", python), old, new)
    assert_old_or_new(rocmenv, ("rollback",), new, old)
    assert os.listdir(venv / "lib") == [f"python{PYTHON}"]


def test_a_kill_while_an_old_record_is_cleared_leaves_nothing_that_passes_for_the_users(rocmenv, small_venv, index):
    upgrade(rocmenv, index, "2.0")
    for step in after_each_kill(rocmenv, "add", "wants-torch", "--no-verify"):
        environment = Environment(small_venv)
        with environment.locked(Reporter()):
            expire(environment)
        assert len(records(small_venv)) == 1, step


def test_ctrl_c_among_the_renames_leaves_a_change_that_can_be_finished(rocmenv, venv, index):
    publish_app(index, "2.0")
    assert dying(rocmenv, (*SETUP, "--venv", ".venv", "--upgrade"), "+12", whom="ctrl-c") != 0
    assert [*site(venv).glob("*changing*")] and says(venv) == f"2.0 {TORCH}"


def test_what_the_user_writes_into_an_unfinished_change_is_kept_and_does_not_block_it(rocmenv, small_venv, index):
    venv = small_venv
    publish_app(index, "3.0")
    for step in after_each_kill(rocmenv, *SETUP, "--venv", ".venv", "--upgrade"):
        if not (site(venv) / "app").exists():
            (site(venv) / "app").mkdir()
            (site(venv) / "app/notes.txt").write_text("precious")
            assert says(venv) == f"3.0 {TORCH}" and stored(venv, b"precious"), step
            return
    pytest.fail("The package was never away.")


_FILLING = """
mount -t tmpfs -o size=64m tmpfs "$ROCMENV_HOME"
rocmenv() {{ {python} -m rocmenv "$@" --no-verify --json 2>>log | grep -E '"(id|action)": "(no-disk|installed)'; }}
leave() {{ head -c 64m /dev/zero >"$ROCMENV_HOME/filler" 2>/dev/null; truncate -s "-$1" "$ROCMENV_HOME/filler"; }}
leave 0; rocmenv {setup}; ls -A "$ROCMENV_HOME/envs" 2>/dev/null; rm "$ROCMENV_HOME/filler"
rocmenv {setup}
for free in 0 16k 200k 2m; do leave $free; rocmenv add --env app big; "$ROCMENV_HOME/envs/app/bin/app"; done
ls -A "$ROCMENV_HOME/envs" | xargs
rm "$ROCMENV_HOME/filler"
rocmenv add --env app big
"""


@pytest.mark.long
@needs_namespaces
def test_a_full_disk(rocmenv, index, tmp_path):
    publish_app(index)
    index.add("big", padding=4 << 20)
    (tmp_path / "disk").mkdir()
    script = _FILLING.format(python=sys.executable, setup=" ".join(SETUP[:-1]))
    env = rocmenv.env | {"ROCMENV_HOME": str(tmp_path / "disk")}
    lines = output("unshare", "-rm", "sh", "-c", script, env=env, cwd=rocmenv.cwd, status=None).splitlines()
    full, done = '"id": "no-disk-space",', '"action": "installed",'
    assert list(map(str.strip, lines)) == [full, done, *[full, f"1.0 {TORCH}"] * 4, "app", done]


@pytest.mark.long
@pytest.mark.parametrize(("fault", "error"), [("drop", "network"), ("stall", "network"), ("corrupt", None)])
def test_an_index_that_misbehaves(rocmenv, venv, index, fault, error):
    """Once for a wheel of the stack, which rocmenv fetches itself, and once for one that uv fetches."""
    impatient = {"UV_HTTP_TIMEOUT": "2" if fault == "stall" else "30", "UV_HTTP_RETRIES": "0"}
    for version, pattern in (("2.0", r"/torchvision-.*whl$"), ("3.0", r"/app-3.*whl$")):
        publish_app(index, version, ["torch", "torchvision"])
        index.faults.clear()
        index.fail(pattern, fault, after=0 if error else 0.1)
        found = set_up(rocmenv, "--upgrade", status=1, env=impatient)["error"]
        assert found["id"] == (error or "hash-mismatch") and found["hint"], found
        assert (says(venv), records(venv)) == (f"1.0 {TORCH}", [])
    index.faults.clear()
    set_up(rocmenv, "--upgrade")
    assert says(venv) == f"3.0 {TORCH}"
