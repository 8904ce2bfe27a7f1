"""The commands that `bundle` prints, run as printed with the real huggingface_hub and kernels, on a loopback hub."""

import hashlib
import json
import os
import re
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from rocmenv.cli.bundle import prefetch_commands
from tests.bench.cli import Rocmenv
from tests.bench.index import BenchIndex
from tests.bench.index_server import Answer, Server
from tests.cluster.support import elsewhere, set_up

pytestmark = pytest.mark.pypi
COMMIT = "1" * 40
METADATA = {"name": "relu", "id": "_relu_1", "version": 1, "license": "MIT", "python-depends": []}
FILES = {
    "ORG/MODEL": {"config.json": "{}"},
    "kernels/ORG/KERNEL": {
        f"build/torch-{backend}/{name}": text
        for backend in ("rocm", "cuda")
        for name, text in {
            "__init__.py": f"backend = {backend!r}",
            "metadata.json": json.dumps(METADATA | {"backend": {"type": backend}}),
        }.items()
    },
}
OFFLINE = """
import huggingface_hub, kernels, torch
torch.compiled_with_cxx11_abi = lambda: True  # the bench's small torch lacks it
print(open(huggingface_hub.hf_hub_download("ORG/MODEL", "config.json")).read())
print(kernels.get_kernel("ORG/KERNEL", version=1, check_arch=False).backend)
"""


class Hub(Server):
    def answer(self, request):
        path = urlsplit(request.path).path
        if api := re.match(r"/api/(?:models/)?(.+)/(revision|tree)/", path):
            files = FILES[api[1]]
            about = {"id": api[1], "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
            tree = [
                {"type": "file", "path": name, "size": len(text), "oid": _etag(text)} for name, text in files.items()
            ]
            return Answer.of(json.dumps(tree if api[2] == "tree" else about).encode(), "application/json")
        if file := re.fullmatch(r"/(.+)/resolve/\w+/(.+)", path):
            text = FILES[file[1]][file[2]]
            answer = Answer.of(text.encode())
            answer.headers.update({"X-Repo-Commit": COMMIT, "ETag": f'"{_etag(text)}"'})
            return answer
        return Answer(404)


def _etag(text):
    return hashlib.sha1(text.encode()).hexdigest()


@pytest.mark.long
def test_a_prefetched_model_and_kernel_load_offline(tmp_path, monkeypatch):
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):  # a value meant for another hub may overflow
        monkeypatch.delenv(name, raising=False)
    with BenchIndex(real_pypi=True) as index:
        rocmenv = elsewhere(Rocmenv(tmp_path, index.environ()), tmp_path / "login")
        set_up(rocmenv, "torch", "kernels")
    bundle = tmp_path / "my bundle"
    with Hub() as hub:
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        env = os.environ | rocmenv.env | {"HF_ENDPOINT": f"http://{hub.address}", "PATH": path}
        for command in prefetch_commands(str(bundle), str(rocmenv.cwd / ".venv")):
            subprocess.run(command, shell=True, check=True, env=env)
    assert not list(bundle.rglob("torch-cuda"))
    moved = bundle.rename(tmp_path / "moved")
    rocmenv.env |= {"HF_HUB_CACHE": str(moved / "hub"), "HF_HUB_OFFLINE": "1"}
    assert rocmenv.python(".venv", OFFLINE).split() == ["{}", "rocm"]
