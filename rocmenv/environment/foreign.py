"""Says which command takes over a venv that someone else made."""

from pathlib import Path

from rocmenv.base import shell
from rocmenv.base.venv import Venv
from rocmenv.contents.distributions import distributions_in
from rocmenv.contents.torch import read_torch


def takeover_hint(venv: Path) -> str:
    """Empty for a venv without torch, where neither command has anything to do."""
    installed, name = distributions_in(venv), shell.quote(str(venv))
    if not any(found.name == "torch" for found in installed):
        return ""
    torch = read_torch(Venv(venv).site_packages, installed)  # None for a checkout, which only adopt looks into
    if Venv(venv).interpreter.exists() and (torch is None or (torch.hip and not torch.damage)):
        return f"`rocmenv adopt {name}` takes over that venv as it is."
    return f"`rocmenv doctor {name} --fix` makes that venv a working ROCm one, and takes it over."
