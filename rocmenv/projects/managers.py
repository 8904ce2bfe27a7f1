"""Which commands of a project's own uv or Poetry would put CUDA's torch in place of an environment's stack."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from rocmenv.base import shell
from rocmenv.base.text import read_text

EXTRA = "rocm"
MARK = "rocmenv export uv"  # in a comment, it shows which entries of a pyproject.toml are that command's


def manager_warnings(venv: Path, sources: tuple[str, ...]) -> Iterator[str]:
    """`sources` are the folders or files that the environment was made from."""
    # uv changes only its project's .venv. Poetry also changes whichever venv is active.
    home = [venv.parent] if venv.name == ".venv" else []
    texts = {folder: _pyproject(folder) for folder in (*home, *map(Path, sources))}
    run = f"rocmenv run {shell.quote(str(venv))} --"
    for folder in (folder for folder in home if _uses("uv", folder, texts[folder])):
        instead = f"give the project a `{EXTRA}` extra with `rocmenv export uv {shell.quote(str(folder))}`"
        if MARK in texts[folder]:
            instead = f"give `uv sync` and `uv run` the option `--extra {EXTRA}`"
        yield (
            "`uv sync` would replace ROCm's torch with the CUDA build. So would `uv run`, `uv add` and `uv remove` "
            f"in a shell where the environment is not activated. Use `{run} COMMAND`, and `uv add --no-sync` and then "
            f"this setup again. Or {instead}."
        )
    if any(_uses("poetry", folder, text) for folder, text in texts.items()):
        yield (
            "`poetry install`, `sync`, `add` and `update` would replace ROCm's torch with the CUDA build. Use "
            "`poetry add --lock` or `poetry update --lock`, then run this setup again. `poetry run` is safe."
        )


def _pyproject(folder: Path) -> str:
    return read_text(folder / "pyproject.toml") if os.path.isfile(folder / "pyproject.toml") else ""


def _uses(tool: str, folder: Path, text: str) -> bool:
    """The text is searched, not parsed, since a setup with nothing to do asks too."""
    named = re.search(rf"(?m)^[ \t]*(\[+[ \t]*tool\.{tool}[]. ]|build-backend\W+{tool}[._])", text)
    return bool(text) and (bool(named) or os.path.exists(folder / f"{tool}.lock"))
