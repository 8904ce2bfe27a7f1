"""`rocmenv build`"""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

from rocmenv.base import shell
from rocmenv.cli.console import add_json_option, show, table
from rocmenv.cli.options import add_source_options, session_from
from rocmenv.environment.locate import locate
from rocmenv.plan.stacks import typed_targets
from rocmenv.workflows.build import BuildOptions, BuildResult, build


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a recipe's name[==version], a folder, an sdist or a git URL")
    parser.add_argument("--env", metavar="ENV", help="whose torch to build against (default: active venv, .venv, venv)")
    parser.add_argument(
        "--gpu", action="append", default=[], metavar="gfxNNNN[,...]", help="default: the environment's"
    )
    parser.add_argument("--recipe", default="", metavar="NAME", help="build a folder or a URL as this recipe says")
    parser.add_argument("--glibc", default="", type=_glibc, metavar="X.Y", help="fail if it needs a newer glibc")
    parser.add_argument("-o", "--out", type=Path, metavar="DIR", help="copy the wheel into this folder")
    parser.add_argument("--rebuild", action="store_true", help="compile even if the wheel is cached")
    add_source_options(parser)
    add_json_option(parser)


def execute(args: argparse.Namespace) -> int:
    session = session_from(args)
    request = BuildOptions(
        source=args.source,
        targets=typed_targets(",".join(args.gpu), session.catalog),
        venv=locate(args.env),
        recipe=args.recipe,
        glibc=args.glibc,
        out=args.out and args.out.expanduser().absolute(),
        rebuild=args.rebuild,
    )
    show(build(request, session), _as_text, as_json=args.json)
    return 0


def _glibc(text: str) -> str:
    if text and not re.fullmatch(r"\d(\.\d{1,3}){1,2}", text.strip(), re.ASCII):
        raise argparse.ArgumentTypeError(f"{text!r} is not a version such as 2.28")
    return text.strip()


def _as_text(result: BuildResult) -> Iterator[str]:
    yield f"{'Cached' if result.cached else 'Built'}: {result.name} {result.version}"
    rows = [
        ("wheel", shell.quote(str(result.wheel))),
        ("GPU code", ", ".join(result.targets) or "compiled when first run"),
        ("glibc", f"{result.glibc} or later" if result.glibc else "any"),
        *(("needs", f"{name}={value}") for name, value in result.env.items()),
    ]
    yield from table(rows, indent="  ")
