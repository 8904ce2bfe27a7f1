"""What a terminal shows."""

import contextlib
import os
import pty
import re
import subprocess

import pytest

from rocmenv.cli.layout import laid_out

WORDS = "some words " * 10


def lines(text):
    return [line for line, _, _ in laid_out(text, 40)]


def test_sentences_wrap_at_words_and_keep_a_quoted_command_whole():
    text = f"hint: {WORDS}then `rocmenv doctor app --fix` repairs it."
    wrapped = lines(text)
    assert max(map(len, wrapped)) <= 40 and " ".join(wrapped).split() == text.split()
    assert any("`rocmenv doctor app --fix`" in line for line in wrapped)


@pytest.mark.parametrize("command", [f"  rocmenv run app -- {WORDS}x", f"  fix: pip install {WORDS}-e ."])
def test_a_command_is_never_broken(command):
    assert lines(command) == [command]


@pytest.mark.parametrize("no_color", ["", "1"])
def test_an_error_has_colour_unless_refused_and_users_text_stays_text(rocmenv, no_color):
    screen, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm", "NO_COLOR": no_color}
    subprocess.run(rocmenv.command("remove", "[blue]:smile:\x1b[2J"), env=env, stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = ""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as stream:
        while block := stream.read(4096):
            shown += block.decode()
    assert "[blue]:smile:" in shown and "\x1b[2J" not in shown
    assert bool(re.search(r"\x1b\[[\d;]*3\dm", shown)) == (not no_color)


@pytest.mark.long
def test_a_dry_run_lists_packages_only_when_verbose_and_says_when_nothing_would_change(rocmenv):
    setup = ("setup", "plain", "--gpu", "cpu", "--no-verify")
    row = re.compile(r"(?m)^  plain +2\.0$")
    assert not row.search(rocmenv(*setup, "--dry-run").stdout)
    assert row.search(rocmenv(*setup, "--dry-run", "-v").stdout)
    rocmenv(*setup)
    assert "nothing to change" in rocmenv(*setup, "--dry-run").stdout
