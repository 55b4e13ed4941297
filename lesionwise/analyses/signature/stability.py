"""Ranking features by how little they change between scans or readers."""

import numpy as np
import pandas as pd

from lesionwise.cohort.admission import Cohort
from lesionwise.errors import Exclusion, FitError, InputError, some
from lesionwise.stats.agreement import agreement_table, friedman
from lesionwise.study.sections import matches
from lesionwise.support.arrays import Floats


def replicate_array(cohort: Cohort) -> tuple[Floats, list[Exclusion]]:
    """Tumour x replicate x feature, for the tumours that have every replicate once."""
    lesions, pattern = cohort.lesions.rows, cohort.rules.replicates
    assert pattern
    if lesions.empty:
        raise FitError(f"the stability cohort {cohort.name!r} has no lesion left")
    lesions = lesions[lesions[cohort.lesions.features].notna().any(axis=1)]
    name_matches = lesions["roi"].map(lambda name: matches(pattern, name))
    named = name_matches.map(lambda match: bool(match and match[1]))
    # What is left of the name, without the scan or reader, says which of a patient's tumours it is.
    keys = pd.DataFrame(
        [
            (
                lesions.at[row, "patient_id"],
                (m.string[: m.start(1)] + m.string[m.end(1) :]).casefold(),
                m[1].casefold(),
            )
            for row, m in name_matches[named].items()
        ],
        index=name_matches.index[named],
        columns=["patient", "tumour", "replicate"],
    ).sort_values(["patient", "tumour", "replicate"])
    replicates = sorted(set(keys["replicate"]))
    of_tumour = keys.groupby(["patient", "tumour"])["replicate"]
    complete = keys.index[
        (of_tumour.transform("size") == len(replicates)) & (of_tumour.transform("nunique") == len(replicates))
    ]
    if len(replicates) < 2 or len(complete) < 3 * len(replicates):
        raise InputError(
            f"cohort {cohort.name!r}: stability needs three tumours, each with all of two or more replicates. "
            f"'{pattern}' finds the replicates {some(replicates)} in the names {some(sorted(set(lesions['roi'])))}"
        )
    reason = f"its tumour does not have each of the replicates {some(replicates)} once"
    left = lesions.drop(index=complete)
    values = lesions.loc[complete, cohort.lesions.features].to_numpy(float)
    exclusions = [
        Exclusion(patient, lesion, "model", reason)
        for patient, lesion in zip(left["patient_id"], left["lesion"], strict=True)
    ]
    return values.reshape(-1, len(replicates), values.shape[1]), exclusions


def rank_test_retest(values: Floats, features: list[str]) -> pd.DataFrame:
    return rank_by_icc(agreement_table(values, features))


def rank_by_icc(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(rank=table["icc"].rank(ascending=False))


def rank_delineations(values: Floats, features: list[str]) -> pd.DataFrame:
    """The smaller Friedman's statistic, the less the readers differ in a consistent direction."""
    statistic, p_value = friedman(values)
    table = agreement_table(values, features).assign(friedman=statistic, friedman_p=p_value)
    return table.assign(rank=table["friedman"].where(np.isfinite(table["icc"])).rank())


def most_stable(rankings: pd.DataFrame, available: list[str], count: int) -> list[str]:
    """By mean rank over the sources. A feature that any source could not rank is not a candidate."""
    ranks = rankings.pivot(index="feature", columns="source", values="rank").reindex(available).dropna()
    if ranks.empty:
        raise InputError("the stability cohorts share no varying feature with the training cohort")
    return list(ranks.rank().mean(axis=1).nsmallest(count).index)
