"""How far another cohort's features lie from those that a model learned on."""

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import mannwhitneyu

from lesionwise.cohorts.join import CohortData
from lesionwise.pooling.methods import METHODS
from lesionwise.pooling.patients import Patients

FAR = 0.8  # standard deviations: a large effect, by the usual convention
MANY = 0.1  # of the features


def feature_shift(training: CohortData, other: CohortData, features: list[str]) -> pd.DataFrame:
    """Each feature's shift in standard deviations. It is found from ranks, so that no long tail sways it."""
    before, after = (
        METHODS["weighted_mean"].combine(Patients.of(cohort.lesions, features=features), 1).values
        for cohort in (training, other)
    )
    known = ~np.isnan(before).all(axis=0) & ~np.isnan(after).all(axis=0)
    before, after = before[:, known], after[:, known]
    test = mannwhitneyu(after, before, method="asymptotic", nan_policy="omit")
    pairs = np.sum(~np.isnan(after), axis=0) * np.sum(~np.isnan(before), axis=0)
    shift = np.sqrt(2) * ndtri((test.statistic + 0.5) / (pairs + 1))
    shifted = (np.abs(shift) > FAR) & (test.pvalue < 0.01)
    return pd.DataFrame({"feature": np.array(features)[known], "shift_in_sd": shift, "shifted": shifted})
