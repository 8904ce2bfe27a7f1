"""Compares the catalog's stacks with the live indexes, and prints what is gone, new or changed.

It reads only index pages and metadata. Exit 1: there is a difference, or an index did not answer.
"""

import argparse
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

from msgspec import Struct
from packaging.requirements import Requirement
from packaging.utils import NormalizedName, canonicalize_name
from packaging.version import Version

from rocmenv.base.errors import RocmenvError
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.load import SHIPPED
from rocmenv.catalog.stacks import Stack
from rocmenv.cli.console import add_json_option, show, show_error, table
from rocmenv.cli.options import add_source_options, session_from
from rocmenv.indexes.client import IndexClient
from rocmenv.indexes.pages import IndexFile
from rocmenv.indexes.releases import torch_builds

SDK = "rocm"
DEVICE_EXTRA = "device-"
# Names for the glibc floors that came before manylinux_X_Y. An untagged wheel states none.
_OLD_FLOORS = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}


class Difference(Struct, frozen=True, order=True):
    kind: Literal["changed", "gone", "new", "unchecked"]
    subject: str
    detail: str


class Report(Struct, frozen=True):
    stacks: int
    differences: list[Difference]


class IndexCheck:
    """One index against the stacks that the catalog expects on it, which may be none."""

    def __init__(self, client: IndexClient, catalog: Catalog, url: str, stacks: Sequence[Stack]) -> None:
        self._client, self._catalog, self._url, self._stacks = client, catalog, url, stacks
        self._mirrored = client.config.mirrored(url)

    def run(self) -> list[Difference]:
        try:
            held = dict(torch_builds(self._client, self._mirrored))
        except RocmenvError as error:
            return [Difference("unchecked", self._url, error.summary)]
        if self._stacks and not held:
            return [Difference("gone", self._url, "it has no torch, so all of its stacks are gone")]
        found = list(self._new(held))
        for stack in self._stacks:
            try:
                found += self._compare(stack, held)
            except RocmenvError as error:
                found.append(Difference("unchecked", stack.name, error.summary))
        return found

    def _new(self, held: dict[str, tuple[str, ...]]) -> Iterator[Difference]:
        oldest = min(Version(stack.torch) for stack in self._catalog.stacks)
        for name in held.keys() - {stack.name for stack in self._stacks}:
            version = Version(name)
            if version >= oldest and not version.is_prerelease and re.fullmatch(r"rocm[\d.]+|cpu", version.local or ""):
                yield Difference("new", name, f"on {self._url}, for Python {', '.join(held[name])}")

    def _compare(self, stack: Stack, held: dict[str, tuple[str, ...]]) -> list[Difference]:
        if stack.name not in held:
            return [Difference("gone", stack.name, f"not on {self._url}")]
        torch = min(self._files("torch", stack.name), key=lambda file: file.filename)
        metadata = self._client.metadata(torch)
        requires = [Requirement(line) for line in metadata.get("requires_dist", ())]
        always = {canonicalize_name(r.name): r for r in requires if "extra" not in str(r.marker)}
        devices = {
            e.removeprefix(DEVICE_EXTRA) for e in metadata.get("provides_extra", ()) if f"{DEVICE_EXTRA}gfx" in e
        }
        # The catalog leaves out Pythons that are too old on purpose.
        oldest = min(map(Version, stack.python_preference))
        pythons = [python for python in held[stack.name] if Version(python) >= oldest]
        changes = [
            *_set_change("Python", stack.pythons, pythons),
            *_change("glibc", stack.glibc, _glibc_floor(torch) or stack.glibc),
            *_change("layout", stack.layout, _layout(stack, SDK in always, bool(devices))),
            *(_set_change("device extras", stack.targets, devices) if stack.layout == "per-gpu" else ()),
            *self._triton(stack, always),
        ]
        gone = [*self._missing_companions(stack), *self._missing_parts(requires)]
        return [Difference("changed", stack.name, c) for c in changes] + [
            Difference("gone", stack.name, g) for g in gone
        ]

    def _triton(self, stack: Stack, always: dict[NormalizedName, Requirement]) -> Iterator[str]:
        asked = next((r for name, r in always.items() if name in self._catalog.rules.triton_names), None)
        yield from _change("Triton", stack.triton or "none", canonicalize_name(asked.name) if asked else "none")
        pins = [part.version.partition("+")[0] for part in asked.specifier if part.operator == "=="] if asked else []
        if pins and stack.triton and "*" not in pins[0]:
            yield from _change("Triton's version", stack.triton_version, pins[0])

    def _missing_companions(self, stack: Stack) -> Iterator[str]:
        for name, version in stack.companions.items():
            if version and not self._files(name, f"{version}+{stack.local}"):
                others = {Version(f.version) for f in self._files(name) if f.version.endswith(f"+{stack.local}")}
                yield f"{name} {version}; the index has {', '.join(v.public for v in sorted(others)[-4:]) or 'none'}"

    def _missing_parts(self, requires: Iterable[Requirement]) -> Iterator[str]:
        """What torch asks for that only this index can give."""
        rules = self._catalog.rules
        for name, wanted in dict.fromkeys((canonicalize_name(r.name), r.specifier) for r in requires):
            bound = rules.is_family(name) or name in rules.triton_names
            if bound and not any(wanted.contains(file.version, prereleases=True) for file in self._files(name)):
                yield f"{name}{wanted}, which its torch needs"

    def _files(self, name: str, version: str = "") -> list[IndexFile]:
        files = [file for file in self._client.files(self._mirrored, name) if not file.yanked]
        if version:
            return [file for file in files if file.suits_platform and Version(file.version) == Version(version)]
        return [file for file in files if file.suits_platform or not file.is_wheel]


