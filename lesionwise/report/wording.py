"""Names and numbers as a reader should see them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from lesionwise.errors import counted
from lesionwise.report.listings import capital
from lesionwise.study.clinical import OutcomeKind

_RATIOS = {"survival": "Hazard ratio", "incidence": "Cause-specific hazard ratio", "probability": "Odds ratio"}


@dataclass(frozen=True)
class Words:
    """What an endpoint and its statistics are called."""

    name: str
    kind: OutcomeKind

    @property
    def title(self) -> str:
        return f"Outcome {self.name}" if self.name.startswith("“") else capital(self.name)

    @property
    def index(self) -> str:
        return "AUC" if self.kind == "probability" else "C-index"

    @property
    def ratio(self) -> str:
        return _RATIOS[self.kind]

    @property
    def event(self) -> str:
        return "positive" if self.kind == "probability" else "event"

    def size(self, patients: int, events: int) -> str:
        return f"{counted(patients, 'patient')}, {counted(events, self.event)}"


def for_a_reader(warning: str) -> str:
    """Without the sentences that tell whoever runs the study which key or command to use."""
    first, *rest = re.split(r"(?<=[.?]) (?=[A-Z])", warning)
    return " ".join([first.replace("`", ""), *(own for own in rest if not re.search("`|lesionwise | --", own))])


def for_author(what: str) -> str:
    return f"[AUTHOR: {what.replace(']', ')').replace('[', '(')}]"


def cohorts_name(names: Sequence[str]) -> str:
    return f"cohort{'s' * (len(names) > 1)} {listed(names)}"


def factor_name(factor: str) -> str:
    names = {"kernel": "reconstruction kernel", "scanner": "scanner model", "scanner_change": "change of scanner"}
    return names.get(factor, factor.replace("_", " "))


def subgroup_name(min_lesions: int) -> str:
    return "All patients" if min_lesions == 1 else f"{min_lesions} or more lesions"


def listed(items: Sequence[str], last: str = "and") -> str:
    return f" {last} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def number(value: float, style: str = ".3f") -> str:
    """With a true minus sign, and none before a zero."""
    return "" if pd.isna(value) else format(value, style.replace(".", "z.")).replace("-", "\u2212")


def with_interval(value: float, low: float, high: float, style: str = ".3f") -> str:
    if pd.isna(value) or low == high:  # two models may rank alike
        return number(value, style)
    return f"{number(value, style)} ({number(low, style)} to {number(high, style)})"


def c_index(row: Any) -> str:
    return with_interval(row["c_index"], row["ci_low"], row["ci_high"]) + " in reverse" * (row["reversed"] is True)


def difference(row: Any, rival: str) -> str:
    bound = f"delta_{rival}" if f"delta_{rival}_low" in row else "delta"
    return with_interval(row[f"delta_{rival}"], row[f"{bound}_low"], row[f"{bound}_high"], "+.3f")


def p_value(p: float | None) -> str:
    if p is None or pd.isna(p):
        return ""
    if p < 0.001:
        return "< 0.001"
    return f"{p:.3f}" if round(p, 3) < 0.1 else f"{p:.2f}"


def p_equals(p: float) -> str:
    return f"p {p_value(p)}" if p < 0.001 else f"p = {p_value(p)}"
