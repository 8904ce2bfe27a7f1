"""The terminal's last lines while work goes on: download bars, a count, the checks, and the time taken."""

import time
from collections.abc import Iterator, Mapping

from rich.columns import Columns
from rich.console import Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.progress import (
    BarColumn,
    DownloadColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeRemainingColumn,
    TransferSpeedColumn,
)
from rich.table import Column
from rich.text import Text

from rocmenv.base.results import CheckState
from rocmenv.cli.terminal import console

_MARKS: dict[CheckState, tuple[str, str]] = {
    "waiting": (".", "dim"),
    "running": (">", "bold cyan"),
    "passed": ("ok", "green"),
    "failed": ("FAIL", "bold red"),
    "not-run": ("skip", "yellow"),
}
_NAME_WIDTH = 24


class LiveDisplay:
    """Drawn on stderr by a thread of rich's, and erased when it stops."""

    def __init__(self) -> None:
        self.detail = ""
        self.count = ""
        self.checks: Mapping[str, CheckState] = {}
        self._began_at = time.monotonic()
        self._tasks: dict[str, TaskID] = {}
        name = Column(no_wrap=True, max_width=_NAME_WIDTH)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False, table_column=name),
            BarColumn(bar_width=None),
            DownloadColumn(),
            TransferSpeedColumn(),
            TimeRemainingColumn(compact=True),
            console=console(stderr=True),
            expand=True,
        )
        self._live = Live(
            console=console(stderr=True),
            get_renderable=lambda: Padding(Group(*self._parts()), (0, 0, 0, 2)),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def begin_step(self) -> None:
        self.detail, self.count, self.checks, self._began_at = "", "", {}, time.monotonic()
        self._live.start()

    def stop(self) -> None:
        self._live.stop()

    def transfer(self, name: str, done: int, total: int) -> None:
        if name not in self._tasks:
            self._tasks[name] = self._bars.add_task(name.partition("-")[0], total=total or None, completed=done)
        self._bars.update(self._tasks[name], completed=done, total=total or None, visible=not total or done < total)

    def _parts(self) -> Iterator[RenderableType]:
        if any(task.visible for task in self._bars.tasks):
            yield self._bars.get_renderable()
        if self.count:
            yield Text(self.count)
        if checks := self.checks:
            marked = ((id, *_MARKS[state]) for id, state in checks.items())
            yield Columns(
                [Text.assemble((f"{mark:>4}", style), f" {id}") for id, mark, style in marked], padding=(0, 2)
            )
        status = f"{time.monotonic() - self._began_at:.0f} s  {'' if checks else self.detail}"
        yield Text(status, style="dim", no_wrap=True, overflow="ellipsis")
