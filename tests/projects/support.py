import os
import subprocess
import sys
from pathlib import Path

from rocmenv.environment.receipt import Request
from rocmenv.installables.project import open_installable
from rocmenv.installables.request import Goal
from rocmenv.plan.models import Hardware, StackRequest


def open_folder(path, extras, session):
    request, hardware = Request(kind="folder", paths=(str(path),), extras=extras), Hardware(targets=("gfx1100",))
    interpreters = {"3.12": Path(sys.executable)}
    goal = Goal(request=request, hardware=hardware, explicit_gpu=True, wishes=StackRequest(), interpreters=interpreters)
    return open_installable(goal, session)


def versions(result):
    return {package["name"]: package["version"] for package in result["packages"]}


def commit(folder, time="2024-01-01T00:00:00Z"):
    """Make the folder a repository, with all that it holds in one commit."""
    environ = os.environ | {"GIT_COMMITTER_DATE": time}
    for words in ("init -q -b main", "add .", "-c user.name=a -c user.email=a@example.invalid commit -q -m first"):
        subprocess.run(["git", *words.split()], cwd=folder, env=environ, check=True)
