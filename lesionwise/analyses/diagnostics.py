"""Checks on whether to believe a result: scanner effects, stability, and how two cohorts differ."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy  # which imports its slow `stats` only on first use

from lesionwise.cohort.admission import Cohort, common_features
from lesionwise.evaluation.scanners import factors_and_features, scanner_effects
from lesionwise.features.names import feature_columns
from lesionwise.pooling.methods import METHODS
from lesionwise.pooling.patients import Patients
from lesionwise.stats.agreement import agreement_table

FAR = 0.8  # standard deviations: a large effect, by the usual convention
MANY = 0.1  # of the features


@dataclass(frozen=True)
class CohortChecks:
    scanners: pd.DataFrame
    scanner_effects: pd.DataFrame
    perturbation: pd.DataFrame  # empty unless three patients were perturbed


def check_cohort(cohort: Cohort) -> CohortChecks:
    factors, features = factors_and_features(cohort)
    factors = factors.assign(site=cohort.clinical.site).dropna(axis=1, how="all")
    return CohortChecks(tabulate_scanners(factors), scanner_effects(factors, features), perturbation_agreement(cohort))


def perturbation_agreement(cohort: Cohort) -> pd.DataFrame:
    perturbed, features = cohort.lesions.perturbed, feature_columns(cohort.lesions.rows.columns)
    if perturbed is None or len(ids := cohort.clinical.ids.intersection(perturbed.index).tolist()) < 3:
        return pd.DataFrame()
    features = [name for name in features if name in perturbed]
    return agreement_table(cohort.lesions.repeats(ids, features), features)


def tabulate_scanners(factors: pd.DataFrame) -> pd.DataFrame:
    """`factors` has a row for each patient."""
    rows = [
        (factor, f"{level:.2f} mm" if isinstance(level, float) else level, count)
        for factor, column in factors.items()
        for level, count in (column.round(2) if column.dtype == float else column).value_counts().sort_index().items()
    ]
    return pd.DataFrame(rows, columns=["factor", "level", "patients"])


def feature_shift(training: Cohort, other: Cohort, features: list[str]) -> pd.DataFrame:
    """Each feature's shift in standard deviations. It is found from ranks, so that no long tail sways it."""
    before, after = (
        METHODS["weighted_mean"].combine(Patients.of(cohort, features), 1).values for cohort in (training, other)
    )
    known = ~np.isnan(before).all(axis=0) & ~np.isnan(after).all(axis=0)
    before, after = before[:, known], after[:, known]
    test = scipy.stats.mannwhitneyu(after, before, method="asymptotic", nan_policy="omit")
    pairs = np.sum(~np.isnan(after), axis=0) * np.sum(~np.isnan(before), axis=0)
    shift = np.sqrt(2) * scipy.special.ndtri((test.statistic + 0.5) / (pairs + 1))
    shifted = (np.abs(shift) > FAR) & (test.pvalue < 0.01)
    return pd.DataFrame({"feature": np.array(features)[known], "shift_in_sd": shift, "shifted": shifted})


def differences(training: Cohort, other: Cohort) -> Iterator[str]:
    """Warnings that a validation cohort was not measured as the training cohort was."""
    shared, trained_on = common_features([training, other]), len(training.lesions.features)
    if lost := trained_on - len(shared):
        yield (
            f"Cohort {other.name!r} lacks {lost:,} of the {trained_on:,} features of {training.name!r}, "
            "so the models that are scored there were trained without them."
        )
    shifted = feature_shift(training, other, shared)["shifted"]
    if shifted.mean() >= MANY:
        yield (
            f"Features have shifted in {other.name!r}: {shifted.sum():,} of {len(shifted):,} lie over {FAR} standard "
            f"deviations from those of {training.name!r}. Scanners, extraction or the patients differ, so a model's "
            "risks and risk groups may not carry over."
        )
    if warning := other.outlines_unlike(training):
        yield warning
    if other.refusal:
        yield f"Cohort {other.name!r} is not scored: {other.refusal}."
    if unknown := [repr(cohort.name) for cohort in (training, other) if not cohort.lesions.recipe]:
        yield (
            f"The feature table of {' and of '.join(unknown)} does not record its extraction settings. "
            f"Check that {training.name!r} and {other.name!r} were extracted alike."
        )
