"""From the phrases in a log, and what doctor sees on this machine, to the likeliest causes."""

import contextlib
import io
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct, structs

from rocmenv.base.errors import UsageError
from rocmenv.base.results import Finding, Reporter, Severity
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.faults import HOST_LAYERS, LogPattern, load_log_patterns
from rocmenv.doctor.diagnosis import Facts, diagnose
from rocmenv.doctor.examine import environment_to_examine, gather
from rocmenv.doctor.logs import LIKELY, active_patterns, log_scores, scan
from rocmenv.host.checks.finding import HostContext, filled
from rocmenv.host.checks.preflight import system_libraries

_GZIP = b"\x1f\x8b\x08"

MAX_CAUSES = 5
_MAX_LINES = 3
_NEGLIGIBLE = 0.08  # of the best score
_SEEN_HERE = {"error": 20.0, "warning": 4.0, "info": 1.0}
_NOT_SEEN_HERE = 0.4  # not zero: the log may come from another machine, or another day


class Cause(Finding, frozen=True):
    confirm: str = ""  # how to tell it from the others


class Explanation(Struct, frozen=True):
    findings: tuple[Cause, ...]
    used_this_machine: bool = False


def explain(log: BinaryIO, catalog: Catalog, *, env: str | None = None, log_only: bool = False) -> Explanation:
    patterns = load_log_patterns(catalog.folders, catalog.faults)
    seen = scan(_as_text(log), patterns)
    alone = _likely_causes(seen, patterns, catalog, Observed())
    observed = None if log_only or not alone else _observe(env, catalog)
    if observed is None:
        return Explanation(alone)
    return Explanation(_likely_causes(seen, patterns, catalog, observed), used_this_machine=True)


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


class Observed(Struct, frozen=True):
    """What doctor found on this machine, and the faults that it looked for."""

    facts: Facts = Facts()
    findings: Sequence[Finding] = ()
    looked_for: Collection[str] = ()


def _observe(env: str | None, catalog: Catalog) -> Observed | None:
    """Run a quick doctor. None without an AMD GPU: the log is then from somewhere else."""
    facts = None
    # A folder that merely has a venv's name must not stop the answer.
    with contextlib.nullcontext() if env else contextlib.suppress(UsageError):
        facts = gather(environment_to_examine(env), catalog, Reporter(), quick=True)
    facts = facts or gather(None, catalog, Reporter(), quick=True)
    if not facts.machine.gpus:
        return None
    has_torch = bool(facts.contents and facts.contents.torch)
    looked_for = {
        id
        for id, fault in catalog.faults.items()
        if not (fault.log_only or fault.probe_only or fault.layer == "look-alike")
        and (has_torch or (fault.layer in HOST_LAYERS and id not in system_libraries(catalog).values()))
    }
    return Observed(facts, diagnose(facts, catalog), looked_for)


def _likely_causes(
    seen: Mapping[str, str], patterns: Mapping[str, LogPattern], catalog: Catalog, observed: Observed
) -> tuple[Cause, ...]:
    """The causes of what `scan` has `seen`, likeliest first; empty if the log says nothing that is known."""
    active = active_patterns(seen, patterns)
    live = {found.id: found for found in reversed(observed.findings)}
    from_log = _with_root_causes(log_scores(seen, patterns), live, catalog)
    scores = {id: score * _live_factor(id, live, observed) for id, score in from_log.items()}
    floor = _NEGLIGIBLE * max(scores.values(), default=0)
    ranked = sorted((id for id in scores if scores[id] > floor), key=lambda id: (-scores[id], id))[:MAX_CAUSES]
    causes = [_cause(id, _lines(id, active, seen), live.get(id), catalog, observed) for id in ranked]
    sound = bool(ranked) and catalog.faults[ranked[0]].layer == "look-alike"
    return tuple(structs.replace(c, severity=_severity(c, from_log[c.id], sound, catalog)) for c in causes)


def _severity(cause: Cause, score: float, sound: bool, catalog: Catalog) -> Severity:
    """How grave a cause is. A warning of doctor's is an error once a log shows it; behind a look-alike, nothing is."""
    if catalog.faults[cause.id].layer == "look-alike":
        return cause.severity
    if sound:
        return "warning"
    return "error" if score >= LIKELY else cause.severity


def _with_root_causes(scores: dict[str, float], live: Mapping[str, Finding], catalog: Catalog) -> dict[str, float]:
    """Score each error on this machine as high as anything in the log that follows from it."""
    errors = (id for id, found in live.items() if found.severity == "error")
    roots = {id: max(scores.get(other, 0) for other in (id, *catalog.faults[id].causes)) for id in errors}
    return scores | {id: score for id, score in roots.items() if score}


def _live_factor(id: str, live: Mapping[str, Finding], observed: Observed) -> float:
    if id in live:
        return _SEEN_HERE[live[id].severity]
    return _NOT_SEEN_HERE if id in observed.looked_for else 1


def _lines(id: str, active: Mapping[str, LogPattern], seen: Mapping[str, str]) -> list[str]:
    bearing = (name for name, pattern in active.items() if id in pattern.points_to or pattern.favours.get(id, 1) > 1)
    strongest = sorted(bearing, key=lambda name: -active[name].points_to.get(id, 0))
    return list(dict.fromkeys(f"The log says: {seen[name]}" for name in strongest))[:_MAX_LINES]


def _cause(id: str, lines: list[str], live: Finding | None, catalog: Catalog, observed: Observed) -> Cause:
    fault = catalog.faults[id]
    if live:
        lines += [f"On this machine: {line}" for line in live.evidence]
    elif id in observed.looked_for:
        lines.append("On this machine: no sign of it now")
    base = live or HostContext(observed.facts.host_facts, catalog).found(id, ())
    return Cause(id, base.severity, base.summary, tuple(lines), base.fix, filled(fault.confirm, fault, {}))
