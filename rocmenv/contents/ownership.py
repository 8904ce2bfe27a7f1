"""Which packages own the same files."""

import os
import re
from collections.abc import Iterable, Iterator

from rocmenv.contents.distributions import Distribution
from rocmenv.contents.records import outside_files, rows_of

_TOP = re.compile(rb'\n"?([^/,"\n]*)')  # the first part of each path in a RECORD


def files_of(packages: Iterable[Distribution]) -> set[str]:
    return {row.path for found in packages for row in rows_of(found)}


def owners_of(files: set[str], packages: Iterable[Distribution]) -> Iterator[tuple[Distribution, set[str]]]:
    """Each package that owns some of these files, with those. A RECORD is parsed only if it names their folders."""
    tops: dict[str, set[bytes]] = {}
    for found in packages if files else ():
        site = f"{found.path.parent}{os.sep}"
        if site not in tops:
            names = {path[len(site) :].partition(os.sep)[0] for path in files if path.startswith(site)}
            tops[site] = {b".", *map(os.fsencode, names)}
        its = _tops(found)
        is_apart = its and its.isdisjoint(tops[site])
        if shared := files.intersection(outside_files(found) if is_apart else files_of([found])):
            yield found, shared


def _tops(found: Distribution) -> set[bytes]:
    try:
        return set(_TOP.findall(b"\n" + (found.path / "RECORD").read_bytes().strip()))
    except OSError:
        return set()


def files_only_of(leaving: Iterable[Distribution], staying: Iterable[Distribution]) -> set[str]:
    """The files of some packages, less those that another package owns too."""
    files = files_of(leaving)
    return files.difference(*(shared for _, shared in owners_of(files, staying)))
