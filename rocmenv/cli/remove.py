"""rocmenv remove"""

import argparse
from collections.abc import Iterator

from rocmenv.base.errors import UsageError
from rocmenv.cli.console import ConsoleReporter, add_json_option, show
from rocmenv.cli.options import add_yes_option
from rocmenv.environment.locate import locate
from rocmenv.workflows.manage import Removed, remove


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("env", metavar="ENV", help="a name or a path")
    add_json_option(parser)
    add_yes_option(parser)


def execute(args: argparse.Namespace) -> int:
    if not args.env:
        raise UsageError("usage", "ENV is empty.", "`rocmenv list` shows the environments.")
    show(remove(locate(args.env, even_deleted=True), ConsoleReporter()), _as_text, as_json=args.json)
    return 0


def _as_text(result: Removed) -> Iterator[str]:
    yield f"Removed {result.path}."
    yield from (f"Your own files are still in {folder}" for folder in result.kept)
