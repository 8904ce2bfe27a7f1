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
