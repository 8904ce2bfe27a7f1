"""A rename that the system refuses, as Windows does for a file in use or too long a path. The errors are planted."""

import errno
import itertools
import os

import pytest

from rocmenv.base.errors import RocmenvError, from_os_error
from rocmenv.base.native import native
from rocmenv.environment import journal
from rocmenv.environment.environment import Environment
from rocmenv.environment.renames import Touched, exchange_files

SITE = "lib/python3.12/site-packages"
COMMON = (f"{SITE}/one/__init__.py", f"{SITE}/two/lib.dll", f"{SITE}/single.py", "bin/app", "bin/python", "pyvenv.cfg")


def windows_error(number, *paths):
    """As Python raises it on Windows."""
    code = errno.EACCES if number in (5, 32) else errno.ENOENT
    error = OSError(code, "A message in the user's language", paths[0], None, *paths[1:])
    error.winerror = number
    return error


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def planned(folder):
    """An environment, the files that a change brings, and a function that makes the change."""
    environment, source = Environment(folder / "venv"), folder / "source"
    old, new = (*COMMON, f"{SITE}/gone/a.py", "bin/python3.1"), (*COMMON, f"{SITE}/added/b.py")
    for root, names in ((environment.path, (*old, f"{SITE}/two/mine.txt")), (source, new)):
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"home = {root.name} {name}\n")
    environment.store.mkdir(parents=True)
    leaving = {str(environment.path / name) for name in old}
    return environment, source, lambda: exchange_files(environment, source, leaving, Touched((), ()))


def refuse(patch, step, then=None):
    """Make the journal's rename of this number fail. `then` is called before each later one."""
    real, count = os.replace, itertools.count()

    def rename(old, new):
        if (number := next(count)) == step:
            raise windows_error(32, old, new)
        if then and number > step:
            then(number - step)
        real(old, new)

    patch.setattr(journal, "rename", rename)


@pytest.mark.parametrize("links", [True, False], ids=["as on Linux", "as on Windows"])
def test_a_file_in_use_at_any_step_stops_the_change_and_loses_nothing(tmp_path, monkeypatch, links):
    monkeypatch.setattr(native, "SHARES_FILES", links)
    for step in itertools.count():
        environment, source, change = planned(tmp_path / str(step))
        before, brought = files_in(environment.path), files_in(source)
        refuse(monkeypatch, step)
        try:
            change()
        except RocmenvError as error:
            assert error.id == "in-use" and f"{tmp_path}/{step}/" in error.summary
            assert error.hint.startswith("Nothing was changed.")
        else:
            break
        assert (files_in(environment.path), files_in(source), environment.records()) == (before, brought, [])
    assert step > 6
    assert files_in(environment.path) == brought | {name: before[name] for name in before if "mine" in name}


@pytest.mark.parametrize("links", [True, False], ids=["as on Linux", "as on Windows"])
@pytest.mark.parametrize("steps_back", range(1, 7))
def test_a_kill_on_the_way_back_leaves_a_change_that_can_be_finished(tmp_path, monkeypatch, links, steps_back):
    def kill(number):
        if number == steps_back:
            raise KeyboardInterrupt

    monkeypatch.setattr(native, "SHARES_FILES", links)
    environment, source, change = planned(tmp_path)
    wanted = files_in(source) | {name: text for name, text in files_in(environment.path).items() if "mine" in name}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        refuse(patch, 6, kill)
        change()
    journal.finish(str(environment.records()[-1]))
    assert files_in(environment.path) == wanted


@pytest.mark.parametrize(
    ("number", "paths", "id", "named"),
    [
        (32, [r"C:\e\torch.dll"], "in-use", r"C:\e\torch.dll"),
        (5, [r"C:\e\torch", r"C:\store\torch"], "in-use", r"C:\e\torch"),
        (5, [r"C:\Windows\e"], "os-error", r"C:\Windows\e"),
        (206, ["C:\\" + "d" * 250], "path-too-long", "253 characters"),
        (3, [r"C:\e", "C:\\" + "d" * 257], "path-too-long", "260 characters"),
        (3, [r"C:\missing"], "os-error", r"C:\missing"),
    ],
)
def test_windows_errors_are_named_by_their_cause(number, paths, id, named):
    error = from_os_error(windows_error(number, *paths))
    assert error.id == id and named in error.summary


def test_too_long_a_path_stops_the_change_and_loses_nothing(tmp_path, monkeypatch):
    environment, _, change = planned(tmp_path)
    before, real = files_in(environment.path), os.replace

    def rename(old, new):
        if new.endswith("added"):
            raise windows_error(3, old, new + "d" * 260)
        real(old, new)

    monkeypatch.setattr(journal, "rename", rename)
    with pytest.raises(RocmenvError, match="too long for Windows"):
        change()
    assert files_in(environment.path) == before
