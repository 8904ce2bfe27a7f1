"""For checks that start an application's server: a free port on loopback, and its first answer."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
import urllib.request

with socket.socket() as _free:
    _free.bind(("127.0.0.1", 0))
    PORT = str(_free.getsockname()[1])


def fetch(path):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://127.0.0.1:{PORT}/{path}", timeout=60
    ) as reply:
        return reply.read().decode(errors="replace")


def answer_of(arguments, path, cwd=None):
    """Runs Python with these arguments until `path` answers. Gives the answer, and all that the server printed."""
    quiet = {"HF_HUB_OFFLINE": "1", "GRADIO_ANALYTICS_ENABLED": "False", "DO_NOT_TRACK": "1"}
    command, answer = [sys.executable, "-u", *arguments], ""
    with open("server.log", "w+", errors="replace") as log:
        server = subprocess.Popen(command, cwd=cwd, env={**os.environ, **quiet}, stdout=log, stderr=log)
        try:
            while not answer and server.poll() is None:
                time.sleep(0.5)
                with contextlib.suppress(OSError):
                    answer = fetch(path)
        finally:
            server.kill()
            server.wait()
        log.seek(0)
        printed = log.read().strip()
    if not answer:
        sys.exit(f"{printed[-3000:]}\nthe server stopped: {(printed.splitlines() or [''])[-1]}")
    return answer, printed


def require_device(found):
    if not str(found).startswith(os.environ["ROCMENV_DEVICE"]):
        sys.exit(f"it chose {found}, not {os.environ['ROCMENV_DEVICE']}")


def require_gpu_in(memory):
    """From /sdapi/v1/memory of AUTOMATIC1111 and its forks, which says when torch has no GPU."""
    if os.environ["ROCMENV_DEVICE"] != "cpu" and json.loads(memory)["cuda"].get("error") == "unavailable":
        sys.exit("the server answers, but has no GPU")
