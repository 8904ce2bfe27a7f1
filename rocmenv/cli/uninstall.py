"""rocmenv uninstall"""

import argparse

from rocmenv.cli.options import add_source_options, add_yes_option, session_from
from rocmenv.cli.render import add_change_options, options_from, show_outcome
from rocmenv.environment.locate import locate
from rocmenv.workflows.uninstall import uninstall


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("packages", nargs="+", metavar="PACKAGE", help="one that you added, or installed with pip")
    parser.add_argument("--env", metavar="ENV", help="a name or a path (default: active venv, .venv, venv)")
    add_change_options(parser)
    add_source_options(parser)
    add_yes_option(parser)


def execute(args: argparse.Namespace) -> int:
    path, session = locate(args.env), session_from(args)
    outcome = uninstall(path, args.packages, options_from(args, session, is_setup=False), session)
    return show_outcome(outcome, args, session, is_setup=False)
