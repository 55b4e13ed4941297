"""Choosing the signature's features on the training patients."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lesionwise.analyses.diagnostics import perturbation_agreement
from lesionwise.analyses.signature import stability
from lesionwise.cohort.admission import Cohort
from lesionwise.errors import Exclusion, FitError
from lesionwise.features.names import feature_columns, group_of
from lesionwise.pooling.methods import METHODS
from lesionwise.pooling.patients import Patients
from lesionwise.stats.concordance import feature_concordance
from lesionwise.stats.outcomes import Outcomes
from lesionwise.stats.ranks import varies
from lesionwise.study import Signature

GROUPS = ("intensity", "shape", "texture", "wavelet")


@dataclass(frozen=True)
class FeatureChoice:
    features: list[str]
    candidates: int = 0  # none, if the study file fixed the features
    stable_by: tuple[str, ...] = ()  # the rankings that narrowed the candidates

    @property
    def empty_groups(self) -> list[str]:
        filled = {group_of(name) for name in self.features}
        return [group for group in GROUPS if group not in filled]


def pooled_features(cohort: Cohort, method: str, seed: int) -> pd.DataFrame:
    """One row for each patient whom the method covers."""
    patients = Patients.of(cohort, cohort.lesions.features, seed)
    patients = patients[METHODS[method].covers(patients)]
    rows = METHODS[method].combine(patients, 1)
    return pd.DataFrame(rows.values, patients.ids, rows.names.tolist())


def rank_stability(cohorts: dict[str, Cohort], settings: Signature) -> tuple[pd.DataFrame, dict[str, list[Exclusion]]]:
    """Each feature's rank by each source, and by cohort the lesions that could not be used."""
    rankings, exclusions = {}, {}
    for source, name, rank in (
        ("test_retest", settings.stability.test_retest, stability.rank_test_retest),
        ("delineation", settings.stability.delineation, stability.rank_delineations),
    ):
        if name:
            values, exclusions[name] = stability.replicate_array(cohorts[name])
            rankings[source] = rank(values, cohorts[name].lesions.features)
    if not rankings and len(perturbation := perturbation_agreement(cohorts[settings.train])):
        rankings["perturbation"] = stability.rank_by_icc(perturbation)
    return pd.concat(rankings, names=["source"]).reset_index(level=0) if rankings else pd.DataFrame(), exclusions


def choose_features(
    features: pd.DataFrame, outcomes: Outcomes, rankings: pd.DataFrame, settings: Signature
) -> FeatureChoice:
    if settings.features:
        return FeatureChoice(settings.features)
    if not feature_columns(features.columns):
        raise FitError("it chooses among PyRadiomics' features alone; list any others under `signature.features`")
    sources: tuple[str, ...] = ()
    if len(rankings):
        features = features[stability.most_stable(rankings, list(features), settings.stability.keep)]
        sources = tuple(rankings["source"].unique())
    if not (chosen := _best_of_each_group(features, outcomes)):
        raise FitError("no candidate feature varies among the training patients")
    return FeatureChoice(chosen, features.shape[1], sources)


def _best_of_each_group(features: pd.DataFrame, outcomes: Outcomes) -> list[str]:
    """By the distance of the C-index from 0.5, so that a protective feature counts as much as a harmful one."""
    features = features[feature_columns(features.columns)].dropna(axis=1)  # only these belong to a group
    features = features.loc[:, varies(features.to_numpy())]
    strength = pd.Series(np.abs(feature_concordance(outcomes, features.to_numpy()) - 0.5), features.columns).dropna()
    best = strength.groupby(strength.index.map(group_of)).idxmax()
    return [best[group] for group in GROUPS if group in best]
