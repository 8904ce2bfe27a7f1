"""A name without a profile, which anyone could have published."""

import pytest

from rocmenv.workflows.strangers import near_profile


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("comfyu", "comfyui"),
        ("Comfy_UI", "comfyui"),
        ("axolotol", "axolotl"),
        ("forg", "forge"),
        ("automatic111", "automatic1111"),
        ("forge", ""),
        ("a1111", ""),
        ("torch", ""),
        ("diffusers", ""),
        ("sentence-transformers", ""),
        ("tensorflow-text", ""),
        ("whisperx", ""),
    ],
)
def test_a_slip_is_told_from_another_name(catalog, typed, meant):
    assert near_profile(typed, catalog) == meant


def test_a_slip_installs_nothing_unasked(rocmenv, index):
    index.add("axolotol", requires=["torch"])
    result = rocmenv("setup", "axolotol", "--gpu", "gfx1100")
    assert result.error["id"] == "needs-consent" and "`rocmenv setup axolotl`" in result.stderr
    assert index.downloads() == []
    assert "axolotol" in rocmenv("setup", "axolotol", "--gpu", "gfx1100", "--yes", "--no-verify").ok().packages


def test_a_package_that_needs_no_framework_is_asked_about_on_a_terminal(rocmenv, index, monkeypatch):
    index.add("plain")
    index.add("middle", requires=["torch"])
    index.add("learner", requires=["middle"])
    assert "no GPU framework" not in rocmenv("setup", "learner", "--gpu", "gfx1100", "--dry-run").ok().stderr
    monkeypatch.setattr("sys.stdin", type("Terminal", (), {"isatty": lambda _: True, "readline": lambda _: "n\n"})())
    result = rocmenv("setup", "plain", "--gpu", "gfx1100")
    assert result.error["id"] == "declined" and "needs no GPU framework" in result.stderr
