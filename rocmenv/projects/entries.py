"""One requirement, in any of the forms that pip takes, and its marker before the Python is chosen."""

import re
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from msgspec import Struct
from msgspec.structs import replace
from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from rocmenv.base.files import url_path
from rocmenv.base.platform import PLATFORM
from rocmenv.projects.requirements_txt import excerpt, expand_variables, invalid

_MINORS = tuple(f"3.{minor}" for minor in range(7, 20))
_PYTHONS = tuple(f"{minor}.{micro}" for minor in _MINORS for micro in (0, 99))
_FULL_VERSION = re.compile(r"3\.\d+\.\d+")
_EXTRA = re.compile(r'\bextra (==|!=) "([^"]*)"|"([^"]*)" (==|!=) extra\b')
_TRUE, _FALSE = 'os_name != ""', 'os_name == ""'

ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar")
_NAMED = re.compile(r"([A-Za-z0-9][\w.-]*\s*(?:\[[^\]]*\]\s*)?)@\s*(.+)")
_URL = re.compile(r"[A-Za-z][\w+]*://|file:|git\+git@")
_TRAILING_EXTRAS = re.compile(r"\[([\w\s,.-]*)\]$")
_MARKER_AFTER_URL = re.compile(r";(?=\s|\(|(?:python|sys|os|platform|implementation)_)")
_EGG = re.compile(r"[A-Za-z0-9][\w.-]*?(?=-\d|-dev$|[^\w.-]|$)")
# pip took these until 24.1, and many files still have them: ">=2.0.0+cu118", ">=1.20.*".
_LEGACY_BOUND = re.compile(r"((?:[<>]=?|~=)\s*\d+(?:\.\d+)*)(?:\+[\w.]+|\.\*)")
# What uv, reading the requirement back, or git would take for an option, a comment or a continued line.
_READ_AS_OPTION = re.compile(r"\s[-#]|(?:@|://)(?:-|%2[dD])|\\")


@lru_cache(maxsize=1024)
def _outcomes(marker: str) -> frozenset[bool]:
    """What a marker can come to on this platform, over every Python that might be chosen."""
    parsed = Marker(marker)
    pythons = (*_PYTHONS, *_FULL_VERSION.findall(marker)[:8]) if "python" in marker else _PYTHONS[:1]
    return frozenset(PLATFORM.evaluate(parsed, python) for python in pythons)


def can_apply(marker: str) -> bool:
    """Whether it holds on this platform under some Python."""
    return not marker or True in _outcomes(marker)


def both(first: str, second: str) -> str:
    return f"({first}) and ({second})" if first and second else first or second


def negated(marker: str) -> str:
    """The opposite of a marker. The standard has no "not", so it lists the Pythons on which the marker fails."""
    parsed = Marker(marker or _TRUE)
    failing = [minor for minor in _MINORS if not PLATFORM.evaluate(parsed, minor)]
    if len(failing) == len(_MINORS):
        return ""
    return " or ".join(f'python_version == "{minor}"' for minor in failing) or _FALSE


def for_extras(marker: str, extras: Collection[str]) -> str:
    """What is left of a marker in normal form once the extras are known."""

    def decide(match: re.Match[str]) -> str:
        chosen = canonicalize_name(match[2] or match[3] or "") in extras
        return _TRUE if chosen == ((match[1] or match[4]) == "==") else _FALSE

    decided = _EXTRA.sub(decide, marker)
    return "" if decided != marker and _outcomes(decided) == {True} else decided


class WheelName(Struct, frozen=True):
    filename: str
    name: str
    version: str
    python: str  # "3.10" if it is for that Python alone


class ParsedRequirement(Struct, frozen=True, kw_only=True):
    where: str
    written: str = ""  # for messages: its variables, which may hold secrets, are not filled in
    name: str = ""  # canonical; empty where a URL or path does not tell
    extras: tuple[str, ...] = ()
    specifier: str = ""
    url: str = ""
    path: str = ""  # as written
    marker: str = ""
    editable: bool = False
    hashes: tuple[str, ...] = ()

    @property
    def by_name(self) -> str:
        """PEP 508, leaving out where it comes from."""
        return self._head + self.specifier + self._tail

    @property
    def text(self) -> str:
        if not self.url:
            return self.by_name
        return f"{self._head} @ {self.url}{self._tail}" if self.name else self.url + self._head + self._tail

    @property
    def wheel(self) -> WheelName | None:
        filename = Path(self.path or url_path(self.url)).name
        try:
            name, version, _, tags = parse_wheel_filename(filename)
        except InvalidWheelFilename:
            return None
        only = re.fullmatch(r"cp3(\d+)", " ".join({tag.interpreter for tag in tags if tag.abi != "abi3"}))
        return WheelName(filename, name, str(version), f"3.{only[1]}" if only else "")

    def without_location(self) -> "ParsedRequirement":
        """The same requirement by name. A wheel's version is kept, but not its build's label."""
        specifier = f"=={self.wheel.version.partition('+')[0]}" if self.wheel else self.specifier
        return replace(self, url="", path="", editable=False, specifier=specifier)

    @property
    def _head(self) -> str:
        return f"{self.name}[{','.join(self.extras)}]" if self.extras else self.name

    @property
    def _tail(self) -> str:
        return f" ; {self.marker}" if self.marker else ""


