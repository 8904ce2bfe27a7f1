"""What lower layers report: values under the JSON keys that scripts depend on, and progress."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from rocmenv.base.errors import RocmenvError

Severity = Literal["error", "warning", "info"]
CheckState = Literal["waiting", "running", "passed", "failed", "not-run"]

IMPORTS = "imports"  # the id of the check that a project imports


class Note(Struct, frozen=True):
    """Something that stays on the CPU, or loses a feature."""

    package: str
    text: str


class Framework(Struct, frozen=True):
    """A library that a program computes with, and where it does so."""

    name: str
    version: str
    device: Literal["gpu", "cpu"]


class Problem(Struct, frozen=True, omit_defaults=True):
    """An error, as JSON shows it."""

    id: str
    summary: str
    hint: str
    retry: tuple[str, ...] = ()  # options with which setup gets further

    @classmethod
    def of(cls, error: RocmenvError) -> "Problem":
        return cls(error.id, error.summary, error.hint)


class Finding(Struct, frozen=True):
    id: str
    severity: Severity
    summary: str
    evidence: tuple[str, ...] = ()
    fix: str = ""


class Check(Struct, frozen=True):
    id: str
    status: Literal["passed", "failed", "not-run"]
    detail: str = ""
    unavailable: bool = False  # an optional feature that this card lacks; its status is not-run


class Change(Struct, frozen=True):
    """One difference between what was asked for and what is installed."""

    package: str
    action: Literal["swap", "drop", "build", "translate"]
    reason: str
    required_by: tuple[str, ...] = ()


class Move(Struct, frozen=True):
    """The commit of a checkout or a plug-in, before a change and after it."""

    name: str
    path: str
    before: str
    after: str
    held: str = ""  # why it stays, though there may be a newer commit


class Reporter:
    def step(self, text: str) -> None:
        """A new stage has begun."""

    def note(self, text: str) -> None:
        """Something that the user should be able to read afterwards."""

    def detail(self, text: str) -> None:
        """What the current stage is doing right now."""

    def count(self, what: str, done: int, total: int) -> None:
        """How many of the current stage's items are finished."""

    def checks(self, states: Mapping[str, CheckState]) -> None:
        """Where each check stands, by its id."""

    def transfer(self, name: str, done: int, total: int) -> None:
        """Bytes of one download so far. Any thread may call this."""
