"""A study's `expect`, judged on its rows, and as JUnit XML."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

import pandas as pd

from cosim.batch import statistics
from cosim.batch.design import cell
from cosim.batch.study import Expectation

_WORDS = {"low": "lower 95 % bound", "high": "upper 95 % bound", "tail": "worst 5 %", "chance": "chance above 0"}


@dataclass(frozen=True)
class Verdict:
    """One expectation of a study: its wording, what was found, and whether it is met."""

    name: str
    found: str
    passed: bool


def judge(expect: Sequence[Expectation], rows: pd.DataFrame, scenarios_expect: bool) -> Iterator[Verdict]:
    """A verdict for each expectation and controller, after one on whether every run has ended well.

    `scenarios_expect` is whether a scenario has its own `expect`.
    """
    failed, absent = (int((rows.status == status).sum()) for status in ("failed", "not run"))
    yield Verdict("every run ends well", f"{failed:,} of {len(rows):,} failed, {absent:,} not run", not failed + absent)
    if len(missed := runs_that_missed(rows)) or scenarios_expect:
        found = f"{len(missed):,} of {len(rows):,} missed it"
        found += f", and {failed + absent:,} were not judged" if failed + absent else ""
        yield Verdict("every run meets its scenario's own `expect`", found, not len(missed) + failed + absent)
    for each in expect:
        chosen = rows
        for key, value in each.where.items():
            chosen = chosen[chosen[key].isin([cell(value), str(cell(value))])]
        for label in [each.controller] if each.controller else [x for x in chosen.label.unique() if x != each.against]:
            yield _verdict(each, label, chosen)


def runs_that_missed(rows: pd.DataFrame) -> pd.DataFrame:
    """The runs that missed their scenario's own `expect`."""
    return rows[rows.missed.fillna("") != ""] if "missed" in rows else rows.head(0).assign(missed="")


def _verdict(each: Expectation, label: str, rows: pd.DataFrame) -> Verdict:
    """A run with no value could be the one that breaks the bound, so the bound is then missed."""
    own = rows[rows.label == label]
    values = statistics.by_case_and_seed(own, each.metric)
    if each.against:
        values = statistics.differences(own, rows[rows.label == each.against], each.metric)
    estimate = statistics.mean(values)
    figures = {"tail": statistics.cvar(values, each.metric), "min": values.min(), "max": values.max()}
    value = (vars(estimate) | figures | {"chance": statistics.probability(values).mean})[each.of]
    bounds = [
        f"{words} {bound:g}" for words, bound in (("at least", each.min), ("at most", each.max)) if bound is not None
    ]
    name = f"{label}{f' less {each.against}' if each.against else ''}: {_WORDS.get(each.of, each.of)} of {each.metric}"
    name += "".join(f", {key} {value}" for key, value in each.where.items()) + f" is {' and '.join(bounds)}"
    found = "there are too few runs to tell" if math.isnan(value) else f"it is {value:.6g}"
    low, high = -math.inf if each.min is None else each.min, math.inf if each.max is None else each.max
    if estimate.lacking:
        found = f"{estimate.lacking:,} of {len(values):,} runs have no value; without them {found}"
    return Verdict(name, found, bool(low <= value <= high) and not estimate.lacking)


def junit(name: str, verdicts: Sequence[Verdict]) -> bytes:
    """The verdicts as a JUnit XML file, with one test suite of that name."""

    def text(words: str) -> str:
        return re.sub(r"[\x00-\x1f]", " ", words)

    failures = str(sum(not verdict.passed for verdict in verdicts))
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name=text(name), tests=str(len(verdicts)), failures=failures)
    for verdict in verdicts:
        case = ElementTree.SubElement(suite, "testcase", classname=text(name), name=text(verdict.name))
        if not verdict.passed:
            ElementTree.SubElement(case, "failure", message=text(verdict.found))
    return ElementTree.tostring(suites, "utf-8", xml_declaration=True)
