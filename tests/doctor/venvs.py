"""Small venvs with the files that doctor reads, and doctor run on them in a simulated machine."""

import io
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from msgspec import structs

from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.load import SHIPPED
from rocmenv.contents.distributions import read_distributions
from rocmenv.contents.records import changed_files, rehash
from rocmenv.doctor.context import Crashes
from rocmenv.doctor.diagnosis import Facts, diagnose
from rocmenv.doctor.examine import ContentsReader
from rocmenv.host.facts import read_host_facts
from tests.bench.index_stacks import sdk_of, torch_files, wheels_of
from tests.bench.machines import SimulatedMachine
from tests.bench.wheels import Package

CATALOG = Catalog((SHIPPED,))
BUNDLED, PER_GPU = "2.13.0+rocm7.2", "2.13.0+rocm10.1.0"


@cache
def library(source="", needs=(), flags=()):
    """A real shared library. `needs` are sonames."""
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    with tempfile.TemporaryDirectory() as folder:
        for soname in needs:
            Path(folder, soname).write_bytes(library(flags=(f"-Wl,-soname,{soname}",)))
        command = ["gcc", "-shared", "-fPIC", "-nostdlib", "-o", "out", "-x", "c", "-", "-x", "none", *flags]
        subprocess.run([*command, "-Wl,--no-as-needed", *needs], input=source, text=True, cwd=folder, check=True)
        return Path(folder, "out").read_bytes()


def hip_library(*targets):
    names = [f"hipv4-amdgcn-amd-amdhsa--{target}".encode() for target in targets]
    entries = b"".join(struct.pack("<QQQ", 1, 1, len(name)) + name for name in names)
    bundle = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(names)) + entries
    return library(f'__attribute__((section(".hip_fatbin"))) const char code[] = {{{",".join(map(str, bundle))}}};')


class Venv:
    def __init__(self, folder, python="3.11", conda=False):
        self.python, self.path = python, folder / "env"
        self.base = self.path if conda else folder / "python"
        self.site = self.path / f"lib/python{python}/site-packages"
        self.site.mkdir(parents=True)
        put(self.base / f"bin/python{python}", f'#!/bin/sh\nexec "{sys.executable}" "$@"\n').chmod(0o755)
        put(self.base / f"include/python{python}/Python.h")
        put(self.path / ("conda-meta/history" if conda else "pyvenv.cfg"), f"version = {python}.1\n")
        (self.path / "bin").mkdir(exist_ok=True)
        (self.path / "bin/python").symlink_to(self.base / f"bin/python{python}")

    def add(self, name, version="1.0", requires=(), files=None):
        return self.install(Package(name, version, requires, files))

    def install(self, package):
        zipfile.ZipFile(io.BytesIO(package.wheel())).extractall(self.site)
        return self

    def uninstall(self, stem):
        """As pip does it: every file that RECORD lists goes, whoever else owns it."""
        (info,) = self.site.glob(f"{stem}-*.dist-info")
        for line in (info / "RECORD").read_text().splitlines():
            (self.site / line.partition(",")[0]).unlink(missing_ok=True)
        shutil.rmtree(info)
        return self

    def as_released(self):
        """Make each RECORD agree with the files that a test has replaced."""
        for found in read_distributions(self.site):
            rehash(found, list(changed_files(found)))
        return self

    def torch(self, version, *, hip=None, cuda=None, requires=(), files=()):
        return self.add("torch", version, requires, torch_files(version, hip=hip, cuda=cuda) | dict(files))

    def stack(self, name=BUNDLED, devices=("gfx1100",), files=()):
        """What pip installs for torch, torchvision and torchaudio from that stack's index."""
        stack = next(stack for stack in CATALOG.stacks if stack.name == name)
        for package in (*wheels_of(stack, self.python), *sdk_of(stack)):
            device = package.name.partition("-device-")[2].replace("12-0", "120").rstrip("x")
            if not device or any(gfx.startswith(device) for gfx in devices):
                extra = dict(files) if package.name == "torch" else {}
                kernels = "torch/lib/rocblas/" if any("/rocblas/" in name for name in extra) else ()
                own = {name: content for name, content in package.contents.items() if not name.startswith(kernels)}
                self.install(replace(package, files=own | extra))
        return self


def put(path, content=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.fsencode(content))
    return path


def facts_of(venv, machine=None, glibc="2.39", **variables):
    machine = machine or SimulatedMachine(["gfx1100"])
    root = machine.write(Path(tempfile.mkdtemp(dir=venv.path.parent)))
    environ = machine.environ(root) | {"CC": sys.executable} | variables
    host = read_host_facts(CATALOG, root, environ)
    host = structs.replace(host, machine=structs.replace(host.machine, glibc=glibc), temp_folder=None)
    crashes = Crashes()
    contents = ContentsReader(venv.path, environ, CATALOG, crashes).read(host.machine, None)
    return Facts(host=host, contents=contents, crashes=tuple(crashes))


def findings_of(venv, machine=None, **variables):
    return diagnose(facts_of(venv, machine, **variables), CATALOG)


def said(found):
    return "\n".join((found.summary, *found.evidence, found.fix))
