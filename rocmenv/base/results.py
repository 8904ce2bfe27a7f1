"""What lower layers report: values under the JSON keys that scripts depend on, and progress."""

from typing import Literal

from msgspec import Struct

Severity = Literal["error", "warning", "info"]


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


class Reporter:
    def step(self, text: str) -> None:
        """A new stage has begun."""

    def note(self, text: str) -> None:
        """Something that the user should be able to read afterwards."""

    def detail(self, text: str) -> None:
        """What the current stage is doing right now."""

    def transfer(self, name: str, done: int, total: int) -> None:
        """Bytes of one download so far. Any thread may call this."""
