"""Input that could install a stranger's package, leak a token or end in a traceback."""

import os
import signal
import subprocess
import time

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocmenv.base.credentials import hide_tokens_of, without_credentials
from rocmenv.config.config import IndexConfig
from rocmenv.indexes.client import IndexClient
from tests.bench.cli import PYTHON, versions
from tests.bench.index import BenchIndex
from tests.environments.support import TORCH, publish_app, set_up

PLAN = ("--gpu", "gfx1100", "--dry-run")
TOKEN = "k3Yx9qT2vB7m"


@pytest.fixture(autouse=True)
def no_known_tokens(monkeypatch):
    monkeypatch.setattr("rocmenv.base.credentials._path_tokens", set())


@pytest.mark.parametrize("name", ["train.py", "environment.yml", "environment.yaml", "pixi.lock", "notes.ipynb"])
def test_a_file_that_cannot_be_read_is_not_looked_up_by_its_name(rocmenv, index, name):
    (rocmenv.cwd / name).write_text("plain\n")
    assert rocmenv.json("setup", name, *PLAN, status=2)["error"]["id"] == "unread-format"
    assert index.requests == []


@pytest.mark.parametrize("name", ["setup.py", "requirements.in", "environment.yml"])
def test_a_missing_file_is_not_looked_up_either(rocmenv, index, name):
    assert "path that exists" in rocmenv.json("setup", name, *PLAN, status=2)["error"]["summary"]
    assert index.requests == []


@pytest.mark.parametrize("name", ["requirements.in", "deps", "setup.py"])
def test_a_file_in_this_folder_wins_over_a_package_of_its_name(rocmenv, index, name):
    index.add(name.replace(".", "-"))
    (rocmenv.cwd / name).write_text("plain\n")
    (rocmenv.cwd / "requirements.txt").write_text("plain\n")
    found = versions(rocmenv.json("setup", name, *PLAN))
    assert "plain" in found and name.replace(".", "-") not in found


def test_add_does_not_take_a_file_for_a_package(rocmenv):
    assert "-r requirements.txt" in rocmenv.json("add", "requirements.txt", status=2)["error"]["hint"]


@pytest.mark.parametrize(
    ("typed", "needless"),
    [
        (["-r", "r.txt", "--checkout", "."], "--checkout"),
        (["./app", "--checkout", "."], "--checkout"),
        (["app==1.0"], "==1.0"),
        (["r.txt[gpu]"], "[gpu]"),
    ],
)
def test_a_part_of_the_request_that_means_nothing_is_refused(rocmenv, typed, needless):
    (rocmenv.cwd / "app").mkdir()
    for name in ("r.txt", "app/requirements.txt"):
        (rocmenv.cwd / name).write_text("plain\n")
    assert rocmenv.json("setup", *typed, *PLAN, status=2)["error"]["hint"] == f"Leave out {needless}."


def test_a_project_with_nothing_to_build_can_name_its_own_extras(rocmenv, index):
    index.add("myproj")
    extras = 'optional-dependencies = { train = ["plain"], all = ["MyProj[train]", "myproj[all]"] }'
    (rocmenv.cwd / "pyproject.toml").write_text(f'[project]\nname = "myproj"\nversion = "1"\n{extras}\n')
    found = versions(rocmenv.json("setup", ".[all]", *PLAN))
    assert "plain" in found and "myproj" not in found


class TokenIndex(BenchIndex):
    """It also answers below a token, as Gemfury and Cloudsmith do."""

    def answer(self, request):
        request.path = request.path.replace(f"/{self.token}", "", 1)
        return super().answer(request)


@pytest.mark.long
@pytest.mark.parametrize(
    ("token", "line", "options"),
    [
        (TOKEN, f"--extra-index-url {{url}}/{TOKEN}/pypi/simple", ()),
        ("opensesame", "--extra-index-url {url}/${FURY}/pypi/simple", ()),
        ("opensesame", "private @ {url}/${FURY}/pypi/simple/private-1.0-py3-none-any.whl", ()),
        ("opensesame", "private @ {url}/pypi/simple/private-1.0-py3-none-any.whl?auth=opensesame", ()),
        ("opensesame", "private @ {url}/pypi/simple/private-1.0-py3-none-any.whl?a=b&jwt=opensesame", ()),
        (TOKEN, "", ("--index-url", f"{{url}}/{TOKEN}/pypi/simple")),
    ],
)
def test_a_token_reaches_no_output_receipt_or_lock(rocmenv, token, line, options):
    with TokenIndex() as private:
        private.token, rocmenv.env["FURY"] = token, token
        private.add("private")
        options = [option.replace("{url}", private.url) for option in options]
        (rocmenv.cwd / "r.txt").write_text(f"{line.replace('{url}', private.url)}\nprivate\n")
        shown = [rocmenv.setup("-r", "r.txt", "--torch", TORCH, *options), rocmenv("lock", *options)]
        assert "plain" in versions(rocmenv.json("add", "plain", "--no-verify", *options))
    stored = [rocmenv.cwd / "pylock.toml", *(rocmenv.cwd / ".venv").glob("*rocmenv*.*")]
    assert len(stored) == 3
    assert token not in repr([shown[0], shown[1].stdout, shown[1].stderr, *(path.read_text() for path in stored)])
    assert "private" in versions(rocmenv.setup("pylock.toml", "--venv", "again")) or options


