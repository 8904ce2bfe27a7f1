"""A check's Python process, and why it failed. It is never waited for: one stuck in the GPU driver outlives SIGKILL."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rocmenv.base.credentials import without_credentials
from rocmenv.base.log import LOG, MAX_BYTES, without_escapes
from rocmenv.base.native import native

_TAIL_BYTES = 64 << 10
_DYING_SECONDS = 2

SCRIPT_NAME = "rocmenv_check.py"
_EVIDENCE_LINES = 12
_LINE_LENGTH = 400
_PROGRESS_BAR = re.compile(r"^.{0,80}\d%\|.*\| *\S+ \[[^]]*\]")
_FATAL = re.compile("Fatal Python error: |Windows fatal exception: ")
_TRACEBACK = "Traceback (most recent call last):\n"
_CAUSED = "The above exception was the direct cause of the following exception:"
_FRAME = re.compile(r'^ +File "(.*)", line (\d+) in (.*)', re.MULTILINE)


class Launcher(NamedTuple):
    python: Path
    environ: dict[str, str]
    scratch: Path

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))


class Child:
    def __init__(self, launcher: Launcher, folder: Path, arguments: Sequence[str | Path]) -> None:
        self.folder = folder
        (folder / "work").mkdir()
        # Files, because a pipe stays open for as long as any grandchild lives.
        with (folder / "stdout").open("ab") as stdout, (folder / "stderr").open("ab") as stderr:
            self._process = native.start_tree(
                [launcher.python, *arguments],
                env=launcher.environ,
                cwd=folder / "work",
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
        native.forbid_core_dump(self._process)  # one of torch runs to gigabytes

    @property
    def returncode(self) -> int | None:
        return self._process.poll()

    def output(self, stream: str, start: int = 0) -> str:
        """The end of "stdout" or "stderr", from byte `start` at the earliest."""
        with (self.folder / stream).open("rb") as file:
            file.seek(max(start, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
            return file.read(_TAIL_BYTES).decode(errors="replace").replace("\r\n", "\n")

    def log_output(self, source: str) -> None:
        for stream in ("stdout", "stderr"):
            with contextlib.suppress(OSError), (self.folder / stream).open("rb") as file:
                LOG.output(f"{source} {stream}", file.read(MAX_BYTES).decode(errors="replace"))

    def abort(self) -> None:
        """Make Python print where it is, and end."""
        native.abort(self._process)
        self._reap()

    def kill(self) -> None:
        """End it and all that it started."""
        native.kill_tree(self._process)
        self._reap()

    def _reap(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_DYING_SECONDS)


def check_detail(reason: str, output: str = "") -> str:
    """The reason on one line, then the end of the output."""
    first, *rest = _lines(reason) or [""]
    evidence = [line for line in _lines(output) if line != first]
    return "\n".join([first, *rest[:_EVIDENCE_LINES], *evidence[-_EVIDENCE_LINES:]])


def last_line(output: str) -> str:
    return "".join(_lines(output)[-1:])


def hang_reason(seconds: float, stderr: str) -> str:
    said, place = _split_at_dump(stderr)
    return check_detail(f"hung{place}, and was stopped after {seconds:g} s", said)


def exit_reason(returncode: int, stdout: str, stderr: str) -> str:
    said, place = _split_at_dump(stderr)
    if not native.crash_of(returncode):
        return check_detail(
            _exception(said) or last_line(said) or last_line(stdout) or f"exited with {returncode}", said
        )
    if returncode == native.KILLED:
        return check_detail("was killed (SIGKILL), as happens when memory runs out", said)
    # ROCm's libraries say why just before they abort.
    last_words = f": {last_line(said)}" if -returncode == signal.SIGABRT and last_line(said) else ""
    return check_detail(f"crashed ({native.crash_of(returncode)}){place}{last_words}", f"{stdout}\n{said}")


def _exception(stderr: str) -> str:
    """The one that ended a script, and its first cause. Libraries log others, and advice and warnings follow it."""
    _, *tracebacks = stderr.split(_TRACEBACK)
    while tracebacks and SCRIPT_NAME not in tracebacks[-1].partition("\n")[0]:
        tracebacks.pop()
    chain = tracebacks[-1:]
    while len(chain) < len(tracebacks) and _CAUSED in (earlier := tracebacks[-len(chain) - 1]):
        chain.append(earlier)
    messages = (
        next((line for line in text.splitlines() if line[:1].strip()), "") for text in chain[:1] + chain[1:][-1:]
    )
    return "; caused by ".join(messages)


def _split_at_dump(stderr: str) -> tuple[str, str]:
    """What came before faulthandler's dump, and the place that the dump names."""
    said, dump = [*_FATAL.split(stderr, maxsplit=1), ""][:2]
    frames = _FRAME.findall(dump.rpartition("Current thread")[2])
    for path, line, function in frames:
        if not path.startswith("<"):
            return said, f" in {function} ({'/'.join(Path(path).parts[-2:])}:{line})"
    return said, ""


def _lines(text: str) -> list[str]:
    lines = (
        _PROGRESS_BAR.sub("", line[:_LINE_LENGTH]).rstrip()
        for line in without_credentials(without_escapes(text)).splitlines()
    )
    return list(filter(None, lines))
