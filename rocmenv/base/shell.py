"""Commands for the user to paste, quoted for this system's shells."""

from collections.abc import Iterable

from rocmenv.base.native import native

quote = native.quote
assignment = native.assignment
activation = native.activation  # the command that activates a venv, given its folder of scripts


def join(words: Iterable[str]) -> str:
    return " ".join(map(quote, words))
