"""rocmenv start"""

import argparse
import os

from rocmenv.base import shell
from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.cli.console import ConsoleReporter, tell
from rocmenv.cli.run import run_in
from rocmenv.environment.environment import Environment
from rocmenv.environment.locate import locate, name_of, own_receipt
from rocmenv.workflows.starts import start_of


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "rocmenv start [-h] [-v] [ENV] [-- ARGUMENTS...]"
    parser.add_argument(
        "words", nargs=argparse.REMAINDER, metavar="ENV", help="a name or a path, then the application's arguments"
    )


def execute(args: argparse.Namespace) -> int:
    typed, *arguments = args.words or ["--"]
    if typed != "--" and arguments[:1] == ["--"]:
        del arguments[0]
    path = locate(None if typed == "--" else typed)
    environment = Environment(path)
    environment.settle_moves(ConsoleReporter())
    receipt = own_receipt(environment)
    start, name = start_of(path, receipt), shell.quote(name_of(path))
    if not start.command:
        hint = f"Run your own with `rocmenv run {name} -- COMMAND`, or work in it with `rocmenv shell {name}`."
        raise UsageError("no-start-command", f"{receipt.candidate.release.name} has no start command.", hint)
    if receipt.checkout and not os.path.isdir(receipt.checkout):
        hint = "Put it back, or run its `rocmenv setup` command again, with --checkout if it has moved."
        raise RocmenvError("no-checkout", f"The checkout {receipt.checkout} is gone.", hint)
    if start.cwd:
        os.chdir(start.cwd)
        os.environ["PWD"] = start.cwd
    if start.url and not arguments:  # an argument may choose another address
        tell(f"Starting {receipt.candidate.release.name}, which will answer at {start.url}")
    return run_in(path, [*start.command, *arguments], verbose=args.verbose)
