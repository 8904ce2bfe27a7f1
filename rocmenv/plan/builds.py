"""A build recipe settled for one stack and its GPUs, and the wheel that it will give."""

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


def build_spec(request: BuildRequest, candidate: Candidate, catalog: Catalog) -> BuildSpec:
    """Settles a recipe for one candidate, by applying the cases that hold for it."""
    recipe = catalog.builds.recipe(request.recipe)
    targets = tuple(sorted(set(candidate.kernel_targets)))
    version = request.version or recipe.version
    cases = [case for case in recipe.cases if _applies(case, version, request.library, candidate.stack, targets)]
    for case in cases:
        recipe = _with_case(recipe, case)
    # An application's own index may hold the stack without its compiler.
    index = next((known.index for known in catalog.stacks if known.name == candidate.stack.name), candidate.stack.index)
    return BuildSpec(
        name=recipe.package or request.recipe,
        recipe=structs.replace(recipe, version=version, cases=()),
        library=request.library,
        stack=structs.replace(candidate.stack, index=index),
        python=candidate.python,
        targets=targets,
        edits=tuple(edit for case in cases for edit in case.edits),
    )


def build_obstacle(catalog: Catalog, candidate: Candidate, request: BuildRequest) -> str:
    """Why a package cannot be built, as in "cannot be built for gfx1030". Empty if it can."""
    problem = _problem(build_spec(request, candidate, catalog))
    return problem and f"cannot be built {problem}"


def reject_unsupported(spec: BuildSpec) -> None:
    if problem := _problem(spec):
        hint = f"{spec.recipe.why} `rocmenv setup` takes --gpu, --rocm and --torch to choose another stack."
        raise CandidateError("build-unsupported", f"{spec.name} cannot be built {problem}.", hint.strip())


def _problem(spec: BuildSpec) -> str:
    recipe, stack = spec.recipe, spec.stack
    if stack.system == "windows":
        return "on Windows, only under WSL2"
    if recipe.backend == "vulkan":
        return ""
    if not spec.targets or not stack.hip:
        return "for an environment that has no ROCm"
    if recipe.uses_torch and not stack.has_torch:
        return "for an environment that has no torch"
    if unserved := [target for target in spec.targets if not glob_matches(target, recipe.targets)]:
        return f"for {', '.join(unserved)}"
    if not version_matches(stack.hip, recipe.hip):
        return f"for ROCm {stack.rocm}: it needs HIP {recipe.hip}"
    if not version_matches(stack.torch, recipe.torch):
        return f"for torch {stack.torch}: it needs torch {recipe.torch}"
    return ""


def _applies(case: BuildCase, version: str, library: str, stack: Stack, targets: tuple[str, ...]) -> bool:
    return (
        glob_matches(library, [case.when_library])
        and case.matches(when_version=version, when_torch=stack.torch, when_hip=stack.hip)
        and not (case.unless_targets and all(glob_matches(target, case.unless_targets) for target in targets))
    )


def _with_case(recipe: BuildRecipe, case: BuildCase) -> BuildRecipe:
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


def expected_wheel(request: BuildRequest, candidate: Candidate, catalog: Catalog) -> ExpectedWheel:
    """Describes the wheel to be built. Raises `build-unsupported` if this candidate cannot have it."""
    spec = build_spec(request, candidate, catalog)
    reject_unsupported(spec)
    recipe = spec.recipe
    return ExpectedWheel(
        name=recipe.package,
        version=f"{recipe.version}+{spec.local_version}",
        requires=("torch", *recipe.requires) if recipe.uses_torch else recipe.requires,
        from_stack_index=_sdk_runtime(spec, catalog.builds.sdk),
        env=recipe.run_env,
    )


def _sdk_runtime(spec: BuildSpec, sdk: Sdk) -> tuple[str, ...]:
    if spec.recipe.uses_torch or not spec.stack_has_sdk:
        return ()
    extras = {Template(extra).substitute(target=target) for extra in sdk.run_extras for target in spec.targets}
    return (f"{sdk.package}[{','.join(sorted(extras))}]=={spec.stack.rocm}.*",)
