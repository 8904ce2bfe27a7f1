"""What the package rules cost a plan: the features that it loses, and what stays on the CPU."""

from collections.abc import Collection, Iterable, Iterator

from rocmenv.base.requirements import glob_matches, is_package_name
from rocmenv.base.results import Change, Note
from rocmenv.catalog.catalog import Catalog
from rocmenv.plan.models import Candidate
from rocmenv.plan.packages import decide

_LOSS = "You lose "  # in a decision's reason, which is all that a lock keeps of it
_RUNTIME_ITSELF = ("nvidia-*", "cuda-*", "nccl*", "nvshmem*", "cudatoolkit*")


def rule_notes(
    catalog: Catalog, candidate: Candidate, changes: Iterable[Change], ordinary: Collection[str]
) -> Iterator[Note]:
    """`ordinary` names the packages that come from an ordinary index. A plan for the CPU loses no GPU feature."""
    rules = catalog.rules
    for change in changes:
        name, loss = change.package, _loss(change.reason)
        if change.action == "drop" and is_package_name(name):
            if loss or name in rules.packages:
                yield Note(name, f"It is left out. {loss or change.reason}")
            elif rules.is_cuda_runtime(name) and not glob_matches(name, _RUNTIME_ITSELF):
                yield Note(name, "It is left out, since it is a build for CUDA. Code that imports it cannot run.")
        elif loss and candidate.kernel_targets:
            yield Note(name, loss)
    if candidate.kernel_targets and (ruled := sorted(rules.packages.keys() & ordinary)):
        decisions = decide(catalog, candidate)
        kept = (name for name in ruled if decisions[name].action == "keep")
        yield from (Note(name, decisions[name].reason) for name in kept if _loss(decisions[name].reason))


def _loss(reason: str) -> str:
    return "".join(reason.partition(_LOSS)[1:])
