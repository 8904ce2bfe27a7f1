"""The file that bitsandbytes will ask for, against the files that it has and the flaws that are known."""

from collections.abc import Iterator, Sequence

from rocmenv.catalog.bitsandbytes import Flaw
from rocmenv.catalog.conditions import within
from rocmenv.checks.contents import Package
from rocmenv.checks.examined import Examined, listed
from rocmenv.contents.code_objects import covers
from rocmenv.plan.bitsandbytes import built_with, flaw_of, loader_choice, wanted_library
from rocmenv.results import Check, Finding


def library(env: Examined) -> Iterator[Finding]:
    package = env.contents.package("bitsandbytes")
    if not package or not env.contents.bitsandbytes:  # a checkout keeps its libraries elsewhere
        return
    variable, chosen = _choice(env, package)
    if chosen not in env.contents.bitsandbytes:
        held = [name for name in env.contents.bitsandbytes if "rocm" in name or "hip" in name]
        asks = f"For HIP {env.hip}, {package.label} asks for {chosen}"
        evidence = [asks, f"It has {listed(held, 8)}" if held else "It has no ROCm library at all"]
        yield env.found("bnb-binary-missing", evidence, case="variable" if variable else "", variable=variable)
        return
    targets = env.contents.bitsandbytes[chosen]
    if lacking := [gfx for gfx in env.kernel_targets if targets and not covers(targets, gfx)]:
        evidence = [f"{package.label} loads {chosen}, which has code for {listed(targets, 30)}"]
        yield env.found("bnb-bad-build", evidence, gfx=listed(lacking))
    release = package.version.partition("+")[0]
    flaw = flaw_of(env.catalog.bitsandbytes, release, chosen, env.kernel_targets, own_build=package.edited)
    if flaw and flaw.built_with:
        evidence = [f"{package.label} loads {chosen} on {listed(env.kernel_targets)}", f"Source: {flaw.source}"]
        case = "variable" if variable else "flawed"
        yield env.found("bnb-bad-build", evidence, case=case, library=chosen, flaw=flaw.summary, variable=variable)
    elif flaw:
        yield env.found("nan-loss", [f"{package.label} is installed"], case="bitsandbytes", flaw=flaw.summary)


def flaw_shown(env: Examined, checks: Sequence[Check]) -> Flaw | None:
    """A library that loaded and then failed a check is flawed here, whether or not the catalog knows it."""
    package, computing = env.contents.package("bitsandbytes"), env.looks_for("bnb-bad-build")["computing"].split()
    failed = [check.id for check in checks if check.status == "failed" and check.id in computing]
    if not package or not failed or not within(package.version, ">=0"):
        return None
    hip = built_with(_choice(env, package)[1])
    return Flaw(
        summary=f"it failed the {failed[0]} check on this machine",
        versions=f"=={package.version.partition('+')[0]}",
        built_with=hip and f"=={hip}",
    )


def _choice(env: Examined, package: Package) -> tuple[str, str]:
    """The variable that decides, if one does, and the file's name."""
    forcing = env.looks_for("bnb-binary-missing")
    value = env.contents.variables.get(forcing["variable"])
    if value is not None and within(package.version, forcing["honoured_by"]):
        return forcing["variable"], forcing["library"].replace("{value}", value)
    data = env.catalog.bitsandbytes
    chosen = loader_choice(data, package.version, env.hip, env.contents.bitsandbytes)
    return "", chosen or wanted_library(data, package.version, env.hip)


CHECKS = (library,)
