"""A script's inline metadata (PEP 723)."""

import re
from pathlib import Path

import tomli
from msgspec import Struct

from rocmenv.base.errors import UsageError
from rocmenv.base.text import convert, read_text
from rocmenv.projects.listing import Listing
from rocmenv.projects.metadata import ProjectMetadata, display_path
from rocmenv.projects.requirements_txt import invalid
from rocmenv.projects.uv_table import UvTable, own_sources, strings
from rocmenv.session import Session

_START, _END = "# /// script", "# ///"


class _Tools(Struct, frozen=True):
    uv: UvTable = UvTable()


class _Script(Struct, frozen=True, rename="kebab"):
    dependencies: tuple[str, ...] = ()
    requires_python: str = ""
    tool: _Tools = _Tools()


def read(path: Path, session: Session) -> Listing:
    try:
        script = convert(tomli.loads(_block(path)), _Script, path)
    except (tomli.TOMLDecodeError, RecursionError) as error:
        summary = f"The script block of {display_path(path)} is not valid TOML: {error}."
        raise UsageError("invalid-toml", summary, "Correct that line.") from error
    uv = script.tool.uv
    metadata = ProjectMetadata(
        folder=path.parent,
        file=path,
        requires_python=script.requires_python,
        dependencies=script.dependencies,
        sources=own_sources(path.parent, uv, {}),
        indexes=uv.indexes(),
        constraints=uv.constraint_dependencies,
        overrides=strings(uv.override_dependencies),
        excludes=strings(uv.exclude_dependencies),
    )
    return Listing(metadata=metadata)


def _block(path: Path) -> str:
    """The block's TOML, on the lines that it has in the file. It ends at the last `# ///` of its comment."""
    lines, shown = [line.rstrip() for line in re.split(r"\r\n?|\n", read_text(path))], display_path(path)
    if _START not in lines:
        summary = f"{shown} has no `{_START}` block, which is where a script lists what it needs."
        raise UsageError("unread-format", summary, "Give its project's folder, or name the packages: setup NAME...")
    start = lines.index(_START) + 1
    stop = next((at for at in range(start, len(lines)) if not lines[at].startswith("#")), len(lines))
    end = max((at for at in range(start, stop) if lines[at] == _END), default=0)
    if not end:
        raise invalid(
            f"{shown}:{start}", "the script block is not closed", f"Start each line with #, and end with `{_END}`."
        )
    if _START in lines[start:]:
        raise invalid(f"{shown}:{lines.index(_START, start) + 1}", "this is a second script block", "Keep only one.")
    return "\n" * start + "\n".join(line[1:].removeprefix(" ") for line in lines[start:end])
