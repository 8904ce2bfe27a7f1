"""rocmenv setup"""

import argparse
from typing import get_args

from msgspec.structs import replace

from rocmenv.cli.options import add_source_options, add_yes_option, session_from
from rocmenv.cli.render import add_change_options, options_from, show_outcome
from rocmenv.environment.locate import typed_path
from rocmenv.installables.request import default_link, parse_request
from rocmenv.plan.models import BitsandbytesChoice
from rocmenv.workflows.setup import setup


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("what", nargs="?", metavar="WHAT", help="APP[extras][==version], PROFILE.toml, a project, a lock or a bundle")
    add("-r", "--requirement", action="extend", nargs="+", default=[], metavar="FILE", help="requirement files")
    add("--venv", metavar="DIR", help="where it goes (default: by name for an application, else ./.venv)")
    add("--checkout", metavar="DIR", help="your own clone of an application that runs from one")
    add("--python", default="", metavar="X", help="a version, or an interpreter's path")
    add("--gpu", metavar="gfxNNNN[,...]|cpu", help="build for these GPUs, whatever this machine has")
    add("--rocm", default="", metavar="X", help="a ROCm version, such as 7.2 or 10")
    add("--torch", default="", metavar="X", help="a torch version, or `nightly`")
    add("--bitsandbytes", choices=get_args(BitsandbytesChoice), help="where it comes from (default: auto)")
    add("--upgrade", action="store_true", help="move to the newest versions, keeping what you added")
    add_change_options(parser)
    add_source_options(parser)
    add_yes_option(parser)


def execute(args: argparse.Namespace) -> int:
    session = session_from(args)
    request = parse_request(args.what, args.requirement, args.checkout, session)
    options = replace(
        options_from(args, session),
        python=args.python,
        gpu=args.gpu,
        rocm=args.rocm,
        torch=args.torch,
        bitsandbytes=args.bitsandbytes,
        upgrade=args.upgrade,
    )
    link = typed_path(args.venv) if args.venv else default_link(request, session)
    return show_outcome(setup(request, link, options, session), args, session)
