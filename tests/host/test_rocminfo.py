import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rocmenv.base.errors import UsageError
from rocmenv.base.text import MAX_FILE_BYTES
from rocmenv.host.detect import machine_from_rocminfo
from rocmenv.host.rocminfo import parse_rocminfo
from tests.bench.machines import card
from tests.bench.rocminfo_text import rocminfo_text


def each_line(template):
    return lambda text: "".join(template.format(line) for line in text.splitlines(keepends=True))


PASTES = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "fence": lambda text: f"Name: my PC\nAgent 2 looks odd:\n$ rocminfo\n```text\n{text}```\n$ ",
    "no indentation": lambda text: re.sub(r"(?m)^ +| +$", "", text),
    "single spaces": lambda text: re.sub(" +", " ", text),
    "tabs": lambda text: re.sub("  +", "\t", text),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "padded with NUL": lambda text: text.replace("\n", "\0\n"),
    "quoted": each_line("> {}"),
    "time stamps": each_line("2026-01-01T10:00:00Z node1: {}"),
    "blank lines": each_line("{}\n"),
    "colours": lambda text: re.sub(r"(gfx\w+|Name)", "\x1b[01;31m\x1b[K\\1\x1b[m\x1b[K", text),
    "colours without escape": lambda text: re.sub(r"(?m)^  ", "[37m  ", text),
    "markdown": lambda text: text.replace("*", ""),
    "one line": lambda text: re.sub(r"\s+", " ", text),
    "twice": lambda text: text + text,
}
CARDS = st.builds(
    card,
    st.sampled_from(["gfx90a", "gfx90c", "gfx942", "gfx1036", "gfx1100", "gfx1201", "gfx1310"]),
    name=st.sampled_from(["", "AMD Radeon Graphics", "AMD Ryzen 9 9950X 16-Core Processor", "Navi [RX 1/2] (TM)"]),
    gib=st.integers(1, 288),
)


@pytest.mark.parametrize("paste", PASTES)
@settings(max_examples=15)
@given(cards=st.lists(CARDS, min_size=1, max_size=4))
def test_a_paste_gives_the_gpus_that_were_printed(paste, cards):
    report = parse_rocminfo(PASTES[paste](rocminfo_text(cards, apus=["gfx1036"])))
    printed = [(each.gfx, each.name, each.pci_id, each.gfx == "gfx1036", each.gib << 30) for each in cards]
    assert [(gpu.gfx, gpu.name, gpu.pci_id, gpu.integrated, gpu.memory_bytes) for gpu in report.gpus] == printed
    assert (report.outcome, report.runs_differ) == ("whole", False)


@given(cards=st.lists(CARDS, min_size=1, max_size=3), data=st.data())
def test_cut_output_is_never_whole_and_invents_no_gpu(cards, data):
    text = rocminfo_text(cards)
    report = parse_rocminfo(text[: data.draw(st.integers(0, text.index("Done")))])
    assert report.outcome in ("cut", "empty")
    assert [gpu.gfx for gpu in report.gpus] == [each.gfx for each in cards][: len(report.gpus)]


def test_a_target_cut_short_is_not_another_target():
    text = rocminfo_text(["gfx1201"])
    assert parse_rocminfo(text[: text.index("gfx1201") + len("gfx120")]).gpus == ()


FRAGMENTS = [
    "Agent 1",
    "Agent 2",
    "Name:",
    "gfx1100",
    "Chip ID:",
    "Node:",
    "Size:",
    "9" * 30,
    "KB",
    "\n",
    " ",
    "\u0663",
]


@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=5), max_size=40))
def test_any_text_gives_a_machine_or_a_usage_error(catalog, fragments):
    try:
        machine = machine_from_rocminfo("".join(fragments), catalog)
    except UsageError as error:
        assert error.hint
    else:
        assert all(gpu.gfx.startswith("gfx") for gpu in machine.gpus)


@pytest.mark.parametrize("pattern", ["gfx", "Name", "Name|Agent", "Marketing|gfx"])
def test_grepped_output_gives_the_targets(pattern):
    lines = rocminfo_text(["gfx1100", "gfx1100", "gfx1036"]).splitlines(keepends=True)
    report = parse_rocminfo("".join(line for line in lines if re.search(pattern, line)))
    assert [gpu.gfx for gpu in report.gpus] == ["gfx1100", "gfx1100", "gfx1036"]


def test_the_chip_id_corrects_an_override(catalog):
    [gpu] = machine_from_rocminfo(rocminfo_text([card("gfx1030", pci_id=0x163F)]), catalog).gpus
    assert (gpu.gfx, gpu.reported_gfx, gpu.integrated) == ("gfx1033", "gfx1030", True)


def test_a_target_newer_than_the_catalog_is_believed(catalog):
    text = rocminfo_text([card("gfx1154", pci_id=0x1114), "gfx1310"], apus=["gfx1154"])
    gpus = machine_from_rocminfo(text, catalog).gpus
    assert [(gpu.gfx, gpu.selected) for gpu in gpus] == [("gfx1154", False), ("gfx1310", True)]


@pytest.mark.parametrize(
    ("text", "id"),
    [
        ("", "not-rocminfo"),
        ("Name: torch\nVersion: 2.9.1\n", "not-rocminfo"),
        (rocminfo_text(["gfx1100"]) + rocminfo_text(["gfx1030"]), "ambiguous-rocminfo"),
        (rocminfo_text(["gfx1100"]).partition("Agent 2")[0], "incomplete-rocminfo"),
    ],
    ids=["empty", "other", "two", "cut"],
)
def test_text_that_settles_nothing_is_refused(text, id, catalog):
    with pytest.raises(UsageError) as caught:
        machine_from_rocminfo(text, catalog)
    assert caught.value.id == id


@pytest.mark.parametrize("unit", ["Name:", " ", "\x1b[1;", "Size: 1(", "Agent 1 Name: gfx1100\n"])
def test_repetitive_text_is_parsed_in_linear_time(unit):
    started = time.process_time()
    parse_rocminfo(unit * (MAX_FILE_BYTES // 8 // len(unit)))
    assert time.process_time() - started < 3
