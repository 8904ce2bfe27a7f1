"""Constraints that keep a later pip or uv from undoing the environment."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from rocmenv.base.files import replace_file
from rocmenv.base.venv import Venv

GUARD_FOLDER = "rocmenv-guard"
UV_NOTE = "uv 0.14.0 cannot install AMD's rocm-sdk-core; uv 0.13.17 can."
# `uv run` takes no constraints, and its sync would put the project's CUDA torch in place of the stack.
UV_DEFAULTS = {"UV_NO_SYNC": "1"}
_HEADER = f"""\
# Written by rocmenv. It keeps ROCm's packages in place and CUDA's out; use `rocmenv add` for these.
# A build that needs torch installs ROCm too. {UV_NOTE}
"""

_OPENING = "\n# rocmenv's guard, until `deactivate`\n"

# Each saves the user's value, adds the guard, and puts the value back at `deactivate`. A guard that the shell has
# inherited is left out meanwhile, since it would contradict this one.
_SH = """\
_ROCMENV_OLD_@NAME@="${@NAME@-}"
@NAME@="${_ROCMENV_OLD_@NAME@%file://*/rocmenv-guard/*}"
@NAME@="${@NAME@% }"
export @NAME@="${@NAME@:+$@NAME@ }@VALUE@"
"""
_SH_UNDO = """\
    if [ -n "${_ROCMENV_OLD_@NAME@+_}" ]; then
        if [ -n "$_ROCMENV_OLD_@NAME@" ]; then export @NAME@="$_ROCMENV_OLD_@NAME@"; else unset @NAME@; fi
        unset _ROCMENV_OLD_@NAME@
    fi
"""
_FISH = """\
set -g _ROCMENV_OLD_@NAME@ "$@NAME@"
set -gx @NAME@ (string replace -ra -- '[^ ]*/rocmenv-guard/[^ ]* ' '' "$@NAME@ @VALUE@" | string trim)
"""
_FISH_UNDO = """\
    if set -q _ROCMENV_OLD_@NAME@
        if test -n "$_ROCMENV_OLD_@NAME@"; set -gx @NAME@ "$_ROCMENV_OLD_@NAME@"; else; set -e @NAME@; end
        set -e _ROCMENV_OLD_@NAME@
    end
"""
# These set a variable only where the user has not.
_SH_DEFAULT = """\
if [ -z "${@NAME@+_}" ]; then _ROCMENV_OLD_@NAME@=""; export @NAME@="@VALUE@"; fi
"""
_FISH_DEFAULT = """\
if not set -q @NAME@; set -g _ROCMENV_OLD_@NAME@ ""; set -gx @NAME@ "@VALUE@"; end
"""
_SCRIPTS = {
    "activate": ("deactivate ()", _SH, _SH_DEFAULT, _SH_UNDO),
    "activate.fish": ("function deactivate ", _FISH, _FISH_DEFAULT, _FISH_UNDO),
}


def guard_files(venv: Path) -> tuple[Path, Path]:
    return venv / GUARD_FOLDER / "installs.txt", venv / GUARD_FOLDER / "builds.txt"


def guard_variables(venv: Path) -> dict[str, str]:
    """As URLs, which hold nothing that a shell, pip or uv would split or expand."""
    installs, builds = (path.as_uri() for path in guard_files(venv))
    return {
        "PIP_CONSTRAINT": installs,
        "PIP_BUILD_CONSTRAINT": builds,
        "UV_CONSTRAINT": installs,
        "UV_BUILD_CONSTRAINT": builds,
    }


def write_constraints(venv: Path, installs: Sequence[str], builds: Sequence[str]) -> None:
    for path, constraints in zip(guard_files(venv), (installs, builds), strict=True):
        replace_file(path, _HEADER + "".join(f"{line}\n" for line in constraints))


def guarded_settings(venv: Path, current: Callable[[str], bytes]) -> dict[str, bytes]:
    """The activation scripts and the pip.conf of a venv, where they lack the guard, with it added.

    `current` reads a file by its name in the venv. All that the user wrote in these files stays.
    """
    variables = guard_variables(venv)
    edits: dict[str, Callable[[str], str]] = {"pip.conf": partial(_with_pip_guard, variables=variables)}
    for name, templates in _SCRIPTS.items():
        path = (Venv(venv).scripts / name).relative_to(venv)
        edits[str(path)] = partial(_with_uv_guard, templates=templates, variables=variables)
    before = {name: os.fsdecode(current(name)) for name in edits}
    return {name: os.fsencode(after) for name, text in before.items() if (after := edits[name](text)) != text}


def _with_pip_guard(text: str, variables: dict[str, str]) -> str:
    """For `pip --isolated`, which ignores the variables that the start-up hook sets."""
    if f"/{GUARD_FOLDER}/" in text:
        return text
    if not re.search(r"(?m)^\[global\]", text):
        text = f"[global]\n{text}"
    for key, url in (("build-constraint", "PIP_BUILD_CONSTRAINT"), ("constraint", "PIP_CONSTRAINT")):
        text, count = re.subn(rf"(?m)^{key.replace('-', '[-_]')}\s*[=:]", rf"\g<0> {variables[url]} ", text)
        text = text if count else re.sub(r"(?m)^\[global\].*", rf"\g<0>\n{key} = {variables[url]}", text, count=1)
    return text


def _with_uv_guard(text: str, templates: tuple[str, str, str, str], variables: dict[str, str]) -> str:
    """uv does not run on the venv's Python, so it needs activation."""
    opening, on, default, off = templates
    lists, defaults = (
        {name: value for name, value in wanted.items() if name[:3] == "UV_" and f"_OLD_{name}" not in text}
        for wanted in (variables, UV_DEFAULTS)
    )
    deactivate = re.search(rf"(?m)^{re.escape(opening)}.*\n", text)
    if not ((lists or defaults) and deactivate):
        return text
    start, rest = text[: deactivate.end()], text[deactivate.end() :]
    added = _filled(on, lists) + _filled(default, defaults)
    return "".join([start, _filled(off, lists | defaults), rest, _OPENING, added])


def _filled(template: str, variables: dict[str, str]) -> str:
    return "".join(template.replace("@NAME@", name).replace("@VALUE@", value) for name, value in variables.items())
