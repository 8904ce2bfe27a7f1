"""Finds the catalog's phrases in a log of any size, however it was cased, quoted or wrapped."""

import io
import re
import string
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TextIO

from rocmenv.catalog.faults import LogPattern

_PUNCTUATION = b"\"'`:=,;()[]{}<>|!?\t"
_GAP = 400
_MAX_SPACE = 80
_ALTERNATIVES = re.compile(r"\{([^{}]*)\}")
_WHOLE_WORD = re.compile(rb"(?<![a-z*])[a-z]+(?![a-z*])")
_TOKEN = re.compile(rb"(" + _WHOLE_WORD.pattern + rb")|( +)|(#)|(.)", re.DOTALL)

_CHUNK = 1 << 18
_OVERLAP = 1 << 12  # more than any phrase can span
_SHOWN = 240
_TRACEBACK = 3000  # how far before a message the frames that led to it may lie
# Terminal escapes, also as a JSON log, `cat -v` or a lossy paste spells them.
_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]{0,40}[ -/]?[@-~]|\][^\x07\x1b\n]{0,300}(?:\x07|\x1b\\)|\(B)|\[[0-9;]{1,20}m(?![a-z]{0,3}\])"
)
_SPELT_ESCAPE = ("\\u001b", "\\x1b", "\\033", "^[")
_SPELT_NEWLINE = re.compile(r"\\n(?![a-z])")  # but not a Windows path's \numpy
CERTAIN, LIKELY = 80, 55  # in the weights of faults-logs.toml
_FURTHER_MATCH = 0.2  # signs of one failure come together, so each after the strongest adds little
_FAILURE = 40  # the weight from which a message is a failure of its own
_SURVIVED = 0.45  # the factor for a message after which the program went on, to fail in another way
_WARNING = re.compile(r"warning\b|\b(?:warn|info)\b", re.IGNORECASE)
_ERROR = re.compile(r"error|failed|fatal", re.IGNORECASE)


def _table(kept: bytes) -> bytes:
    return bytes(byte if byte in kept else ord(" ") for byte in bytes(range(256)).lower().replace(b"\\", b"/"))


_PLAIN = _table(bytes(byte for byte in range(33, 127) if byte not in _PUNCTUATION) + b"\n")
_LETTERS = _table(string.ascii_lowercase.encode())


class Passage:
    """Part of a log. Its plain form has the same length, so a place in one is a place in the other."""

    def __init__(self, text: bytes) -> None:
        self.text = text
        self.plain = text.translate(_PLAIN)
        self.words = set(text.translate(_LETTERS).split())

    def line(self, start: int, end: int) -> tuple[int, int]:
        """The range widened to whole lines, but by no more than a gap on each side."""
        low, high = max(start - _GAP, 0), min(end + _GAP, len(self.text))
        after = self.text.find(b"\n", end - 1, high)
        return max(self.text.rfind(b"\n", low, start) + 1, low), high if after < 0 else after + 1


class Phrase:
    """One spelling of a pattern's text, in which `*` is a gap and `#` a number."""

    def __init__(self, text: str) -> None:
        self._plain = text.encode().translate(_PLAIN).lstrip()
        self._words = frozenset(_WHOLE_WORD.findall(self._plain))

    def places(self, passage: Passage, start: int, end: int) -> Iterator[tuple[int, int]]:
        # Looking the words up first spares nearly every phrase a pass over the text.
        if self._words <= passage.words:
            yield from (match.span() for match in self._pattern.finditer(passage.plain, start, end))

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        expression = _TOKEN.sub(_token_pattern, self._plain)
        first, *rest = re.split(rb"(?:\\s\{1,\d+\})?\\\*(?:\\s\{1,\d+\})?", expression)
        # A lookahead never backtracks, so several gaps add up and do not multiply.
        gaps = (b"(?=(.{0,%d}?%s))(?:\\%d)" % (_GAP, piece, number) for number, piece in enumerate(rest, 1))
        return re.compile(first + b"".join(gaps))


def whole_word(word: bytes) -> bytes:
    # The word comes first, since a literal prefix makes `re` many times faster.
    return b"%s(?<![a-z]%s)(?![a-z])" % (word, word)


def _token_pattern(token: re.Match[bytes]) -> bytes:
    word, space, number, other = token.groups()
    if word:
        return whole_word(word)
    if space:
        return rb"\s{1,%d}" % _MAX_SPACE
    return rb"[0-9][0-9.]{0,20}" if number else re.escape(other)


def _phrases(texts: Sequence[str]) -> list[Phrase]:
    return [Phrase(spelling) for text in texts for spelling in spellings(text)]


def spellings(text: str) -> list[str]:
    """Every way to read `{this|that}`."""
    match = _ALTERNATIVES.search(text)
    if not match:
        return [text]
    endings = spellings(text[match.end() :])
    return [text[: match.start()] + choice + ending for choice in match[1].split("|") for ending in endings]


