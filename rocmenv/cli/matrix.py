"""`rocmenv matrix`: the valid combinations, for people or for GitHub Actions."""

import argparse
from collections.abc import Iterable

import msgspec

from rocmenv.base.errors import UsageError
from rocmenv.catalog.catalog import Catalog
from rocmenv.cli.console import add_json_option, show, table
from rocmenv.plan.matrix import Filters, Row, matrix
from rocmenv.plan.stacks import typed_targets

GITHUB_MAX_JOBS = 256


def configure(parser: argparse.ArgumentParser) -> None:
    versions = "a version, a list, a span such as A-B, or a range such as '>=A,<B'"
    for name in ("rocm", "torch", "python"):
        parser.add_argument(f"--{name}", action="append", default=[], metavar="VERSIONS", help=versions)
    parser.add_argument(
        "--pair", action="extend", nargs="+", default=[], metavar="ROCM:TORCH", help="only these exact pairs"
    )
    parser.add_argument("--gpu", default="", metavar="gfxNNNN[,...]", help="only what runs on all of these")
    parser.add_argument("--free-threaded", action="store_true", help="include the free-threaded Pythons")
    parser.add_argument(
        "--format", choices=("table", "github"), default="table", help="github: one line of JSON, for strategy.matrix"
    )
    add_json_option(parser)


def execute(args: argparse.Namespace) -> int:
    catalog = Catalog()
    filters = Filters(
        rocm=args.rocm,
        torch=args.torch,
        python=args.python,
        pairs=[pair for text in args.pair for pair in text.split(",") if pair.strip()],
        targets=typed_targets(args.gpu, catalog),
        free_threaded=args.free_threaded,
    )
    for_github = args.format == "github"
    rows = matrix(catalog, filters)
    if for_github and len(rows) > GITHUB_MAX_JOBS:
        summary = f"That is {len(rows)} jobs, and GitHub Actions runs at most {GITHUB_MAX_JOBS} from one matrix."
        raise UsageError("matrix-too-large", summary, "Narrow it with --rocm, --torch, --python or --pair.")
    show({"include": rows}, _one_line if for_github else _table, as_json=args.json and not for_github)
    return 0


def _one_line(result: dict[str, list[Row]]) -> Iterable[str]:
    return [msgspec.json.encode(result).decode()]


def _table(result: dict[str, list[Row]]) -> Iterable[str]:
    rows = result["include"]
    heading = ("ROCm", "torch", "Python", "Index", "Override" if any(row.override for row in rows) else "")
    return table([heading, *((row.rocm, row.torch, row.python, row.index, row.override) for row in rows)])
