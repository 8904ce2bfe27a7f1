"""rocmenv upgrade"""

import argparse

from rocmenv.cli.options import add_environment_argument, add_source_options, add_yes_option, session_from
from rocmenv.cli.render import add_change_options, options_from, show_outcome
from rocmenv.environment.locate import locate
from rocmenv.workflows.upgrade import upgrade


def configure(parser: argparse.ArgumentParser) -> None:
    add_environment_argument(parser)
    add_change_options(parser)
    add_source_options(parser)
    add_yes_option(parser)


def execute(args: argparse.Namespace) -> int:
    path, session = locate(args.env), session_from(args)
    return show_outcome(upgrade(path, options_from(args, session), session), args, session)
