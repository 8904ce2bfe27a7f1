"""rocmenv add"""

import argparse
import os
import shlex
from pathlib import Path

from rocmenv.base.errors import UsageError
from rocmenv.cli.options import add_source_options, add_yes_option, session_from
from rocmenv.cli.render import add_change_options, options_from, show_outcome
from rocmenv.environment.locate import locate
from rocmenv.installables.request import is_file_name
from rocmenv.projects.entries import ARCHIVES
from rocmenv.workflows.create import add


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("packages", nargs="*", metavar="PACKAGE", help="a requirement, a path or a URL")
    parser.add_argument("-e", "--editable", action="append", default=[], metavar="DIR", help="a clone; repeatable")
    parser.add_argument("-r", "--requirement", action="append", default=[], metavar="FILE", help="repeatable")
    parser.add_argument("--env", metavar="ENV", help="a name or a path (default: active venv, .venv, venv)")
    add_change_options(parser)
    add_source_options(parser)
    add_yes_option(parser)


def execute(args: argparse.Namespace) -> int:
    if not (args.packages or args.editable or args.requirement):
        raise UsageError("usage", "Nothing was named to add.", "Give packages, -e DIR or -r FILE.")
    for package in args.packages:
        if package.lstrip().startswith("-"):
            raise UsageError("usage", f"{package!r} is not a package.", "Write a path like ./-name.")
        if "." in package and is_file_name(package) and not package.endswith(ARCHIVES):
            hint = f"For a requirements file, write `-r {shlex.quote(package)}`. For a project, give its folder."
            raise UsageError("usage", f"{package} is a file, and not a package.", hint)
    files = [Path(os.path.expanduser(file)).absolute() for file in args.requirement]
    lines = [*args.packages, *(f"-e {folder}" for folder in args.editable)]
    link, session = locate(args.env), session_from(args)
    outcome = add(link, lines, files, options_from(args, session, is_setup=False), session)
    return show_outcome(outcome, args, session, is_setup=False)
