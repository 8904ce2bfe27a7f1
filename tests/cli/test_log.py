"""The log of a run, and --verbose."""

import json
from pathlib import Path

import pytest

from rocmenv.base import log
from rocmenv.base.files import cache_dir
from rocmenv.base.log import RunLog, saved_logs
from rocmenv.cli.main import COMMANDS, main

FAILING = """
summary = "Fails its check"
rocm = false
[[check]]
id = "noisy"
script = '''
import os
for number in range(500):
    print("line", number)
print(os.environ["MY_TOKEN"], "https://me:hunter2@example.org/simple")
raise SystemExit("it broke")
'''
"""


def test_a_failure_names_a_log_with_the_whole_output_and_the_report_includes_it(rocmenv):
    (rocmenv.cwd / "noisy.toml").write_text(FAILING)
    done = rocmenv("setup", "noisy.toml", "--gpu", "cpu", "-v", status=1, env={"MY_TOKEN": "very-private"})
    path = Path(done.stderr.rpartition("\nlog: ")[2].splitlines()[0])
    assert path.stat().st_mode & 0o077 == 0
    rocmenv("doctor", "--quick", "--report", "report.json", status=None)
    reported = json.loads((rocmenv.cwd / "report.json").read_text())["logs"][path.name]
    for text in (path.read_text(), done.stderr, reported):
        assert all(part in text for part in ("] line 0\n", "] line 499\n", "it broke", "Creating virtual environment"))
        assert "very-private" not in text and "hunter2" not in text and "\x1b" not in text


def test_only_the_newest_logs_are_kept_and_each_is_bounded(monkeypatch):
    monkeypatch.setattr(log, "MAX_BYTES", 1000)
    (cache_dir() / "logs").mkdir(parents=True)
    for number in range(40):
        (cache_dir() / f"logs/2000{number:02}.log").touch()
    run = RunLog()
    run.begin(["setup", "--index-url", "https://me:hunter2@example.org/pathtoken/simple"])
    for _ in range(100):
        run.write("x" * 100)
    assert [path.name for path in saved_logs()] == [*(f"2000{number}.log" for number in range(11, 40)), run.path.name]
    text = run.path.read_text()
    assert len(text) < 1100 and "hunter2" not in text and "pathtoken" not in text


def test_a_log_that_cannot_be_written_is_given_up():
    cache_dir().mkdir(parents=True)
    (cache_dir() / "logs").touch()
    run = RunLog()
    run.begin(["setup"])
    run.write("text")
    assert run.path is None


def test_reading_and_mistyping_leave_no_log():
    assert (main(["list"]), main(["add"]), saved_logs()) == (0, 2, [])


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_takes_verbose(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert "--verbose" in capsys.readouterr().out
