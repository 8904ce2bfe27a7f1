"""conda's environment.yml, as requirements for a venv."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import yaml
from msgspec import Struct
from msgspec.structs import replace

from rocmenv.base.errors import UsageError
from rocmenv.base.requirements import canonicalize_name, glob_matches, is_specifier, name_of, version_matches
from rocmenv.base.results import Change
from rocmenv.base.system import SYSTEM
from rocmenv.base.text import read_text
from rocmenv.catalog.rules import Rules, conda_names, leftover
from rocmenv.indexes.client import IndexClient
from rocmenv.projects.listing import Listing
from rocmenv.projects.metadata import display_path
from rocmenv.projects.requirements_txt import PASTED, Line, excerpt, invalid, is_python_build, parse_lines
from rocmenv.session import Session

MAX_ENTRIES = 5000

_SPEC = re.compile(
    r"(?:\S*::)?(?P<name>\w[\w.+-]*)"
    r"(?:(?=[ <>=!~]) ?(?P<version>[\w.*+!,|<>=~]*?[\w*])(?:[= ](?P<build>[\w.*+]+))?)?"
    r"(?: *\[(?P<keys>[^\]]*)\])?",
    re.ASCII,
)
_SPACED_OPERATOR = re.compile(r"(?<=[<>=,|]) +| +(?=[,|])")
_VERSION_KEY = re.compile(r"""version *= *(?:"([^"]*)"|'([^']*)'|([^, ]*))""")
_CLAUSE = re.compile(r"([<>=!~]*)(.*?)(\.?\*)?$")
_SELECTED = {"linux": ("sel(linux)", "sel(unix)"), "windows": ("sel(win)",)}[SYSTEM]
_NOT_PYTHON = "a conda package that is not a Python one"


class _Spec(Struct, frozen=True):
    where: str
    name: str
    specifier: str
    build: str = ""


def read(path: Path, session: Session) -> Listing:
    source = display_path(path)
    entries = list(islice(_entries(_dependencies(path, source), source), MAX_ENTRIES + 1))
    if len(entries) > MAX_ENTRIES:
        raise invalid(source, f"over the limit of {MAX_ENTRIES} dependencies", "Is it the right file?")
    for_pip = [entry for entry in entries if isinstance(entry, Line)]
    specs = [_renamed(entry) for entry in entries if isinstance(entry, _Spec)]
    # conda runs pip last, so pip's version wins.
    skipped = {"python", "pip", *(name_of(line.requirement) for line in for_pip)}
    wanted = [spec for spec in specs if canonicalize_name(spec.name) not in skipped]
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(partial(_translated, rules=session.catalog.rules, index=session.index), wanted))
    changes = tuple(change for _, change in outcomes if change)
    lost = ", ".join(change.package for change in changes if change.action == "drop" and change.reason != _NOT_PYTHON)
    return Listing(
        lines=[*(line for line, _ in outcomes if line), *for_pip],
        python=next((_minor_range(spec.specifier) for spec in specs if spec.name == "python"), ""),
        changes=changes,
        warnings=(f"These packages of {source} cannot go into a venv, and are left out: {lost}.",) if lost else (),
    )


