"""Clustering patients by their features, and testing the clusters against clinical variables."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.cluster import hierarchy

from lesionwise.stats.ranks import varies

CLUSTERS = 3
_LARGEST_Z = 3  # many features have tails so long that one patient would be a cluster


@dataclass(frozen=True)
class Clustering:
    scores: pd.DataFrame  # patient x feature z-scores, both in the order of their trees
    clusters: pd.Series
    variables: pd.DataFrame
    tests: pd.DataFrame


def cluster_patients(features: pd.DataFrame, variables: pd.DataFrame) -> Clustering | None:
    """Ward's method on z-scores. `variables` holds categories for the same patients."""
    features = features.dropna(axis=1)
    features = features.loc[:, varies(features.to_numpy())]
    if min(features.shape) < CLUSTERS:
        return None
    scores = ((features - features.mean()) / features.std()).clip(-_LARGEST_Z, _LARGEST_Z)
    tree, feature_tree = (hierarchy.linkage(values, "ward") for values in (scores, scores.T))
    order = hierarchy.leaves_list(tree)
    scores = scores.iloc[order, hierarchy.leaves_list(feature_tree)]
    clusters = pd.Series(pd.factorize(hierarchy.fcluster(tree, CLUSTERS, "maxclust")[order])[0] + 1, scores.index)
    variables = variables.loc[scores.index]
    tests = []
    for name, column in variables.items():
        counts = pd.crosstab(clusters, column)
        if min(counts.shape) > 1:
            test = stats.chi2_contingency(counts, correction=False)
            patients, least = int(counts.to_numpy().sum()), float(np.min(test.expected_freq))
            tests.append((name, patients, test.statistic, test.pvalue, least))
    columns = ["variable", "n_patients", "chi_squared", "p_value", "smallest_expected_count"]
    return Clustering(scores, clusters, variables, pd.DataFrame(tests, columns=columns))
