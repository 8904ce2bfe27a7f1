"""The warning that `run` and `start` give for a config file that cannot work."""

from collections.abc import Sequence
from pathlib import Path

from rocmenv.base import shell
from rocmenv.base.errors import RocmenvError
from rocmenv.base.requirements import glob_matches
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.profiles import recorded_profile
from rocmenv.cli.console import tell
from rocmenv.environment.receipt import Receipt, versions_in


def warn_of_configs(name: str, venv: Path, receipt: Receipt, command: Sequence[str], files: Sequence[str]) -> None:
    """Name what cannot work in these files, if the command is one that the profile knows to read a config."""
    try:
        catalog = Catalog()
        app = recorded_profile(catalog.profiles, receipt.app)
        if not app or not glob_matches(" ".join(command), app.config_commands):
            return
        from rocmenv.doctor.config import config_rules  # noqa: PLC0415

        rules = config_rules(catalog, versions_in(venv), receipt.hardware.targets, name, app=app, receipt=receipt)
        for file in files:
            if errors := [found.summary for found in rules.findings(Path(file)) if found.severity == "error"]:
                fix = shell.join(["rocmenv", "doctor", name, "--quick", "--config", file, "--fix"])
                hint = f"hint: `{fix}` corrects a copy, and names what else is needed."
                tell("\n".join([f"warning: {file} will not work here.", *(f"  - {said}" for said in errors), hint]))
    except RocmenvError as error:  # the command is the user's, and runs all the same
        tell(f"warning: {error.summary}")
