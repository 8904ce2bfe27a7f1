"""Colour, on rich. All text is passed as `Text`, so none of it is read as markup."""

import sys
from collections.abc import Iterable
from functools import cache

from rich.console import Console
from rich.text import Text


@cache
def console(*, stderr: bool) -> Console:
    return Console(file=sys.stderr if stderr else sys.stdout, markup=False, emoji=False, highlight=False)


def print_styled(lines: Iterable[tuple[str, int, str]], *, stderr: bool) -> None:
    """Print each line with that many of its first letters in that style."""
    texts = (Text.assemble((line[:length], style), line[length:]) for line, length, style in lines)
    console(stderr=stderr).print(Text("\n").join(texts), soft_wrap=True)
