"""How far each profile was proved. Slow tests keep proved.toml, and `python -m tests.apps.support` the tables."""

import os
from pathlib import Path

import tomli
import tomli_w

from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.load import SHIPPED

RECORD = Path(__file__).with_name("proved.toml")
PAGE = Path(__file__).parents[2] / "docs" / "applications.md"
# One target for each family, and for each way in which a family's cards differ.
TARGETS = [
    "gfx803", "gfx906", "gfx908", "gfx90a", "gfx942", "gfx950", "gfx1010", "gfx1030", "gfx1031", "gfx1033", "gfx1100",
    "gfx1103", "gfx1151", "gfx1201",
]  # fmt: skip
SUBJECTS = sorted([*Catalog((SHIPPED,)).profiles, "koboldai[united]"])
NOT_FOR_THIS_CARD = "no"
_HEADER = "# Written by the slow tests in this folder, when ROCMENV_TEST_RECORD is set.\n\n"


def read_record():
    return tomli.loads(RECORD.read_text()) if RECORD.exists() else {}


def agrees_with_record(table, subject, key, found):
    """Versions move with PyPI, so only whether it worked is compared."""
    record = read_record()
    entry = record.setdefault(table, {}).setdefault(subject, {})
    if os.environ.get("ROCMENV_TEST_RECORD"):
        entry[key] = found
        RECORD.write_text(_HEADER + tomli_w.dumps(record))
    return key in entry and (entry[key] == NOT_FOR_THIS_CARD) == (found == NOT_FOR_THIS_CARD)


def _table(rows):
    return [f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:])]


def _cards(record):
    targets = Catalog((SHIPPED,)).targets
    header = ["Profile", *(f"{gfx}<br>{targets[gfx].family}" for gfx in TARGETS)]
    return _table([header, *([f"`{name}`", *map(record["resolved"][name].get, TARGETS)] for name in SUBJECTS)])


def _proof(record):
    def row(name):
        run = record["run"].get(name)
        return [
            f"`{name}`",
            "run on a CPU stand-in" if run else "resolved against modelled metadata",
            run["said"] if run else "",
        ]

    return _table([["Profile", "How far it was proved", "What its check reported"], *map(row, SUBJECTS)])


def _backends(record):
    cells = {name: entry["gfx1100"] for name, entry in sorted(record["backends"].items())}
    resolved = ", ".join(f"`{name}`" for name, cell in cells.items() if cell != NOT_FOR_THIS_CARD)
    refused = ", ".join(f"`{name}`" for name, cell in cells.items() if cell == NOT_FOR_THIS_CARD)
    return _table([["On gfx1100", "Backends"], ["resolved", resolved], ["stops, with the reason", refused]])


def with_tables(page):
    record = read_record()
    for name, lines in {"cards": _cards(record), "proof": _proof(record), "backends": _backends(record)}.items():
        start = page.index(mark := f"<!-- {name} -->\n") + len(mark)
        page = page[:start] + "\n".join(lines) + "\n" + page[page.index("<!-- end -->", start) :]
    return page


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text()))
