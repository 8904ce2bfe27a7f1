import json

import pytest

from rocmenv.cli.main import main

PAIRS = ["6.2:2.5.0", "6.2.4:2.6.0", "6.3:2.7.0", "6.4:2.8.0", "6.4:2.9.0"]


@pytest.fixture
def rows(capsys):
    def run(*arguments):
        assert main(["matrix", "--json", *arguments]) == 0
        return json.loads(capsys.readouterr().out)["include"]

    return run


def test_the_19_rows_of_exllamav2s_release_workflow(capsys):
    assert main(["matrix", "--pair", *PAIRS, "--python", "3.10-3.13", "--format", "github"]) == 0
    (line,) = capsys.readouterr().out.splitlines()
    found = [(f"{row['rocm']}:{row['torch']}", row["python"]) for row in json.loads(line)["include"]]
    pythons = ["3.10", "3.11", "3.12", "3.13"]
    assert found == [(pair, python) for pair in PAIRS for python in (pythons[:3] if pair == PAIRS[0] else pythons)]
    assert len(found) == 19


@pytest.mark.parametrize(
    "pair", ["6.4:2.9", "rocm6.4/torch2.9.0", "2.9.0+rocm6.4", "rocm6.4.torch2.9.0", "6.4:2.9.0,6.4:2.9.0"]
)
def test_ways_to_write_a_pair(rows, pair):
    (row,) = rows("--pair", pair, "--python", "3.12")
    assert (row["rocm"], row["torch"], row["index"]) == ("6.4", "2.9.0", "https://download.pytorch.org/whl/rocm6.4")
    assert "gfx1201" in row["gpus"].split(",")
    assert "gfx906" not in row["gpus"]


@pytest.mark.parametrize(
    ("typed", "versions"),
    [
        (["7.1"], ["7.1"]),
        ([">=7.2,<10.1"], ["7.2", "7.14", "7.14.1", "10.0.0", "10.0"]),
        (["6.2-6.3"], ["6.2", "6.2.4", "6.3"]),
        (["6.4,7.0", "5.7"], ["5.7", "6.4", "7.0"]),
    ],
)
def test_ranges_compare_numbers(rows, typed, versions):
    assert list(dict.fromkeys(row["rocm"] for row in rows(*(f"--rocm={text}" for text in typed)))) == versions


def test_free_threaded_pythons_only_on_request(rows):
    def pythons(*arguments):
        return [row["python"] for row in rows("--pair", "6.4:2.9.0", *arguments)]

    assert pythons() == ["3.10", "3.11", "3.12", "3.13", "3.14"]
    assert pythons("--free-threaded", "--python", "3.13") == ["3.13", "3.13t"]
    assert pythons("--python", "3.14t") == ["3.14t"]
    assert pythons("--python", "3.10,3.14t") == ["3.10", "3.14t"]


def test_a_gpu_leaves_out_what_cannot_run_on_it(rows):
    assert {row["rocm"] for row in rows("--gpu", "GFX906:sramecc+:xnack-", "--torch", "2.9")} == {"6.3"}
    overrides = {row["rocm"]: row["override"] for row in rows("--gpu", "1033", "--torch", "2.14.0")}
    assert overrides == {"7.2": "10.3.0", "7.14": "10.3.0", "10.1.0": "", "10.2.0": ""}


def test_the_table(capsys):
    main(["matrix", "--pair", "6.2:2.5.0", "--python", "3.12"])
    assert capsys.readouterr().out.splitlines() == [
        "ROCm  torch  Python  Index",
        "6.2   2.5.0  3.12    https://download.pytorch.org/whl/rocm6.2",
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--pair", "6.4:2.13.0"], "nearest pair is 7.1:2.13.0"),
        (["--pair", "6.4"], "ROCM:TORCH"),
        (["--gpu", "gfx803"], "no kernels for gfx803"),
        (["--gpu", "radeon"], "no GPU target or known card named 'radeon'"),
        (["--python", "2.7"], "No combination"),
        (["--torch", "new"], "not a version"),
        (["--format", "github"], "at most 256"),
    ],
)
def test_mistakes(capsys, arguments, words):
    assert main(["matrix", *arguments]) == 2
    captured = capsys.readouterr()
    assert (captured.out, words in captured.err) == ("", True)
