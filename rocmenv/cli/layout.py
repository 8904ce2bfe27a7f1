"""How a line of output looks on a terminal: where it wraps, and which part has colour."""

import re
import textwrap
from collections.abc import Iterator

_STYLES = (
    (r"error:|FAILED \S+", "bold red"),
    (r"warning:|not run|unavailable", "yellow"),
    (r"hint:|info:| +fix:| +to tell:", "cyan"),
    (r"passed:|No problems found\.|\S+ is ready:|Repaired\b", "green"),
    (r"Plan\b[^:]*:|Adapted for ROCm:|Variables:|Different from .*:", "bold"),
    (r"log: .*", "dim"),
)
# Sentences and labelled lists. Anything else may be a command or a table's row, which a line break would spoil.
_PROSE = re.compile(
    r"(error:|warning:|info:|passed:|not run|unavailable|FAILED|Plan\b"
    r"| +(-|no:|swap|drop|build|translate) )|.*[\w)`'\"][.:?]$"
)
_LEAD = re.compile(r" *(- |(error|warning|info|hint|fix|to tell): )?")
_CODE = re.compile(r"`[^`]*`")


def printable(text: str) -> str:
    """Logs and reports come from strangers, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def laid_out(text: str, width: int) -> Iterator[tuple[str, int, str]]:
    """Each line to print, with how many of its first letters have a style, and that style."""
    for line in map(printable, text.split("\n")):
        first, *rest = _wrapped(line, width)
        starts = ((found.end(), style) for pattern, style in _STYLES if (found := re.match(pattern, first)))
        yield first, *next(starts, (0, ""))
        yield from ((more, 0, "") for more in rest)


def _wrapped(line: str, width: int) -> list[str]:
    if len(line) <= width or not _PROSE.match(line):
        return [line]
    lead = _LEAD.match(line)
    indent = " " * (lead.end() if lead and lead[1] else len(line) - len(line.lstrip()) + 2)
    glued = _CODE.sub(lambda code: code[0].replace(" ", "\0"), line)
    lines = textwrap.wrap(glued, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
    return [part.replace("\0", " ") for part in lines]
