"""`python THIS_FILE JOB_FOLDER`: imports a project and its requirements, and runs none of its scripts.

As each target ends, its problems are added to the job's report as one line of JSON.
"""

from __future__ import annotations

import ast
import gc
import importlib
import importlib.util
import json
import os
import re
import sys
import traceback
import warnings
import wave
from pathlib import Path
from types import CodeType
from typing import Any, Iterator

# Calls that a module may make as it loads, and still do nothing but define things.
_HARMLESS = re.compile(
    r"get_?[lL]ogger|TypeVar|NewType|namedtuple|compile|Path|resolve|dirname|abspath|join|get|getenv|dict|list|set"
    r"|frozenset|tuple|range|len|int|float|str|format|partial|filterwarnings|simplefilter|device|is_available"
)
# Calls that set a program to work. A package's modules are made to be imported, so only these mark one as a script.
_WORK = re.compile(r"main|train|fit|run|launch|serve|serve_forever|mainloop|parse_args|from_pretrained|Fire|input")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_LACKS_OF_THE_MACHINE = re.compile(
    r"(?i)\blib(?!cu|nv|torch|c10)[\w.+-]+: cannot open shared object|DLL load failed|\bdisplay\b|X connection|ffmpeg"
    r"|No module named '(_?tkinter|_bz2|_lzma|_sqlite3|_curses)'|the network is off"
)
_LACKS_A_GPU = re.compile(r"(?i)\b(gpus?|cuda\w*|hip|rocm|nvidia|nvml|drivers?)\b")
_CHANGES = ("os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.truncate", "shutil.rmtree")
_WRITING = os.O_WRONLY | os.O_RDWR


class IsScript(BaseException):
    """Stops the import of a file that would set to work."""


