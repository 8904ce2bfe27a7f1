"""Runs rocmenv beside its peers, on a simulated gfx1100, and prints a table of figures against their targets.

axolotl and its dependencies are real, and served from loopback. The ROCm wheels are stand-ins with CPU torch's
content, so every figure that depends on their size is modelled. Exit 1: a target was missed, or a row could not run.
"""

import argparse
import os
import platform
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmark_rows import ROWS, Figure
from benchmark_workshop import GFX, RowError, Workshop

from rocmenv.cli.console import add_json_option, show, tell
from tests.bench.machines import NO_NAMESPACES, SimulatedMachine, namespaces_work

_INSIDE = "--inside-simulated-machine"


def _parse() -> argparse.Namespace:
    rows = "\n".join(f"  {name:<12}{row.__doc__}" for name, row in ROWS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"rows:\n{rows}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="default: all")
    parser.add_argument("--repeat", type=int, default=3, metavar="N", help="runs of which the median counts (3)")
    parser.add_argument("--scale", type=float, default=1, help="of the sizes and counts; below 1 only for a trial")
    parser.add_argument(_INSIDE, action="store_true", help=argparse.SUPPRESS)
    add_json_option(parser)
    args = parser.parse_args()
    if unknown := set(args.rows) - ROWS.keys():
        parser.error(f"no row {', '.join(sorted(unknown))}; choose from {', '.join(ROWS)}")
    if args.repeat < 1 or not args.scale > 0:
        parser.error("--repeat and --scale must be above 0")
    return args


def _run(name: str, args: argparse.Namespace) -> list[Figure]:
    tell(f"Measuring {name}")
    with tempfile.TemporaryDirectory(prefix="rocmenv-benchmark-") as folder:
        try:
            with Workshop(Path(folder), args.repeat, args.scale) as workshop:
                if name != "scaling":  # which has no real packages
                    workshop.prime()
                return list(ROWS[name](workshop))
        except RowError as error:
            tell(str(error))
            return [Figure(name, "not run", "", "", "", met=False)]


def _as_text(setting: str, figures: Sequence[Figure]) -> Iterator[str]:
    yield from (setting, "")
    yield "| Work; peer | rocmenv | Peer | Result | Target | Met |"
    yield "|---|---|---|---|---|---|"
    yield from map(_line, figures)


def _line(f: Figure) -> str:
    return f"| {f.work} | {f.ours} | {f.peer} | {f.result} | {f.target} | {'yes' if f.met else 'no'} |"


def main() -> int:
    args = _parse()
    if not args.inside_simulated_machine:  # entered once, so that entering is in no figure
        if not namespaces_work():
            sys.exit(f"The benchmark {NO_NAMESPACES}.")
        command = SimulatedMachine([GFX]).command([sys.executable, __file__, *sys.argv[1:], _INSIDE])
        os.execvp(command[0], command)
    cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
    setting = f"Measured on {cores} cores at load {load:.1f}, with Python {platform.python_version()}"
    setting += f", uv {version('uv')} and `--repeat {args.repeat} --scale {args.scale:g}`."
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # gigabytes of scratch must go
    figures: list[Figure] = []
    for name in args.rows or ROWS:
        figures += (measured := _run(name, args))
        tell("\n".join(map(_line, measured)))  # at once, since a whole run takes long
    show(figures, partial(_as_text, setting), as_json=args.json)
    return int(not all(figure.met for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
