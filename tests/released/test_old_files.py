"""Locks, bundles, reports, built wheels, profiles and the config file of the released commit."""

from dataclasses import replace
from pathlib import Path

import pytest

from rocmenv.environment.receipt import versions_in
from tests.bench.cli import versions
from tests.builds import samples
from tests.cluster.support import says, write
from tests.released.support import state


def test_its_lock_gives_the_same_packages(released, rocmenv, venv):
    released("lock")
    assert versions(rocmenv.setup("pylock.toml", "--venv", "again")) == versions_in(venv)


@pytest.mark.slow
@pytest.mark.parametrize("maker", ["released", "rocmenv"])
def test_its_bundle_and_a_bundle_of_its_environment_give_the_same_packages(request, maker, rocmenv, venv):
    before = state(venv.parent / ".rocmenv")
    request.getfixturevalue(maker)("bundle", "-o", "../bundle")
    assert state(venv.parent / ".rocmenv") == before
    assert versions(rocmenv.setup("../bundle/pylock.toml", "--venv", "again")) == versions_in(venv)
    assert says(rocmenv.cwd / "again", "import mine; print(mine.value)") == "1"


def test_its_report_is_judged(released, rocmenv):
    then = released.json("doctor", "--quick", "--report", "report.json", status=None)
    now = rocmenv.json("doctor", "--from-report", "report.json", status=None)
    assert then["findings"]
    assert {each["id"] for each in then["findings"]} <= {each["id"] for each in now["findings"]}


def test_the_profile_of_its_manual_and_a_config_file_serve_both(released, rocmenv, source, index):
    example = (source / "docs/profiles.md").read_text().partition("```toml\n")[2].partition("```")[0]
    env = dict(released.env)
    settings = f"index-url = {env.pop('ROCMENV_INDEX_URL')!r}\nmirror = {env.pop('ROCMENV_MIRROR').split()!r}\n"
    write(Path(env["XDG_CONFIG_HOME"], "rocmenv"), {"config.toml": settings, "profiles/apps/mine.toml": example})
    index.add("my-trainer", "1.0", ["torch"])
    index.add("tensorboard")
    made = replace(released, env=env).setup("mine", "--torch", "2.9.1+rocm6.4", gpu="gfx1030")
    present = replace(rocmenv, env=env)
    assert present.setup("mine", gpu="gfx1030")["action"] == "unchanged"
    assert versions(present.setup("mine", "--venv", "again", "--torch", "2.9.1+rocm6.4", gpu="gfx1030")) == versions(
        made
    )
    assert present.python("again", "import os; print(os.environ['MY_TRAINER_DTYPE'])") == "float16"


@pytest.mark.slow
@pytest.mark.pypi
def test_its_built_wheel_is_found_in_the_cache(released, rocmenv, index, tmp_path):
    for name in ("psutil", "cmake", "ninja"):
        index.add(name, "3.99")
    rocm = samples.install_rocm(tmp_path / "rocm", "6.4", samples.real_hipcc())
    command = ("build", samples.extension(tmp_path / "ext"), "--env", ".venv", "--gpu", "gfx1030")
    then, now = (each.json(*command, env={"ROCM_PATH": str(rocm)}) for each in (released, rocmenv))
    assert (now["wheel"], now["cached"]) == (then["wheel"], True)
