"""Changes one key of a YAML, JSON or TOML text, and leaves its comments and layout as they are."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal

import tomli
import tomlkit
import yaml
from yaml import MappingNode, Node, SequenceNode

from rocmenv.catalog.profile_schema import Value

Syntax = Literal["yaml", "json", "toml"]
KeyPath = tuple[object, ...]  # keys, and places in lists
PARSERS: dict[Syntax, Callable[[str], Any]] = {"yaml": yaml.safe_load, "json": json.loads, "toml": tomli.loads}
_Splice = tuple[int, int, str]  # what takes the place of text[start:end]


def edited(text: str, syntax: Syntax, path: KeyPath, value: Value | None) -> str | None:
    """The text with this value at `path`, or without the entry for None.

    It is None where the file would then differ in anything else, as when a YAML anchor shares the value.
    """
    parse = PARSERS[syntax]
    with suppress(yaml.YAMLError, ValueError, LookupError, TypeError, RecursionError):
        if syntax == "toml":
            document = tomlkit.parse(text)
            _change(document, path, value)
            result = document.as_string()
        else:
            result = _spliced(text, syntax, path, value)
        expected = parse(text)
        _change(expected, path, value)
        if json.dumps(_ordered(parse(result) or {})) == json.dumps(_ordered(expected)):
            return result
    return None


def _ordered(data: object) -> object:
    """Data in a form that compares equal where it means the same, NaN included, and where `true` is not 1."""
    if isinstance(data, dict):
        return sorted((repr(key), _ordered(value)) for key, value in data.items())
    return [_ordered(item) for item in data] if isinstance(data, list) else repr(data)


def _change(data: Any, path: KeyPath, value: Value | None) -> None:
    for key in path[:-1]:
        data = data[key]
    if value is None:
        del data[path[-1]]
    else:
        data[path[-1]] = value


def _spliced(text: str, syntax: Syntax, path: KeyPath, value: Value | None) -> str:
    # JSON is YAML but for its tabs, and spaces in their place keep every offset.
    parent: Any = yaml.compose(text.replace("\t", " ") if syntax == "json" else text, yaml.SafeLoader)
    for key in path[:-1]:
        parent = [node for name, _, node in _entries(parent) if name == key][-1]
    entries = list(_entries(parent))
    places = [place for place, (name, _, _) in enumerate(entries) if name == path[-1]]
    if not places and value is not None:
        start, end, new = _addition(text, parent, entries[-1][1:], _spelled({path[-1]: value}, syntax))
    elif value is not None:
        node = entries[places[-1]][2]
        start, end = node.start_mark.index, _end(text, node)
        new = " " * (start == end) + _spelled([value], syntax)
    else:
        start, end, new = _removal(text, parent, [entry[1:] for entry in entries], places[-1])
    result = text[:start] + new + text[end:]
    # Of a key that stands twice, the last counts, so the first must go as well.
    return _spliced(result, syntax, path, None) if value is None and len(places) > 1 else result


def _entries(parent: Node) -> Iterator[tuple[object, Node, Node]]:
    """The key or place of each entry, with the nodes that begin and end it."""
    if isinstance(parent, MappingNode):
        yield from ((key.value, key, node) for key, node in parent.value)
    elif isinstance(parent, SequenceNode):
        yield from ((place, node, node) for place, node in enumerate(parent.value))


def _spelled(single: object, syntax: Syntax) -> str:
    """What stands between the brackets of a list or a table."""
    if syntax == "json":
        return json.dumps(single)[1:-1]
    return yaml.safe_dump(single, default_flow_style=True, width=1 << 20).strip()[1:-1]


def _is_bracketed(node: Node) -> bool:
    return bool(getattr(node, "flow_style", False))


def _end(text: str, node: Node) -> int:
    """Where a node's own text ends. The parser's mark lies past the comments and empty lines that follow a block."""
    if isinstance(node.value, list) and not _is_bracketed(node):
        return _end(text, list(_entries(node))[-1][2])
    start = node.start_mark.index
    return int(start + len(text[start : node.end_mark.index].rstrip()))


def _line_start(text: str, offset: int) -> int:
    return text.rfind("\n", 0, offset) + 1


def _line_end(text: str, offset: int) -> int:
    return offset + len(re.split(r"[\r\n]", text[offset:], maxsplit=1)[0])


def _addition(text: str, parent: Node, last: tuple[Node, Node], entry: str) -> _Splice:
    key, end = last[0].start_mark, _end(text, last[1])
    new_line = "\r\n" if "\r\n" in text else "\n"
    if _is_bracketed(parent):
        before = text[_line_start(text, key.index) : key.index]
        return end, end, f",{new_line + before if before.isspace() else ' '}{entry}"
    end = _line_end(text, max(end, key.index))
    return end, end, f"{new_line}{' ' * key.column}{entry}"


def _removal(text: str, parent: Node, entries: Sequence[tuple[Node, Node]], place: int) -> _Splice:
    start, end = entries[place][0].start_mark.index, _end(text, entries[place][1])
    if not _is_bracketed(parent):
        return _line_start(text, start), (text.find("\n", end) + 1) or len(text), ""
    if place + 1 < len(entries):
        return start, entries[place + 1][0].start_mark.index, ""
    return _end(text, entries[place - 1][1]) if place else start, end, ""
