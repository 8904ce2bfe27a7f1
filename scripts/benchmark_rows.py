"""One function for each row of the benchmark. Its docstring is its line in --help."""

# The bench is not annotated.
# mypy: allow-untyped-calls

import math
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.metadata import distributions
from itertools import chain
from pathlib import Path

from benchmark_workshop import ALL_GPU_STACK, GFX, PYTHON, RELEASE, ROCMENV, STACK, Cost, Workshop
from msgspec import Struct
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from rocmenv.base.venv import Venv
from rocmenv.catalog.catalog import Catalog
from tests.bench.machines import SimulatedMachine

GIGABIT = 125e6  # bytes a second
MEMORY_LIMIT = 100e6
USUAL_PACKAGES = 250  # about what axolotl has
# Runs rocmenv, and on its way out, by exit or by exec, writes down its own peak memory and CPU time.
_WATCHED = """
import atexit, re, sys, time

def note():
    peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
    with open("usage", "w") as usage:
        print(time.process_time(), int(peak) * 1024, file=usage)

atexit.register(note)
sys.addaudithook(lambda event, _: note() if event == "os.exec" else None)
from rocmenv.cli.main import main
sys.exit(main())
"""


class Figure(Struct, frozen=True):
    work: str
    ours: str
    peer: str
    result: str
    target: str
    met: bool


def radeon(shop: Workshop) -> Iterator[Figure]:
    """cold setup at 1 Gbit/s, against uv with the all-GPU wheels"""
    shop.weigh(STACK)
    shop.weigh(ALL_GPU_STACK)
    shop.bandwidth = GIGABIT
    ours, peer = shop.medians(
        _cold(shop, shop.rocmenv, "--no-verify"), _cold(shop, partial(shop.uv, stack=ALL_GPU_STACK))
    )
    yield _faster("Cold setup for one Radeon at 1 Gbit/s; uv with all-GPU wheels (modelled)", ours, peer, 2)
    share = ours.bytes / peer.bytes
    yield Figure("The same, bytes (modelled)", _mb(ours.bytes), _mb(peer.bytes), f"{share:.0%}", "50%", share <= 0.5)


def verified(shop: Workshop) -> Iterator[Figure]:
    """cold, verified setup, against the pip recipe and the same probes one by one"""
    shop.make_stack_compute()
    recipe = _cold(shop, lambda place: shop.probe_one_by_one(shop.pip_recipe(place)))
    ours, peer = shop.medians(_cold(shop, shop.rocmenv), recipe)
    yield _faster("Cold setup, verified; the pip recipe and each probe", ours, peer, 3)


def distant(shop: Workshop) -> Iterator[Figure]:
    """cold setup at 150 ms, 50 Mbit/s for each connection and 1 Gbit/s in all, against hand-written uv"""
    shop.weigh(STACK)
    shop.latency, shop.connection_bandwidth, shop.bandwidth = 0.15, GIGABIT / 20, GIGABIT
    ours, peer = shop.medians(_cold(shop, shop.rocmenv, "--no-verify"), _cold(shop, shop.uv))
    yield _faster("Cold setup on a distant link; hand-written uv (modelled)", ours, peer, 2.5)


def gigabit(shop: Workshop) -> Iterator[Figure]:
    """cold and warm setup at 1 Gbit/s, against hand-written uv that links, as by default, and that copies"""
    shop.bandwidth = GIGABIT
    return _against_uv(shop, "at 1 Gbit/s")


def uncapped(shop: Workshop) -> Iterator[Figure]:
    """the same at loopback's speed"""
    return _against_uv(shop, "uncapped")


def _against_uv(shop: Workshop, link: str) -> Iterator[Figure]:
    shop.weigh(STACK)

    def warm(install: Callable[..., Path], *options: str) -> Cost:
        """It follows the contender's cold turn, and has that cache."""
        shutil.rmtree(shop.root / "cold/again", ignore_errors=True)
        return shop.timed(lambda: install(shop.root / "cold", *options, venv="again"))

    contenders: list[tuple[Callable[..., Path], list[str]]]
    contenders = [(shop.rocmenv, ["--no-verify"]), (shop.uv, []), (shop.uv, ["--link-mode=copy"])]
    pairs = [(_cold(shop, install, *options), partial(warm, install, *options)) for install, options in contenders]
    costs = shop.medians(*chain.from_iterable(pairs))
    for cache, (ours, *peers) in (("Cold", costs[::2]), ("Warm", costs[1::2])):
        for name, peer in zip(("hand-written uv", "the same with `--link-mode=copy`"), peers, strict=True):
            extra = ours.seconds - peer.seconds
            result, met = f"{extra / peer.seconds:+.0%}, {extra:+.2f} s", extra <= max(0.1 * peer.seconds, 0.3)
            yield Figure(f"{cache} setup {link}; {name} (modelled)", _s(ours), _s(peer), result, "+10% or +0.3 s", met)


