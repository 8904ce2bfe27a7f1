"""Runs the real command as a user would, with few of the tests' own variables."""

import os
import re
import subprocess
import sys
from pathlib import Path

SHARED_HOME = "e2e"
_INHERITED = re.compile(r"UV_PYTHON|PYENV|(?i:\w+_proxy)$")


class User:
    """Someone at a shell, on this machine or a simulated one."""

    def __init__(self, index, folder, machine=None, **variables):
        self.folder, self.machine = folder, machine
        inherited = {name: value for name, value in os.environ.items() if _INHERITED.match(name)}
        path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
        own = {
            "PATH": path,
            "HOME": str(folder),
            "ROCMENV_HOME": str(folder.parent / SHARED_HOME),
            "HF_HUB_OFFLINE": "1",
        }
        self.environ = inherited | index.environ() | own | {"AXOLOTL_DO_NOT_TRACK": "1"} | variables

    def shell(self, *command, status=0):
        command = self.machine.command(command) if self.machine else command
        done = subprocess.run(command, env=self.environ, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == status, f"{done.stdout[-4000:]}\n{done.stderr[-6000:]}"
        return done.stdout

    def rocmenv(self, *arguments, status=0):
        return self.shell(sys.executable, "-m", "rocmenv", *arguments, status=status)


def by_id(result):
    return {check["id"]: check for check in result["checks"]}
