"""What uv is told on every call that may build an sdist: its isolated environment gets ROCm's torch, or none."""

from collections.abc import Iterable
from pathlib import Path

from rocmenv.install.conflicts import pins_cuda_build
from rocmenv.install.failures import RequirementError
from rocmenv.install.markers import parsed
from rocmenv.install.plan import Plan, needs_build
from rocmenv.install.target import Target
from rocmenv.install.uv import write_lines


def bans(names: Iterable[str]) -> list[str]:
    return [f"{name}<0" for name in names]


def run_isolated(target: Target, plan: Plan, args: list[str | Path], scratch: Path, doing: str) -> str:
    """The stack is named by its place in the store, so a build that needs it fails until it has arrived."""
    wheels = {name: f"{name} @ {wheel.as_uri()}" for name, wheel in plan.stack_wheels.items()}
    spare = [f"{file.name} @ {file.url}" for file in plan.spare]
    constraints = write_lines(scratch / "build.txt", [*wheels.values(), *spare, *bans(plan.banned)])
    # These variables are part of uv's cache key, so a build for one stack is never reused for another.
    variables = {"ROCMENV_STACK": plan.candidate.stack.name, **target.build_variables}
    undeclared: dict[str, list[str]] = {}
    for package, requirement in plan.undeclared:
        # uv does not hold these to the build constraints, so torch is named by its files, with all that it needs.
        undeclared.setdefault(package, []).extend(wheels.values() if requirement == "torch" else [requirement])
    options: dict[str, object] = {
        "find-links": list(plan.recipe.find_links),
        "extra-build-dependencies": undeclared,
        "extra-build-variables": {entry["name"]: variables for entry in plan.locked if needs_build(entry)},
    }
    if plan.recipe.index_urls:
        options["index-strategy"] = "unsafe-best-match"  # as pip, for which the files were written
    try:
        return target.uv.run(
            [*args, "-b", constraints],
            env=plan.env | variables,
            options=options,
            first_indexes=[{"url": url, "ignore-error-codes": [403]} for url in plan.recipe.index_urls],
            doing=doing,
            cwd=scratch,
        )
    except RequirementError as error:
        if not pins_cuda_build(error):  # on a stack with that release, the pin is translated
            limited = [need.name for need in parsed(plan.limits)]
            error.judge_stack([*plan.stack_names, *(file.name for file in plan.spare)], limited)
        raise
