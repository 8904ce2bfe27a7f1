"""A project's own Python files and the modules that they import. None of them is run."""

import ast
import os
import re
import tempfile
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from rocmenv.base.files import read_head
from rocmenv.base.venv import Venv
from rocmenv.environment.receipt import Request

MAX_FILES = 3000
MAX_FOLDERS = 2000
MAX_FOLDER_ENTRIES = 2000  # a larger folder is a data set
MAX_FILE_BYTES = 1 << 20

# What these import is needed to develop the project or to try it with other tools, and not to run it.
_ASIDE = re.compile(
    r"\..*|__pycache__|node_modules|site-packages|build|dist|tests?|testing|docs?|examples?|benchmarks?|notebooks?"
    r"|test_.*\.py|.*_test\.py|(conftest|setup|noxfile)\.py"
)
_OF_ANOTHER_PROJECT = {".git", "pyproject.toml", "setup.py", "requirements.txt"}
_IMPORT = re.compile(rb"import[ \t]+([\w., \t]+)|from[ \t]+(\w+)[\w.]*[ \t]+import\b")


def code_places(request: Request) -> list[Path]:
    """The script or the project's folders. A requirements file in the home folder or the like has no project."""
    paths = [Path(path) for path in request.paths] if request.kind in ("folder", "requirements") else []
    folders = [path if path.is_dir() or path.suffix == ".py" else path.parent for path in paths]
    tops = (folder.parent if folder.name == "requirements" else folder for folder in folders)
    shared = {Path(os.path.realpath(path)) for path in (os.path.expanduser("~"), tempfile.gettempdir())}
    return [top for top in dict.fromkeys(tops) if top not in shared and top != top.parent and not Venv(top).sites]


def python_files(place: Path) -> Iterator[Path]:
    """Those nearest the top first, without tests, examples, venvs and other projects that lie inside."""
    return islice(_walk(place), MAX_FILES) if place.is_dir() else iter([place])


def _walk(top: Path) -> Iterator[Path]:
    waiting = deque([top])
    for _ in range(MAX_FOLDERS):
        if not waiting:
            return
        folder = waiting.popleft()
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry for entry in islice(listing, MAX_FOLDER_ENTRIES)}
        except OSError:
            continue
        is_other = not _OF_ANOTHER_PROJECT.isdisjoint(entries) and "__init__.py" not in entries
        if folder != top and (is_other or Venv(folder).is_venv or Venv(folder).is_conda):
            continue
        for name, entry in sorted(entries.items()):
            if entry.is_dir(follow_symlinks=False) and not _ASIDE.fullmatch(name):
                waiting.append(folder / name)
            elif name.endswith(".py") and not _ASIDE.fullmatch(name) and os.path.isfile(entry):
                yield folder / name


def files_by_import(files: Iterable[Path]) -> dict[str, list[Path]]:
    """The files that seem to import each top-level module. A comment can mislead this; `needed_modules` is exact."""
    found: dict[str, list[Path]] = {}
    for path in files:
        lines = b"\n".join(line for line in read_head(path, MAX_FILE_BYTES).splitlines() if b"import" in line)
        listed = (part.split() for match in _IMPORT.finditer(lines) for part in (match[1] or match[2]).split(b","))
        for name in {words[0].partition(b".")[0] for words in listed if words}:
            found.setdefault(name.decode(), []).append(path)
    return found


def needed_modules(path: Path) -> set[str]:
    """The top-level modules that a file imports, but for those that it can do without or imports only for types."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the project's escapes in strings
            return set(_needed(ast.parse(read_head(path, MAX_FILE_BYTES))))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return set()


def _needed(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name.partition(".")[0] for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield node.module.partition(".")[0]
    elif not (isinstance(node, ast.expr) or _is_optional(node)):
        for child in ast.iter_child_nodes(node):
            yield from _needed(child)


def _is_optional(node: ast.AST) -> bool:
    if isinstance(node, ast.If):
        return bool(re.search("TYPE_CHECKING|available|find_spec", ast.unparse(node.test)))
    handlers = node.handlers if isinstance(node, ast.Try) else []
    catching = (it for it in handlers if not it.type or re.search("Import|ModuleNot|Exception", ast.unparse(it.type)))
    return any(not isinstance(handler.body[-1], ast.Raise) for handler in catching)
