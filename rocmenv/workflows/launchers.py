"""Makes a checkout's own start script use the environment, where it would build one for itself.

A marked block goes in below the script's first line. A git filter hides the block, so the checkout stays clean and
a pull keeps it.
"""

import os
import re
import shlex
import stat
import textwrap
from collections.abc import Iterable
from pathlib import Path

from rocmenv.base.files import replace_file
from rocmenv.base.venv import Venv
from rocmenv.catalog.profile_schema import Launcher
from rocmenv.indexes.git import git_output
from rocmenv.plan.conditions import ProfileContext, applicable, fill

_BEGIN, _END = "# rocmenv begins", "# rocmenv ends"
_BLOCK = re.compile(rf"(?ms)^{_BEGIN}.*?^{_END}\n")


def redirect_launchers(launchers: Iterable[Launcher], context: ProfileContext) -> None:
    checkout = Path(context.checkout)
    for launcher in applicable(list(launchers), context) if context.checkout else ():
        path = checkout / launcher.path
        if path.is_file() and not path.is_symlink():
            block = _block(launcher, context)
            first, _, rest = _BLOCK.sub("", os.fsdecode(path.read_bytes())).partition("\n")
            replace_file(path, f"{first}\n{block}{rest}", mode=stat.S_IMODE(path.stat().st_mode))
            _hide_from_git(checkout, launcher.path, block)


def _block(launcher: Launcher, context: ProfileContext) -> str:
    """It does nothing once the environment is removed."""
    activate = shlex.quote(str(Venv(Path(context.venv)).scripts / "activate"))
    script = textwrap.indent(fill(launcher.script, context, shell=True).strip(), "    ")
    return f"{_BEGIN}: use its environment\nif [ -f {activate} ]; then\n    . {activate}\n{script}\nfi\n{_END}\n"


def _hide_from_git(checkout: Path, name: str, block: str) -> None:
    staged = git_output(checkout, "ls-files", "--stage", "--", name).split()
    if not staged:
        return
    driver = "rocmenv-" + re.sub(r"\W", "-", name)
    # As git gives them: from the top of the checkout, where it also runs filters.
    saved, attributes = (git_output(checkout, "rev-parse", "--git-path", it) for it in (driver, "info/attributes"))
    replace_file(checkout / saved, block)
    git_output(checkout, "config", f"filter.{driver}.clean", f"sed '/^{_BEGIN}/,/^{_END}/d'")
    git_output(checkout, "config", f"filter.{driver}.smudge", shlex.join(["sed", f"1r {saved}"]))
    rules, rule = checkout / attributes, f"/{name} filter={driver}\n".encode()
    if rule not in (written := rules.read_bytes() if rules.exists() else b""):
        replace_file(rules, rule + written)
    # git calls a file of another size changed without asking the filter, until it has forgotten the size.
    git_output(checkout, "update-index", "--cacheinfo", f"{staged[0]},{staged[1]},{name}")
    git_output(checkout, "update-index", "-q", "--refresh")
