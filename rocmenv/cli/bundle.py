"""rocmenv bundle"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from rocmenv.base import shell
from rocmenv.base.text import in_units
from rocmenv.cli.console import add_json_option, show
from rocmenv.cli.options import add_environment_argument, add_source_options, session_from
from rocmenv.environment.locate import locate
from rocmenv.workflows.bundle import Bundled, bundle

# Older `hf` commands know no kernel repositories, and only a fetch by branch lets `kernels` find a version offline.
_KERNEL = (
    "import huggingface_hub as hub; hub.snapshot_download('ORG/KERNEL', repo_type='kernel', revision='v1', "
    "allow_patterns=['build/*rocm*', 'build/*universal*'])"
)


def configure(parser: argparse.ArgumentParser) -> None:
    add_environment_argument(parser)
    parser.add_argument("-o", "--output", default="rocmenv-bundle", metavar="DIR", help="(default: rocmenv-bundle)")
    add_source_options(parser)
    add_json_option(parser)


def execute(args: argparse.Namespace) -> int:
    result = bundle(locate(args.env), Path(args.output).expanduser().resolve(), session_from(args))
    show(result, _as_text, as_json=args.json)
    return 0


def _as_text(result: Bundled) -> Iterator[str]:
    folder = shell.quote(result.path)
    yield f"Wrote {result.path}: {result.packages} packages, Python, uv and rocmenv, {in_units(result.bytes)}."
    yield "Models and hub kernels are fetched when first used, so fetch yours now:"
    yield from (f"  {command}" for command in prefetch_commands(result.path, result.environment))
    yield "Copy the folder. Then, on the machine with no network:"
    yield f"  {folder}/setup.sh --venv ENV"
    yield f"  HF_HUB_CACHE={folder}/hub HF_HUB_OFFLINE=1 ENV/bin/rocmenv run ENV -- COMMAND"


def prefetch_commands(folder: str, environment: str) -> list[str]:
    """Not HF_HOME, which would lose the user's login, or put its token into the bundle."""
    start = f"HF_HUB_CACHE={shell.quote(folder)}/hub rocmenv run {shell.quote(environment)} --"
    return [f"{start} hf download ORG/MODEL", f'{start} python -c "{_KERNEL}"']
