"""A build that runs git itself, as for a submodule or CMake's FetchContent, goes through the mirrors."""

import pytest

from rocmenv.base.files import cache_dir, config_dir
from tests.builds import samples

pytestmark = pytest.mark.pypi
SETUP = """import os, subprocess
print(os.environ)
url = subprocess.check_output(["git", "ls-remote", "--get-url", "https://github.com/a/b"], text=True)
raise RuntimeError("git would ask " + url)
"""


def test_a_builds_own_git_is_sent_to_the_mirror_and_its_password_is_not_shown(tmp_path, index, make_venv, rocmenv):
    recipe = '[build.mine]\nbackend = "triton"\ntools = ["setuptools"]\n'
    samples.write_files(config_dir(), {"profiles/builds.toml": recipe})
    source = samples.write_files(tmp_path / "source", {"setup.py": SETUP})
    mirror = f"https://github.com=http://me:hunter2@{index.address}/git"
    options = ["--recipe", "mine", "--env", make_venv(), "--gpu", "gfx1030", "--mirror", mirror]
    assert rocmenv("build", source, *options)[0] == 1
    (log,) = (cache_dir() / "builds" / "logs").iterdir()
    assert f"{index.address}/git/a/b" in rocmenv.output
    assert "hunter2" not in rocmenv.output + log.read_text()
