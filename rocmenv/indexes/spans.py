"""Which stretches of a file have arrived, and which one the next connection should fetch."""

import zlib
from dataclasses import dataclass, field

from msgspec import Struct

UNKNOWN_SIZE = 1 << 62


class Span(Struct, eq=False):
    """The bytes from `start` up to `stop`. Those before `position` have arrived, and have the checksum `crc`."""

    start: int
    position: int
    stop: int
    crc: int = 0

    @property
    def left(self) -> int:
        return self.stop - self.position

    def advance(self, data: bytes) -> None:
        self.position, self.crc = self.position + len(data), zlib.crc32(data, self.crc)


@dataclass
class Spans:
    """Spans that cover a file in order. Each is taken by at most one connection."""

    all: list[Span]
    taken: set[Span] = field(default_factory=set)

    @property
    def arrived(self) -> int:
        return sum(span.position - span.start for span in self.all)

    @property
    def is_whole(self) -> bool:
        return not any(span.left for span in self.all)

    @property
    def unbroken(self) -> int:
        """How much of the file's beginning has arrived with no gap."""
        return next((span for span in self.all if span.left), self.all[-1]).position

    def take(self, smallest: int) -> Span | None:
        """An unfinished span that is free, or else the far half of what the longest lacks, if that is `smallest`."""
        span = next((span for span in self.all if span.left and span not in self.taken), None)
        if span is None:
            longest = max(self.all, key=lambda span: span.left)
            if longest.left < 2 * smallest:
                return None
            middle = longest.position + longest.left // 2
            span, longest.stop = Span(middle, middle, longest.stop), middle
            self.all.insert(self.all.index(longest) + 1, span)
        self.taken.add(span)
        return span

    def release(self, span: Span) -> None:
        """One of which nothing came goes back to the span before it, whose connection may simply read on."""
        self.taken.remove(span)
        index = self.all.index(span)
        if index and span.position == span.start and self.all[index - 1].left:
            self.all[index - 1].stop = self.all.pop(index).stop
