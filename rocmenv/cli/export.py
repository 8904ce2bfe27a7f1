"""rocmenv export"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from rocmenv.cli.console import add_json_option, confirm, show, tell
from rocmenv.cli.layout import printable
from rocmenv.cli.options import add_source_options, add_yes_option, session_from
from rocmenv.environment.locate import locate
from rocmenv.workflows.export import Exported, plan_export
from rocmenv.workflows.state import SetupOptions


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("tool", choices=["uv"], help="the tool whose settings to write")
    add("project", nargs="?", default=".", metavar="PROJECT", help="the folder with pyproject.toml (default: this one)")
    add("--env", metavar="ENV", help="take the GPUs and the stack from here (default: the project's .venv, if any)")
    add("--gpu", metavar="gfxNNNN[,...]", help="the GPUs to serve, whatever this machine has")
    add("--python", default="", metavar="X", help="a version that the stack must support")
    add("--rocm", default="", metavar="X", help="a ROCm version, such as 7.2 or 10")
    add("--torch", default="", metavar="X", help="a torch version")
    add("--dry-run", action="store_true", help="show the difference; write nothing")
    add_json_option(parser)
    add_source_options(parser)
    add_yes_option(parser)


def execute(args: argparse.Namespace) -> int:
    typed = Path(args.project).expanduser()
    folder = (typed.parent if typed.name == "pyproject.toml" else typed).resolve()
    options = SetupOptions(gpu=args.gpu, python=args.python, rocm=args.rocm, torch=args.torch)
    export = plan_export(folder, locate(args.env) if args.env else folder / ".venv", options, session_from(args))
    result = export.plan
    if export.edits and not args.dry_run:
        tell("\n".join([*_diff(result), *_warnings(result)]))
        confirm(f"Change {result.path}?", yes=args.yes)
        result = export.write()
    show(result, _as_text, as_json=args.json)
    return 0


def _diff(result: Exported) -> Iterator[str]:
    return map(printable, result.diff.splitlines())


def _warnings(result: Exported) -> Iterator[str]:
    return (f"warning: {warning}" for warning in result.warnings)


def _as_text(result: Exported) -> Iterator[str]:
    if result.action == "planned":
        yield from (*_diff(result), *_warnings(result), "This was a dry run. Nothing was written.")
        return
    state = "now has" if result.action == "written" else "already has"
    yield f"{result.path} {state} a rocm extra: torch {result.torch}, for {', '.join(result.gpus)}."
    yield "To use it, run:"
    yield from (f"  {step}" for step in result.next_steps)
