import json
import os

import pytest
from msgspec import structs

from rocmenv.base.errors import UsageError
from rocmenv.base.results import Check
from rocmenv.cli.main import main
from rocmenv.doctor.diagnosis import Facts, diagnose
from rocmenv.doctor.report import Redactor, read_report, write_report
from tests.bench.machines import SimulatedMachine
from tests.doctor.venvs import CATALOG, Venv, facts_of


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("/srv/people/alice/venv/lib", "~/venv/lib"),
        ("/scratch/Alice_runs/alice2", "/scratch/USER_runs/USER2"),
        ("/mnt/c/Users/Bob/x and /home/carol/y", "/mnt/c/Users/USER/x and /home/USER/y"),
        ("node7.lab.example.org:4242 [0] NCCL WARN", "HOST:4242 [0] NCCL WARN"),
        ("dave@other-box:~$ ls", "USER@HOST:~$ ls"),
        ("https://me:hunter2@index.example.org/simple?token=abc", "https://index.example.org/simple?token=****"),
        ("401 for hf_" + "a1B2" * 8, "401 for ****"),
        ("Authorization: Bearer abc.def.ghi1", "Authorization: Bearer ****"),
        ("WANDB_API_KEY=0123abcd {'password': 'two'}", "WANDB_API_KEY=**** {'password': '****'}"),
        ("sent correct-horse-battery", "sent ****"),
        ("192.168.1.20 and 10.0.3.96:29500", "HOST and HOST:29500"),
        ("GPU-a1b2c3d4e5f60718,GPU-77,GPU-A1B2C3D4E5F60718", f"GPU-{1:016},GPU-{2:016},GPU-{1:016}"),
        ("malice in torch 2.13.0+rocm10.1.0, cufft 10.4.0.35", "malice in torch 2.13.0+rocm10.1.0, cufft 10.4.0.35"),
        ("caf\udce9", "caf?"),
    ],
)
def test_what_is_removed(text, cleaned):
    names = {"alice": "USER", "node7": "HOST", "node7.lab.example.org": "HOST"}
    assert Redactor("/srv/people/alice", names, ["correct-horse-battery"]).clean(text) == cleaned


def test_a_report_names_nobody_and_gives_the_same_findings(tmp_path, monkeypatch):
    for name, value in {
        "USER": "ubuntu",
        "SUDO_USER": "zelda",
        "HOSTNAME": "hyrule",
        "MY_TOKEN": "s3cr3t-v4lue",
    }.items():
        monkeypatch.setenv(name, value)
    venv = Venv(tmp_path / "zelda's work").stack()
    (venv.base / "include/python3.11/Python.h").unlink()
    facts = facts_of(venv, SimulatedMachine(["gfx1100", "gfx1036"]), ROCR_VISIBLE_DEVICES="GPU-a1b2c3d4e5f60718")
    detail = f"failed on hyrule ({os.uname().nodename}) with s3cr3t-v4lue in {venv.site}"
    facts = structs.replace(facts, checks=(Check("triton", "failed", detail),))
    write_report(tmp_path / "report.json", facts)

    saved = (tmp_path / "report.json").read_text().lower()
    assert [
        word for word in ("zelda", "hyrule", "s3cr3t", "a1b2c3d4", f"({os.uname().nodename})") if word in saved
    ] == []
    before, after = diagnose(facts, CATALOG), diagnose(read_report(tmp_path / "report.json"), CATALOG)
    assert (
        [found.id for found in after]
        == [found.id for found in before]
        == ["self-test-failed", "missing-python-headers"]
    )
    assert after[1] == before[1]  # its fix is still Ubuntu's


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("", "not a rocmenv report"),
        ('{"findings": []}', "not a rocmenv report"),
        ('{"rocmenv_report": 1, "rocmenv": "1", "facts": {"contents": 3}}', "facts.contents"),
        ('{"rocmenv_report": 99}', "format 99"),
        ("[" * 100_000, "not a rocmenv report"),
    ],
    ids=range(5),
)
def test_a_file_that_is_not_a_report(tmp_path, capsys, content, says):
    (tmp_path / "report.json").write_text(content)
    assert main(["doctor", "--from-report", str(tmp_path / "report.json")]) == 2
    assert says in capsys.readouterr().err


def test_a_report_that_windows_saved_again(tmp_path, capsys):
    path = tmp_path / "report.json"
    write_report(path, facts_of(Venv(tmp_path).torch("2.13.0+cpu")))
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-16"))
    assert main(["doctor", "--from-report", str(path), "--json"]) == 1
    assert [found["id"] for found in json.loads(capsys.readouterr().out)["findings"]] == ["cpu-torch"]


def test_only_a_report_is_overwritten(tmp_path):
    config, report = tmp_path / "q.yml", tmp_path / "report.json"
    config.write_text("base_model: x\n")
    with pytest.raises(UsageError, match="is not a rocmenv report"):
        write_report(config, Facts())
    assert config.read_text() == "base_model: x\n"
    write_report(report, Facts())
    write_report(report, Facts(crashes=("later",)))
    assert read_report(report).crashes == ("later",)
