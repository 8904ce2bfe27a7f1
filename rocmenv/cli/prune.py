"""rocmenv prune"""

import argparse
from collections.abc import Iterator

from rocmenv.cli.console import ConsoleReporter, add_json_option, confirm, show
from rocmenv.cli.options import add_yes_option
from rocmenv.environment.locate import locate
from rocmenv.workflows.prune import Pruned, prune


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("env", nargs="*", metavar="ENV", help="only these environments, and no downloads")
    parser.add_argument("--all", action="store_true", help="also what `rollback` needs, and every download")
    add_json_option(parser)
    add_yes_option(parser)


def execute(args: argparse.Namespace) -> int:
    links = [locate(typed, even_deleted=True) for typed in args.env]
    if args.all:
        confirm("Nothing can be rolled back afterwards, repairs included. Go on?", yes=args.yes)
    show(prune(links, ConsoleReporter(), everything=args.all), _as_text, as_json=args.json)
    return 0


def _as_text(result: Pruned) -> Iterator[str]:
    yield from (f"Deleted {name}" for name in (*result.copies, *result.downloads))
    yield from (f"Your own files are still in {folder}" for folder in result.kept)
    if not (result.copies or result.downloads):
        yield "There was nothing to delete."
