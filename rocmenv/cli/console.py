"""The one console: results, errors, questions and progress. All of it passes the credential filter."""

from __future__ import annotations

import argparse
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TextIO, TypeVar

import msgspec

from rocmenv.base.credentials import scrubbed, without_credentials
from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.base.log import LOG
from rocmenv.base.results import CheckState, Problem, Reporter
from rocmenv.cli.layout import laid_out, printable

if TYPE_CHECKING:
    from rocmenv.cli.live import LiveDisplay

T = TypeVar("T")

_SECONDS_BETWEEN_LOG_LINES = 15


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


class _Screen:
    """Both output streams. Importing rich takes longer than most commands, so it waits for colour or progress."""

    def __init__(self) -> None:
        self.progress: LiveDisplay | None = None
        self._in_progress = False

    def write(self, text: str, *, stderr: bool = True, style: str = "") -> None:
        stream, text = sys.stderr if stderr else sys.stdout, without_credentials(text)
        if _is_terminal(stream):
            lines = list(laid_out(text, os.get_terminal_size(stream.fileno()).columns or 80))
            lines = [(line, len(line), style) for line, _, _ in lines] if style else lines
            if self._in_progress or any(length for _, length, _ in lines):
                from rocmenv.cli.terminal import print_styled  # noqa: PLC0415

                print_styled(lines, stderr=stderr)
                return
            text = "\n".join(line for line, _, _ in lines)
        print(f"{text}\n", end="", file=stream, flush=True)  # one write, since threads share the stream

    def begin_step(self) -> None:
        if _is_terminal(sys.stderr):
            from rocmenv.cli.live import LiveDisplay  # noqa: PLC0415

            self.progress, self._in_progress = self.progress or LiveDisplay(), True
            self.progress.begin_step()

    def stop_progress(self) -> None:
        if self.progress:
            self.progress.stop()
        self._in_progress = False


SCREEN = _Screen()


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def show(result: T, as_text: Callable[[T], Iterable[str]], *, as_json: bool) -> None:
    SCREEN.stop_progress()
    if as_json:
        text = msgspec.json.format(msgspec.json.encode(scrubbed(msgspec.to_builtins(result, enc_hook=str)))).decode()
        print(text)
    else:
        SCREEN.write(text := "\n".join(as_text(result)), stderr=False)
    LOG.remember(text)


def tell(text: str) -> None:
    LOG.remember(text)
    SCREEN.write(text)


def show_error(error: RocmenvError, *, as_json: bool) -> None:
    if as_json:
        show({"error": Problem.of(error)}, lambda _: (), as_json=True)
    explain_error(error, as_json=as_json)


def explain_error(error: RocmenvError, *, as_json: bool) -> None:
    """Log the error, and name the log. The hint comes last, since it may hold a command to paste."""
    SCREEN.stop_progress()
    summary, hint = [f"error: {error.summary}"], [f"hint: {error.hint}"] if error.hint else []
    record = LOG.remember if isinstance(error, UsageError) else LOG.write
    record("\n".join(summary + hint))
    log = [f"log: {LOG.path}"] if LOG.path else []
    if lines := log if as_json else summary + log + hint:
        SCREEN.write("\n".join(lines))


def table(rows: Sequence[Sequence[str]], indent: str = "") -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield (indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))).rstrip()


def confirm(question: str, *, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise UsageError("needs-consent", f"{question} There is no terminal to ask on.", "Pass --yes to agree.")
    SCREEN.stop_progress()
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise RocmenvError("declined", "Nothing was changed.")


class ConsoleReporter(Reporter):
    """Live progress on a terminal. Elsewhere, a plain line now and then."""

    def __init__(self) -> None:
        self._is_live = _is_terminal(sys.stderr)
        self._lock = threading.Lock()
        self._transfers: dict[str, tuple[int, int]] = {}
        self._detail = ""
        self._shown_at = self._began_at = time.monotonic()

    def step(self, text: str) -> None:
        LOG.write(text)
        with self._lock:
            self._detail = ""
            self._shown_at = self._began_at = time.monotonic()
            SCREEN.write(text, style="bold")
            SCREEN.begin_step()

    def note(self, text: str) -> None:
        tell(text)

    def detail(self, text: str) -> None:
        self._detail = text.strip() or self._detail
        if SCREEN.progress:
            SCREEN.progress.detail = printable(without_credentials(self._detail))
        self._show_plainly()

    def count(self, what: str, done: int, total: int) -> None:
        if SCREEN.progress:
            SCREEN.progress.count = f"{done} of {total} {what}"

    def checks(self, states: Mapping[str, CheckState]) -> None:
        if SCREEN.progress:
            SCREEN.progress.checks = {printable(id): state for id, state in states.items()}

    def transfer(self, name: str, done: int, total: int) -> None:
        with self._lock:
            self._transfers[name] = (done, total)
            if SCREEN.progress:
                SCREEN.progress.transfer(printable(name), done, total)
        self._show_plainly()

    def _show_plainly(self) -> None:
        with self._lock:
            now = time.monotonic()
            if self._is_live or now - self._shown_at < _SECONDS_BETWEEN_LOG_LINES:
                return
            self._shown_at = now
            done, total = (sum(sizes[part] for sizes in self._transfers.values()) for part in (0, 1))
            fetched = f"{done / 1e6:.0f} of {total / 1e6:.0f} MB  " if done < total else ""
            tell(f"  {now - self._began_at:.0f} s  {fetched}{self._detail}")