def dry_run(shop: Workshop) -> Iterator[Figure]:
    """cold --dry-run at 50 ms a request, against uv pip compile"""
    shop.weigh(STACK)
    shop.latency = 0.05
    ours, peer = shop.medians(_cold(shop, shop.rocmenv, "--dry-run"), _cold(shop, shop.uv_compile))
    mine, theirs = (f"{_s(cost)}, {cost.requests:.0f} requests, {cost.depth:.0f} in a row" for cost in (ours, peer))
    ratio = ours.seconds / peer.seconds
    yield Figure("Cold `--dry-run` at 50 ms; `uv pip compile`", mine, theirs, f"{ratio:.2f}x", "1.2x", ratio <= 1.2)


def in_use(shop: Workshop) -> Iterator[Figure]:
    """a verified axolotl venv: its first start, doctor --quick, add, and rollback"""
    shop.make_stack_compute()
    firsts = [partial(_first_start, shop, install, name) for install, name in ((shop.rocmenv, "a"), (shop.uv, "b"))]
    ours, peer = shop.medians(*firsts)
    yield _faster("First `import axolotl.train`; the same after bare uv", ours, peer, 2)
    yield _doctor(shop, shop.root / "a")
    yield from _changes(shop, shop.root / "a", shop.root / "b")


def _first_start(shop: Workshop, install: Callable[[Path], Path], name: str) -> Cost:
    install(place := shop.place(name))
    return _start(shop, place)


def _start(shop: Workshop, place: Path) -> Cost:
    return shop.timed(lambda: shop.run(place, [place / "venv/bin/python", "-c", "import axolotl.train"]))


def _doctor(shop: Workshop, place: Path) -> Figure:
    def run(*commands: Sequence[str | Path]) -> Cost:
        # Each exits 1 for what it finds.
        return shop.timed(lambda: [shop.run(place, command, statuses=(0, 1)) for command in commands])

    venv = place / "venv"
    reports = [[venv / "bin/python", "-m", module] for module in ("torch.utils.collect_env", "bitsandbytes")]
    run(*reports)  # so that they have their bytecode
    ours, peer = shop.medians(partial(run, [ROCMENV, "doctor", venv, "--quick"]), partial(run, *reports))
    return _faster("`doctor --quick`; `collect_env` plus `python -m bitsandbytes`", ours, peer, 10)


def _changes(shop: Workshop, place: Path, uvs_place: Path) -> Iterator[Figure]:
    """Each turn adds a package that no cache holds."""
    names = [f"small-{number}" for number in range(2 * shop.repeat)]  # a turn may be taken again
    for name in names:
        shop.add(name)
    added: list[str] = []

    def run(*arguments: str) -> Cost:
        return shop.timed(lambda: shop.run(place, [ROCMENV, *arguments]))

    def add_new() -> Cost:
        added.append(names.pop())
        return add_again()

    def add_again() -> Cost:
        return run("add", "--env", "./venv", added[-1])

    def with_uv() -> Cost:
        return shop.timed(lambda: shop.run(uvs_place, [find_uv_bin(), "pip", "install", "--python", "venv", added[-1]]))

    start = partial(_start, shop, place)
    turns = (start, add_new, start, with_uv, add_again, partial(run, "rollback", "./venv"))
    before, add, after, peer, again, rollback = shop.medians(*turns)
    extra, ratio = add.seconds - peer.seconds, after.seconds / before.seconds
    yield Figure("`add` of a small package; `uv pip install`", _s(add), _s(peer), f"{extra:+.2f} s", "+1 s", extra <= 1)
    yield Figure("`add` of what is there", _s(again), "", "", "0.3 s", again.seconds <= 0.3)
    yield Figure("`rollback`", _s(rollback), "", "", "1 s", rollback.seconds <= 1)
    shown = (_s(after), _s(before), f"{ratio:.2f}x")
    yield Figure("The first start after an `add`; the one before", *shown, "the same, within 10%", ratio <= 1.1)


def second_app(shop: Workshop) -> Iterator[Figure]:
    """the bytes and the disk that a second application on the same stack takes"""
    shop.weigh(STACK)
    first = _stack_files(shop.rocmenv(place := shop.place("both"), "--no-verify"))
    fetched = shop.rocm_bytes()
    shop.requests.clear()
    torch, rocm = STACK.split("+rocm")
    venv = shop.rocmenv(place, "--no-verify", "--torch", torch, "--rocm", rocm, subject="wants-torch", venv="second")
    again = shop.rocm_bytes()
    yield Figure("ROCm bytes for a second application; the first", f"{again} B", _mb(fetched), "", "0", again == 0)
    more, whole = sum(size for inode, size in _stack_files(venv).items() if inode not in first), sum(first.values())
    shown = (_mb(more), _mb(whole), f"{more / whole:.1%}")
    yield Figure("More disk for its stack; the first's (modelled)", *shown, "5%", more < 0.05 * whole)


