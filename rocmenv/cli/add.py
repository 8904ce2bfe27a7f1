"""rocmenv add"""

import argparse
import os
from pathlib import Path

from rocmenv.base import shell
from rocmenv.base.errors import UsageError
from rocmenv.base.files import is_path
from rocmenv.cli.options import add_source_options, add_yes_option, session_from
from rocmenv.cli.render import add_change_options, options_from, show_outcome
from rocmenv.environment.locate import locate
from rocmenv.installables.request import is_file_name
from rocmenv.workflows.add import add


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("packages", nargs="*", metavar="PACKAGE", help="a requirement, a path or a URL")
    parser.add_argument("-e", "--editable", action="append", default=[], metavar="DIR", help="a clone; repeatable")
    parser.add_argument(
        "-r", "--requirement", action="append", nargs="+", default=[], metavar="FILE", help="requirement files"
    )
    parser.add_argument("--env", metavar="ENV", help="a name or a path (default: active venv, .venv, venv)")
    add_change_options(parser)
    add_source_options(parser)
    add_yes_option(parser)


def _is_list(word: str) -> bool:
    """Whether a word names a file that is no wheel or sdist."""
    if not (is_file_name(word) and ("." in word or is_path(word))):
        return False
    from rocmenv.projects.entries import ARCHIVES  # noqa: PLC0415

    return not word.endswith(ARCHIVES)


def execute(args: argparse.Namespace) -> int:
    if not (args.packages or args.editable or args.requirement):
        raise UsageError("usage", "Nothing was named to add.", "Give packages, -e DIR or -r FILE.")
    files, packages = [], list(args.packages)
    for first, *rest in args.requirement:
        # As with pip, a package may follow: `-r requirements.txt numpy`.
        files += [Path(os.path.expanduser(word)).absolute() for word in (first, *filter(_is_list, rest))]
        packages += [word for word in rest if not _is_list(word)]
    for package in packages:
        if package.lstrip().startswith("-"):
            raise UsageError("usage", f"{package!r} is not a package.", "Write a path like ./-name.")
        if _is_list(package) and "." in package:
            hint = f"For a requirements file, write `-r {shell.quote(package)}`. For a project, give its folder."
            raise UsageError("usage", f"{package} is a file, and not a package.", hint)
    lines = [*packages, *(f"-e {folder}" for folder in args.editable)]
    link, session = locate(args.env), session_from(args)
    outcome = add(link, lines, files, options_from(args, session, is_setup=False), session)
    return show_outcome(outcome, args, session, is_setup=False)
