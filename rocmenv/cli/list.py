"""rocmenv list"""

import argparse
from collections.abc import Iterator

from rocmenv.base import shell
from rocmenv.base.text import in_units
from rocmenv.cli.console import add_json_option, show, table
from rocmenv.environment.locate import known_environments
from rocmenv.workflows.listing import Listed, listed


def configure(parser: argparse.ArgumentParser) -> None:
    add_json_option(parser)


def execute(args: argparse.Namespace) -> int:
    show({"environments": list(map(listed, known_environments()))}, _as_text, as_json=args.json)
    return 0


def _as_text(result: dict[str, list[Listed]]) -> Iterator[str]:
    rows = [
        (
            each.name,
            each.application,
            each.torch,
            each.python,
            ",".join(each.gpus) or "cpu" * bool(each.python),
            each.status,
            _size(each),
        )
        for each in result["environments"]
    ]
    if rows:
        yield from table([("ENV", "HOLDS", "TORCH", "PYTHON", "GPU", "STATUS", "SIZE"), *rows])
        yield from _start_lines([each for each in result["environments"] if each.start])
    else:
        yield "There is no environment yet. `rocmenv profiles` lists applications to set up."


def _size(each: Listed) -> str:
    shared = f" ({in_units(each.shared)} shared)" if each.shared else ""
    return in_units(each.size) + shared if each.size else ""


def _start_lines(startable: list[Listed]) -> Iterator[str]:
    if startable:
        yield ""
        rows = [(f"rocmenv start {shell.quote(each.name)}", shell.join(each.start)) for each in startable]
        yield from table([("TO START", "WHICH RUNS"), *rows])
