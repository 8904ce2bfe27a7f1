"""A corrected copy of an application's config file, from the `set` and `remove` keys of its profile's settings."""

import difflib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rocmenv.base.errors import UsageError
from rocmenv.catalog.profile_schema import Setting, Value
from rocmenv.doctor.config import ConfigFile, ConfigRules, entries_at, uses
from rocmenv.doctor.config_edits import KeyPath, edited


class Correction(Struct, frozen=True):
    path: str  # of the copy
    diff: tuple[str, ...]


def correct_config(path: Path, rules: ConfigRules) -> Correction | None:
    """Write the corrected copy beside the file. None if nothing in it can be corrected."""
    original = config = ConfigFile.read(path)
    # One correction can call for another, as a change of attention does for packing.
    for _ in rules.settings:
        before = config
        for setting in rules.settings:
            config = _corrected(config, setting) or config
        if config == before:
            break
    if config == original:
        return None
    if "\N{REPLACEMENT CHARACTER}" in config.text:
        line = config.text.partition("\N{REPLACEMENT CHARACTER}")[0].count("\n") + 1
        raise UsageError("invalid-config", f"Line {line} of {path} is not UTF-8.", "Save the file as UTF-8.")
    copy = _write_beside(path, config.text.encode())
    # Without context, since a neighbouring line may hold a token.
    lines = original.text.splitlines(), config.text.splitlines()
    return Correction(str(copy), tuple(difflib.unified_diff(*lines, str(path), str(copy), n=0, lineterm="")))


def _corrected(config: ConfigFile, setting: Setting) -> ConfigFile | None:
    """With all of a setting's changes, or None if one cannot be made."""
    for path, value in list(_changes(config, setting)):
        text = edited(config.text, config.syntax, path, value)
        if text is None:
            return None
        config = replace(config, text=text)
    return config


def _changes(config: ConfigFile, setting: Setting) -> Iterator[tuple[KeyPath, Value | None]]:
    if not (setting.set or setting.remove):
        return
    keys = config.keys()
    used = [path for path, _ in uses(setting, keys)]
    if not used:
        return
    for dotted, value in setting.set.items():
        present = [path for path, _ in entries_at(keys, dotted)]
        yield from ((path, value) for path in (used if dotted == setting.key else present or [(*dotted.split("."),)]))
    for dotted in setting.remove:
        present = [path for path, _ in entries_at(keys, dotted)]
        gone = used if dotted == setting.key else present
        if gone == present:  # an emptied list goes with its key
            gone = list(dict.fromkeys(path[:-1] if isinstance(path[-1], int) else path for path in gone))
        yield from ((path, None) for path in reversed(gone))


def _write_beside(path: Path, content: bytes) -> Path:
    """As NAME.rocm.EXT, or under the next free number. A file that holds just this already is used again."""
    names = itertools.chain(["rocm"], (f"rocm-{number}" for number in itertools.count(2)))
    mode = path.stat().st_mode & 0o666 | 0o200  # as private as the original
    try:
        while True:
            copy = path.with_name(f"{path.stem}.{next(names)}{path.suffix}")
            if not os.path.lexists(copy):
                with open(copy, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                    file.write(content)
            if copy.is_file() and copy.read_bytes() == content:
                return copy
    except OSError as error:
        hint = f"Copy {path.name} to a folder that you can write in, and correct it there."
        raise UsageError("unwritable-file", f"Cannot write {copy}: {error.strerror}.", hint) from error
