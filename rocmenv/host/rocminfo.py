"""Parses rocminfo's output, fresh or as people paste it.

Only labels are matched, never the layout, so lost indentation, quoting, time stamps and a `grep` do no harm.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rocmenv.catalog.gpus import GFX
from rocmenv.host.machine import Blocked, Gpu, RocminfoOutcome

# The escape character itself is often lost, or replaced, on the way.
_COLOUR = re.compile(
    r"(?:\x1b|\^\[|\\e|\\033|\\x1b|[\u241b\u2190\ufffd])?\[\d{1,3}(?:;\d{1,3}){0,5}m|\x1b\[[\d;?]{0,20}[a-zA-Z]"
)
_SPACE = re.compile(r"(?:[^\S\r\n]|[\x00-\x08\x0e-\x1f\x7f])+")
_FIELD = re.compile(
    r"\bAgent (?P<agent>\d{1,6})\b"
    r"|\b(?P<label>(?:Marketing |Vendor )?Name|Uuid|Device Type|Chip ID|Node|Memory Properties|Segment) ?:"
    r"(?= ?(?P<value>[^\r\n]{0,120}))"
    r"|\bSize: ?(?P<kb>\d{1,15})(?:\(\w{1,20}\))? ?KB"
)
_NEXT_LABEL = re.compile(r"(?:Uuid|Vendor Name|Features?):.*|`.*")
_ISA_NAME = ("amdgcn", "AMD:AMDGPU")
_COMPLAINTS: dict[RocminfoOutcome, str] = {
    "cannot-open": r"Unable to open /dev/kfd[^\r\n]{0,120}",
    "not-loaded": r"ROCk module is NOT (?:loaded|live)",
    "unsupported": r"ROCR: unsupported GPU",
    "no-adapter": r"No WDDM adapters found|hsa_init Failed",
    "failed": r"HSA_STATUS_ERROR\w{0,60}|hsa api call failure|error while loading shared libraries[^\r\n]{0,120}",
}
_OPEN_ERRORS = {"Permission denied": "EACCES", "Invalid argument": "EINVAL", "No such": "ENOENT", "not permit": "EPERM"}
_MEMBERSHIP = re.compile(r"""is (not )?member of \W?([\w.-]{1,40})\W? group|check for ([\w.-]{1,40}) group""")


class RocminfoOutput(NamedTuple):
    outcome: RocminfoOutcome
    gpus: tuple[Gpu, ...] = ()  # as reported, so under an override their targets are false
    said: str = ""
    wsl: bool = False
    kfd: Blocked | None = None
    runs_differ: bool = False  # the text holds several outputs, which list different GPUs


def parse_rocminfo(text: str) -> RocminfoOutput:
    text = _SPACE.sub(" ", _COLOUR.sub("", text))
    runs = [tuple(filter(None, map(_gpu, run))) for run in _runs(text)]
    gpus = runs[-1] if runs else ()
    outcome, said = _outcome(text, has_agents=bool(runs), has_gpus=bool(gpus))
    kfd = _kfd_error(text, said) if outcome == "cannot-open" else None
    return RocminfoOutput(outcome, gpus, said, "WSL environment detected" in text, kfd, len(set(runs)) > 1)


def _runs(text: str) -> Iterator[list[dict[str, str]]]:
    """The agents of each output in the text. A new output begins where the numbering does."""
    run: list[dict[str, str]] = []
    for agent in filter(_is_real, _agents(text)):
        if run and 0 < int(agent.get("Agent", 0)) <= int(run[-1].get("Agent", 0)):
            yield run
            run = []
        run.append(agent)
    if run:
        yield run


def _agents(text: str) -> Iterator[dict[str, str]]:
    agent: dict[str, str] = {}
    for label, value in _fields(text):
        if label == "Agent" or (label == "Name" and "Name" in agent):
            yield agent
            agent = {}
        if label == "Segment":
            agent[label] = value
        elif label == "KB":  # of a pool; the others are on-chip scratch
            if agent.get("Segment", "").startswith("GLOBAL"):
                agent[label] = str(max(int(value), int(agent.get(label, 0))))
        elif agent or label in ("Agent", "Name"):
            agent.setdefault(label, value)
    yield agent


def _is_real(agent: dict[str, str]) -> bool:
    """Whether rocminfo wrote it. The words around a paste may hold `Agent 2` or `Name:` as well."""
    has_details = not agent.keys().isdisjoint(("Device Type", "Marketing Name", "Uuid"))
    return "Name" in agent and (has_details or bool(GFX.match(agent["Name"])))


def _fields(text: str) -> Iterator[tuple[str, str]]:
    for match in _FIELD.finditer(text):
        if match["agent"]:
            yield "Agent", match["agent"]
        elif match["kb"]:
            yield "KB", match["kb"]
        elif not match["value"].startswith(_ISA_NAME):
            yield match["label"], _NEXT_LABEL.sub("", match["value"]).strip()


def _gpu(agent: dict[str, str]) -> Gpu | None:
    gfx = GFX.match(agent["Name"])
    if not gfx or agent.get("Device Type", "").startswith(("CPU", "DSP")):
        return None
    uuid = re.match(r"GPU-[0-9a-f]{16}", agent.get("Uuid", ""))
    return Gpu(
        gfx=gfx[0],
        name=agent.get("Marketing Name", ""),
        pci_id=_number(agent.get("Chip ID", "")) or 0,
        uuid=uuid[0] if uuid else "",
        node=_number(agent.get("Node", "")),
        integrated=agent.get("Memory Properties", "").startswith("APU"),
        memory_bytes=int(agent.get("KB", 0)) << 10,
    )


def _number(value: str) -> int | None:
    match = re.match(r"[0-9]+", value)
    return int(match[0]) if match else None


def _outcome(text: str, *, has_agents: bool, has_gpus: bool) -> tuple[RocminfoOutcome, str]:
    # Old releases complain of the module, then list the GPUs anyway.
    for outcome, pattern in _COMPLAINTS.items():
        if not has_gpus and (match := re.search(pattern, text)):
            return outcome, match[0].strip()
    if not has_agents:
        return "empty", ""
    # Markdown may have eaten the stars.
    return "whole" if re.search(r"\bDone\b", text) else "cut", ""


def _kfd_error(text: str, said: str) -> Blocked:
    error = next((name for words, name in _OPEN_ERRORS.items() if words in said), "EIO")
    match = _MEMBERSHIP.search(text)
    group = (match[2] or match[3]) if match else ""
    return Blocked(path="/dev/kfd", error=error, group=group, listed=bool(match and match[2] and not match[1]))
