"""Writes a `rocm` extra into a pyproject.toml, so that one uv.lock serves AMD and NVIDIA."""

import json
from collections.abc import Collection, Iterator
from typing import Any

import tomlkit
from msgspec import Struct
from packaging.utils import canonicalize_name
from tomlkit.items import AoT, Array, InlineTable

from rocmenv.base.errors import UsageError
from rocmenv.projects.managers import EXTRA, MARK

# uv resolves an extra apart only if it conflicts with another. It takes them in the order of their names, and prefers
# the versions that it chose before. Under this name, the resolution without ROCm comes first.
OPPOSITE = "without-rocm"
STUBS = ".rocm-extra"
_INDEX = "rocmenv"  # the start of the names of its indexes
_NOTE = f"From here on written by `{MARK}`, which replaces these lines."
_TARGET = "ROCM_SDK_TARGET_FAMILY"


class RocmExtra(Struct, frozen=True, kw_only=True):
    requirements: tuple[str, ...]
    indexes: dict[str, str]  # package -> the index that serves it
    urls: dict[str, dict[str, str]] = {}  # package -> marker -> wheel; only a URL wins over the project's own index
    stubs: tuple[str, ...] = ()  # packages that the extra leaves out
    sdk_metadata: dict[str, Any] = {}  # of `rocm`, an sdist whose build would ask for an AMD GPU at each `uv lock`
    target: str = ""  # for that build
    note: str = ""


class UvSettings(Struct, frozen=True, kw_only=True, rename="kebab"):
    """The shapes of those keys of `[tool.uv]` that only the export reads."""

    conflicts: tuple[tuple[dict[str, str], ...], ...] = ()
    default_groups: str | tuple[str, ...] = ()
    dependency_metadata: tuple[dict[str, Any], ...] = ()
    extra_build_variables: dict[str, dict[str, str]] = {}


def stub_text(name: str, version: str) -> str:
    """A project that satisfies a requirement, and that uv does not install."""
    return (
        f"# Written by `{MARK}`. With the {EXTRA} extra, nothing is installed for {name}.\n"
        f'[project]\nname = "{name}"\nversion = "{version}"\n\n[tool.uv]\npackage = false\n'
    )


def sources_of(uv: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The project's own entries of `[tool.uv.sources]`, each with its package."""
    for name, listed in uv.get("sources", {}).items():
        sources = listed if isinstance(listed, list) else [listed]
        yield from ((canonicalize_name(name), source) for source in sources if source.get("extra") != EXTRA)


def rivals_of(uv: dict[str, Any], names: Collection[str]) -> list[tuple[str, str]]:
    """The extras and groups that take one of these packages from elsewhere, such as ("extra", "cu128")."""
    sources = [source for name, source in sources_of(uv) if name in names]
    return sorted({(kind, source[kind]) for source in sources for kind in ("extra", "group") if kind in source})


def with_rocm_extra(text: str, extra: RocmExtra) -> str:
    """The text with the extra added, or brought up to date. All else stays as it is written."""
    newline = "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"
    mark = "\ufeff" if text.startswith("\ufeff") else ""  # uv reads past a byte order mark
    document = tomlkit.parse(text.removeprefix(mark).replace("\r\n", "\n"))
    before = document.unwrap()
    extras = _table(document, "project", "optional-dependencies")
    if any(canonicalize_name(name) == EXTRA for name in extras) and MARK not in text:
        hint = "Rename or remove that extra, and run this again."
        raise UsageError("extra-exists", f"The project has a `{EXTRA}` extra of its own.", hint)
    notes = [f"# {note}" for note in (_NOTE, extra.note) if note]
    lines = [*notes, *(f"{json.dumps(line)}," for line in extra.requirements)]
    extras[EXTRA] = tomlkit.array("[\n" + "".join(f"    {line}\n" for line in lines) + "]")
    extras.setdefault(OPPOSITE, [])

    uv = before.get("tool", {}).get("uv", {})
    rivals = [("extra", OPPOSITE), *rivals_of(uv, [*extra.indexes, *extra.stubs])]
    for pair in ([{"extra": EXTRA}, {kind: name}] for kind, name in rivals):
        if pair not in uv.get("conflicts", ()):
            _append(_table(document, "tool", "uv"), "conflicts", pair)
    _set_sdk(document, uv, extra)
    urls = dict.fromkeys(url for name, url in extra.indexes.items() if name not in extra.urls)
    index_names = {url: f"{_INDEX}-{number}" if number else _INDEX for number, url in enumerate(urls)}
    _set_sources(_table(document, "tool", "uv", "sources"), extra, index_names)
    wanted = [{"name": name, "url": url, "explicit": True} for url, name in index_names.items()]
    own = [index for index in uv.get("index", ()) if index.get("name", "").partition("-")[0] == _INDEX]
    _replace_tables(document, "index", own, wanted)
    return _with_line_ends(mark + tomlkit.dumps(document), text, newline)


def _with_line_ends(new: str, old: str, newline: str) -> str:
    """A file can mix them, so each line that was there keeps its own."""
    ends: dict[str, list[str]] = {}
    for line in old.split("\n")[:-1]:
        ends.setdefault(line.removesuffix("\r"), []).append("\r\n" if line.endswith("\r") else "\n")
    *lines, last = new.split("\n")
    return "".join(line + (ends.get(line) or [newline]).pop(0) for line in lines) + last


def _table(parent: Any, *keys: str) -> Any:
    for key in keys:
        if key not in parent:
            parent[key] = tomlkit.inline_table() if isinstance(parent, InlineTable) else tomlkit.table(key == "tool")
        parent = parent[key]
    return parent


def _inline(value: Any) -> Any:
    return tomlkit.value(_spelt(value))


def _spelt(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_spelt(item)}" for key, item in value.items()) + " }"
    return f"[{', '.join(map(_spelt, value))}]" if isinstance(value, list) else json.dumps(value)


