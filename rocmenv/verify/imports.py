"""The check that a project imports: what is tried, and which problems fail it."""

import contextlib
from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from rocmenv.base.results import IMPORTS, Check
from rocmenv.verify.child import check_detail


class Target(Struct, frozen=True):
    """A requirement's module, a package or a loose file of the project's, or the loading of a WAV file."""

    kind: Literal["requirement", "package", "script", "audio"]
    name: str  # as it is reported
    module: str = ""
    path: str = ""
    is_needed: bool = False  # a requirement that the code uses, or a package that the project installs


class ImportJob(Struct, frozen=True):
    targets: tuple[Target, ...] = ()
    folders: tuple[str, ...] = ()  # the project's own
    own_names: tuple[str, ...] = ()  # of its files and folders


class _Problem(Struct, frozen=True):
    kind: Literal["missing", "mismatch", "own", "other"]  # own: one of the project's modules lacks something
    text: str
    place: str = ""


def unfinished(job: ImportJob, report: bytes) -> Target | None:
    """The target at which the report stops short."""
    return next(iter(job.targets[len(list(_lines(report))) :]), None)


def judge_imports(job: ImportJob, report: bytes, cut_short: str = "") -> Check:
    """After its first line, the detail has a line `name: text` for each problem that is no failure.

    `cut_short` says why the report ends early, where that is no fault of the environment.
    """
    found = list(zip(job.targets, _lines(report), strict=False))
    code = [problems for target, problems in found if target.kind in ("package", "script")]
    is_library = any(target.kind == "package" and target.is_needed for target in job.targets)
    # One script among many may well need a package that the project leaves to its user.
    most_lack = not is_library and 2 * sum(any(it.kind == "missing" for it in each) for each in code) >= len(code)
    failures = [
        (problem.text, problem.place or target.name)
        for target, problems in sorted(found, key=lambda each: each[0].kind == "requirement")
        for problem in problems
        if _fails(target, problem, most_lack=most_lack)
    ]
    if failures:
        first_places = dict(reversed(failures))  # one fault is often met in many places
        lines = (f"{first_places[text]}: {text}" for text in dict(failures))
        return Check(IMPORTS, "failed", check_detail("\n".join(lines)))
    remarks = [f"{target.name}: {_remark(target, problems[0])}" for target, problems in found if problems]
    if stopped := unfinished(job, report):
        remarks.insert(0, f"{stopped.name}: Its import {cut_short}, so what comes after it was not checked.")
    summary = f"{sum(not problems for _, problems in found)} of {len(job.targets)} modules and scripts import"
    detail = check_detail("\n".join([summary, *remarks]))
    is_shown = not stopped and not (found and all(problems for _, problems in found))
    return Check(IMPORTS, "passed", detail) if is_shown else Check(IMPORTS, "not-run", detail, unavailable=True)


def _fails(target: Target, problem: _Problem, *, most_lack: bool) -> bool:
    if problem.kind == "other" or target.kind == "audio":
        return False
    if target.kind == "requirement" or target.is_needed:
        return target.is_needed
    return problem.kind == "mismatch" or (problem.kind == "missing" and most_lack)


def _remark(target: Target, problem: _Problem) -> str:
    if target.kind == "audio":
        return f"It cannot load a WAV file, for which it needs torchcodec and the system's ffmpeg. {problem.text}"
    return f"It does not import here. {problem.place}{problem.place and ': '}{problem.text}"


def _lines(report: bytes) -> Iterator[list[_Problem]]:
    for line in report.splitlines():
        with contextlib.suppress(msgspec.MsgspecError):  # the last one, if the process was killed
            yield msgspec.json.decode(line, type=list[_Problem])
