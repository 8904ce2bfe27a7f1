"""Runs a job's probes in order, and leaves a report for each as soon as it ends."""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import sys
import traceback
import warnings
from pathlib import Path
from typing import Any

from .outcome import Expected, Failed, Unavailable


def main(job_folder: str) -> None:
    gc.disable()  # the process is short-lived, and collections slow torch's import
    folder = Path(job_folder)
    job = json.loads((folder / "job.json").read_bytes())
    for id, call in job["calls"].items():
        report = run(call, Expected(**job["expected"]))
        report["printed"] = {stream: (folder / stream).stat().st_size for stream in ("stdout", "stderr")}
        (folder / "draft").write_text(json.dumps(report))
        (folder / "draft").rename(folder / f"{id}.report")
        if report.get("last"):
            break
    _await_kernels()
    os._exit(0)


def _await_kernels() -> None:
    """On Windows, a process that leaves a kernel running can hang as it ends, past killing (ROCm/TheRock#999)."""
    with contextlib.suppress(Exception):
        if sys.platform == "win32" and sys.modules["torch"].cuda.is_initialized():
            sys.modules["torch"].cuda.synchronize()


def run(call: list[str], expected: Expected) -> dict[str, Any]:
    module, function, *arguments = call
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("default")
        try:
            passed = getattr(importlib.import_module(f".{module}", __package__), function)(expected, *arguments)
            return {"outcome": "passed", "detail": _text(passed.detail), "library": _text(passed.library)}
        except Unavailable as lack:
            return {"outcome": "unavailable", "detail": _text(lack)}
        except Failed as failure:
            return {"outcome": "failed", "detail": _text(failure), "evidence": _warnings(warned)}
        except Exception as error:
            # An error on the GPU sticks to the process, and would be blamed on every later probe.
            return {"outcome": "failed", "detail": _exception(error), "evidence": _evidence(warned), "last": True}


def _exception(error: BaseException) -> str:
    first, _, rest = f"{type(error).__name__}: {str(error).strip()}".partition("\n")
    cause = f"; caused by {_exception(error.__cause__)}" if error.__cause__ else ""
    return _text(f"{first}{cause}\n{rest}")


def _evidence(warned: list[warnings.WarningMessage]) -> str:
    frames = traceback.format_tb(sys.exc_info()[2])[-2:]
    return _text("".join(frames)) + _warnings(warned)


def _warnings(warned: list[warnings.WarningMessage]) -> str:
    said = (str(warning.message) for warning in warned if issubclass(warning.category, (UserWarning, RuntimeWarning)))
    return _text("\n".join(said))


def _text(value: object) -> str:
    return str(value).encode(errors="replace").decode()
