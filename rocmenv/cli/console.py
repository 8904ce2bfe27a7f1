"""The one console: results, errors, questions and progress. All of it passes the credential filter."""

import argparse
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import msgspec

from rocmenv.base.credentials import scrubbed, without_credentials
from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.base.results import Reporter

T = TypeVar("T")

_SECONDS_BETWEEN_LOG_LINES = 15


class _LiveLine:
    """The terminal's last line, which any other output replaces."""

    _shown = False

    def show(self, text: str) -> None:
        width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        printable = "".join(filter(str.isprintable, text))
        print(f"\r\x1b[K{printable[: width - 1]}", end="", file=sys.stderr, flush=True)
        self._shown = True

    def clear(self) -> None:
        if self._shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
        self._shown = False


LIVE_LINE = _LiveLine()


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def show(result: T, as_text: Callable[[T], Iterable[str]], *, as_json: bool) -> None:
    LIVE_LINE.clear()
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(scrubbed(msgspec.to_builtins(result, enc_hook=str)))).decode())
    else:
        print(without_credentials("\n".join(as_text(result))))


def tell(text: str) -> None:
    LIVE_LINE.clear()
    print(without_credentials(text), file=sys.stderr, flush=True)


def show_error(error: RocmenvError, *, as_json: bool) -> None:
    if as_json:
        show({"error": {"id": error.id, "summary": error.summary, "hint": error.hint}}, lambda _: (), as_json=True)
    else:
        tell(f"error: {error.summary}\nhint: {error.hint}" if error.hint else f"error: {error.summary}")


def table(rows: Sequence[Sequence[str]], indent: str = "") -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield (indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))).rstrip()


def confirm(question: str, *, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise UsageError("needs-consent", f"{question} There is no terminal to ask on.", "Pass --yes to agree.")
    LIVE_LINE.clear()
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise RocmenvError("declined", "Nothing was changed.")


class ConsoleReporter(Reporter):
    def __init__(self) -> None:
        self._live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._lock = threading.Lock()
        self._transfers: dict[str, tuple[int, int]] = {}
        self._detail = ""
        self._shown_at = self._began_at = time.monotonic()

    def step(self, text: str) -> None:
        self.note(text)
        self._began_at = time.monotonic()

    def note(self, text: str) -> None:
        with self._lock:
            self._detail, self._shown_at = "", time.monotonic()
            tell(text)

    def detail(self, text: str) -> None:
        self._detail = text.strip() or self._detail
        self._refresh()

    def transfer(self, name: str, done: int, total: int) -> None:
        with self._lock:
            self._transfers[name] = (done, total)
        self._refresh()

    def _refresh(self) -> None:
        with self._lock:
            now = time.monotonic()
            if now - self._shown_at < (0.1 if self._live else _SECONDS_BETWEEN_LOG_LINES):
                return
            self._shown_at = now
            done, total = (sum(sizes[part] for sizes in self._transfers.values()) for part in (0, 1))
            fetched = f"{done / 1e6:.0f} of {total / 1e6:.0f} MB  " if done < total else ""
            line = f"  {now - self._began_at:.0f} s  {fetched}{without_credentials(self._detail)}"
            if self._live:
                LIVE_LINE.show(line)
            else:
                tell(line)