def _append(table: Any, key: str, value: object) -> None:
    if key not in table:
        table[key] = tomlkit.array().multiline(True)
    table[key].append(value if isinstance(table[key], AoT) else _inline(value))


def _replace_tables(document: Any, key: str, old: list[Any], new: list[Any]) -> None:
    """In a list of tables under [tool.uv], put `new` in place of `old`."""
    if old == new:
        return
    uv = _table(document, "tool", "uv")
    for before, after in zip(old, new, strict=False):  # in place, which keeps the comments around them
        uv[key][uv[key].unwrap().index(before)].update(after)
    for before in old[len(new) :]:
        del uv[key][uv[key].unwrap().index(before)]
    for after in new[len(old) :]:
        _append(uv, key, after)


def _set_sdk(document: Any, uv: dict[str, Any], extra: RocmExtra) -> None:
    own = [entry for entry in uv.get("dependency-metadata", ()) if entry.get("name") == "rocm"]
    _replace_tables(document, "dependency-metadata", own, [extra.sdk_metadata] if extra.sdk_metadata else [])
    if extra.sdk_metadata:
        variables = _table(document, "tool", "uv", "extra-build-variables")
        variables.setdefault("rocm", _inline({_TARGET: extra.target}))
        if variables["rocm"].get(_TARGET) != extra.target:
            variables["rocm"][_TARGET] = extra.target


def _set_sources(table: Any, extra: RocmExtra, index_names: dict[str, str]) -> None:
    wanted = {name: [{"index": index_names[url]}] for name, url in extra.indexes.items() if name not in extra.urls}
    wanted |= {name: [{"url": url, "marker": when} for when, url in urls.items()] for name, urls in extra.urls.items()}
    wanted |= {name: [{"path": f"{STUBS}/{name}"}] for name in extra.stubs}
    keys = {str(canonicalize_name(key)): key for key in table}
    for name in keys | wanted:
        key, new = keys.get(name, name), [source | {"extra": EXTRA} for source in wanted.get(name, ())]
        listed = table[key].unwrap() if key in table else []
        listed = listed if isinstance(listed, list) else [listed]
        theirs = [source for source in listed if source.get("extra") != EXTRA]
        if [source for source in listed if source not in theirs] == new:
            continue
        if not (theirs or new):
            del table[key]
        elif theirs and isinstance(table[key], Array | AoT):
            for position in reversed([number for number, source in enumerate(listed) if source not in theirs]):
                del table[key][position]
            for source in new:
                _append(table, key, source)
        else:
            sources = theirs + new
            table[key] = _inline(sources).multiline(True) if sources[1:] else _inline(sources[0])
