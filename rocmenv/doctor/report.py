"""doctor's facts as a file that names no user, host or secret, and that gives the same findings anywhere."""

import contextlib
import os
import re
import socket
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from rocmenv import __version__
from rocmenv.base.credentials import SECRET_WORDS, without_credentials
from rocmenv.base.errors import UsageError
from rocmenv.base.files import replace_file
from rocmenv.base.log import LOG, saved_logs, secret_values
from rocmenv.base.text import read_text
from rocmenv.doctor.diagnosis import Facts
from rocmenv.host.system import user_name

FORMAT = 1
_HINT = "Make one with `rocmenv doctor --report FILE`."

_LOG_BYTES = 200_000
# Values that are fixed words or public names. A user called ubuntu must not change which distribution this is.
_VOCABULARY = frozenset({
    "distribution", "container", "driver", "gfx", "why_not", "rocminfo", "id", "status", "severity", "packages",
    "modules", "device_packages", "version", "system",
})  # fmt: skip
_PATTERNS = (
    (r"(/(?:home|Users|media)/)[^/\s'\"]+", r"\1USER"),
    (r"(?i)([a-z]:\\+Users\\+)[^\\\n'\"]+", r"\1USER"),
    (r"\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|pypi-|xox[a-z]-|AKIA|eyJ)[\w.-]{16,}", "****"),
    (r"(?i)\b(bearer|basic) [\w.~+/=-]{8,}", r"\1 ****"),
    (rf"(?i)((?:{SECRET_WORDS})\w{{0,40}}['\"]?(?: ?= ?|: ?['\"]|: (?=\S*\d))['\"]?)[^\s'\",]+", r"\1****"),
    (r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63})*", "USER@HOST"),
    (r"(?<=://)[^/\s'\"]{1,255}\.(?:local|lan|internal|corp)\b", "HOST"),
    (r"\b192\.168\.\d{1,3}\.\d{1,3}\b|\b\d{1,3}(?:\.\d{1,3}){3}(?=:\d)", "HOST"),  # others may be versions
)
_SERIAL = re.compile(r"(?i)\bGPU-[0-9a-f]{2,}(?:-[0-9a-f]{4,})*")


class _Header(Struct):
    rocmenv_report: int


class Report(_Header):
    rocmenv: str
    facts: Facts
    logs: dict[str, str] = {}  # by file name


def recent_logs() -> dict[str, str]:
    """The end of this run's log, and of the newest from another command: as a rule, the setup that went wrong."""
    earlier = [path for path in saved_logs() if "-doctor-" not in path.name]
    logs = {}
    for path in filter(None, (*earlier[-1:], LOG.path)):
        with contextlib.suppress(OSError):
            data = path.read_bytes()
            # Whole lines only: half of a secret would not be recognized.
            end = data[-_LOG_BYTES:].partition(b"\n")[2] if len(data) > _LOG_BYTES else data
            logs[path.name] = end.decode(errors="replace")
    return logs


def write_report(path: Path, facts: Facts, logs: Mapping[str, str] | None = None) -> None:
    if path.exists() and not path.is_file():
        raise UsageError("invalid-report-path", f"{path} is not an ordinary file.", "Give the name of a file to write.")
    if path.exists() and path.stat().st_size and not _is_report(path):
        raise UsageError("not-our-file", f"{path} exists, and is not a rocmenv report.", "Give --report another name.")
    redactor = Redactor.for_this_user()
    content = {
        "rocmenv_report": FORMAT,
        "rocmenv": __version__,
        "facts": redactor.clean(msgspec.to_builtins(facts)),
        "logs": redactor.clean(dict(logs or {})),
    }
    replace_file(path, msgspec.json.format(msgspec.json.encode(content)) + b"\n")


def _is_report(path: Path) -> bool:
    """A report of any format begins with that key, so a large file need not be read."""
    with path.open("rb") as file:
        return bool(re.match(rb'\s*\{\s*"rocmenv_report"\s*:', file.read(200)))


def read_report(path: Path) -> Facts:
    text = read_text(path)
    try:
        version = msgspec.json.decode(text, type=_Header).rocmenv_report
        if version != FORMAT:
            summary = f"{path} is in report format {version}, and this rocmenv reads format {FORMAT}."
            raise UsageError("report-format", summary, "Read it with the rocmenv that wrote it.")
        return msgspec.json.decode(text, type=Report).facts
    except (msgspec.MsgspecError, RecursionError) as error:
        raise UsageError("invalid-report", f"{path} is not a rocmenv report: {error}.", _HINT) from error


class Redactor:
    def __init__(self, home: str, names: Mapping[str, str], secrets: Iterable[str]) -> None:
        self._home = re.compile(rf"(?<![\w/]){re.escape(home)}(?![\w.-])") if home.strip("/") else None
        worded = (pair for pair in names.items() if not pair[0].isdigit())  # digits alone would spoil versions
        self._names = sorted(worded, key=lambda pair: -len(pair[0]))
        self._secrets = sorted(secrets, key=len, reverse=True)
        self._serials: dict[str, str] = {}

    @classmethod
    def for_this_user(cls) -> "Redactor":
        users = {os.environ.get(name, "") for name in ("USER", "LOGNAME", "USERNAME", "SUDO_USER")}
        users |= {user_name() or "", *([Path.home().name] if Path.home().drive else [])}  # Windows may shorten it
        hosts = {socket.gethostname(), *(os.environ.get(name, "") for name in ("HOSTNAME", "COMPUTERNAME"))}
        hosts |= {host.partition(".")[0] for host in hosts}
        names = dict.fromkeys(hosts - {"", "localhost"}, "HOST") | dict.fromkeys(users - {"", "root"}, "USER")
        return cls(str(Path.home().resolve()), names, secret_values())

    def clean(self, value: object, public: bool = False) -> object:
        """Plain data, with every string cleaned."""
        if isinstance(value, dict):
            return {
                self._text(key) if "/" in str(key) else key: self.clean(item, public or _is_public(key, item))
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.clean(item, public) for item in value]
        return self._text(value) if isinstance(value, str) and not public else value

    def _text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "****")
        text = without_credentials(self._home.sub("~", text) if self._home else text)
        text = _SERIAL.sub(
            lambda found: self._serials.setdefault(found[0].lower(), f"GPU-{len(self._serials) + 1:016x}"), text
        )
        for pattern, replacement in _PATTERNS:
            text = re.sub(pattern, replacement, text)
        for name, replacement in self._names:
            text = re.sub(rf"(?i)(?<![a-z]){re.escape(name)}(?![a-z])", replacement, text)
        # A path's bytes need not be UTF-8, and JSON must be.
        return text.encode(errors="replace").decode()


def _is_public(key: object, value: object) -> bool:
    return key in _VOCABULARY and not (key == "driver" and isinstance(value, dict))  # that one has the kernel's log
