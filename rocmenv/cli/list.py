"""rocmenv list"""

import argparse
from collections.abc import Iterator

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
        )
        for each in result["environments"]
    ]
    if rows:
        yield from table([("ENV", "HOLDS", "TORCH", "PYTHON", "GPU", "STATUS"), *rows])
    else:
        yield "There is no environment yet. `rocmenv profiles` lists applications to set up."
