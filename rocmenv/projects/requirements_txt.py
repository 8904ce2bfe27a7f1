"""The syntax of a requirements file, as pip defines it, and the lines that `conda list --export` writes."""

import os
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from msgspec import Struct

from rocmenv.base.credentials import hide_in_urls, hide_tokens_of, without_credentials
from rocmenv.base.errors import UsageError

MAX_LINE_LENGTH = 100_000  # with its continuations; the hashes of a package with 500 wheels take half of it
_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url", "-f": "--find-links"}
_ALIASES = _SHORT | {"-C": "--config-settings", "-U": "--upgrade", "--pypi-url": "--index-url"}
_WITH_VALUE = (
    *_SHORT.values(),
    *("--extra-index-url", "--hash", "--trusted-host", "--no-binary", "--only-binary", "--use-feature"),
    *("--config-settings", "--global-option", "--install-option", "--all-releases", "--only-final"),
)
_FLAGS = (
    *("--no-index", "--pre", "--prefer-binary", "--require-hashes", "--upgrade"),
    *("--no-deps", "--no-build-isolation", "--no-cache-dir"),
)
_COMMENT = re.compile(r"(?:^|\s)#.*")
_OPTION_START = re.compile(r"(?<!\S)-(?=--?|[A-Za-z])|^-")
_WORD = re.compile(r"""(?:[^\s"']+|"[^"]*"|'[^']*'|\S)+""")
_QUOTED = re.compile(r"""(["'])(.*)\1""")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_USERINFO = re.compile(r"(?<=://)[^/\s]+@")
# What a web page or a word processor leaves in pasted text.
PASTED = str.maketrans("\u00a0\u2018\u2019\u201c\u201d", " ''\"\"", "\ufeff\u200b")

_CONDA_LINE = re.compile(r"(\w[\w.+-]*)=(\w[\w.+!]*)=(\w[\w.+]*)")
_PYTHON_BUILD = re.compile(r"(?:^|[\d_]|cpu|gpu|mkl)py[\dh_]|^pypi_|^py$")


class Line(Struct, frozen=True):
    where: str  # "requirements.txt:12"
    requirement: str  # empty on a line of options
    options: tuple[tuple[str, str], ...]  # long name and value


def invalid(where: str, problem: str, hint: str = "Correct that line.") -> UsageError:
    return UsageError("invalid-requirement", without_credentials(f"{where}: {problem}."), without_credentials(hint))


def excerpt(text: str) -> str:
    text = without_credentials(text)
    return repr(text if len(text) <= 120 else text[:117] + "...")


def parse_lines(lines: Iterable[str], source: str) -> Iterator[Line]:
    for number, text in _logical_lines(lines):
        where = f"{source}:{number}"
        if len(text) > MAX_LINE_LENGTH:
            raise invalid(where, f"the line is over the limit of {MAX_LINE_LENGTH} characters", "Is it the right file?")
        if "\0" in text:
            hint = "If PowerShell's >> appended UTF-16 to it, save the whole file as UTF-8."
            raise invalid(where, "this is not plain text", hint)
        start = _OPTION_START.search(text)
        cut = start.start() if start else len(text)
        yield Line(where, text[:cut].strip(), tuple(_options(text[cut:], where)))


def expand_variables(text: str, where: str) -> str:
    """Fill in `${NAME}`. The result may hold a secret, so messages quote the text as it was written."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise invalid(where, f"the variable {match[1]} is not set", f"Export {match[1]}, then run this again.")
        found = os.environ[match[1]]
        if "://" in found:
            hide_tokens_of(found)
        elif not re.fullmatch(r"(v|cu|rocm|torch)?\d+(\.\d+)+|main|master|latest|stable|nightly", found):
            hide_in_urls(found)
        return found

    def userinfo(match: re.Match[str]) -> str:
        # Unquoted, a token's "/" or "#" would end the credentials early, and the rest would be shown as a host.
        return _VARIABLE.sub(lambda variable: quote(value(variable), safe=":%"), match[0])

    return _VARIABLE.sub(value, _USERINFO.sub(userinfo, text))


def _logical_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    parts: list[str] = []
    first = 0
    for number, line in enumerate([*lines, ""], start=1):
        text = _COMMENT.sub("", line.translate(PASTED)).rstrip()
        first = first if parts else number
        parts.append(text.removesuffix("\\"))
        if not text.endswith("\\"):
            if joined := "".join(parts).strip():
                yield first, joined
            parts.clear()


def _options(text: str, where: str) -> Iterator[tuple[str, str]]:
    groups: list[list[str]] = []
    for word in _WORD.findall(text):
        awaits_value = len(groups) > 0 and len(groups[-1]) == 1 and groups[-1][0] in _WITH_VALUE
        if (word.startswith("-") and word != "-" and not awaits_value) or not groups:
            groups.append(_option(word, where))
        else:
            groups[-1].append(word)
    for name, *words in groups:
        value = " ".join(words)  # as uv does, so that a path with a space needs no quotes
        if bool(value) != (name in _WITH_VALUE):
            problem = f"takes no value, but has {excerpt(value)}" if value else "needs a value"
            raise invalid(where, f"{name} {problem}")
        quoted = _QUOTED.fullmatch(value)
        yield name, quoted[2] if quoted else value


def _option(word: str, where: str) -> list[str]:
    """The option's long name, and the value if one is attached."""
    name, attached = word.partition("=")[::2] if word.startswith("--") else (word[:2], word[2:].removeprefix("="))
    name = _ALIASES.get(name, name)
    known = _WITH_VALUE + _FLAGS
    matches = [name] if name in known else [option for option in known if len(name) > 2 and option.startswith(name)]
    if len(matches) != 1:
        raise invalid(where, f"{excerpt(word)} is neither a requirement nor an option of a requirements file")
    return [matches[0], attached] if attached else matches


class CondaPackage(Struct, frozen=True):
    name: str
    version: str
    is_python_package: bool


def is_python_build(build: str) -> bool:
    """Whether conda's build string is that of a Python package."""
    return bool(_PYTHON_BUILD.search(build))


def conda_package(line: str) -> CondaPackage | None:
    match = _CONDA_LINE.fullmatch(line)
    return CondaPackage(match[1], match[2], is_python_build(match[3])) if match else None
