"""Reads a log, and weighs what it says against what doctor sees on this machine."""

import contextlib
import io
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.faults import HOST_LAYERS
from rocmenv.catalog.signs import load_signs
from rocmenv.checks.diagnosis import diagnose
from rocmenv.checks.host_needs import system_libraries
from rocmenv.checks.log_causes import Cause, Observed, likely_causes
from rocmenv.checks.log_scan import scan
from rocmenv.errors import UsageError
from rocmenv.progress import Progress
from rocmenv.workflows.doctor import environment_to_examine, gather

_GZIP = b"\x1f\x8b\x08"


class Explanation(Struct, frozen=True):
    findings: tuple[Cause, ...]
    used_this_machine: bool = False


def explain(log: BinaryIO, catalog: Catalog, *, env: str | None = None, log_only: bool = False) -> Explanation:
    signs = load_signs(catalog.folders, catalog.faults)
    seen = scan(_as_text(log), signs)
    alone = likely_causes(seen, signs, catalog, Observed())
    observed = None if log_only or not alone else _observe(env, catalog)
    if observed is None:
        return Explanation(alone)
    return Explanation(likely_causes(seen, signs, catalog, observed), used_this_machine=True)


def open_log(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        hint = "Give a file, or `-` to read a pasted message from standard input."
        raise UsageError("unreadable-file", f"Cannot read {str(path)[:200]}: {error.strerror}.", hint) from error


def _as_text(log: BinaryIO) -> io.TextIOWrapper:
    buffered = log if isinstance(log, io.BufferedReader) else io.BufferedReader(log)  # type: ignore[type-var]
    if buffered.peek(len(_GZIP)).startswith(_GZIP):
        raise UsageError("compressed-log", "The log is compressed.", "Pipe it in: `zcat FILE | rocmenv explain -`.")
    return io.TextIOWrapper(buffered, "utf-8", errors="replace")


def _observe(env: str | None, catalog: Catalog) -> Observed | None:
    """None without an AMD GPU: the log is then from somewhere else."""
    facts = None
    # A folder that merely has a venv's name must not stop the answer.
    with contextlib.nullcontext() if env else contextlib.suppress(UsageError):
        facts = gather(environment_to_examine(env), catalog, Progress(), quick=True)
    facts = facts or gather(None, catalog, Progress(), quick=True)
    if not facts.machine.gpus:
        return None
    has_torch = bool(facts.contents and facts.contents.torch)
    looked_for = {
        id
        for id, fault in catalog.faults.items()
        if not (fault.log_only or fault.probe_only or fault.layer == "look-alike")
        and (has_torch or (fault.layer in HOST_LAYERS and id not in system_libraries(catalog).values()))
    }
    return Observed(facts.machine, diagnose(facts, catalog), looked_for)