class Importer:
    def __init__(self, job: dict[str, Any]) -> None:
        self._folders = [Path(folder) for folder in job["folders"]]
        self._prefixes = tuple(os.path.join(folder, "") for folder in job["folders"])
        self._own_names = set(job["own_names"])
        self._trusts_packages = False
        self._tried: dict[str, BaseException | None] = {}
        self._trees: dict[Path, ast.Module] = {}

    def problems(self, target: dict[str, Any]) -> list[dict[str, str]]:
        name, path = target["module"], Path(target["path"])
        self._trusts_packages = target["kind"] != "script"
        if target["kind"] == "audio":
            return self._attempt(_load_a_wav_file)
        if target["kind"] == "requirement":
            return self._attempt(lambda: importlib.import_module(name))
        seen: set[Path] = set()
        named = list(self._follow(path, path.parent.parent if path.stem == "__init__" else path.parent, seen))
        if any(b"sys.path" in _source(file) for file in seen):  # it may find its modules where we do not look
            named = [dict(it, kind="other") if it["kind"] == "missing" else it for it in named]
        if target["kind"] == "script" and (named or _does_work(self._tree(path), strict=True)):
            return named
        if not self._leads_to(name, path):
            return named
        found = self._attempt(lambda: importlib.import_module(name))
        # A package may catch an error that its modules seem to let through, so its real import has the last word.
        return found if found or name in sys.modules else named

    def watch(self, event: str, args: tuple[Any, ...]) -> None:
        """An audit hook. It keeps scripts from running, the project's files as they are, and the network off."""
        if event == "exec" and isinstance(args[0], CodeType) and self._is_own(args[0].co_filename):
            path = Path(args[0].co_filename)
            is_trusted = self._trusts_packages and path.parent not in self._folders
            if _does_work(self._tree(path), strict=not is_trusted):
                raise IsScript
        elif (event == "open" and args[2] & _WRITING) or event in _CHANGES:
            if isinstance(args[0], (str, os.PathLike)) and self._is_own(os.path.abspath(args[0])):
                raise PermissionError(13, "the project is read-only while it is checked", str(args[0]))
        elif event in ("socket.connect", "socket.getaddrinfo"):
            raise OSError("the network is off while a project is checked")

    def _is_own(self, path: str) -> bool:
        return path.startswith(self._prefixes) and "site-packages" not in path and not path.startswith(_ELSEWHERE)

    def _leads_to(self, name: str, path: Path) -> bool:
        """Whether importing a name gives this file. The project's folder comes last, so that it hides nothing."""
        home = str(path.parent.parent if path.stem == "__init__" else path.parent)
        if home not in sys.path:
            sys.path.append(home)
        return name.isidentifier() and _origin(name) == str(path)

    def _follow(self, path: Path, home: Path, seen: set[Path]) -> Iterator[dict[str, str]]:
        """Make the imports that a file names. Those of the project's own files are followed, and not made."""
        if path in seen:
            return
        seen.add(path)
        for node in _imports(self._tree(path).body):
            if isinstance(node, ast.Import):
                wanted = [(alias.name, ast.Import([alias]), [""]) for alias in node.names]
            else:
                wanted = [(node.module or "", node, [alias.name for alias in node.names])]  # type: ignore[list-item]
            for module, statement, names in wanted:
                level, top = getattr(node, "level", 0), module.partition(".")[0]
                base = path.parents[min(level, len(path.parents)) - 1] if level else self._base_of(top, home)
                if base:
                    for file in _files_of(base, module, names):
                        yield from self._follow(file, home, seen)
                elif top != "__future__" and (error := self._run(statement)):
                    problem = self._problem(error, self._place(str(path), node.lineno))
                    if problem["missing"] not in self._own_names:
                        yield problem

    def _base_of(self, top: str, home: Path) -> Path | None:
        """The folder that holds a module of the project's. A folder without __init__.py yields to any package."""
        for base in (home, *self._folders, *(folder / "src" for folder in self._folders)):
            if os.path.isfile(base / f"{top}.py") or os.path.isfile(base / top / "__init__.py"):
                return base
            if os.path.isdir(base / top) and top in self._own_names and not _origin(top):
                return base
        return None

    def _run(self, statement: ast.stmt) -> BaseException | None:
        key = ast.dump(statement)
        if key not in self._tried:
            try:
                exec(compile(ast.fix_missing_locations(ast.Module([statement], [])), "<import>", "exec"), {})
                self._tried[key] = None
            except BaseException as error:
                self._tried[key] = None if isinstance(error, IsScript) else error
        return self._tried[key]

    def _attempt(self, action: Any) -> list[dict[str, str]]:
        try:
            action()
        except IsScript:
            pass
        except BaseException as error:
            return [self._problem(error, "")]
        return []

    def _problem(self, error: BaseException, place: str) -> dict[str, str]:
        chain = [error]
        while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
            chain.append(cause)
        stack = traceback.extract_tb(error.__traceback__)
        loading = [frame for frame in stack if frame.name == "<module>" and not frame.filename.startswith("<")]
        own = [frame for frame in loading if self._is_own(frame.filename)]
        library = loading[-1] if loading and loading[-1] not in own else None
        name = (error.name or "") if isinstance(error, ModuleNotFoundError) else ""
        missing = name if name and "." not in name else ""
        text = _said(error) + (f"; caused by {_said(chain[-1])}" if error.__cause__ else "")
        if library:
            text += f" (in {self._place(library.filename, library.lineno)})"
        kind = _kind(chain, in_library=bool(library))
        if isinstance(error, ImportError) and not library and (error.name or "").split(".")[0] in self._own_names:
            kind = "own"
        return {
            "kind": "missing" if missing and kind == "mismatch" else kind,
            "missing": missing,
            "place": place or (self._place(own[-1].filename, own[-1].lineno) if own else ""),
            "text": text.encode(errors="replace").decode(),
        }

    def _place(self, file: str, line: int | None) -> str:
        prefix = next((prefix for prefix in self._prefixes if file.startswith(prefix) and self._is_own(file)), "")
        short = file[len(prefix) :].rpartition(f"site-packages{os.sep}")[2]
        return f"{short.encode(errors='replace').decode()}:{line}"

    def _tree(self, path: Path) -> ast.Module:
        if path not in self._trees:
            try:
                self._trees[path] = ast.parse(_source(path))
            except (SyntaxError, ValueError, RecursionError):
                self._trees[path] = ast.Module([], [])
        return self._trees[path]


