"""Child processes and background threads. What they need is imported on use, since everyday commands start neither."""

import contextlib
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from threading import Timer
from typing import TYPE_CHECKING, NamedTuple, ParamSpec, TypeVar

from rocmenv.base import shell
from rocmenv.base.log import LOG
from rocmenv.base.native import native

if TYPE_CHECKING:
    import subprocess
    from concurrent.futures import Future

P = ParamSpec("P")
T = TypeVar("T")


class Completed(NamedTuple):
    returncode: int  # negative: killed by that signal
    stdout: str
    stderr: str
    timed_out: bool = False


def run(
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    timeout: float | None = None,
    on_line: Callable[[str], None] | None = None,
    umask: int = -1,
) -> Completed:
    """Capture a command's output. With `on_line`, stderr joins stdout and each line is passed on as it comes.

    Such a command is logged, and so is any that fails.
    The child and all that it started are killed at the time limit and when rocmenv is stopped.
    """
    import subprocess  # noqa: PLC0415

    start: Callable[..., subprocess.Popen[str]] = subprocess.Popen if timeout is None else native.start_tree
    child = start(
        command,
        env=env,
        cwd=cwd,
        umask=umask,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if on_line else subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    )

    def kill() -> None:
        _kill_tree(child.pid) if timeout is None else native.kill_tree(child)

    source, command_line = f"{Path(command[0]).name} {child.pid}", f"$ {shell.join(map(str, command))}"
    try:
        if on_line:
            LOG.output(source, command_line)
            return _stream(child, source, on_line, timeout, kill)
        stdout, stderr = child.communicate(timeout=timeout)
    except subprocess.TimeoutExpired as expired:
        # No wait: a process stuck in the GPU driver survives SIGKILL.
        kill()
        stdout, stderr = _output_so_far(child, expired)
        LOG.remember(f"{command_line}\n{stdout}{stderr}\nstopped at its time limit")
        return Completed(native.KILLED, stdout, stderr, timed_out=True)
    except BaseException:
        kill()
        raise
    if child.returncode:
        LOG.remember(f"{command_line}\n{stdout}{stderr}\nexit status {child.returncode}")
    return Completed(child.returncode, stdout, stderr)


def _output_so_far(child: "subprocess.Popen[str]", expired: "subprocess.TimeoutExpired") -> tuple[str, str]:
    """On Windows the exception holds no output, which comes once the pipes have closed."""
    if expired.stdout is None and expired.stderr is None:
        with contextlib.suppress(type(expired)):
            return child.communicate(timeout=0.5)
    return (expired.stdout or b"").decode(errors="replace"), (expired.stderr or b"").decode(errors="replace")


def _kill_tree(pid: int) -> None:
    """Kill a child that shares our process group, and the compilers or git that it started."""
    import psutil  # noqa: PLC0415

    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for member in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                member.kill()


def _stream(
    child: "subprocess.Popen[str]",
    source: str,
    on_line: Callable[[str], None],
    timeout: float | None,
    kill: Callable[[], None],
) -> Completed:
    assert child.stdout is not None
    alarm = Timer(timeout or 0, kill)
    if timeout is not None:
        alarm.start()
    lines = []
    try:
        for line in child.stdout:
            lines.append(line)
            LOG.output(source, line)
            on_line(line.rstrip())
        returncode = child.wait()
        timed_out = alarm.finished.is_set() or (timeout is not None and returncode == native.KILLED)
    finally:
        alarm.cancel()
    return Completed(returncode, "".join(lines), "", timed_out)


def in_background(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> "Future[T]":
    """Unlike an executor's thread, this one does not hold up the exit when its connection has stalled."""
    from concurrent.futures import Future  # noqa: PLC0415

    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
