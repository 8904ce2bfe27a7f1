"""Constraints that keep a later pip or uv from undoing the environment."""

from collections.abc import Sequence
from pathlib import Path

from rocmenv.base.files import replace_file

GUARD_FOLDER = "rocmenv-guard"
UV_NOTE = "uv 0.14.0 cannot install AMD's rocm-sdk-core; uv 0.13.17 can."
_HEADER = f"""\
# Written by rocmenv. It keeps ROCm's packages in place and CUDA's out; use `rocmenv add` for these.
# A build that needs torch installs ROCm too. {UV_NOTE}
"""

_OPENING = "\n# rocmenv's guard, until `deactivate`\n"
_CLOSING = "# Lines that you add below this one are kept when rocmenv rebuilds the environment.\n"

# Each saves the user's value, adds the guard, and puts the value back at `deactivate`. A guard that the shell has
# inherited is left out meanwhile, since it would contradict this one.
_SH = """\
_ROCMENV_OLD_@NAME@="${@NAME@-}"
@NAME@="${_ROCMENV_OLD_@NAME@%file://*/rocmenv-guard/*}"
@NAME@="${@NAME@% }"
export @NAME@="${@NAME@:+$@NAME@ }@URL@"
"""
_SH_UNDO = """\
    if [ -n "${_ROCMENV_OLD_@NAME@+_}" ]; then
        if [ -n "$_ROCMENV_OLD_@NAME@" ]; then export @NAME@="$_ROCMENV_OLD_@NAME@"; else unset @NAME@; fi
        unset _ROCMENV_OLD_@NAME@
    fi
"""
_FISH = """\
set -g _ROCMENV_OLD_@NAME@ "$@NAME@"
set -gx @NAME@ (string replace -ra -- '[^ ]*/rocmenv-guard/[^ ]* ' '' "$@NAME@ @URL@" | string trim)
"""
_FISH_UNDO = """\
    if set -q _ROCMENV_OLD_@NAME@
        if test -n "$_ROCMENV_OLD_@NAME@"; set -gx @NAME@ "$_ROCMENV_OLD_@NAME@"; else; set -e @NAME@; end
        set -e _ROCMENV_OLD_@NAME@
    end
"""
_SCRIPTS = {"activate": ("deactivate ()", _SH, _SH_UNDO), "activate.fish": ("function deactivate ", _FISH, _FISH_UNDO)}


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


def write_guard(venv: Path, installs: Sequence[str], builds: Sequence[str]) -> None:
    """pip gets the variables from the start-up hook, since it runs on this venv's Python. uv needs activation."""
    for path, constraints in zip(guard_files(venv), (installs, builds), strict=True):
        replace_file(path, _HEADER + "".join(f"{line}\n" for line in constraints))
    variables = guard_variables(venv)
    settings = f"constraint = {variables['PIP_CONSTRAINT']}\nbuild-constraint = {variables['PIP_BUILD_CONSTRAINT']}\n"
    replace_file(venv / "pip.conf", f"[global]\n{settings}")  # for `pip --isolated`, which ignores variables
    for name, (opening, on, off) in _SCRIPTS.items():
        script = venv / "bin" / name
        lines = script.read_text(encoding="utf-8").splitlines(keepends=True)
        body = next(number for number, line in enumerate(lines) if line.startswith(opening)) + 1
        lines.insert(body, _filled(off, variables))
        replace_file(script, "".join([*lines, _OPENING, _filled(on, variables), _CLOSING]))


def carry_activation(old: Path, new: Path) -> None:
    """People append their own variables to these scripts."""
    closing = _CLOSING.encode()
    for before, after in ((old / "bin" / name, new / "bin" / name) for name in _SCRIPTS):
        if before.is_file() and after.is_file():
            ours, found, _ = after.read_bytes().partition(closing)
            if theirs := found and before.read_bytes().partition(closing)[2]:
                replace_file(after, ours + closing + theirs)


def _filled(template: str, variables: dict[str, str]) -> str:
    for_uv = ((name, url) for name, url in variables.items() if name.startswith("UV_"))
    return "".join(template.replace("@NAME@", name).replace("@URL@", url) for name, url in for_uv)
