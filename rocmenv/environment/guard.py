"""Constraints that keep a later pip or uv from undoing the environment."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rocmenv.base.files import replace_file
from rocmenv.base.venv import PIP_CONFIG, Venv

GUARD_FOLDER = "rocmenv-guard"
UV_NOTE = "uv 0.14.0 cannot install AMD's rocm-sdk-core; uv 0.13.17 can."
# `uv run` takes no constraints, and its sync would put the project's CUDA torch in place of the stack.
UV_DEFAULTS = {"UV_NO_SYNC": "1"}
_HEADER = f"""\
# Written by rocmenv. It keeps ROCm's packages in place and CUDA's out; use `rocmenv add` for these.
# A build that needs torch installs ROCm too. {UV_NOTE}
"""

_OPENING = "rocmenv's guard, until `deactivate`"
_SIGNATURE = "\n# SIG # Begin signature block"  # PowerShell allows nothing after it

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
_POWERSHELL = """\
$global:_ROCMENV_OLD_@NAME@ = "$env:@NAME@"
$env:@NAME@ = ("$env:@NAME@ @VALUE@" -replace '[^ ]*/rocmenv-guard/[^ ]* ', '').Trim()
"""
_POWERSHELL_UNDO = """\
    if (Test-Path variable:global:_ROCMENV_OLD_@NAME@) {
        $env:@NAME@ = if ($global:_ROCMENV_OLD_@NAME@) { $global:_ROCMENV_OLD_@NAME@ } else { $null }
        Remove-Variable _ROCMENV_OLD_@NAME@ -Scope global
    }
"""
# cmd has no empty variables, so a dot stands before the saved value. It cannot cut an inherited guard out of a value.
_CMD = """\
@if not defined _ROCMENV_OLD_@NAME@ set "_ROCMENV_OLD_@NAME@=.%@NAME@%"
@set "@NAME@=%_ROCMENV_OLD_@NAME@:~1% @VALUE@"
@if "%_ROCMENV_OLD_@NAME@%"=="." set "@NAME@=@VALUE@"
@if not "%_ROCMENV_OLD_@NAME@:/rocmenv-guard/=%"=="%_ROCMENV_OLD_@NAME@%" set "@NAME@=@VALUE@"
"""
_CMD_UNDO = """\
@if defined _ROCMENV_OLD_@NAME@ set "@NAME@=%_ROCMENV_OLD_@NAME@:~1%"
@set "_ROCMENV_OLD_@NAME@="
"""
# These set a variable only where the user has not.
_SH_DEFAULT = """\
if [ -z "${@NAME@+_}" ]; then _ROCMENV_OLD_@NAME@=""; export @NAME@="@VALUE@"; fi
"""
_FISH_DEFAULT = """\
if not set -q @NAME@; set -g _ROCMENV_OLD_@NAME@ ""; set -gx @NAME@ "@VALUE@"; end
"""
_POWERSHELL_DEFAULT = """\
if (-not (Test-Path env:@NAME@)) { $global:_ROCMENV_OLD_@NAME@ = ""; $env:@NAME@ = "@VALUE@" }
"""
_CMD_DEFAULT = """\
@if not defined @NAME@ set "_ROCMENV_OLD_@NAME@=."
@if not defined @NAME@ set "@NAME@=@VALUE@"
"""


class _Script(NamedTuple):
    on: str
    default: str
    off: str = ""
    deactivate: str = ""  # how the line starts after which `off` goes; cmd has a script of its own for that
    comment: str = "#"
    percent: str = "%"


_SCRIPTS = {
    "activate": _Script(_SH, _SH_DEFAULT, _SH_UNDO, "deactivate ()"),
    "activate.fish": _Script(_FISH, _FISH_DEFAULT, _FISH_UNDO, "function deactivate "),
    "activate.ps1": _Script(_POWERSHELL, _POWERSHELL_DEFAULT, _POWERSHELL_UNDO, "function global:deactivate"),
    "activate.bat": _Script(_CMD, _CMD_DEFAULT, comment="@REM", percent="%%"),
    "deactivate.bat": _Script(_CMD_UNDO, _CMD_UNDO, comment="@REM"),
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
    edits: dict[str, Callable[[str], str]] = {PIP_CONFIG: partial(_with_pip_guard, variables=variables)}
    for name, script in _SCRIPTS.items():
        path = (Venv(venv).scripts / name).relative_to(venv)
        edits[str(path)] = partial(_with_uv_guard, script=script, variables=variables)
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
        text = text if count else re.sub(r"(?m)^\[global\][^\r\n]*", rf"\g<0>\n{key} = {variables[url]}", text, count=1)
    return text


def _with_uv_guard(text: str, script: _Script, variables: dict[str, str]) -> str:
    """uv does not run on the venv's Python, so it needs activation."""
    lists, defaults = (
        {
            name: value.replace("%", script.percent)
            for name, value in wanted.items()
            if name[:3] == "UV_" and f"_OLD_{name}" not in text
        }
        for wanted in (variables, UV_DEFAULTS)
    )
    deactivate = re.search(rf"(?m)^{re.escape(script.deactivate)}.*\n", text)
    if not ((lists or defaults) and deactivate):
        return text
    newline = "\r\n" if deactivate[0].endswith("\r\n") else "\n"
    undone = _filled(script.off, lists | defaults).replace("\n", newline)
    added = f"\n{script.comment} {_OPENING}\n" + _filled(script.on, lists) + _filled(script.default, defaults)
    rest, *signature = text[deactivate.end() :].partition(_SIGNATURE)
    return "".join([text[: deactivate.end()], undone, rest, added.replace("\n", newline), *signature])


def _filled(template: str, variables: dict[str, str]) -> str:
    return "".join(template.replace("@NAME@", name).replace("@VALUE@", value) for name, value in variables.items())