def _change(what: str, catalogued: str, found: str) -> Iterator[str]:
    if catalogued != found:
        yield f"{what} is {found}, not {catalogued}"


def _set_change(what: str, catalogued: Iterable[str], found: Iterable[str]) -> Iterator[str]:
    for verb, names in (("has", set(found) - set(catalogued)), ("lacks", set(catalogued) - set(found))):
        if names:
            yield f"{verb} {what} {', '.join(sorted(names))}"


def _glibc_floor(wheel: IndexFile) -> str:
    platforms = " ".join(sorted(tag.platform for tag in wheel.wheel_tags))
    stated = re.search(r"manylinux_(\d+)_(\d+)", platforms)
    return ".".join(stated.groups()) if stated else _OLD_FLOORS.get(platforms.partition("_")[0], "")


def _layout(stack: Stack, needs_sdk: bool, has_device_extras: bool) -> str:
    if not needs_sdk:
        return "bundled" if stack.hip else "cpu"
    return "per-gpu" if has_device_extras else "all-devices"


def possible_indexes(stacks: Sequence[Stack]) -> set[str]:
    """Where an index is named after its ROCm version, those of the versions that may have followed."""
    numbers = {Version(stack.rocm).release[:2] for stack in stacks if stack.hip}
    major = max(numbers)[0]
    recent = {number for number in numbers if number[0] == major}
    guesses = {(major, minor + step) for _, minor in recent for step in range(3)} | {(major + 1, 0), (major + 1, 1)}
    roots = {
        stack.index.removesuffix(stack.rocm) for stack in stacks if stack.hip and stack.index.endswith(stack.local)
    }
    return {f"{root}{guess[0]}.{guess[1]}" for root in roots for guess in guesses}


def check(client: IndexClient, catalog: Catalog) -> Report:
    expected: dict[str, list[Stack]] = defaultdict(list, {url: [] for url in possible_indexes(catalog.stacks)})
    for stack in catalog.stacks:
        expected[stack.index].append(stack)
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(IndexCheck.run, [IndexCheck(client, catalog, *entry) for entry in expected.items()])
        return Report(len(catalog.stacks), sorted(difference for part in found for difference in part))


def _as_text(report: Report) -> Iterator[str]:
    yield from table([(entry.kind, entry.subject, entry.detail) for entry in report.differences])
    yield f"Stacks in the catalog: {report.stacks}. Differences: {len(report.differences)}."


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_source_options(parser)
    add_json_option(parser)
    args = parser.parse_args(argv)
    try:
        report = check(session_from(args).index, Catalog((SHIPPED,)))
    except RocmenvError as error:
        show_error(error, as_json=args.json)
        return error.exit_code
    show(report, _as_text, as_json=args.json)
    return int(bool(report.differences))


if __name__ == "__main__":
    sys.exit(main())
