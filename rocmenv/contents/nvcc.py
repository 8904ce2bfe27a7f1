"""Code that wants NVIDIA's compiler, and goes on without its GPU kernels where there is none."""

import ast
import contextlib
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from rocmenv.base.files import read_head
from rocmenv.base.venv import Venv
from rocmenv.contents.code_objects import gpu_targets
from rocmenv.contents.distributions import Distribution

_MAX_BYTES = 1 << 20
_SMALL = 200  # Python files; a larger package is read only if it holds CUDA source
_MAX_FILES = 3000
_MAX_FOLDERS = 2000
_NOT_RUN = re.compile(r"(^|/)(tests?|testing|examples?|docs?|tools|scripts|setup|(collect|check)_?env|env\w*)(/|\.py)")
_SEEKS_NVCC = re.compile(rb"""(?:which|call|run|Popen|check_output|find_executable|join)\([^\n()]*?["'/]nvcc["' ]""")
_COMPILES = re.compile(rb"cpp_extension|load_inline|\.cu\b")
_KNOWS_ROCM = re.compile(rb"ROCM_HOME|ROCM_PATH|version\.hip|hipcc|(?i:is_(?:rocm|hip))")
_GATE = re.compile(r"CUDA_HOME|CUDA_PATH|which\('nvcc'\)|version\.cuda(?! *[.\[=<>!])")


def seeks_nvcc(found: Distribution) -> str:
    """The file in which a package looks for nvcc to compile kernels as it runs. Empty if none, or if it knows HIP."""
    # Counted as text, since parsing a large one takes longer than the search.
    record = read_head(found.path / "RECORD", _MAX_BYTES)
    has_source = b".cu," in record or b".cuh," in record
    if record.count(b".py,") > (_MAX_FILES if has_source else _SMALL):
        return ""
    seeking = ""
    for name in (name for name in found.files if name.endswith(".py") and not _NOT_RUN.search(name)):
        text = read_head(found.path.parent / name, _MAX_BYTES)
        if b"nvcc" in text or b"cpp_extension" in text:
            if _KNOWS_ROCM.search(text):
                return ""
            if not seeking and _SEEKS_NVCC.search(text) and (has_source or _COMPILES.search(text)):
                seeking = name
    return seeking


def has_extension(folder: Path) -> bool:
    """Whether a project's setup.py can build GPU kernels for torch."""
    return b"CUDAExtension(" in (text := read_head(folder / "setup.py", _MAX_BYTES)) or b"= CUDAExtension" in text


def extension_gate(folder: Path) -> str:
    """The sign of CUDA on which a setup.py makes its extension depend. A ROCm torch never gives that sign."""
    text = read_head(folder / "setup.py", _MAX_BYTES)
    if not has_extension(folder) or _KNOWS_ROCM.search(text):
        return ""
    with contextlib.suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the script's escapes in strings
        choices = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.If | ast.IfExp))
        for choice in (choice for choice in choices if "CUDAExtension" in ast.unparse(choice)):
            if gate := _GATE.search(ast.unparse(choice.test)):
                return gate[0].replace("which('nvcc')", "nvcc").replace("version.", "torch.version.")
    return ""


def has_gpu_code(found: Distribution, folder: Path) -> bool:
    """Whether a package that was built from `folder` has HIP kernels. Those of an editable one stay in the folder."""
    url = found.direct_url
    in_place: Iterable[Path] = _libraries(folder) if url and url.dir_info and url.dir_info.editable else ()
    return any(map(gpu_targets, found.libraries)) or any(map(gpu_targets, in_place))


def _libraries(top: Path) -> Iterator[Path]:
    for folder, inside, names in islice(os.walk(top), _MAX_FOLDERS):
        inside[:] = [name for name in inside if not (name.startswith(".") or Venv(Path(folder, name)).is_venv)]
        yield from (Path(folder, name) for name in names if name.endswith((".so", ".pyd")))
