"""Writes docs/troubleshooting.md from the fault catalog. Run it after changing profiles/faults*.toml."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import get_args

from rocmenv.catalog.faults import (
    OTHER_FRAMEWORKS,
    Fault,
    Layer,
    LogPattern,
    load_advice,
    load_faults,
    load_log_patterns,
)
from rocmenv.catalog.load import SHIPPED
from rocmenv.doctor.logs import spellings
from rocmenv.host.checks.finding import filled

PAGE = Path(__file__).parent.parent / "docs" / "troubleshooting.md"
_MESSAGES = 4
_ANY_FRAMEWORK = {"program": "it", "install": "[Install its ROCm build](#frameworks-other-than-torch)."}
_HEADINGS = {
    "driver": "The driver",
    "access": "Access to the GPU",
    "selection": "Which GPUs torch sees",
    "host": "Memory, libraries and folders",
    "torch": "Python and torch",
    "packages": "Other packages",
    "runtime": "At run time",
    "look-alike": "Not the environment's fault",
}
_INTRODUCTION = """\
# Troubleshooting

Start with `rocmenv doctor`, or give the error to `rocmenv explain`: [Diagnosis](doctor.md) describes both.
Each finding ends with an id from this page. `doctor --quick` finds every fault here unless its entry says otherwise.
The causes and fixes are model-labelled, from public bug reports.

`python scripts/troubleshooting.py` writes this page from `profiles/faults*.toml`. Messages are shown as they are
matched: in lower case, and with little punctuation.
"""


def page() -> str:
    faults = load_faults((SHIPPED,))
    signs = load_log_patterns((SHIPPED,), faults)
    layers = {layer: {id: f for id, f in faults.items() if f.layer == layer} for layer in get_args(Layer)}
    lines = [_INTRODUCTION.rstrip()]
    for layer, members in layers.items():
        lines.append(f"\n## {_HEADINGS[layer]}")
        lines += (line for id, fault in members.items() for line in _section(id, fault, signs))
    lines.append("\n## Frameworks other than torch\n\nHow to get a build that suits the GPU:\n")
    for advice in load_advice((SHIPPED,)).values():
        on_windows = "".join(f" On {name}: {text}" for name, text in advice.install_on.items())
        lines.append(f"- **{advice.title}:** {advice.install}{on_windows}".replace("${gfx}", "the GPU"))
    return "\n".join(lines) + "\n"


def _remarks(fault: Fault) -> Iterator[str]:
    if fault.log_only:
        yield "*Only `explain` finds this, in a log.*"
    elif fault.probe_only:
        yield "*Finding this needs the self-test.*"
    if fault.systems:
        yield f"*Only on {' and '.join(fault.systems)}.*"
    if fault.repairable:
        yield "*`--fix` repairs this.*"


def _section(id: str, fault: Fault, signs: Mapping[str, LogPattern]) -> Iterator[str]:
    summary = " ".join([filled(fault.summary, fault, {}), *_remarks(fault)])
    yield f"\n### {id}\n\n{summary}\n"
    pointing = sorted((sign for sign in signs.values() if id in sign.points_to), key=lambda sign: -sign.points_to[id])
    if messages := [_readable(phrase) for sign in pointing for phrase in sign.says[:2]][:_MESSAGES]:
        yield f"- **Messages:** {', '.join(messages)}"
    yield f"- **To tell:** {filled(fault.confirm, fault, {})}"
    yield _fix("Fix", filled(fault.fix, fault, {}))
    yield from (_fix(f"On {name}", filled(fix, fault, {})) for name, fix in fault.fix_on.items())
    for name, variant in fault.frameworks.items():
        if variant.fix:
            label = "In another framework" if name == OTHER_FRAMEWORKS else f"In {load_advice((SHIPPED,))[name].title}"
            yield _fix(label, filled(variant.fix, fault, _ANY_FRAMEWORK))


def _readable(phrase: str) -> str:
    return "`" + re.sub(r" ?\* ?", " ... ", spellings(phrase)[0]).replace("#", "N").strip() + "`"


def _fix(label: str, text: str) -> str:
    lines = (f"`{line}`" if re.match(r"(sudo|export|echo|mkdir) ", line) else line for line in text.splitlines())
    return f"- **{label}:** " + "\n  ".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
