"""The kinds of failure, their fixes, and the phrases in a log that point to them."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from rocmenv.base.results import Severity
from rocmenv.catalog.load import CatalogFile, Table, load_entries

# In the order that they are reported: nothing later can work until everything earlier does.
Layer = Literal["driver", "access", "selection", "host", "torch", "packages", "runtime", "look-alike"]
HOST_LAYERS = ("driver", "access", "selection", "host")

# It starts with a word or a choice, and its braces pair up.
Phrase = Annotated[str, Meta(pattern=r"^(?![* ])([^{}]|\{[^{}]*\})+$")]


class FaultCase(Table, frozen=True, kw_only=True):
    """A variant of a kind. What it leaves out comes from the kind."""

    severity: Severity | None = None
    summary: str = ""
    fix: str = ""
    fix_on: dict[str, str] = {}
    by_hand: bool = False  # doctor --fix repairs the kind, but not this case


class Fault(Table, frozen=True, kw_only=True):
    """Texts may hold `${name}`, filled in by whoever finds the fault, or else from `defaults`."""

    layer: Layer
    severity: Severity
    summary: str
    fix: str
    fix_on: dict[str, str] = {}  # an os-release ID -> the fix there
    defaults: dict[str, str] = {}
    cases: dict[str, FaultCase] = {}
    causes: tuple[str, ...] = ()  # kinds that merely follow from this one, and are held back while it is an error
    confirm: str  # how to tell it from other causes of the same message
    log_only: bool = False  # doctor cannot see it
    predicted: bool = False  # from a table, so a self-test that passes lowers it to a warning
    probe_only: bool = False  # only a failed probe shows it
    probes: tuple[str, ...] = ()  # globs on the checks whose failure means this, unless their output says otherwise
    looks_for: dict[str, str] = {}  # the versions and names that its check needs
    repairable: bool = False  # by doctor --fix
    blames_release: bool = False  # the repair must not keep this torch
    source: str = ""


def load_faults(folders: tuple[Path, ...]) -> dict[str, Fault]:
    host = load_entries(folders, "faults-host.toml", "fault", Fault)
    return host | load_entries(folders, "faults.toml", "fault", Fault)


class LogPattern(Table, frozen=True, kw_only=True):
    """The head of faults-logs.toml describes each key."""

    says: tuple[Phrase, ...]
    unless: tuple[Phrase, ...] = ()
    with_signs: tuple[str, ...] = ()
    without_signs: tuple[str, ...] = ()
    points_to: dict[str, Annotated[float, Meta(gt=0, le=100)]] = {}
    favours: dict[str, Annotated[float, Meta(ge=0)]] = {}
    only: bool = False


def load_log_patterns(folders: tuple[Path, ...], faults: Collection[str]) -> dict[str, LogPattern]:
    file = CatalogFile(folders, "faults-logs.toml")
    signs = file.entries("sign", LogPattern)
    for name, sign in signs.items():
        for key, known in (("points_to", faults), ("favours", faults), ("with_signs", signs), ("without_signs", signs)):
            for value in getattr(sign, key):
                file.check_reference("sign", name, key, value, known)
    return signs