def _dependencies(path: Path, source: str) -> list[yaml.Node]:
    """As nodes, which know their lines, and in which 3.10 is not a number."""
    try:
        top = yaml.compose(read_text(path).translate(PASTED), Loader=yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", "") or "it cannot be parsed"
        summary = f"{source}{f':{mark.line + 1}' if mark else ''} is not valid YAML: {problem}."
        raise UsageError("invalid-yaml", summary, "Correct that line. YAML is indented with spaces.") from error
    pairs = top.value if isinstance(top, yaml.MappingNode) else ()
    lists = [value for key, value in pairs if key.value == "dependencies" and isinstance(value, yaml.SequenceNode)]
    if not lists:
        summary = f"{source} has no list of `dependencies:`, so it is not a conda environment."
        raise UsageError("unread-format", summary, "Give the project's environment.yml, its folder, or -r FILE.")
    return [node for found in lists for node in found.value]


def _entries(nodes: list[yaml.Node], source: str) -> Iterator[_Spec | Line]:
    for node in nodes:
        where = f"{source}:{node.start_mark.line + 1}"
        for key, value in node.value if isinstance(node, yaml.MappingNode) else [(None, node)]:
            if key and key.value == "pip":
                yield from _pip_lines(value, source)
            elif key and not str(key.value).startswith("sel("):
                raise invalid(where, "this is neither a conda package nor a `pip:` list", "Write it as name=1.2.")
            elif (not key or key.value in _SELECTED) and (text := _text(value, source)):
                yield _parse(text, where)


def _pip_lines(node: yaml.Node, source: str) -> Iterator[Line]:
    for item in node.value if isinstance(node, yaml.SequenceNode) else [node]:
        where = f"{source}:{item.start_mark.line + 1}"
        yield from (replace(line, where=where) for line in parse_lines(_text(item, source).splitlines(), source))


def _text(node: yaml.Node, source: str) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise invalid(f"{source}:{node.start_mark.line + 1}", "this is not one requirement", "Check its indentation.")
    return str(node.value).strip()


def _parse(text: str, where: str) -> _Spec:
    """A match spec: `numpy`, `numpy=1.26`, `numpy 1.26.4 py310_0`, `conda-forge::numpy[version='>=1,<2']`."""
    found = _SPEC.fullmatch(_SPACED_OPERATOR.sub("", " ".join(text.split()))) if len(text) < 500 else None
    if not found:
        raise invalid(where, f"{excerpt(text)} is not a conda package", "Write it as name=1.2, or put it under `pip:`.")
    key = _VERSION_KEY.search(found["keys"] or "")
    version = "".join(key.groups("")) if key else found["version"] or ""
    return _Spec(where, found["name"].lower(), _specifier(version), found["build"] or "")


def _specifier(version: str) -> str:
    """As a PEP 440 range; empty if there is none. Of alternatives, the last is taken. In conda, =1.2 is any 1.2.x."""
    clauses = []
    for clause in version.rpartition("|")[2].split(","):
        operator, number, star = _CLAUSE.findall(clause)[0]
        if number and operator in ("", "=", "==", "!="):
            is_prefix = (star or operator == "=") and re.fullmatch(r"[\d.]+", number)
            clauses.append(f"{'!=' if operator == '!=' else '=='}{number}{'.*' if is_prefix else ''}")
        elif number:
            clauses.append(operator + number)
    return ",".join(clauses) if is_specifier(",".join(clauses)) else ""


def _minor_range(specifier: str) -> str:
    return re.sub(r"==(\d+\.\d+)[\w.*]*", r"==\1.*", specifier)


def _renamed(spec: _Spec) -> _Spec:
    return replace(spec, name=conda_names().on_pypi.get(spec.name, spec.name))


def _translated(spec: _Spec, rules: Rules, index: IndexClient) -> tuple[Line | None, Change | None]:
    """The requirement that a conda package stands for, if any, and what to tell the user."""
    name, names = canonicalize_name(spec.name), conda_names()
    line = Line(spec.where, name + spec.specifier, ())

    def dropped(reason: str) -> tuple[None, Change]:
        return None, Change(spec.name, "drop", reason, (spec.where.rpartition(":")[0],))

    if spec.name in names.programs:
        return dropped("a program, which your system's package manager can install")
    if glob_matches(spec.name, names.not_python) and spec.name not in names.despite_prefix:
        return dropped(_NOT_PYTHON)
    if leftover(name, pinned=False) or rules.could_bring_cuda(name) or name in rules.packages:
        return line, None
    is_python = spec.name in names.on_pypi.values() or is_python_build(spec.build)
    if spec.build and "*" not in spec.build and not is_python:
        return dropped(_NOT_PYTHON)
    files = index.ordinary_files(name)
    if any(version_matches(file.version, spec.specifier) for file in files):
        return line, None
    if files and is_python:
        reason = f"the index has no {spec.specifier}, so any version is taken"
        return replace(line, requirement=name), Change(name, "translate", reason, (spec.where,))
    return dropped("the index has no such release" if files else "the index has no such package")
