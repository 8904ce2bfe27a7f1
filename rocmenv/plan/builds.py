"""A build recipe settled for one stack and its GPUs, and the wheel that it will give."""

from collections.abc import Iterable
from string import Template

from msgspec import Struct, structs

from rocmenv.base.errors import CandidateError
from rocmenv.base.requirements import glob_matches, version_matches
from rocmenv.catalog.builds import BuildCase, BuildRecipe, Edit, Sdk
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.stacks import Stack
from rocmenv.plan.models import BuildRequest, Candidate


class BuildSpec(Struct, frozen=True, kw_only=True):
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


def build_spec(job: BuildRequest, candidate: Candidate, catalog: Catalog) -> BuildSpec:
    recipe = catalog.builds.recipe(job.recipe)
    targets = tuple(sorted(set(candidate.kernel_targets)))
    version = job.version or recipe.version
    cases = [case for case in recipe.cases if _applies(case, version, job.library, candidate.stack, targets)]
    for case in cases:
        recipe = _changed(recipe, case)
    # An application's own index may hold the stack without its compiler.
    index = next((known.index for known in catalog.stacks if known.name == candidate.stack.name), candidate.stack.index)
    return BuildSpec(
        name=recipe.package or job.recipe,
        recipe=structs.replace(recipe, version=version, cases=()),
        library=job.library,
        stack=structs.replace(candidate.stack, index=index),
        python=candidate.python,
        targets=targets,
        edits=tuple(edit for case in cases for edit in case.edits),
    )


def build_obstacle(catalog: Catalog, candidate: Candidate, job: BuildRequest) -> str:
    """Empty, or words such as "cannot be built for gfx1030"."""
    problem = _problem(build_spec(job, candidate, catalog))
    return problem and f"cannot be built {problem}"


def reject_unsupported(order: BuildSpec) -> None:
    if problem := _problem(order):
        hint = f"{order.recipe.why} `rocmenv setup` takes --gpu, --rocm and --torch to choose another stack."
        raise CandidateError("build-unsupported", f"{order.name} cannot be built {problem}.", hint.strip())


def _problem(order: BuildSpec) -> str:
    recipe, stack = order.recipe, order.stack
    if recipe.backend == "vulkan":
        return ""
    if not order.targets or not stack.hip:
        return "for an environment that has no ROCm"
    if recipe.uses_torch and not stack.torch:
        return "for an environment that has no torch"
    if unserved := _not_among(order.targets, recipe.targets):
        return f"for {', '.join(unserved)}"
    if not version_matches(stack.hip, recipe.hip):
        return f"for ROCm {stack.rocm}: it needs HIP {recipe.hip}"
    return (
        "" if version_matches(stack.torch, recipe.torch) else f"for torch {stack.torch}: it needs torch {recipe.torch}"
    )


def _not_among(targets: Iterable[str], globs: tuple[str, ...]) -> list[str]:
    return [target for target in targets if not glob_matches(target, globs)]


def _applies(case: BuildCase, version: str, library: str, stack: Stack, targets: tuple[str, ...]) -> bool:
    return (
        glob_matches(library, [case.when_library])
        and version_matches(version, case.when_version)
        and version_matches(stack.torch, case.when_torch)
        and version_matches(stack.hip, case.when_hip)
        and (not case.unless_targets or bool(_not_among(targets, case.unless_targets)))
    )


def _changed(recipe: BuildRecipe, case: BuildCase) -> BuildRecipe:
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


class ExpectedWheel(Struct, frozen=True, kw_only=True):
    """What the wheel will be, so that an environment can be resolved before it exists."""

    name: str
    version: str  # with the local part
    requires: tuple[str, ...]
    from_stack_index: tuple[str, ...]  # at run time; the compiler's wheels never enter the environment
    env: dict[str, str]  # at run time


def expected_wheel(job: BuildRequest, candidate: Candidate, catalog: Catalog) -> ExpectedWheel:
    """Raises `build-unsupported` where this stack or these GPUs cannot have the package, though others may."""
    order = build_spec(job, candidate, catalog)
    reject_unsupported(order)
    recipe = order.recipe
    return ExpectedWheel(
        name=recipe.package,
        version=f"{recipe.version}+{order.local_version}",
        requires=("torch", *recipe.requires) if recipe.uses_torch else recipe.requires,
        from_stack_index=_runtime(order, catalog.builds.sdk),
        env=recipe.run_env,
    )


def _runtime(order: BuildSpec, sdk: Sdk) -> tuple[str, ...]:
    if order.recipe.uses_torch or not order.stack_has_sdk:
        return ()
    extras = {Template(extra).substitute(target=target) for extra in sdk.run_extras for target in order.targets}
    return (f"{sdk.package}[{','.join(sorted(extras))}]=={order.stack.rocm}.*",)
