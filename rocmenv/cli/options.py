"""Options that several commands share."""

import argparse
import os

from rocmenv.catalog.catalog import Catalog
from rocmenv.cli.console import ConsoleReporter
from rocmenv.config.config import load_config
from rocmenv.session import Session


def add_source_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--index-url", default="", metavar="URL", help="the index for ordinary packages")
    parser.add_argument(
        "--mirror",
        action="append",
        default=[],
        metavar="PREFIX=REPLACEMENT",
        help="rewrite the start of URLs from the catalog; repeatable",
    )


def add_yes_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-y", "--yes", action="store_true", help="agree without being asked")


def add_environment_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("env", nargs="?", metavar="ENV", help="a name or a path (default: active venv, .venv, venv)")


def session_from(args: argparse.Namespace) -> Session:
    catalog = Catalog()
    sources = load_config(args.index_url, args.mirror, lambda url: catalog.rules.is_cuda_url(url))
    os.environ.update(sources.variables)  # uv, git, builds and rocmenv's own downloads all read these
    return Session(catalog, sources, ConsoleReporter())
