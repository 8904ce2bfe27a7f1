"""Finds a card's target from its name, since people seldom know the target."""

import re
from collections.abc import Iterator

from rocmenv.base.errors import UsageError
from rocmenv.catalog.catalog import Catalog

_SAYS_NOTHING = {"amd", "radeon", "instinct", "graphics", "tm"}
# These mark another grade of one chip. A laptop's M or S can mean another chip: an RX 6800M is no RX 6800.
_GRADES, _MOBILE = {"xt", "xtx", "gre"}, {"m", "s"}
_MODEL_NUMBER = re.compile(r"\d{3,}")


def target_of_card(typed: str, catalog: Catalog) -> str:
    """The target of a card that is named as in "RX 7900 XTX", "7900xtx" or "Radeon 780M"."""
    words = _words(typed)
    cards = [(product, gfx) for gfx, target in catalog.targets.items() for product in target.products]
    found = [(product, gfx) for product, gfx in cards if any(words <= name for name in _names(product))] or [
        (product, gfx)
        for product, gfx in cards
        if words - _GRADES and any(words - _GRADES <= name and not name & _MOBILE for name in _names(product))
    ]
    if words and len({gfx for _, gfx in found}) == 1:
        return found[0][1]
    detect = "`rocmenv detect` shows this machine's."
    if words and found:
        hint = f"{_listed(found)} Name one, or its target. {detect}"
        raise UsageError("ambiguous-target", f"{typed!r} fits cards with different targets.", hint)
    numbers = set(_MODEL_NUMBER.findall(typed))
    near = _listed([card for card in cards if numbers.intersection(_MODEL_NUMBER.findall(card[0]))])
    known = near or f"The known ones are {', '.join(catalog.targets)}."
    raise UsageError("unknown-target", f"There is no GPU target or known card named {typed!r}.", f"{known} {detect}")


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+|\d+", re.sub(r"\b\d+ ?gb\b", "", name.lower()))) - _SAYS_NOTHING


def _names(product: str) -> Iterator[set[str]]:
    """The words of each card that a product stands for: "RX 460 to 590" is a series."""
    if series := re.fullmatch(r"(.*) (\d+) to (\d+)", product):
        yield from (_words(f"{series[1]} {number}") for number in range(int(series[2]), int(series[3]) + 1, 10))
    else:
        yield _words(product)


def _listed(cards: list[tuple[str, str]]) -> str:
    return " ".join(f"{product} is {gfx}." for product, gfx in cards)
