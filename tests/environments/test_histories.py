"""Seeded histories of one environment. After each step it works, and it or its store has every byte of the user's."""

import random
import shutil
import signal
from collections import Counter

import pytest

from tests.bench.index import make_wheel
from tests.environments.support import SETUP, TORCH, append, dying, installed, output, publish_app, says, site, store

EXTRAS = ("one", "two", "three")
# Imports each package, and holds its version against its metadata and its files against its RECORD.
WORKS = """
import importlib, importlib.metadata as metadata
for found in metadata.distributions():
    if (name := found.metadata["Name"]) in ("app", "plain", "one", "two", "three"):
        assert importlib.import_module(name).__version__ == found.version, name
        assert all(file.locate().exists() for file in found.files), name
"""


class History:
    def __init__(self, rocmenv, index, venv, outside, seed):
        self.rocmenv, self.index, self.venv, self.outside = rocmenv, index, venv, outside
        self.rng, self.written, self.version, self.kills = random.Random(seed), [], 2, 0

    def mark(self):
        self.written.append(f"# the user's {len(self.written)}\n")
        return self.written[-1]

    def next_version(self):
        self.version += 1
        return f"{self.version}.0"

    def present(self, names):
        return [name for name in names if name in installed(self.venv)]

    def patch(self):
        append(site(self.venv) / self.rng.choice(self.present(("app", "plain", *EXTRAS))) / "__init__.py", self.mark())

    def write(self):
        folder = site(self.venv) / self.rng.choice(self.present(("app", *EXTRAS)))
        places = [folder / "model.pt", site(self.venv) / "mine.py", self.venv / "bin/activate", self.venv / "pip.conf"]
        append(self.rng.choice(places), self.mark())

    def pip(self):
        """pip itself deletes what it replaces, so it gets only a package that is not there."""
        for name in [name for name in EXTRAS if name not in installed(self.venv)][:1]:
            version, folder = self.next_version(), self.venv.parent / "wheels"
            files = {f"{name}/__init__.py": f"__version__ = {version!r}\n{self.mark()}"}
            self.outside(self.venv, "install", make_wheel(folder, name, version, files=files))
            shutil.rmtree(folder)

    def add(self):
        name, version = self.rng.choice(EXTRAS), self.next_version()
        self.index.add(name, version)
        return ("add", f"{name}=={version}", "--no-verify")

    def uninstall(self):
        return ("uninstall", self.rng.choice(names), "--no-verify") if (names := self.present(EXTRAS)) else None

    def upgrade(self):
        publish_app(self.index, self.next_version())
        return (*SETUP, "--venv", ".venv", "--upgrade")

    def rollback(self):
        return ("rollback",)

    def prune(self):
        return ("prune", ".venv")

    def take(self, step):
        if not (command := getattr(self, step)()):
            return
        moment = self.rng.choice([0, 0, f"+{self.rng.randrange(50)}", self.rng.randrange(1, 40)])
        status = dying(self.rocmenv, command, moment)
        said = (self.rocmenv.cwd.parent / "log").read_text()
        assert status in (0, -signal.SIGKILL) or "no earlier state" in said, said
        self.kills += status < 0

    def missing(self):
        places = (path for folder in (self.venv, store(self.venv)) for path in folder.rglob("*"))
        files = [path for path in places if path.is_file() and not path.is_symlink()]
        everything = b"".join(path.read_bytes() for path in files)
        return [text for text in self.written if text.encode() not in everything]


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 7))])
def test_any_history_leaves_it_working_with_all_of_the_users_bytes(rocmenv, index, small_venv, outside, seed):
    venv = small_venv
    history = History(rocmenv, index, venv, outside, seed)
    steps = [*Counter(patch=5, write=5, pip=3, add=4, uninstall=2, upgrade=2, rollback=5, prune=1).elements()]
    history.rng.shuffle(steps)
    steps.insert(0, "upgrade")  # so that there is something to roll back
    for number, step in enumerate(steps, 1):
        history.take(step)
        said = says(venv)
        assert said == f"{installed(venv)['app']} {TORCH}", steps[:number]
        output(venv / "bin/python", "-c", WORKS)
        assert history.missing() == [], steps[:number]
    assert history.kills
