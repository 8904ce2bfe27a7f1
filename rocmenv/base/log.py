"""The log of this run: what was shown, and all that child programs printed, without credentials.

The file is made at the first `write`, so a run that only reads leaves none. No failure here fails a command.
"""

import contextlib
import os
import re
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from rocmenv import __version__
from rocmenv.base import shell
from rocmenv.base.credentials import MASK, SECRET_WORDS, without_credentials
from rocmenv.base.files import cache_dir

LOGS_KEPT = 30
MAX_BYTES = 20_000_000

_SHORTEST_SECRET = 8
# The command line is recorded before the tokens in an index's path are known.
_AFTER_HOST = re.compile(r"(://[^/\s]+/)\S+")
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0e-\x1f]")


def without_escapes(text: str) -> str:
    return _ESCAPES.sub("", text)


def secret_values() -> list[str]:
    """The values of the variables whose names say that they are secret, longest first."""
    values = (value for name, value in os.environ.items() if re.search(SECRET_WORDS, name, re.IGNORECASE))
    return sorted((value for value in values if len(value) >= _SHORTEST_SECRET), key=len, reverse=True)


def saved_logs() -> list[Path]:
    """Oldest first."""
    return sorted((cache_dir() / "logs").glob("*.log"))


class RunLog:
    """Records nothing until `begin`. Any thread may write."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self._lock = threading.RLock()
        self._command = ""
        self._echo: Callable[[str], None] | None = None
        self._waiting: list[str] = []
        self._secrets: list[str] | None = None
        self._room = 0

    def begin(self, arguments: Sequence[str], echo: Callable[[str], None] | None = None) -> None:
        """Start the log of a command. `echo` is also given all that child programs print."""
        self.path, self._command, self._echo, self._secrets, self._room = None, arguments[0], echo, None, MAX_BYTES
        words = (_AFTER_HOST.sub(r"\1...", without_credentials(word)) for word in arguments)
        self._waiting = [f"rocmenv {__version__}: {shell.join(words)}"]

    def end(self) -> None:
        self.path, self._echo, self._room = None, None, 0

    def remember(self, text: str) -> None:
        """Record text that is not by itself worth a file."""
        with self._lock:
            if self.path:
                self.write(text)
            elif self._room > 0:
                self._waiting.append(text)

    def write(self, text: str) -> None:
        with self._lock:
            if self._room <= 0:
                return
            entries, self._waiting = [*self._waiting, text], []
            stamped = "".join(f"{time.strftime('%H:%M:%S')} {self._clean(entry)}\n" for entry in entries)
            data = stamped.encode(errors="backslashreplace")
            if len(data) >= self._room:
                data = data[: self._room] + b"\nThe log is cut here, at its size limit.\n"
            self._room -= len(data)
            try:
                self.path = self.path or self._create()
                with self.path.open("ab") as file:
                    file.write(data)
            except OSError:
                self.path, self._room = None, 0

    def output(self, source: str, text: str) -> None:
        """Record what a child program printed."""
        if lines := "\n".join(f"[{source}] {line}" for line in text.splitlines()):
            self.write(lines)
            if echo := self._echo:
                echo(self._clean(lines))

    def _clean(self, text: str) -> str:
        if self._secrets is None:
            self._secrets = secret_values()
        text = without_escapes(text)
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return without_credentials(text)

    def _create(self) -> Path:
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        path = cache_dir() / "logs" / f"{now}-{self._command}-{os.getpid()}.log"
        path.parent.mkdir(parents=True, exist_ok=True)
        for old in saved_logs()[: 1 - LOGS_KEPT]:
            with contextlib.suppress(OSError):
                old.unlink()
        path.touch(mode=0o600)
        return path


LOG = RunLog()