def parse_entry(written: str, where: str, editable: bool = False) -> ParsedRequirement:
    """Parse one requirement. `where` names its file and line in messages."""
    try:
        text = expand_variables(written, where).strip()
        # After -e, a bare word is a folder.
        entry = _by_location(text, where) if editable and not _NAMED.fullmatch(text) else _parse(text, where)
        entry = replace(entry, written=written, editable=editable)
        # These two raise for a marker or a URL that means nothing.
        can_apply(entry.marker)
        urlsplit(entry.url.replace("git+git@", "//"))
        if _READ_AS_OPTION.search(entry.text) or not (entry.text + entry.path).isprintable():
            raise ValueError
        return replace(entry, name=entry.name or entry.wheel.name) if entry.wheel else entry
    except (ValueError, UndefinedComparison, UndefinedEnvironmentName, RecursionError, SyntaxError):
        raise invalid(where, f"{excerpt(written)} is not a valid requirement", _hint(written)) from None


def without_legacy_bounds(text: str) -> str:
    return _LEGACY_BOUND.sub(r"\1", text)


def _parse(text: str, where: str) -> ParsedRequirement:
    named = None if _URL.match(text) else _NAMED.fullmatch(text)
    if named and (_URL.match(named[2]) or _is_path(named[2])):
        head = _by_name(named[1], where)
        located = _by_location(named[2], where)
        return replace(located, name=head.name, extras=head.extras or located.extras)
    return _by_location(text, where) if _URL.match(text) or _is_path(text) else _by_name(text, where)


def _is_path(text: str) -> bool:
    location = _TRAILING_EXTRAS.sub("", text.partition(";")[0].strip())
    if re.search(r"[<>=]|://", location):
        return False
    return location.startswith((".", "~")) or "/" in location or "\\" in location or location.endswith(ARCHIVES)


def _by_name(text: str, where: str) -> ParsedRequirement:
    head, semicolon, marker = text.partition(";")
    parsed = Requirement(without_legacy_bounds(head) + semicolon + marker)
    if parsed.url:
        raise ValueError
    return ParsedRequirement(
        where=where,
        name=canonicalize_name(parsed.name),
        extras=tuple(sorted(map(canonicalize_name, parsed.extras))),
        specifier=str(parsed.specifier),
        marker=str(parsed.marker or ""),
    )


def _by_location(text: str, where: str) -> ParsedRequirement:
    location, *marker = (part.strip() for part in _MARKER_AFTER_URL.split(text, maxsplit=1))
    egg = parse_qs(location.partition("#")[2]).get("egg", [""])[0]
    extras, name = _TRAILING_EXTRAS.search(egg or location), _EGG.match(egg)
    head = _by_name((name[0] if name else "unnamed") + (extras[0] if extras else ""), where)
    entry = replace(head, name=head.name if name else "", marker=str(Marker(marker[0])) if marker else "")
    location = _without_egg(location) if egg else _TRAILING_EXTRAS.sub("", location)
    if not location:
        raise ValueError
    if location.startswith("file:"):
        return replace(entry, path=str(url_path(location)))
    if not _URL.match(location):
        return replace(entry, path=location)
    if re.search(r"\s", location):
        raise ValueError
    return replace(entry, url=location)


def _without_egg(location: str) -> str:
    address, _, fragment = location.partition("#")
    rest = "&".join(part for part in fragment.split("&") if not part.startswith("egg="))
    return f"{address}#{rest}" if rest else address


def _hint(written: str) -> str:
    if re.match(r"(name|channels|dependencies):|\[[\w.-]+\]$", written):
        return "This is not a requirements file. For a pyproject.toml, pass its folder; conda's file must end in .yml."
    if re.fullmatch(r"[\w.-]+\s*=\s*\d[\w.*+]*", written):
        return "Pin a version with ==, not =."
    if re.match(r"\S+\s+\w", written):
        return "Write one requirement a line, such as name==1.2, and start a comment with #."
    return "Write it as name, name==1.2, name>=1,<2, name @ URL, or ./folder."
