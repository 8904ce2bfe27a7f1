"""rocmenv self"""

import argparse
from collections.abc import Iterator

from rocmenv.cli.console import add_json_option, show
from rocmenv.cli.options import add_source_options, session_from
from rocmenv.workflows.self_update import Updated, update_rocmenv


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["update"], help="install rocmenv again from where it came")
    add_source_options(parser)
    add_json_option(parser)
    parser.epilog = (
        "To uninstall: `rocmenv remove` each environment that you no longer want, `rocmenv prune --all`, "
        "and then `uv tool uninstall rocmenv`."
    )


def execute(args: argparse.Namespace) -> int:
    show(update_rocmenv(session_from(args)), _as_text, as_json=args.json)
    return 0


def _as_text(result: Updated) -> Iterator[str]:
    state = "is updated from" if result.changed else "is already as in"
    yield f"rocmenv {result.version} {state} {result.source}."
