#!/usr/bin/env python3
"""Rewrites the tables in docs/catalog.md from profiles/rules.toml."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from rocmenv.catalog.load import SHIPPED
from rocmenv.catalog.rules import RuleAction, RuleCase, Rules, load_rules

PAGE = Path(__file__).parent.parent / "docs" / "catalog.md"
MARK = "<!-- scripts/package_table.py writes the rest of this page. -->\n"


def updated(page: str) -> str:
    return page.partition(MARK)[0] + MARK + "\n".join(tables(load_rules((SHIPPED,)))) + "\n"


def tables(rules: Rules) -> Iterator[str]:
    yield from heading("The shipped rules", "Package", "Where", "Action", "Why", "You lose", "Use instead", "Checked")
    for name, rule in rules.entries.items():
        yield row(code([name, *rule.also]), "by default" if rule.cases else "", *cells(rule), rule.checked)
        yield from (row("", where(case), *cells(case), "") for case in rule.cases)
    yield from heading("Extras that are left out", "Package", "Extras", "Why", "Use instead")
    yield from (row(code([name]), code(rule.extras), rule.reason, rule.instead) for name, rule in rules.extras.items())


def cells(outcome: RuleAction) -> tuple[str, ...]:
    details = (
        outcome.replacement and f"for `{outcome.replacement}`",
        outcome.constraint and f"`{outcome.constraint}`",
        *(f"with `{name}={value}`" for name, value in outcome.env.items()),
    )
    return " ".join(filter(None, (outcome.action, *details))), outcome.reason, outcome.loses, outcome.instead


def where(case: RuleCase) -> str:
    conditions = (
        "you name it" if case.when_asked else "",
        code(case.when_gpus),
        " or ".join(f"{layout} wheels" for layout in case.when_layouts),
        case.when_torch and f"torch `{case.when_torch}`",
        case.when_hip and f"HIP `{case.when_hip}`",
    )
    return ", ".join(filter(None, conditions))


def heading(title: str, *columns: str) -> tuple[str, ...]:
    return "", f"### {title}", "", row(*columns), "|---" * len(columns) + "|"


def row(*texts: str) -> str:
    return f"| {' | '.join(texts)} |"


def code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))
