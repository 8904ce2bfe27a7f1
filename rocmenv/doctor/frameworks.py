"""Checks each package that uses the GPU, with or without torch."""

from collections.abc import Iterator

from rocmenv.base.requirements import version_matches
from rocmenv.base.results import Finding
from rocmenv.catalog.gpus import Combination, matching
from rocmenv.doctor.context import DoctorContext, listed


def known_bad_packages(env: DoctorContext) -> Iterator[Finding]:
    for package in env.contents.packages:
        entries = {id: entry for id, entry in env.catalog.known_bad.items() if entry.package == package.name}
        now = Combination(targets=env.targets, package=package.name, version=package.version)
        for entry in matching(entries, now).values():
            evidence = [f"{package.label} on {listed(env.targets)}", f"Source: {entry.source}"]
            yield env.found(
                "known-bad-release", evidence, case="listed", framework=env.framework_of(package), summary=entry.summary
            )


def numpy_abi(env: DoctorContext) -> Iterator[Finding]:
    id, numpy = "numpy-abi-mismatch", env.contents.package("numpy")
    for package in env.contents.packages if numpy and version_matches(numpy.version, ">=2") else ():
        too_old = env.looks_for(id).get(package.name)
        if numpy and (package.numpy_1_module or (too_old and version_matches(package.version, too_old))):
            evidence = [f"{package.label} is installed beside {numpy.label}"]
            yield env.found(id, evidence, package=package.label, numpy=numpy.label, python=env.python)
