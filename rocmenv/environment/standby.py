"""Settles the moves of an environment's checkouts when a change ends, even if it ends by a kill."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from rocmenv.base.results import Reporter
from rocmenv.environment.environment import Environment


@contextlib.contextmanager
def standing_by(environment: Environment, reporter: Reporter) -> Iterator[None]:
    """Hold this around the environment's lock. A second process takes over if this one's end of a pipe closes."""
    command, top = [sys.executable, "-m", __name__, str(environment.path)], Path(__file__).parents[2]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, cwd=top, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    ) as second:
        try:
            yield
        finally:
            environment.settle_moves(reporter)
            second.kill()


if __name__ == "__main__":
    sys.stdin.read()
    Environment(Path(sys.argv[1])).settle_moves(Reporter())
