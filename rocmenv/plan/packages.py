"""The package rules, settled for one candidate."""

from collections.abc import Collection

from msgspec import Struct
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rocmenv.base.requirements import glob_matches, version_matches
from rocmenv.base.results import Change
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.rules import Action, PackageRule, RuleAction, RuleCase
from rocmenv.plan.bitsandbytes import BITSANDBYTES, build_job, choose_route
from rocmenv.plan.builds import build_obstacle
from rocmenv.plan.models import BuildRequest, Candidate


class Decision(Struct, frozen=True, kw_only=True):
    action: Action
    reason: str  # with what is lost, and what to use instead
    replacement: str = ""  # a requirement, for "swap"
    from_stack_index: bool = False  # of the replacement, or of the package itself where it is kept
    index: str = ""  # likewise for another index, before any mirror is applied
    constraint: str = ""  # a version range, without the name
    build: BuildRequest | None = None
    env: dict[str, str] = {}  # to be set if the package is installed


def decide(catalog: Catalog, candidate: Candidate, asked_for: Collection[str] = ()) -> dict[str, Decision]:
    """By canonical name, for every name that the rules spell out. `asked_for` is what the user named directly.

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


def explained(reason: str, loses: str = "", instead: str = "") -> str:
    return " ".join(filter(None, (f"{reason}.", loses and f"You lose {loses}.", instead and f"Use {instead}.")))


def _by_rule(catalog: Catalog, candidate: Candidate, rule: PackageRule, *, asked: bool) -> Decision:
    outcome: RuleAction = next((case for case in rule.cases if _applies(case, candidate, asked=asked)), rule)
    job = BuildRequest(recipe=outcome.recipe) if outcome.action == "build" else None
    if job and (obstacle := build_obstacle(catalog, candidate, job)):
        reason = f"PyPI's build is for CUDA, and it {obstacle}"
        return Decision(action="drop", reason=explained(reason, rule.loses, rule.unbuilt or rule.instead))
    return Decision(
        action=outcome.action,
        reason=explained(outcome.reason) if job else explained(outcome.reason, outcome.loses, outcome.instead),
        replacement=outcome.replacement if outcome.action == "swap" else "",
        from_stack_index=outcome.from_stack_index,
        index=outcome.index or "",
        constraint=outcome.constraint,
        build=job,
        env=outcome.env,
    )


def _applies(case: RuleCase, candidate: Candidate, *, asked: bool) -> bool:
    stack, targets = candidate.stack, candidate.kernel_targets
    return (
        (asked or not case.when_asked)
        and (not case.when_gpus or (bool(targets) and all(glob_matches(target, case.when_gpus) for target in targets)))
        and (not case.when_layouts or stack.layout in case.when_layouts)
        and version_matches(stack.torch, case.when_torch)
        and version_matches(stack.hip, case.when_hip)
    )


def _triton(catalog: Catalog, candidate: Candidate, name: str) -> Decision:
    """Swapped, never dropped. Where torch asks for none, the plain name on the ordinary index serves."""
    own = candidate.stack.triton or catalog.rules.triton_names[0]
    from_stack = bool(candidate.stack.triton)
    if name == own:
        reason = "torch is built against this Triton." if from_stack else "This torch brings no Triton of its own."
        return Decision(action="keep", reason=reason, from_stack_index=from_stack)
    reason = explained(catalog.rules.groups["triton"].reason)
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
    """Without the extras that exist to bring CUDA. Anything else, a bare URL included, comes back as it was."""
    if "[" not in requirement:
        return requirement, ()
    try:
        parsed = Requirement(requirement)
    except InvalidRequirement:
        return requirement, ()
    name = canonicalize_name(parsed.name)
    rule = catalog.rules.extras.get(name)
    unwanted = sorted(extra for extra in parsed.extras if rule and glob_matches(canonicalize_name(extra), rule.extras))
    if not rule or not unwanted:
        return requirement, ()
    parsed.extras -= set(unwanted)
    reason = f"[{','.join(unwanted)}] is left out. {explained(rule.reason, instead=rule.instead)}"
    return str(parsed), (Change(name, "translate", reason),)
