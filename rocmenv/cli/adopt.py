"""rocmenv adopt"""

import argparse

from msgspec.structs import replace

from rocmenv.base import shell
from rocmenv.cli.console import confirm
from rocmenv.cli.options import add_source_options, add_yes_option, session_from
from rocmenv.cli.render import add_change_options, options_from, show_outcome
from rocmenv.environment.locate import locate
from rocmenv.workflows.adopt import adopt_venv
from rocmenv.workflows.result import SetupResult

_WHAT_CHANGES = (
    "No package is reinstalled. The guard, which stops later pip and uv installs from replacing ROCm's packages, "
    "is added to the activation scripts and pip.conf. `rocmenv rollback {name}` gives back the venv as it was."
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("env", nargs="?", metavar="VENV", help="a path (default: active venv, .venv, venv)")
    parser.add_argument("--gpu", metavar="gfxNNNN[,...]", help="adopt it for these GPUs, not this machine's")
    add_change_options(parser)
    add_source_options(parser)
    add_yes_option(parser)


def execute(args: argparse.Namespace) -> int:
    venv, session = locate(args.env), session_from(args)
    usual = options_from(args, session)

    def ask(planned: SetupResult) -> None:
        usual.approve(planned)
        session.reporter.note(_WHAT_CHANGES.format(name=shell.quote(planned.environment)))
        confirm(f"Adopt {venv}?", yes=args.yes)

    return show_outcome(adopt_venv(venv, replace(usual, gpu=args.gpu, approve=ask), session), args, session)