def startup(shop: Workshop) -> Iterator[Figure]:
    """commands with little to do, against python -c pass"""
    venv = shop.rocmenv(place := shop.place("ready"), "--no-verify")
    commands: dict[str, list[str | Path]] = {
        "Setup with nothing to do": ["setup", RELEASE, "--python", PYTHON, "--venv", venv, "--no-verify"],
        "`detect`": ["detect"],
        "`list`": ["list"],
        "`profiles`": ["profiles"],
        "`run`": ["run", venv, "--", "true"],
        "`--help`": ["--help"],
    }

    def seconds(command: Sequence[str | Path]) -> float:
        started = time.perf_counter()
        shop.run(place, command)
        return time.perf_counter() - started

    for work, arguments in commands.items():
        pairs = [(seconds([ROCMENV, *arguments]), seconds([sys.executable, "-c", "pass"])) for _ in range(21)]
        ours, peer = map(statistics.median, zip(*pairs, strict=True))
        shown = (f"{ours * 1000:.0f} ms", f"{peer * 1000:.0f} ms", f"{ours / peer:.1f}x")
        yield Figure(f"{work}; `python -c pass`", *shown, "10x", ours <= 10 * peer)


def memory(shop: Workshop) -> Iterator[Figure]:
    """the peak memory of rocmenv's own process in each command"""
    shop.weigh(STACK)
    place = shop.place("memory")
    (place / "log.txt").write_text("step 1: loss 2.0\n" * 50_000 + "RuntimeError: HIP error: invalid device function\n")
    for command in (
        f"setup {RELEASE} --python {PYTHON} --venv ./venv --no-verify",
        "add --env ./venv plain --no-verify",
        "run ./venv -- true",
        "doctor ./venv",
        "explain log.txt",
        "lock ./venv",
        "bundle ./venv",
        "rollback ./venv",
        *("detect", "list", "profiles", "matrix", "prune"),
        "remove ./venv --yes",
    ):
        name = command.split()[0]
        # These two exit 1 for what they find.
        peak = _own_cost(shop, place, command.split(), statuses=(0, 1) if name in ("doctor", "explain") else (0,)).bytes
        yield Figure(f"Peak memory of `{name}`", _mb(peak), "", "", _mb(MEMORY_LIMIT), peak < MEMORY_LIMIT)


def scaling(shop: Workshop) -> Iterator[Figure]:
    """rocmenv's own CPU time and memory at 10 times the packages or GPUs"""

    def packages(count: int) -> Cost:
        names = [f"made-up-{number}" for number in range(count)]
        for name in names:
            shop.add(name)
        shop.add("many", requires=["torch", *names])
        return _own_cost(shop, shop.place("many"), ["setup", "many", "--python", PYTHON, "--no-verify"])

    def gpus(count: int) -> Cost:
        return _own_cost(shop, shop.place("many"), ["detect"], SimulatedMachine([GFX] * count).command)

    usual = math.ceil(USUAL_PACKAGES * shop.scale)
    for work, cost, count in (("Setup of {} packages; {}", packages, usual), ("`detect` with {} GPUs; {}", gpus, 8)):
        large, small = shop.medians(partial(cost, 10 * count), partial(cost, count))
        shown = (f"{each.seconds:.2f} s CPU, {_mb(each.bytes)}" for each in (large, small))
        growth = large.seconds / small.seconds
        met = growth <= 10 and large.bytes < MEMORY_LIMIT
        yield Figure(work.format(10 * count, count), next(shown), next(shown), f"{growth:.1f}x", "10x, 100 MB", met)


ROWS = {
    row.__name__.replace("_", "-"): row
    for row in (distant, gigabit, uncapped, dry_run, in_use, startup, radeon, verified, second_app, memory, scaling)
}


def _cold(shop: Workshop, install: Callable[..., object], *arguments: str) -> Callable[[], Cost]:
    def turn() -> Cost:
        place = shop.place("cold")
        return shop.timed(lambda: install(place, *arguments))

    return turn


def _own_cost(
    shop: Workshop,
    place: Path,
    arguments: Sequence[str],
    on_machine: Callable[[list[str]], list[str]] = list,
    statuses: Sequence[int] = (0,),
) -> Cost:
    """CPU seconds and peak bytes of rocmenv's process, without its children."""
    shop.run(place, on_machine([sys.executable, "-c", _WATCHED, *arguments]), statuses)
    return Cost(*map(float, (place / "usage").read_text().split()))


def _stack_files(venv: Path) -> dict[int, int]:
    """Bytes on disk by inode, which hard links share."""
    rules = Catalog().rules
    installed = (
        (canonicalize_name(found.name), found) for found in distributions(path=[str(Venv(venv).site_packages)])
    )
    stack = (found for name, found in installed if rules.is_family(name) or name in rules.triton_names)
    stats = (os.stat(file.locate()) for found in stack for file in found.files or ())
    return {stat.st_ino: 512 * stat.st_blocks for stat in stats}


def _faster(work: str, ours: Cost, peer: Cost, times: float) -> Figure:
    ratio = peer.seconds / ours.seconds
    return Figure(work, _s(ours), _s(peer), f"{ratio:.1f}x faster", f"{times}x", ratio >= times)


def _s(cost: Cost) -> str:
    return f"{cost.seconds:.2f} s"


def _mb(count: float) -> str:
    return f"{count / 1e6:.0f} MB"
