"""`rocmenv adopt`: takes a working ROCm venv under the guard, the variables, `add` and `lock`, as it is."""

from pathlib import Path

from msgspec.structs import replace

from rocmenv.base import shell
from rocmenv.base.errors import RocmenvError
from rocmenv.base.files import url_path
from rocmenv.base.requirements import parse_requirements, version_matches
from rocmenv.catalog.gpus import override_value
from rocmenv.contents.distributions import distributions_in
from rocmenv.contents.torch import read_torch
from rocmenv.doctor.context import DoctorContext, Repairable
from rocmenv.doctor.diagnosis import Facts, diagnose
from rocmenv.doctor.examine import gather
from rocmenv.doctor.modified import of_stack
from rocmenv.doctor.torch import can_run
from rocmenv.environment.environment import Environment
from rocmenv.environment.locate import name_of
from rocmenv.environment.receipt import Package, Receipt, Request, read_receipt
from rocmenv.install.resolution import Resolution, TargetPython
from rocmenv.install.resolver import ResolverState
from rocmenv.install.stack import StackIndex
from rocmenv.installables.adopted import adopted_stack
from rocmenv.plan.bitsandbytes import rerouted
from rocmenv.plan.models import Candidate, Hardware, Reason, Release, RequirementSet, StackRequest
from rocmenv.session import Session
from rocmenv.uv.pythons import base_interpreter
from rocmenv.workflows.create import with_resolution
from rocmenv.workflows.readiness import host_warnings
from rocmenv.workflows.result import SetupResult
from rocmenv.workflows.state import SetupOptions, find_damage, require_usable_path, select_hardware, wsl_variables
from rocmenv.workflows.transaction import Proposal, change_environment

_OF_THIS_MACHINES_GPU = ("missing-gfx-kernels", "device-wheel-missing", "old-torch-for-gpu")


def adopt_venv(venv: Path, options: SetupOptions, session: Session) -> SetupResult:
    environment = Environment(venv if Environment(venv).is_link else venv.resolve())
    if environment.venv.is_conda or not environment.present:
        summary = f"{venv} is not a venv, so it can only be diagnosed."
        raise RocmenvError("not-a-venv", summary, f"`rocmenv doctor {shell.quote(str(venv))}` does that.")
    return change_environment(environment, _resolve, options, session)


def _resolve(environment: Environment, options: SetupOptions, session: Session) -> Proposal | None:
    venv, previous = environment.path, read_receipt(environment.path)
    hardware, explicit = select_hardware(options.gpu, previous, session)
    if previous and not _needs_adopting(venv, previous, hardware):
        return None
    if not hardware.targets:
        raise RocmenvError("no-gpu", "There is no AMD GPU to adopt it for.", "Name its GPU, as in --gpu gfx1100.")
    require_usable_path(venv, on_gpu=False)  # doctor knows which ROCm releases mind a space
    env = _working(venv, gather(venv, session.catalog, session.reporter, quick=True), explicit, session)
    candidate = adopted_candidate(env, hardware, session)
    resolution = _as_installed(venv, candidate, environment, session)
    draft = Receipt(
        request=Request(kind="adopt"),
        wishes=StackRequest(),
        hardware=hardware,
        explicit_gpu=explicit,
        candidate=candidate,
        recipe=RequirementSet(),
        kept=tuple(resolution.left_alone),
        packages=(),
        wsl_env=wsl_variables(hardware, candidate.override, session.machine),
    )
    return Proposal(
        resolution=resolution,
        receipt=with_resolution(draft, resolution, session.catalog),
        warnings=() if explicit else host_warnings(session),
        prepare=lambda: None,
        refresh=False,
    )


def _needs_adopting(venv: Path, receipt: Receipt, hardware: Hardware) -> bool:
    """One that setup made never does. Any other is taken anew after the user has changed its stack or its GPU."""
    is_changed = find_damage(venv, receipt) or not receipt.guard or hardware.targets != receipt.hardware.targets
    return receipt.request.kind in ("adopt", "repair") and bool(is_changed)


