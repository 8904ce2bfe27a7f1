"""The package rules, settled for one candidate."""

from collections.abc import Collection

from msgspec import Struct
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rocmenv.base.requirements import glob_matches, is_requirement, name_of
from rocmenv.base.results import Change
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.rules import Action, PackageRule, RuleAction, RuleCase
from rocmenv.plan.bitsandbytes import BITSANDBYTES, build_job, choose_route
from rocmenv.plan.builds import build_obstacle
from rocmenv.plan.models import BuildRequest, Candidate


class Decision(Struct, frozen=True, kw_only=True):
    """What becomes of one package."""

    action: Action
    reason: str  # with what is lost, and what to use instead
    instead: str = ""  # for "stop", the way forward
    replacement: str = ""  # a requirement, for "swap"
    from_stack_index: bool = False  # of the replacement, or of the package itself where it is kept
    index: str = ""  # likewise for another index, before any mirror is applied
    constraint: str = ""  # a version range, without the name
    build: BuildRequest | None = None
    env: dict[str, str] = {}  # to be set if the package is installed


def decide(catalog: Catalog, candidate: Candidate, asked_for: Collection[str] = ()) -> dict[str, Decision]:
    """What becomes of each package that the rules name, by canonical name. `asked_for` is what the user named.

    The stack's own family is left to the caller, as are CUDA runtimes that only `Rules.is_cuda_runtime` knows.
    """
    rules, asked = catalog.rules, {canonicalize_name(name) for name in asked_for}
    runtimes = (*rules.cuda_runtime_names, *sorted(filter(rules.is_cuda_runtime, asked)))
    return {
        **dict.fromkeys(runtimes, Decision(action="drop", reason=f"{rules.groups['cuda_runtime'].reason}.")),
        **{name: _triton(catalog, candidate, name) for name in rules.triton_names},
        BITSANDBYTES: _bitsandbytes(catalog, candidate),
        **{name: _by_rule(catalog, candidate, rule, asked=name in asked) for name, rule in rules.packages.items()},
    }


def _explained(reason: str, loses: str = "", instead: str = "") -> str:
    return " ".join(filter(None, (f"{reason}.", loses and f"You lose {loses}.", instead and f"Use {instead}.")))


def _by_rule(catalog: Catalog, candidate: Candidate, rule: PackageRule, *, asked: bool) -> Decision:
    chosen: RuleAction = next((case for case in rule.cases if _applies(case, candidate, asked=asked)), rule)
    build = BuildRequest(recipe=chosen.recipe) if chosen.action == "build" else None
    if build and (obstacle := build_obstacle(catalog, candidate, build)):
        reason = f"PyPI's build is for CUDA, and it {obstacle}"
        return Decision(action="drop", reason=_explained(reason, rule.loses, rule.unbuilt or rule.instead))
    if chosen.action == "stop":
        return Decision(action="stop", reason=_explained(chosen.reason), instead=f"Use {chosen.instead}.")
    return Decision(
        action=chosen.action,
        reason=_explained(chosen.reason) if build else _explained(chosen.reason, chosen.loses, chosen.instead),
        replacement=chosen.replacement if chosen.action == "swap" else "",
        from_stack_index=chosen.from_stack_index,
        index=chosen.index or "",
        constraint=chosen.constraint,
        build=build,
        env=chosen.env,
    )


def _applies(case: RuleCase, candidate: Candidate, *, asked: bool) -> bool:
    stack, targets = candidate.stack, candidate.kernel_targets
    return (
        (asked or not case.when_asked)
        and case.matches(when_layouts=[stack.layout], when_torch=stack.torch, when_hip=stack.hip, when_gpus=targets)
        and all(case.matches(when_gpus=[target]) for target in targets)  # here every GPU must match, and not just one
    )


def _triton(catalog: Catalog, candidate: Candidate, name: str) -> Decision:
    """Swaps every name for Triton to the stack's own or, where torch asks for none, to the plain name."""
    own = candidate.stack.triton or catalog.rules.triton_names[0]
    from_stack = bool(candidate.stack.triton)
    if name == own:
        reason = "torch is built against this Triton." if from_stack else "This torch brings no Triton of its own."
        return Decision(action="keep", reason=reason, from_stack_index=from_stack)
    reason = _explained(catalog.rules.groups["triton"].reason)
    return Decision(action="swap", reason=reason, replacement=own, from_stack_index=from_stack)


def _bitsandbytes(catalog: Catalog, candidate: Candidate) -> Decision:
    route = candidate.bitsandbytes
    if route is None:
        why = choose_route(catalog, candidate, "", "auto")
        reason = "No build of it suits this stack." + ("" if why.route else f" {why.text}")
        return Decision(action="drop", reason=f"{reason} You lose 4-bit and 8-bit loading, and its optimizers.")
    if route.kind == "wheel":
        reason = f"Its wheel holds {route.library}." if route.library else "Any wheel runs on the CPU."
        return Decision(action="keep", reason=reason, constraint=route.constraint)
    reason = f"It is built ({route.kind}, {route.version}) for {', '.join(candidate.kernel_targets)}."
    return Decision(action="build", reason=reason, build=build_job(catalog, route))


def translate_extras(catalog: Catalog, requirement: str) -> tuple[str, tuple[Change, ...]]:
    """Removes the extras that exist to bring CUDA. Anything else, even a bare URL, comes back as it was."""
    name = name_of(requirement)
    rule = catalog.rules.extras.get(name)
    if not rule or not is_requirement(requirement):
        return requirement, ()
    parsed = Requirement(requirement)
    unwanted = sorted(extra for extra in parsed.extras if glob_matches(canonicalize_name(extra), rule.extras))
    if not unwanted:
        return requirement, ()
    parsed.extras -= set(unwanted)
    reason = f"[{','.join(unwanted)}] is left out. {_explained(rule.reason, instead=rule.instead)}"
    return str(parsed), (Change(name, "translate", reason),)
