"""The table of patients, with each group's standardised difference from the first."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from lesionwise.cohort.admission import Cohort
from lesionwise.report.listings import capital, cell
from lesionwise.results import Results
from lesionwise.stats.outcomes import YEAR, Outcomes

SMD = "smd_"  # starts the title of a group's standardised differences
_MOST_LEVELS = 12


class Fact(NamedTuple):
    text: str
    values: pd.Series | None = None  # each patient's, where groups can be compared on it


def table1(results: Results) -> pd.DataFrame:
    """A training cohort comes first, and its held-out set is a group of its own."""
    groups: dict[str, dict[str, Fact]] = {}
    spellings: dict[str, str] = {}  # Male in one cohort and male in another share a line
    for name in sorted(results.cohorts, key=lambda name: name not in results.study.training_cohorts):
        cohort = results.cohorts[name]
        parts = {
            name: cohort.without_holdout(),
            f"{name}, held out": cohort.only(cohort.clinical.ids[cohort.clinical.held_out]),
        }
        for title, part in parts.items():
            if len(part.lesions):
                groups[title] = {spellings.setdefault(line.casefold(), line): fact for line, fact in _facts(part)}
    table = pd.DataFrame({title: {line: fact.text for line, fact in facts.items()} for title, facts in groups.items()})
    first = next(iter(groups.values()), {})
    for title, facts in list(groups.items())[1:]:
        differences = {line: _standardised_difference(first[line], facts[line]) for line in first.keys() & facts.keys()}
        table[SMD + title] = pd.Series(differences, dtype=float)
    # A level that only a later group has belongs with its variable's others.
    variables = pd.factorize(pd.Series([line.rpartition(": ")[0] or line for line in table.index], dtype=object))[0]
    return table.iloc[np.argsort(variables, kind="stable")].reset_index(names="characteristic", allow_duplicates=True)


def _standardised_difference(first: Fact, other: Fact) -> float:
    """The difference in means, over the root of the mean variance. A proportion's variance is p(1 - p)."""
    if first.values is None or other.values is None:
        return np.nan
    variances = [own.var(ddof=int(own.dtype != bool)) for own in (first.values, other.values)]
    spread = np.sqrt(np.mean(variances))
    return float((other.values.mean() - first.values.mean()) / spread) if spread else np.nan


def _facts(cohort: Cohort) -> Iterator[tuple[str, Fact]]:
    lesions, clinical, burden = cohort.lesions, cohort.clinical, cohort.lesions.burden()
    yield "Patients", Fact(cell(len(cohort)))
    yield "Lesions", Fact(cell(len(lesions)))
    yield "Lesions per patient", _spread(burden["lesions"])
    yield "Total volume, ml", _spread(burden["total_volume_mm3"] / 1000)
    gaps = lesions.rows[lesions.features].isna().any(axis=1).groupby(lesions.rows["patient_id"]).any()
    if gaps.any():
        yield "Patients with a missing feature", _share(gaps)
    for name, endpoint in clinical.endpoints.items():
        title = capital(cohort.for_endpoint(name).outcome_name)
        yield from (
            (f"{title}: {measure}", fact) for measure, fact in _of_outcome(Outcomes.of(endpoint.table.dropna()))
        )
    for columns in (clinical.covariates, clinical.stage, clinical.subgroups):
        for name, column in clinical.as_written(columns).items():
            yield from _of_variable(str(name), column, columns[name])
    if clinical.site.notna().any():
        yield from _of_variable("Site", clinical.site, clinical.site)


def _spread(values: pd.Series) -> Fact:
    middle, low, high = values.quantile([0.5, 0.25, 0.75])
    return Fact(f"{cell(middle)} ({cell(low)} to {cell(high)})", values.dropna())


def _share(has_it: pd.Series) -> Fact:
    return Fact(f"{has_it.sum():,} ({has_it.mean():.0%})", has_it.astype(bool))


def _median_years(outcomes: Outcomes) -> Fact:
    from lesionwise.stats.curves import kaplan_meier  # slow to import

    if outcomes.events and ((curve := kaplan_meier(outcomes)["survival"]) <= 0.5).any():
        return Fact(f"{curve.index[curve <= 0.5][0] / YEAR:.1f}")
    return Fact("not reached")


def _of_outcome(outcomes: Outcomes) -> Iterator[tuple[str, Fact]]:
    if not len(outcomes):
        return
    events = Fact(f"{outcomes.events:,} of {len(outcomes):,} ({outcomes.event.mean():.0%})", pd.Series(outcomes.event))
    yield "positive" if outcomes.is_yes_or_no else "events", events
    if outcomes.is_yes_or_no:
        return
    ended = outcomes.event
    if outcomes.competing is None:
        yield "median years to the event (Kaplan-Meier)", _median_years(outcomes)
    else:
        yield "competing events", _share(pd.Series(outcomes.competing))
        ended = ended | outcomes.competing
    yield "median years of follow-up (reverse Kaplan-Meier)", _median_years(Outcomes(outcomes.time, ~ended))


def _of_variable(name: str, written: pd.Series, ordered_by: pd.Series) -> Iterator[tuple[str, Fact]]:
    """A measurement has one line, and a category a line for each level, under the user's own code."""
    if written.dtype == float and written.nunique() > 10:
        yield name, _spread(written)
    else:
        commonest = written.value_counts().index[:_MOST_LEVELS]
        for level in ordered_by.groupby(written).first()[commonest].sort_values().index:
            yield f"{name}: {cell(level)}", _share(written == level)
        if (others := written.notna() & ~written.isin(commonest)).any():
            yield f"{name}: any other", _share(others)
    if written.isna().any():
        yield f"{name}: missing", _share(written.isna())
