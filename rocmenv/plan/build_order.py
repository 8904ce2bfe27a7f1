"""A build recipe, settled for one stack and its GPUs."""

from collections.abc import Iterable
from string import Template

from msgspec import Struct, structs

from rocmenv.catalog.builds import BuildRecipe, Case, Edit
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.conditions import among, within
from rocmenv.catalog.stacks import Stack
from rocmenv.errors import CandidateError
from rocmenv.plan.recipe import BuildJob
from rocmenv.plan.values import Candidate

EDITS_FILE = "rocmenv-edits.txt"  # in a built wheel's .dist-info: the source files that edits changed, one a line


class Order(Struct, frozen=True, kw_only=True):
    name: str  # for messages
    recipe: BuildRecipe  # with its cases applied, and the version to build
    library: str
    stack: Stack
    python: str
    targets: tuple[str, ...]
    edits: tuple[Edit, ...] = ()
    own_source: bool = False  # the source is the user's own, not the recipe's

    @property
    def compiles_hip(self) -> bool:
        return self.recipe.backend == "hip"

    @property
    def stack_has_sdk(self) -> bool:
        return self.compiles_hip and self.stack.layout in ("per-gpu", "all-devices")

    @property
    def local_version(self) -> str:
        if self.recipe.uses_torch:
            return torch_tag(self.stack)
        return f"rocm{self.stack.rocm}" if self.compiles_hip else self.recipe.backend

    def filled(self, text: str) -> str:
        return Template(text).safe_substitute(targets=";".join(self.targets), targets_csv=",".join(self.targets))


def torch_tag(stack: Stack) -> str:
    return f"rocm{stack.rocm}.torch{stack.torch}"


def make_order(job: BuildJob, candidate: Candidate, catalog: Catalog) -> Order:
    recipe = catalog.builds.recipe(job.recipe)
    targets = tuple(sorted(set(candidate.kernel_targets)))
    version = job.version or recipe.version
    cases = [case for case in recipe.cases if _applies(case, version, job.library, candidate.stack, targets)]
    for case in cases:
        recipe = _changed(recipe, case)
    # An application's own index may hold the stack without its compiler.
    index = next((known.index for known in catalog.stacks if known.name == candidate.stack.name), candidate.stack.index)
    return Order(
        name=recipe.package or job.recipe,
        recipe=structs.replace(recipe, version=version, cases=()),
        library=job.library,
        stack=structs.replace(candidate.stack, index=index),
        python=candidate.python,
        targets=targets,
        edits=tuple(edit for case in cases for edit in case.edits),
    )


def build_obstacle(catalog: Catalog, candidate: Candidate, job: BuildJob) -> str:
    """Empty, or words such as "cannot be built for gfx1030"."""
    problem = _problem(make_order(job, candidate, catalog))
    return problem and f"cannot be built {problem}"


def reject_unsupported(order: Order) -> None:
    if problem := _problem(order):
        hint = f"{order.recipe.why} `rocmenv setup` takes --gpu, --rocm and --torch to choose another stack."
        raise CandidateError("build-unsupported", f"{order.name} cannot be built {problem}.", hint.strip())


def _problem(order: Order) -> str:
    recipe, stack = order.recipe, order.stack
    if recipe.backend == "vulkan":
        return ""
    if not order.targets or not stack.hip:
        return "for an environment that has no ROCm"
    if recipe.uses_torch and not stack.torch:
        return "for an environment that has no torch"
    if unserved := _not_among(order.targets, recipe.targets):
        return f"for {', '.join(unserved)}"
    if not within(stack.hip, recipe.hip):
        return f"for ROCm {stack.rocm}: it needs HIP {recipe.hip}"
    return "" if within(stack.torch, recipe.torch) else f"for torch {stack.torch}: it needs torch {recipe.torch}"


def _not_among(targets: Iterable[str], globs: tuple[str, ...]) -> list[str]:
    return [target for target in targets if not among(target, globs)]


def _applies(case: Case, version: str, library: str, stack: Stack, targets: tuple[str, ...]) -> bool:
    return (
        among(library, [case.when_library])
        and within(version, case.when_version)
        and within(stack.torch, case.when_torch)
        and within(stack.hip, case.when_hip)
        and (not case.unless_targets or bool(_not_among(targets, case.unless_targets)))
    )


def _changed(recipe: BuildRecipe, case: Case) -> BuildRecipe:
    return structs.replace(
        recipe,
        backend=case.backend or recipe.backend,
        hip=recipe.hip if case.hip is None else case.hip,
        why=case.why or recipe.why,
        system=recipe.system if case.system is None else case.system,
        tools=recipe.tools + case.tools,
        cmake=recipe.cmake + case.cmake,
        env=recipe.env | case.env,
        run_env=recipe.run_env | case.run_env,
    )
