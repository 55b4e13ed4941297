"""Geady's steps on HNSCC's own tables, with pandas, mrmr_selection and scikit-survival, and none of our code."""

import warnings

import numpy as np
import pandas as pd
from lifelines.utils import concordance_index
from sklearn.preprocessing import StandardScaler
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv

VOLUME = "original_shape_MeshVolume"


class Hnscc:
    def __init__(self, tables):
        lesions = pd.read_csv(tables / "hnscc_lesions.csv.gz", index_col="Subject_label")
        self.lesions = lesions[lesions["ROI_label"].str.startswith("GTV-")].filter(regex="^original_").dropna()
        self.clinical = pd.read_csv(tables / "hnscc_clinical.csv", index_col="patient_ID")

    def pooled(self, method):
        lesions = self.lesions
        if method == "largest":
            return lesions.sort_values(VOLUME).groupby(level=0).last()
        weights = lesions[VOLUME] if method == "vwa" else pd.Series(1, lesions.index)
        rows = lesions.mul(weights, axis=0).groupby(level=0).sum().div(weights.groupby(level=0).sum(), axis=0)
        return rows.assign(**lesions.filter(like="_shape_").groupby(level=0).sum())

    def outcomes(self, ids):
        return Surv.from_arrays(self.clinical.loc[ids, "Status"] == "Dead", self.clinical.loc[ids, "Survival (days)"])

    def c_index(self, method, folds):
        """Each fold is the IDs that train, their folds in the search for a penalty, and the IDs that are scored."""
        rows, scored = self.pooled(method), []
        for train, inner, test in folds:
            outcomes = self.outcomes(train)
            chosen = rows[_selected(rows.loc[train], outcomes)]
            scale = StandardScaler().fit(chosen.loc[train]).transform
            model = _ridge_cox(scale(chosen.loc[train]), outcomes, inner)
            scored.append((self.outcomes(test), model.predict(scale(chosen.loc[test]))))
        return _within_folds(scored)


def _selected(rows, outcomes):
    with warnings.catch_warnings():  # importing it silences every warning
        from mrmr import mrmr_base
    follows_volume = rows.rank().corrwith(rows[VOLUME].rank()).abs() > 0.1
    rows = rows.loc[:, ~follows_volume | (rows.columns == VOLUME)]
    return mrmr_base(
        10,
        lambda: rows.apply(lambda column: abs(concordance_index(outcomes["time"], column, outcomes["event"]) - 0.5)),
        lambda target_column, features: rows[features].corrwith(rows[target_column]),
        show_progress=False,
    )


@np.errstate(over="ignore")  # in a step that scikit-survival then halves
def _ridge_cox(values, outcomes, folds):
    def score(penalty):
        fit, held_out = CoxPHSurvivalAnalysis(penalty).fit, [folds == fold for fold in np.unique(folds)]
        return _within_folds(
            (outcomes[own], fit(values[~own], outcomes[~own]).predict(values[own])) for own in held_out
        )

    return CoxPHSurvivalAnalysis(max((10_000, 1000, 100, 10, 1), key=score)).fit(values, outcomes)


def _within_folds(scored):
    counts = [concordance_index_censored(outcomes["event"], outcomes["time"], risk)[1:4] for outcomes, risk in scored]
    concordant, discordant, tied = np.sum(counts, axis=0)
    return (concordant + tied / 2) / (concordant + discordant + tied)