def _kind(chain: list[BaseException], *, in_library: bool) -> str:
    """Gives "mismatch" if the installed packages are at fault, and "other" if the machine or the project's code is."""
    error, text = chain[0], " ".join(map(str, chain))
    if "undefined symbol" in text:
        return "mismatch"
    if _LACKS_OF_THE_MACHINE.search(text) or isinstance(error, (OSError, KeyError, EOFError, SystemExit, MemoryError)):
        return "other"
    if isinstance(error, ImportError) or (isinstance(error, AttributeError) and text.startswith("module '")):
        return "mismatch"
    return "mismatch" if in_library and not _LACKS_A_GPU.search(text) else "other"


def _said(error: BaseException) -> str:
    first = next((line.strip() for line in str(error).splitlines() if line.strip()), "")
    return f"{type(error).__name__}: {re.sub(r' [(][^()]*site-packages[^()]*[)]', '', first)[:200]}".rstrip(": ")


def _imports(body: list[ast.stmt]) -> Iterator[ast.Import | ast.ImportFrom]:
    """Those that a file makes whenever it runs."""
    for node in body:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            yield node
        elif isinstance(node, ast.If) and _is_main_guard(node):
            yield from _imports(node.body)


def _is_main_guard(node: ast.AST) -> bool:
    test = node.test if isinstance(node, ast.If) else None
    return isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq) and "'__main__'" in ast.dump(test)


def _does_work(node: ast.AST, *, strict: bool) -> bool:
    """Whether loading this code does more than define things. Without `strict`, only plain signs count."""
    if isinstance(node, ast.Call):
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if not _HARMLESS.fullmatch(name) if strict else _WORK.fullmatch(name):
            return True
    if isinstance(node, ast.ClassDef):
        return any(_does_work(child, strict=False) for child in node.body)
    if isinstance(node, _DEFINITIONS):
        return False
    children = node.orelse if isinstance(node, ast.If) and _is_main_guard(node) else ast.iter_child_nodes(node)
    return isinstance(node, ast.While) or any(_does_work(child, strict=strict) for child in children)


def _files_of(base: Path, module: str, names: list[str]) -> Iterator[Path]:
    """The files that `from module import names` loads."""
    parts = module.split(".") if module else []
    paths = [base.joinpath(*parts[:end]) for end in range(1 if parts else 0, len(parts) + 1)]
    for path in (*paths, *(paths[-1] / name for name in names if name.isidentifier())):
        yield from [file for file in (path / "__init__.py", Path(f"{path}.py")) if os.path.isfile(file)][:1]


def _origin(name: str) -> str:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return ""
    return (spec and spec.origin) or ""


def _source(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _load_a_wav_file() -> None:
    with wave.open("silence.wav", "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(bytes(3200))
    if load := getattr(importlib.import_module("torchaudio"), "load", None):
        load("silence.wav")


# A project's folder may hold the Python, the venv and this check's own folder.
_ELSEWHERE = tuple(os.path.join(folder, "") for folder in (sys.prefix, sys.base_prefix, os.getcwd()))


def main(folder: Path) -> None:
    gc.disable()  # the process is short-lived, and collections slow large imports
    warnings.simplefilter("ignore")
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]
    del sys.argv[1:]
    job = json.loads((folder / "job.json").read_bytes())
    importer = Importer(job)
    with (folder / "report").open("a", encoding="utf-8", buffering=1) as report:
        sys.addaudithook(importer.watch)
        for target in job["targets"]:
            print(json.dumps(importer.problems(target)), file=report)
    os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
