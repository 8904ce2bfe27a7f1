"""`python dying.py STEP DELAY WHOM ARGS...` is rocmenv, killed before its STEPth change to the disk or new process.

A STEP such as +3 counts from the rename that decides the change. With STEP 0 it only counts the steps.
The signal comes DELAY seconds later. It is SIGKILL, to the `group` or the `parent` alone, or SIGINT for `ctrl-c`.

With a STEP of `every`, WHOM is a folder. It gets what a kill would leave of the current folder at each step of the
commit, which is much quicker than a run for each.
"""

import os
import signal
import subprocess
import sys
import threading

from rocmenv.cli.main import main

STEPS = {"os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.symlink", "os.link", "subprocess.Popen"}
DECIDING = ("os.rename:00-rocmenv-changing.pth", "os.rename:app")  # a change, and a first setup


def kill():
    (os.killpg if whom == "group" else os.kill)(os.getpid(), signal.SIGINT if whom == "ctrl-c" else signal.SIGKILL)


def decided():
    return next((number for number, name in enumerate(seen, 1) if name in DECIDING), 0)


def watch(event, details):
    if event not in STEPS or details[0] == "cp":
        return
    seen.append(f"{event}:{os.path.basename(str(details[0]))}")
    if step == "every":
        if decided() and event != "os.mkdir":  # the next step has the same files
            subprocess.run(["cp", "-al", ".", f"{whom}/{len(seen)}"], check=True)
    elif (decided() and len(seen) == decided() + int(step)) if step[0] == "+" else len(seen) == int(step):
        threading.Timer(float(delay), kill).start() if float(delay) else kill()


signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
step, delay, whom, *arguments = sys.argv[1:]
seen = []
sys.addaudithook(watch)
status = main(arguments)
print("steps:", decided(), len(seen))
sys.exit(status)
