"""Moves git checkouts together with a change to their environment, so that both happen or neither does.

The moves are written down first. Whoever next takes the environment's lock settles them: they are filed with the
change's record if there is one, and are otherwise taken back.
"""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rocmenv.base.errors import RocmenvError
from rocmenv.base.files import replace_file
from rocmenv.base.results import Move, Reporter
from rocmenv.indexes.clones import Clone
from rocmenv.indexes.git import Mirrors


class _Moving(Struct, frozen=True):
    moves: tuple[Move, ...]
    last_record: str  # before the change
    busy: str = ""  # the folder that git is writing


def begin(journal: Path, records: Sequence[Path], moves: Sequence[Move], mirrors: Mirrors = ()) -> None:
    moving = _Moving(tuple(moves), records[-1].name if records else "")
    for move in moves:
        clone = Clone(Path(move.path), mirrors)
        if obstacle := obstacle_to(move):
            raise RocmenvError("checkout-changed", f"{move.path} cannot be moved: {obstacle}.", "Try again.")
        _write(journal, replace(moving, busy=move.path))
        clone.move_to(move.after)
        _write(journal, moving)


def obstacle_to(move: Move) -> str:
    clone = Clone(Path(move.path))
    return clone.obstacle_to(move.after) if clone.head == move.before else "it has moved to another commit, or is gone"


def settle(journal: Path, records: Sequence[Path], reporter: Reporter) -> None:
    moving = _read(journal)
    if records and records[-1].name != moving.last_record:
        journal.replace(records[-1] / journal.name)
        return
    for move in sorted(moving.moves, key=lambda move: move.path != moving.busy):
        clone = Clone(Path(move.path))
        try:
            if move.path == moving.busy and clone.head in (move.before, move.after):
                clone.mend(move.before, move.after)
            elif clone.head == move.after:
                _write(journal, replace(moving, busy=move.path))
                clone.move_to(move.before)
        except RocmenvError as error:  # as when the user has edited one of its files meanwhile
            reporter.note(f"warning: {move.name} is not back at commit {move.before[:12]}. {error.summary}")
        _write(journal, replace(moving, busy=""))
    journal.unlink()


def undoing(filed: Path) -> list[Move]:
    """The moves that take back those of a record."""
    with contextlib.suppress(FileNotFoundError):
        return [replace(move, before=move.after, after=move.before) for move in _read(filed).moves]
    return []


def _read(path: Path) -> _Moving:
    return msgspec.json.decode(path.read_bytes(), type=_Moving)


def _write(path: Path, moving: _Moving) -> None:
    replace_file(path, msgspec.json.encode(moving))
