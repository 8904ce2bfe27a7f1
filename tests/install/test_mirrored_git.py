"""With GitHub mirrored, nothing asks it. The suite's proxy fails a test that does."""

import os
import subprocess

import pytest

from rocmenv.base.results import Reporter
from rocmenv.builds.sources import given_source
from rocmenv.config.config import IndexConfig
from rocmenv.indexes.git import git_variables
from rocmenv.uv.runner import Uv, _environment
from tests.bench.cli import versions
from tests.bench.index import make_wheel
from tests.install.test_failures import repository

GITHUB = "https://github.com"


@pytest.mark.long
def test_a_project_its_dependencies_and_its_lock_use_the_mirror(rocmenv, tmp_path, home):
    mirror = tmp_path / "mirror"
    repository(mirror / "example/outer", "outer", [f"inner @ git+{GITHUB}/example/inner"])
    repository(mirror / "example/inner", "inner")
    wheel = make_wheel(mirror / "example/releases", "released")
    lines = [f"outer @ git+{GITHUB}/example/outer", f"released @ {GITHUB}/example/releases/{wheel.name}"]
    (rocmenv.cwd / "requirements.txt").write_text("\n".join(lines))
    option = f"--mirror={GITHUB}={mirror.as_uri()}"

    assert {"outer", "inner", "released"} <= versions(rocmenv.setup("-r", "requirements.txt", option)).keys()
    rocmenv("lock", option)
    assert f"{GITHUB}/example/inner" in (rocmenv.cwd / "pylock.toml").read_text()
    elsewhere = {"ROCMENV_HOME": str(home / "elsewhere")}
    assert "inner" in versions(rocmenv.setup("pylock.toml", "--venv", "copy", option, env=elsewhere))


@pytest.mark.parametrize(
    ("url", "reached"),
    [
        ("https://a.invalid/me/x", "https://a.invalid/mirror/me/x"),
        ("https://a.invalid/mirror/me/x", "https://a.invalid/mirror/me/x"),
        ("https://a.invalid.invalid/me/x", "https://a.invalid.invalid/me/x"),
        ("https://a.invalid/me/repo.git", "https://b.invalid/copy.git"),
        ("own:x", "https://own.invalid/x"),
    ],
)
def test_git_rewrites_as_rocmenv_does_and_keeps_the_users_settings(monkeypatch, url, reached):
    for name, value in {"COUNT": "1", "KEY_0": "url.https://own.invalid/.insteadOf", "VALUE_0": "own:"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    mirrors = [
        ("https://a.invalid", "https://a.invalid/mirror"),
        ("https://a.invalid/me/repo", "https://b.invalid/copy"),
    ]
    env = os.environ | git_variables(mirrors)
    assert subprocess.check_output(["git", "ls-remote", "--get-url", url], env=env, text=True).strip() == reached


def test_a_source_to_build_comes_from_the_mirror(tmp_path):
    repository(tmp_path / "mirror/example/kernels", "kernels")
    source = given_source(f"git+{GITHUB}/example/kernels", Reporter(), [(GITHUB, (tmp_path / "mirror").as_uri())])
    assert (source.place(tmp_path / "copy") / "pyproject.toml").exists()


def test_pythons_come_from_the_mirror():
    uv = Uv(IndexConfig(index_url="file:///none", mirrors=((GITHUB, "file:///mirror"),)), Reporter())
    listed = uv.run(["python", "list", "cpython@3.12", "--only-downloads", "--show-urls", "--offline"])
    assert "file:///mirror/astral-sh/python-build-standalone/" in listed


def test_the_users_choice_of_the_fast_path_is_kept(monkeypatch):
    monkeypatch.setenv("UV_NO_GITHUB_FAST_PATH", "0")
    assert _environment(IndexConfig())["UV_NO_GITHUB_FAST_PATH"] == "0"