@pytest.mark.parametrize("login", ["me:hun/ter2", "me:12/ter2", "hun/ter2", "me:h#un/ter2"])
def test_a_password_with_a_slash_is_not_printed(rocmenv, login):
    (rocmenv.cwd / "r.txt").write_text(f"--extra-index-url https://{login}@127.0.0.1:9/simple\nplain\n")
    done = rocmenv("setup", "-r", "r.txt", *PLAN, status=2)
    assert "ter2" not in done.stderr and "hun" not in done.stderr and "%2F" in done.stderr


@pytest.mark.parametrize(
    "url",
    [
        "git+https://github.com/a/b@v1.0#egg=b&subdirectory=csrc/f8x2",
        "git+http://gitea:3000/a/b@feature/x",
        "git+ssh://git@github.com/a/b@main",
        "git+http://127.0.0.1:8000/a/b@release-1.0/x",
        "https://huggingface.co/a/b/resolve/0f3a9c1d7e/b.whl?download=true",
        "file:///home/me@corp.example/x",
    ],
)
def test_an_address_with_no_secret_stays_whole(url):
    assert without_credentials(url) == url


@pytest.mark.parametrize("path", ["artifactory/api/pypi/PyPI-remote/simple", "rocm-rel-6.4.1", "v2/gfx110X-all/cu121"])
def test_a_folder_of_an_index_is_no_token(path):
    hide_tokens_of(url := f"https://mirror.example/{path}")
    assert without_credentials(url) == url


@given(st.text("abXY019/:+=#?!-", min_size=1, max_size=30))
def test_no_password_survives(password):
    assert without_credentials(f"see https://me:{password}@host.example/simple") == "see https://host.example/simple"


@pytest.mark.parametrize(("closed", "command"), [(1, "profiles"), (0, "explain"), (0, "prune --all"), (2, "run")])
def test_a_closed_stream_gives_no_traceback(rocmenv, closed, command):
    done = rocmenv(*command.split(), status=None, preexec_fn=lambda: os.close(closed))
    assert done.returncode == (0 if command in ("profiles", "explain") else 2)


@pytest.mark.parametrize("toml", ["a = " + "[" * 5000 + "]" * 5000, "a = " + "{a=" * 5000, "a" + ".a" * 5000 + " = 1"])
@pytest.mark.parametrize("name", ["pyproject.toml", "profile.toml"])
def test_deeply_nested_toml_is_refused(rocmenv, name, toml):
    (rocmenv.cwd / name).write_text(toml)
    assert "nested too deeply" in rocmenv("setup", name, *PLAN, status=2).stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_setup_ends_its_checks_and_cleans_up(rocmenv, tmp_path, number):
    started = tmp_path / "pid"
    script = f"import os, time; open({str(started)!r}, 'w').write(str(os.getpid())); time.sleep(300)"
    profile = f'summary = "s"\ntorch = false\nrocm = false\n[[check]]\nid = "slow"\nscript = """{script}"""\n'
    (rocmenv.cwd / "slow.toml").write_text(profile)
    command = rocmenv.command("setup", "slow.toml", "--gpu", "cpu", "--python", PYTHON, "--venv", "env")
    with subprocess.Popen(command, cwd=rocmenv.cwd, env=os.environ | rocmenv.env) as setup:
        while setup.poll() is None and not (started.exists() and started.read_text()):
            time.sleep(0.05)
        setup.send_signal(number)
    assert setup.returncode == 128 + number
    assert not psutil.pid_exists(int(started.read_text()))
    assert os.listdir(rocmenv.cwd) == ["slow.toml"]


def test_with_pips_extra_index_the_newest_of_all_indexes_counts(index):
    with BenchIndex() as extra:
        extra.add("app", "1.0")
        index.add("app", "2.0")
        for best_match, expected in ((True, {"1.0", "2.0"}), (False, {"1.0"})):
            sources = IndexConfig(index_url=index.pypi_url, extra_index_urls=(extra.pypi_url,), best_match=best_match)
            assert {file.version for file in IndexClient(sources).ordinary_files("app")} == expected


def test_a_marker_that_means_nothing_is_passed_over_as_uv_does(rocmenv, index):
    index.add("odd", "1.0", ['torch==2.9.1; os_name ~= "posix"', 'xformers; os_name ~= "posix"'])
    found = versions(rocmenv.json("setup", "odd", *PLAN))
    assert found["torch"].startswith("2.9.1+rocm")


@pytest.mark.long
def test_an_environment_and_its_lock_meet_every_spelling_of_their_stack(rocmenv, index):
    publish_app(index)
    set_up(rocmenv)
    rocmenv("lock")
    spellings = [("--torch", "2.9"), ("--torch", ">=2.8"), ("--rocm", "6"), ("--python", f"python{PYTHON}")]
    for option in spellings:
        assert rocmenv.setup("app", "--venv", ".venv", *option)["action"] == "unchanged"
        assert rocmenv.setup("pylock.toml", "--venv", "again", "--dry-run", *option)["stack"]["name"] == TORCH
    hint = rocmenv.setup("pylock.toml", "--venv", "again", "--rocm", "6", "--torch", "2.8", status=2)["error"]["hint"]
    assert hint.startswith("Leave out --torch,")
