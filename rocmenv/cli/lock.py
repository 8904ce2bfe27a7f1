"""rocmenv lock"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from rocmenv.base import shell
from rocmenv.cli.console import add_json_option, show
from rocmenv.cli.options import add_environment_argument, add_source_options, session_from
from rocmenv.environment.guard import UV_NOTE
from rocmenv.environment.locate import locate
from rocmenv.workflows.lock import Written, write_lock


def configure(parser: argparse.ArgumentParser) -> None:
    add_environment_argument(parser)
    parser.add_argument("-o", "--output", default="pylock.toml", metavar="FILE", help="(default: pylock.toml)")
    add_source_options(parser)
    add_json_option(parser)


def execute(args: argparse.Namespace) -> int:
    result = write_lock(locate(args.env), Path(args.output).expanduser().resolve(), session_from(args))
    show(result, _as_text, as_json=args.json)
    return 0


def _as_text(result: Written) -> Iterator[str]:
    path = shell.quote(result.path)
    yield f"Wrote {result.path}: {result.packages} packages, for {', '.join(result.gpus) or 'the CPU'}."
    if result.wheels:
        yield "No index has these, so keep them with the lock:"
        yield from (f"  {wheel}" for wheel in result.wheels)
    yield from (f"warning: {warning}" for warning in result.warnings)
    variables = "".join(shell.assignment(name, value) for name, value in result.build_env.items())
    yield f"To rebuild it:\n  rocmenv setup {path}"
    note = f" ({UV_NOTE.removesuffix('.')})" if "ROCM_SDK_TARGET_FAMILY" in result.build_env else ""
    yield f"For the packages alone, without the checks, the variables or the guard{note}:"
    yield f"  {variables}uv pip sync {path}"
