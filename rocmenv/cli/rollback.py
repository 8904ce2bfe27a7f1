"""rocmenv rollback"""

import argparse
from collections.abc import Iterator
from functools import partial

from rocmenv.cli.console import ConsoleReporter, add_json_option, confirm, show
from rocmenv.cli.options import add_environment_argument, add_yes_option
from rocmenv.cli.render import difference_lines, held_lines, move_lines
from rocmenv.environment.locate import locate
from rocmenv.workflows.manage import RolledBack, rollback


def configure(parser: argparse.ArgumentParser) -> None:
    add_environment_argument(parser)
    add_json_option(parser)
    add_yes_option(parser)


def execute(args: argparse.Namespace) -> int:
    show(rollback(locate(args.env), ConsoleReporter(), partial(confirm, yes=args.yes)), _as_text, as_json=args.json)
    return 0


def _as_text(result: RolledBack) -> Iterator[str]:
    yield f"{result.environment} is back as it was."
    yield from move_lines(result.checkouts)
    yield from difference_lines(result.difference)
    yield from held_lines(result.checkouts)
    yield "Another `rocmenv rollback` undoes this."
