import re
from pathlib import Path

import pytest

from rocmenv.base.errors import UsageError
from rocmenv.base.files import config_dir
from rocmenv.catalog.catalog import Catalog
from rocmenv.plan.packages import decide

DOCS = Path(__file__).parents[2] / "docs"
PARTS = {
    "stacks.toml": "stacks",
    "rules.toml": "rules",
    "known_bad.toml": "known_bad",
    "bitsandbytes.toml": "bitsandbytes",
}
DISABLE = '[stack."2.14.0+rocm10.2.0"]\nenabled = false\n'


def example(page, filename):
    return re.search(rf"```toml\n(# \S*{filename}\n.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


def test_the_config_folder_is_read():
    folder = config_dir() / "profiles"
    folder.mkdir(parents=True)
    (folder / "stacks.toml").write_text(DISABLE)
    assert "2.14.0+rocm10.2.0" not in {stack.name for stack in Catalog().stacks}


def test_the_documented_new_stack(planner_with):
    planner = planner_with("stacks.toml", example("catalog.md", "stacks.toml"))
    best = planner.best("gfx1100")
    assert (best.stack.name, best.stack.hip, best.stack.triton) == ("2.16.0+rocm10.3.0", "7.18", "triton")
    assert planner.refusal("gfx1100", torch="2.14.0+rocm10.1.0").id == "unknown-stack"


def test_the_documented_known_bad_entries(planner_with):
    planner = planner_with("known_bad.toml", example("catalog.md", "known_bad.toml"))
    assert "memory access faults" in planner.best("gfx1100", rocm="5.7").warnings[0]
    assert planner.best("gfx90a").stack.rocm == "10.0.0"


def test_an_entry_can_be_switched_off(planner_with):
    assert planner_with("known_bad.toml", '[bad.van-gogh-training]\neffect = "ignore"').best("gfx1033").warnings == ()


def test_the_documented_rules(planner_with):
    planner = planner_with("rules.toml", example("catalog.md", "rules.toml"))
    decisions = decide(planner.catalog, planner.best("gfx1100"))
    assert decisions["onnxruntime-gpu"].replacement == "onnxruntime-migraphx"
    assert decisions["nvidia-modelopt"].action == "keep"
    assert not planner.catalog.rules.is_cuda_runtime("nvidia-modelopt")


def test_a_rule_can_change_its_action(planner_with):
    text = '[package.faiss-gpu]\naction = "drop"\n[package.Mamba_SSM]\naction = "keep"\nreason = "Ours"'
    planner = planner_with("rules.toml", text)
    decisions = decide(planner.catalog, planner.best("gfx1100"))
    assert (decisions["faiss-gpu"].action, decisions["faiss-gpu"].replacement) == ("drop", "")
    assert (decisions["mamba-ssm"].action, decisions["mamba-ssm"].build) == ("keep", None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(planner_with, encoding):
    planner = planner_with("stacks.toml", DISABLE.replace("\n", "\r\n").encode(encoding))
    assert planner.best("gfx1100").stack.name == "2.14.0+rocm10.1.0"


@pytest.mark.parametrize(
    ("filename", "text", "words"),
    [
        ("stacks.toml", "[stacks.x]", "stacks: There is no such table"),
        ("stacks.toml", '[torch."2.13.0"]\nrocm = ["9.9"]', 'torch.2.13.0.rocm: "9.9" is not defined'),
        ("stacks.toml", '[torch."2.13.0"]\npythons = [3.10]', "torch.2.13.0.pythons[0]: Expected `str`"),
        ("stacks.toml", '[torch."2.13.0"]\npythons = []', "torch.2.13.0.pythons"),
        ("stacks.toml", '[torch."2.13.0"]\npython = []', "unknown field `python`"),
        ("stacks.toml", '[stack."2.13.0+rocm6.4"]\nenabled = false', "There is no such stack"),
        ("stacks.toml", '[channel.amd]\nindex = "--no-index"', "channel.amd.index"),
        ("stacks.toml", "[torch", "not valid TOML"),
        ("known_bad.toml", '[bad.x]\nsummary = "s"\nrocm = "7.2"', 'bad.x: `rocm` is "7.2", not a version range'),
        ("known_bad.toml", '[bad.x]\nsummary = "s"\ngpus = ["RX 7900"]', "bad.x.gpus[0]"),
        ("known_bad.toml", '[bad.x]\nrocm = "<6"', "missing required field `summary`"),
        ("known_bad.toml", '[bad.x]\nsummary = "s"', "bad.x: It needs a condition"),
        ("rules.toml", '[package.x]\naction = "swap"\nreason = "r"', "package.x: `replacement`"),
        ("rules.toml", '[package.x]\naction = "remove"\nreason = "r"', "package.x.action"),
        ("rules.toml", '[package.x]\naction = "build"\nreason = "r"\nrecipe = "y"', "package.x.recipe"),
        ("rules.toml", '[package.faiss-gpu]\nreplacement = "--index-url x"', "not a requirement"),
        ("rules.toml", '[package."-e x"]\naction = "drop"\nreason = "r"', "not a package name"),
        ("rules.toml", '[package.faiss-gpu]\nalso = ["-e x"]', "package.faiss-gpu.also"),
        ("rules.toml", '[package.faiss-gpu]\nreplacement = "x @ https://a.invalid/x\\n--pre"', "not a requirement"),
        ("known_bad.toml", '[bad.x]\nsummary = "s"\nrocm = ","', "not a version range"),
        ("rules.toml", '[group.cuda]\nnames = ["x"]', "group.cuda"),
        ("bitsandbytes.toml", "[wheel.new]\nlibraries = {}", "wheel.new: This is not a version"),
        ("bitsandbytes.toml", '[wheel."0.52.0"]\nlibraries = { rocm72 = [] }', "libraries"),
        ("rules.toml", '[package.torchao]\nenv = { "A B" = "1" }', "package.torchao"),
    ],
)
def test_a_mistake_is_reported_by_file_and_key(planner_with, tmp_path, filename, text, words):
    with pytest.raises(UsageError) as caught:
        getattr(planner_with(filename, text).catalog, PARTS[filename])
    assert caught.value.summary.startswith(str(tmp_path / filename))
    assert words in caught.value.summary
