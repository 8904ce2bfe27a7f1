"""rocmenv shell"""

import argparse
import os
import shutil
from pathlib import Path

from rocmenv.base.files import cache_dir, replace_file
from rocmenv.base.native import native
from rocmenv.base.venv import Venv
from rocmenv.cli.console import tell
from rocmenv.cli.options import add_environment_argument
from rocmenv.cli.run import run_in
from rocmenv.environment.locate import locate, name_of

# The user's own start-up file may put another Python first on PATH, so the venv is activated after it.
_BASH = """\
if [ -f ~/.bashrc ]; then . ~/.bashrc; fi
. "$ROCMENV_SCRIPTS/activate"
"""
_ZSHENV = """\
_rocmenv_files=$ZDOTDIR ZDOTDIR=$ROCMENV_ZDOTDIR
if [ -f "$ZDOTDIR/.zshenv" ]; then . "$ZDOTDIR/.zshenv"; fi
if [[ -o interactive ]]; then ROCMENV_ZDOTDIR=$ZDOTDIR ZDOTDIR=$_rocmenv_files; fi
"""
_ZSHRC = """\
ZDOTDIR=$ROCMENV_ZDOTDIR
if [ -f "$ZDOTDIR/.zshrc" ]; then . "$ZDOTDIR/.zshrc"; fi
. "$ROCMENV_SCRIPTS/activate"
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_environment_argument(parser)


def execute(args: argparse.Namespace) -> int:
    path = locate(args.env)
    shell = os.environ.get("SHELL") or next(filter(shutil.which, native.usual_shells()), "sh")
    scripts = Venv(path).scripts
    os.environ["ROCMENV_SCRIPTS"] = str(scripts)
    options = _activating(Path(shell).stem) if (scripts / "activate").exists() else []
    tell(f"This shell is in {name_of(path)}. `exit` leaves it.")
    return run_in(path, [shell, *options], verbose=args.verbose)


def _activating(shell: str) -> list[str]:
    """Prepare a shell to activate the venv, and give its options. Any other shell has the variables of `run`."""
    folder = cache_dir() / "shell"
    if shell == "bash":
        replace_file(folder / "bashrc", _BASH)
        return ["--rcfile", str(folder / "bashrc")]
    if shell == "zsh":
        replace_file(folder / ".zshenv", _ZSHENV)
        replace_file(folder / ".zshrc", _ZSHRC)
        os.environ.update(ROCMENV_ZDOTDIR=os.environ.get("ZDOTDIR") or str(Path.home()), ZDOTDIR=str(folder))
    return ["--init-command", 'source "$ROCMENV_SCRIPTS/activate.fish"'] if shell == "fish" else []