class Sighting(NamedTuple):
    line: str
    framework: str = ""  # the last whose sign comes before the end of that line
    place: tuple[int, int] = (0, 0)  # the passage, and the line's start in it

    @property
    def is_warning(self) -> bool:
        return bool(_WARNING.search(self.line)) and not _ERROR.search(self.line)


def scan(
    log: TextIO, patterns: Mapping[str, LogPattern], also: Callable[[Passage], None] | None = None
) -> dict[str, Sighting]:
    """The name of each pattern that the log shows, with where it first does. `also` is given each passage too."""
    pending = {name: (_phrases(pattern.says), _phrases(pattern.unless)) for name, pattern in patterns.items()}
    frameworks = [
        (framework, *pending[name]) for name, it in patterns.items() if (framework := it.tells.get("framework"))
    ]
    seen: dict[str, Sighting] = {}
    for number, passage in enumerate(_passages(log)):
        if also:
            also(passage)
        for name, (says, unless) in list(pending.items()):
            if place := next(_places(passage, says, unless, 0, len(passage.text)), None):
                low, high = passage.line(*place)
                line = _excerpt(passage.text[low : place[0]], passage.text[place[0] : high])
                span = max(low - _TRACEBACK, 0), high
                before = (
                    (start, it) for it, sign, but in frameworks for start, _ in _places(passage, sign, but, *span)
                )
                seen[name] = Sighting(line, max(before, default=(0, ""))[1], (number, low))
                del pending[name]
    return seen


def _passages(log: TextIO) -> Iterator[Passage]:
    carried = ""
    while fresh := log.read(_CHUNK):
        text = carried + fresh + log.readline(_CHUNK)
        tail = text[-_OVERLAP:]
        carried = tail[tail.find("\n", 0, _OVERLAP // 2) + 1 :]
        yield Passage(_without_escapes(text).encode(errors="replace") + b"\n")


def _without_escapes(text: str) -> str:
    # Without its NULs, UTF-16 reads as UTF-8 does. No guess at one encoding would do for a log that mixes both.
    text = text.replace("\0", "")
    for spelling in _SPELT_ESCAPE:
        text = text.replace(spelling + "[", "\x1b[")
    return _SPELT_NEWLINE.sub("\n", _ESCAPE.sub("", text))


def _places(
    passage: Passage, says: list[Phrase], unless: list[Phrase], first: int, last: int
) -> Iterator[tuple[int, int]]:
    for phrase in says:
        excused_until = 0
        for start, end in phrase.places(passage, first, last):
            if end <= excused_until:
                continue
            low, high = passage.line(start, end)
            if any(any(excuse.places(passage, low, high)) for excuse in unless):
                excused_until = high
            else:
                yield start, end


def _excerpt(before: bytes, rest: bytes) -> str:
    head, tail = before.decode(errors="replace"), rest.decode(errors="replace")
    room = max(_SHOWN - len(tail), _SHOWN // 3)
    # Cuts fall between words, so that half a URL cannot get its password past the credential filter.
    if len(head) > room:
        head = "... " + head[-room:].partition(" ")[2]
    if len(tail) > _SHOWN:
        tail = (tail[:_SHOWN].rpartition(" ")[0] or tail[:_SHOWN]) + " ..."
    letters = (letter if letter.isprintable() and letter != "\ufffd" else " " for letter in head + tail)
    return " ".join("".join(letters).split())


def log_scores(seen: Mapping[str, Sighting], patterns: Mapping[str, LogPattern]) -> dict[str, float]:
    """How strongly the log alone points to each fault."""
    active = active_patterns(seen, patterns)
    failures = [
        (seen[name].place, pattern.points_to)
        for name, pattern in active.items()
        if max(pattern.points_to.values(), default=0) >= _FAILURE and not seen[name].is_warning
    ]
    weights: dict[str, list[float]] = {}
    for name in [name for name in active if active[name].only] or active:
        may_go_on = active[name].survivable or seen[name].is_warning
        later = [causes for place, causes in failures if may_go_on and place > seen[name].place]
        for id, weight in active[name].points_to.items():
            survived = later and not any(id in causes for causes in later)
            weights.setdefault(id, []).append(weight * _SURVIVED if survived else weight)
    scores = {id: max(found) + _FURTHER_MATCH * (sum(found) - max(found)) for id, found in weights.items()}
    for pattern in active.values():
        scores = {id: score * pattern.favours.get(id, 1) for id, score in scores.items()}
    return scores


def check_scores(output: str, patterns: Mapping[str, LogPattern]) -> dict[str, float]:
    """The same for a failed check's output, which is known to be about ROCm even where it does not say so."""
    return log_scores(scan(io.StringIO(f"ROCm\n{output}"), patterns), patterns)


def active_patterns(seen: Collection[str], patterns: Mapping[str, LogPattern]) -> dict[str, LogPattern]:
    return {
        name: pattern
        for name, pattern in patterns.items()
        if all(other in seen for other in (name, *pattern.with_signs))
        and not any(other in seen for other in pattern.without_signs)
    }