def _working(venv: Path, facts: Facts, explicit_gpu: bool, session: Session) -> DoctorContext:
    """What doctor reads of the venv, if it has a ROCm torch of its own and nothing that needs a repair."""
    name, faults = shell.quote(name_of(venv)), session.catalog.faults
    for found in diagnose(facts, session.catalog):
        is_other_gpus = explicit_gpu and found.id in _OF_THIS_MACHINES_GPU
        is_certain = not faults[found.id].predicted or found.id in _OF_THIS_MACHINES_GPU  # else the checks decide
        if isinstance(found, Repairable) and found.severity == "error" and is_certain and not is_other_gpus:
            summary = f"{name_of(venv)} does not work as it is: {found.summary}"
            raise RocmenvError("needs-repair", summary, f"`rocmenv doctor {name} --fix` repairs it, and takes it over.")
    env = _with_checkout(venv, facts).examined(session.catalog)
    if not (env and env.torch.hip and any(found.name == "torch" for found in distributions_in(venv))):
        summary = f"{name_of(venv)} has no ROCm torch of its own, so there is no stack to guard."
        raise RocmenvError("no-stack", summary, "`rocmenv setup` makes an environment that has one.")
    return env


def _with_checkout(venv: Path, facts: Facts) -> Facts:
    """A torch that is installed in editable mode has its files in its own folder."""
    origin = next((found.direct_url for found in distributions_in(venv) if found.name == "torch"), None)
    if not (facts.contents and origin and origin.dir_info) or facts.contents.torch:
        return facts
    return replace(facts, contents=replace(facts.contents, torch=read_torch(url_path(origin.url), ())))


def adopted_candidate(env: DoctorContext, hardware: Hardware, session: Session) -> Candidate:
    """The venv's own stack and Python, as the planner would have given them."""
    venv, catalog = Environment(Path(env.contents.path)).venv, session.catalog
    installed = of_stack(distributions_in(venv.path), catalog.rules)
    stack = adopted_stack(installed, env.torch, env.rocm, venv.python_version, catalog)
    kernels = {gfx: _kernel_target(env, gfx) for gfx in hardware.targets}
    if not stack.targets:  # its files do not say, so it is taken at its word until the checks have run
        stack = replace(stack, targets=hardware.targets, math_targets=stack.math_targets or hardware.targets)
    candidate = Candidate(
        release=Release(name="this venv"),
        stack=stack,
        python=venv.python_version,
        override=next((override_value(kernel) for gfx, kernel in kernels.items() if kernel != gfx), ""),
        kernel_targets=tuple(dict.fromkeys(kernels.values())),
        reasons=(Reason("torch", f"torch {env.torch_version} stays as it is installed."),),
    )
    return rerouted(catalog, candidate, "auto")


def _kernel_target(env: DoctorContext, gfx: str) -> str:
    """The GPU's own kernels, or else those of a sibling, for which the environment sets the override."""
    if kernel := next((each for each in (gfx, *env.target(gfx).overrides) if can_run(env, each)), ""):
        return kernel
    hint = f"`rocmenv doctor {shell.quote(env.contents.name)} --fix` on a machine with that GPU installs them."
    raise RocmenvError("needs-repair", f"torch {env.torch_version} has no kernels for {gfx}.", hint)


def _as_installed(venv: Path, candidate: Candidate, environment: Environment, session: Session) -> Resolution:
    """A resolution of just what is there. The guard forbids nothing that the user already has."""
    python, rules, recipe = environment.venv.python, session.catalog.rules, RequirementSet()
    index = StackIndex(session.index, rules, TargetPython(session.uv, candidate, python))
    state, stack = ResolverState(recipe, candidate, index, session.catalog), index.files(())[0]
    versions = {found.name: found.version for found in distributions_in(venv)}
    plain, triton = rules.triton_names[0], next((it for it in stack if it.name in rules.triton_names), None)
    shim = Package(plain, f"{triton.version.partition('+')[0]}+rocmenv") if triton and plain not in versions else None
    limits = parse_requirements(state.limits)
    return Resolution(
        candidate=candidate,
        recipe=recipe,
        python=base_interpreter(python) or python,
        stack=stack,
        shim=shim,
        left_alone={name: version for name, version in versions.items() if all(it.name != name for it in stack)},
        banned=tuple(sorted(state.banned - versions.keys() - ({plain} if shim else set()))),
        limits=tuple(
            str(it) for it in limits if it.name not in versions or version_matches(versions[it.name], str(it.specifier))
        ),
    )
